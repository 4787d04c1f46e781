import functools
import os
from pathlib import Path

import pytest

import fluid
from fluid.runtime import cuda_toolkit

SHIM = Path(__file__).parent / "cuda_shim"
# With FLUID_TEST_GPU=1 the CUDA tests run on the real device. Otherwise the same text runs on the
# CPU, once with threads in ascending order and once in descending order.
HAS_GPU = os.environ.get("FLUID_TEST_GPU") == "1"
CUDA_RUNS = ["cuda"] if HAS_GPU else ["cuda-emulated", "cuda-reversed"]


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests never touch the user's cache. Parallel workers share one."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    os.environ["FLUID_CACHE_DIR"] = str(folder / "cache")


def use_cuda(run, monkeypatch):
    if not HAS_GPU:
        monkeypatch.setenv("NVCC", str(SHIM / "nvcc"))
        monkeypatch.setenv("SHIM_ORDER", "reverse" if run == "cuda-reversed" else "forward")
        # The stand-in is all in its header, so any library will do.
        cublas = cuda_toolkit.Cublas(SHIM, Path("libm.so.6"))
        monkeypatch.setattr(cuda_toolkit, "find_cublas", lambda: cublas)
    return "cuda"


@pytest.fixture(params=CUDA_RUNS)
def cuda(request, monkeypatch):
    return use_cuda(request.param, monkeypatch)


@pytest.fixture
def emulator(monkeypatch):
    """For a test that needs the emulator itself, in this process or in one that it starts."""
    if HAS_GPU:
        pytest.skip("needs the emulator")
    return use_cuda("cuda-emulated", monkeypatch)


@pytest.fixture(params=["cpu", *CUDA_RUNS])
def target(request, monkeypatch):
    return "cpu" if request.param == "cpu" else use_cuda(request.param, monkeypatch)


@pytest.fixture
def jit(target):
    """`fluid.jit`, once for each target."""
    return functools.partial(fluid.jit, target=target)


@pytest.fixture
def compile_program(target):
    """`fluid.compile`, once for each target."""
    return functools.partial(fluid.compile, target=target)
