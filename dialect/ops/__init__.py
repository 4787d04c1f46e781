"""The ops of the fluid dialect. Importing a module registers the ops that it defines."""

from fluid.dialect.ops import (
    activations,
    coalescing,
    constants,
    convolutions,
    gathering,
    linear,
    losses,
    optimizers,
    reductions,
    scalar,
    views,
    windows,
)

__all__ = [
    "activations",
    "coalescing",
    "constants",
    "convolutions",
    "gathering",
    "linear",
    "losses",
    "optimizers",
    "reductions",
    "scalar",
    "views",
    "windows",
]
