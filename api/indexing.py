"""NumPy's basic indexing: integers, slices, `None` and `...`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError, IndexRangeError
from fluid.dialect.ops import views


def _spelled_out(index: Any, rank: int) -> list[Any]:
    items = list(index) if isinstance(index, tuple) else [index]
    for item in items:
        is_basic = item is None or item is ... or isinstance(item, slice | int | np.integer)
        if not is_basic or isinstance(item, bool):
            raise ArgumentError(
                f"an index is an integer, a slice, None or ..., but found {type(item).__name__}; "
                "indexing by arrays and masks is not supported yet"
            )
    missing = rank - sum(item is not None and item is not ... for item in items)
    if missing < 0 or items.count(...) > 1:
        raise IndexRangeError(f"the index {index} does not suit a tensor of rank {rank}")
    at = items.index(...) if ... in items else len(items)
    return [*items[:at], *[slice(None)] * missing, *items[at + 1 :]]


def _bounds(picked: range, size: int) -> tuple[int, int, int]:
    """The start, end and stride of a slice that picks the same elements."""
    if len(picked) <= 1:
        return (picked[0], picked[0] + 1, 1) if picked else (0, 0, 1)
    return picked.start, -size - 1 if picked.stop < 0 else picked.stop, picked.step


def index_value(x: Value, index: Any) -> Value:
    dims = enumerate(x.spec.fixed_shape)
    cuts, shape = [], []
    for item in _spelled_out(index, x.rank):
        if item is None:
            shape.append(1)
            continue
        axis, size = next(dims)
        if isinstance(item, slice):
            picked = range(size)[item]
            shape.append(len(picked))
        elif -size <= (number := operator.index(item)) < size:
            picked = range(number % size, number % size + 1)
        else:
            raise IndexRangeError(f"index {number} is out of range for axis {axis} of size {size}")
        if picked != range(size):
            cuts.append((axis, *_bounds(picked, size)))
    if cuts:
        axes, starts, ends, strides = zip(*cuts, strict=True)
        stepped = {"strides": strides} if set(strides) != {1} else {}
        x = views.slice(x, axes=axes, starts=starts, ends=ends, **stepped)
    return x.reshape(tuple(shape))
