"""The random numbers that initialise parameters, and the state behind those of running code."""

import numpy as np

from fluid.dialect.errors import ArgumentError, TraceError
from fluid.parameter import Parameter
from fluid.recorder import RECORDER

_generator = np.random.default_rng()


def _first_state(entropy: int | None) -> list[int]:
    (key,) = np.random.SeedSequence(entropy).generate_state(1, np.uint64).view(np.int64)
    return [int(key), 0]


# The key that the seed gives, and how many draws have been made.
STATE = Parameter(np.array(_first_state(None), np.int64), "random_state")


def seed(n: int) -> None:
    """Makes the parameters that are created next, and the next draws, the same on every run."""
    if not isinstance(n, int | np.integer) or n < 0:
        raise ArgumentError(f"the seed must be a whole number that is not negative, not {n!r}")
    if RECORDER.get():
        raise TraceError("fluid.seed would happen only while tracing; call it outside the function")
    _generator.bit_generator.state = np.random.default_rng(n).bit_generator.state
    STATE.assign(_first_state(int(n)))


def generator() -> np.random.Generator:
    return _generator
