"""The ops of the fluid dialect. Importing a module registers the ops that it defines."""

from fluid.dialect.ops import (
    activations,
    attention,
    coalescing,
    constants,
    convolutions,
    gathering,
    hashing,
    linear,
    losses,
    norms,
    optimizers,
    reductions,
    scalar,
    scans,
    views,
    windows,
)

__all__ = [
    "activations",
    "attention",
    "coalescing",
    "constants",
    "convolutions",
    "gathering",
    "hashing",
    "linear",
    "losses",
    "norms",
    "optimizers",
    "reductions",
    "scalar",
    "scans",
    "views",
    "windows",
]
