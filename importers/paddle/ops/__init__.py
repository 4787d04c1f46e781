"""Paddle's ops in terms of the dialect's. Importing a module enters its ops in the table."""

from fluid.importers.paddle.ops import (
    activations,
    arithmetic,
    creation,
    images,
    indexing,
    layers,
    recurrent,
    reductions,
    resizing,
    shapes,
)

__all__ = [
    "activations",
    "arithmetic",
    "creation",
    "images",
    "indexing",
    "layers",
    "recurrent",
    "reductions",
    "resizing",
    "shapes",
]
