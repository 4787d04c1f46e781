"""The random numbers that initialise parameters."""

import numpy as np

from fluid.dialect.errors import ArgumentError

_generator = np.random.default_rng()


def seed(n: int) -> None:
    """Makes the parameters that are created next the same on every run."""
    if not isinstance(n, int | np.integer) or n < 0:
        raise ArgumentError(f"the seed must be a whole number that is not negative, not {n!r}")
    _generator.bit_generator.state = np.random.default_rng(n).bit_generator.state


def generator() -> np.random.Generator:
    return _generator
