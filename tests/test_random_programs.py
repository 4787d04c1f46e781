"""Random programs give the same results compiled and eager, and the same bits on any threads.

To search further, name the seeds: `FLUID_SEEDS=100:500 pytest tests/test_random_programs.py`.
"""

import os
from functools import partial

import numpy as np
import pytest
from random_programs import LARGE, SMALL, RandomProgram

import fluid
from fluid import family, naming


def seeds(count):
    return range(*map(int, os.environ.get("FLUID_SEEDS", f"0:{count}").split(":")))


def eager(function):
    return lambda *feeds: [x.numpy() for x in function(*map(fluid.tensor, feeds))]


def assert_close(found, expected, context):
    for (var, array), (_, wanted) in zip(found, expected, strict=True):
        message = f"{var} differs, {context}"
        assert (array.shape, array.dtype) == (wanted.shape, wanted.dtype), message
        if var.error:
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(array, wanted, 0, var.error * scale, err_msg=message)
        else:
            np.testing.assert_array_equal(array, wanted, err_msg=message)


@pytest.mark.parametrize("seed", seeds(50))
def test_small_program_matches_eager(jit, seed):
    program = RandomProgram(seed, SMALL)
    passes = program.passes()
    found = program.run(lambda function: jit(function, passes=passes))
    assert_close(found, program.run(eager), f"under {passes} in\n{program}")


@pytest.mark.parametrize("seed", seeds(16))
def test_large_program_matches_eager_with_the_same_bits_on_any_threads(seed):
    program = RandomProgram(seed, LARGE)
    passes = program.passes()
    context = f"under {passes} in\n{program}"

    def on(threads):
        return program.run(lambda function: fluid.jit(function, threads=threads, passes=passes))

    alone = on(1)
    assert_close(alone, program.run(eager), context)
    for threads in (2, 3):
        for (var, array), (_, wanted) in zip(on(threads), alone, strict=True):
            assert array.tobytes() == wanted.tobytes(), f"{var} on {threads} threads, {context}"


@pytest.mark.parametrize("seed", seeds(12))
def test_naming_sizes_changes_no_bit(target, seed, monkeypatch):
    program = RandomProgram(seed, LARGE if seed % 2 and target == "cpu" else SMALL)
    jit = partial(fluid.jit, target=target, passes=program.passes())
    expected = program.run(jit)

    def as_if_changed(calls, open_axes):
        """Tries each of the program's sizes as the one that differed in an earlier call."""
        for size in program.dims:
            earlier = tuple(tuple(n + (n == size) for n in shape) for shape in calls[-1])
            if (pattern := next(naming.patterns([earlier, calls[-1]]))).values:
                yield pattern

    monkeypatch.setattr(family, "patterns", as_if_changed)
    for (var, array), (_, wanted) in zip(program.run(jit), expected, strict=True):
        np.testing.assert_array_equal(array, wanted, f"{var} differs in\n{program}", strict=True)
