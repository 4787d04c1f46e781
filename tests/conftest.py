import functools
import os

import pytest

import fluid


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests never touch the user's cache."""
    os.environ["FLUID_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(params=["cpu"])
def target(request):
    return request.param


@pytest.fixture
def jit(target):
    """`fluid.jit`, once for each target."""
    return functools.partial(fluid.jit, target=target)


@pytest.fixture
def compile_program(target):
    """`fluid.compile`, once for each target."""
    return functools.partial(fluid.compile, target=target)
