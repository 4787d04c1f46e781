"""Padding with a constant, or with copies of a tensor's own elements."""

from __future__ import annotations

from typing import Literal, TypeAlias

from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.positions import count_up, take_unchecked
from fluid.dialect.ops.scalar import abs_, clamp, elementwise_max, elementwise_mod, where
from fluid.dialect.ops.windows import pad_last
from fluid.dialect.sizes import Shape
from fluid.dialect.spec import BOOL

Copying: TypeAlias = Literal["edge", "reflect", "wrap"]


def pad_with(x: Value, paddings: Shape, fill: Value) -> Value:
    """`paddings` has a count before and after each of the last axes. `fill` is a scalar."""
    is_inside = pad_last(x.full(1, x.shape).astype(BOOL), paddings)
    return where(is_inside, pad_last(x, paddings), fill.reshape(()))


def pad_by_copying(x: Value, paddings: Shape, mode: Copying) -> Value:
    """As NumPy's `pad`, with a count before and after each axis. Negative ones remove first."""
    x = pad_last(x, tuple(min(count, 0) for count in paddings))
    for axis, length in enumerate(x.shape):
        before, after = (max(count, 0) for count in paddings[2 * axis : 2 * axis + 2])
        if before == after == 0:
            continue
        if length == 0:
            raise ArgumentError(f"axis {axis} of {x.spec} has nothing to copy")
        places = count_up(x, before + length + after)
        places, last = places - places.full(before), places.full(length - 1)
        if mode == "edge":
            places = clamp(places, 0, last)
        elif mode == "wrap":
            places = elementwise_mod(places, last + 1)
        else:
            places = last - abs_(elementwise_mod(places, elementwise_max(last * 2, 1)) - last)
        x = take_unchecked(x, places, axis)
    return x
