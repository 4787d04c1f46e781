"""Padding with a computed value, or with copies of a tensor's own elements."""

from __future__ import annotations

from typing import Literal, TypeAlias

from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.positions import count_up, take_unchecked
from fluid.dialect.ops.scalar import clamp, elementwise_max, elementwise_min, elementwise_mod, where
from fluid.dialect.ops.views import concat
from fluid.dialect.ops.windows import pad_last
from fluid.dialect.sizes import Dim, Shape
from fluid.dialect.spec import BOOL, position_dtype

Copying: TypeAlias = Literal["edge", "reflect", "symmetric", "wrap"]


def pad_with(x: Value, paddings: Shape, fill: Value) -> Value:
    """`paddings` has a count before and after each of the last axes. `fill` is a scalar."""
    is_inside = pad_last(x.full(1, x.shape).astype(BOOL), paddings)
    return where(is_inside, pad_last(x, paddings), fill.reshape(()))


def _margin(x: Value, axis: int, start: Dim, count: Dim, mode: Copying) -> list[Value]:
    """What lies at `count` positions from `start`, which are beyond an end of the axis."""
    if count == 0:
        return []
    if (length := x.shape[axis]) == 0:
        raise ArgumentError(f"pad: axis {axis} of {x.spec} has nothing to copy")
    places = count_up(x, count).astype(position_dtype(2 * length + count))
    places, last = places + places.full(start), places.full(length - 1)
    if mode == "edge":
        places = clamp(places, 0, last)
    elif mode == "wrap":
        places = elementwise_mod(places, last + 1)
    else:
        # There and back again. A symmetric mirror shows the element at each end twice.
        doubled = int(mode == "symmetric")
        period = elementwise_max((last + doubled) * 2, 1)
        places = elementwise_mod(places, period)
        places = elementwise_min(places, period - doubled - places)
    return [take_unchecked(x, places, axis)]


def pad_by_copying(x: Value, paddings: Shape, mode: Copying) -> Value:
    """As NumPy's `pad`, with a count before and after each axis. Negative ones remove first."""
    x = pad_last(x, tuple(min(count, 0) for count in paddings))
    for axis, length in enumerate(x.shape):
        before, after = (max(count, 0) for count in paddings[2 * axis : 2 * axis + 2])
        head, tail = _margin(x, axis, -before, before, mode), _margin(x, axis, length, after, mode)
        x = concat(*head, x, *tail, axis=axis) if head or tail else x
    return x
