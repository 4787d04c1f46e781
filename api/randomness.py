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
# Each rank counts its draws from a start of its own, so far apart that no two ever meet.
_DRAWS_PER_STREAM = 1 << 43
_stream = 0


def seed(n: int) -> None:
    """Makes the parameters that are created next, and the next draws, the same on every run."""
    if not isinstance(n, int | np.integer) or n < 0:
        raise ArgumentError(f"the seed must be a whole number that is not negative, not {n!r}")
    if RECORDER.get():
        raise TraceError("fluid.seed would happen only while tracing; call it outside the function")
    _generator.bit_generator.state = np.random.default_rng(n).bit_generator.state
    STATE.assign(_first_state(int(n)))
    return_to_stream()


def use_stream(number: int) -> None:
    global _stream
    _stream = number
    return_to_stream()


def return_to_stream() -> None:
    """For a state that has just been set, perhaps to that of another rank."""
    key, draws = STATE.numpy().tolist()
    STATE.assign([key, _stream * _DRAWS_PER_STREAM + draws % _DRAWS_PER_STREAM])


def generator() -> np.random.Generator:
    return _generator
