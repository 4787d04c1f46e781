"""Padding, and sliding windows as a view. Convolution and pooling are made of these."""

from __future__ import annotations

from functools import reduce
from itertools import chain
from typing import Any

import numpy as np

from fluid.dialect.access import Access, Extents
from fluid.dialect.conditions import assume
from fluid.dialect.definition import Value, composite, primitive
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.views import concat, narrow, spread, transpose
from fluid.dialect.sizes import Dim, Shape, Size, fixed
from fluid.dialect.spec import Array, Spec, axis_indices, with_dim

# Of [batch, channels, height, width].
IMAGE_AXES = (2, 3)


@composite
def pad(x: Value, *, paddings: Shape, pad_value: float = 0.0) -> Value:
    """Adds a number of elements before and after each axis. A negative number removes them."""
    if len(paddings) != 2 * x.rank:
        raise ArgumentError(f"{x.spec} needs {2 * x.rank} paddings, not {list(paddings)}")
    for axis in reversed(range(x.rank)):
        before, after = paddings[2 * axis : 2 * axis + 2]
        if before == after == 0:
            continue
        if not assume((length := x.shape[axis]) + before + after):
            raise ArgumentError(f"cannot remove {-before - after} of axis {axis}'s {length}")
        head, tail = (
            [x.full(pad_value, with_dim(x.shape, axis, n))] if assume(n) and n else []
            for n in (before, after)
        )
        x = concat(*head, x, *tail, axis=axis) if head or tail else x
        if not assume(before) or not assume(after):
            start = 0 if assume(before) else -before
            x = narrow(x, axis, start, start + length + before + after)
    return x


def pad_last(x: Value, paddings: Shape, value: float = 0.0) -> Value:
    """`pad`, for as many of the last axes as there are pairs of paddings."""
    paddings = (0,) * (2 * x.rank - len(paddings)) + paddings
    return pad(x, paddings=paddings, pad_value=value) if any(paddings) else x


def at_most(padding: Dim, bound: int) -> int:
    """A padding that varies with named sizes is made at its largest, and any excess goes unread."""
    return bound if isinstance(padding, Size) else padding


def _counts(
    shape: Shape, axes: Extents, sizes: Extents, steps: Extents, dilations: Extents
) -> dict[int, Dim]:
    """How many windows fit along each axis."""
    if not len(axes) == len(sizes) == len(steps) == len(dilations):
        raise ArgumentError("axes, sizes, steps and dilations differ in length")
    if min(sizes + steps + dilations, default=1) < 1:
        raise ArgumentError("sizes, steps and dilations must be positive")
    counts = {}
    for axis, size, step, dilation in zip(
        axis_indices(axes, len(shape)), sizes, steps, dilations, strict=True
    ):
        if not assume(shape[axis] - (span := (size - 1) * dilation + 1)):
            raise ArgumentError(f"a window of {span} does not fit in axis {axis} of {list(shape)}")
        counts[axis] = (shape[axis] - span) // step + 1
    return counts


@primitive
def unfold(
    x: Spec,
    *,
    axes: tuple[int, ...],
    sizes: tuple[int, ...],
    steps: tuple[int, ...],
    dilations: tuple[int, ...],
) -> Spec:
    """Each of `axes` comes to number the windows, and a new last axis runs within one."""
    counts = _counts(x.shape, axes, sizes, steps, dilations)
    return Spec((*(counts.get(axis, dim) for axis, dim in enumerate(x.shape)), *sizes), x.dtype)


@unfold.view
def _unfold_view(
    access: Access,
    _: Shape,
    shape: Shape,
    *,
    axes: Extents,
    sizes: Extents,
    steps: Extents,
    dilations: Extents,
) -> Access:
    strides = list(access.strides)
    within = [strides[axis] * dilation for axis, dilation in zip(axes, dilations, strict=True)]
    for axis, step in zip(axes, steps, strict=True):
        strides[axis] *= step
    return access._replace(
        strides=tuple(s * (n != 1) for s, n in zip(strides + within, shape, strict=True))
    )


@unfold.meaning
def _unfold(x: Array, **settings: Extents) -> Array:
    shape = unfold.rule(Spec(x.shape, x.dtype), **settings).shape
    strides: Any = _unfold_view(Access(x.strides), x.shape, shape, **settings).strides
    return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=False)


def _fold_last(g: Value, axis: int, length: Dim, step: int, dilation: int) -> Value:
    """Adds the windows of the last axis back into `axis`."""
    outer, size, count = g.shape[:-1], fixed(g.shape[-1]), g.shape[axis]
    step = size if count == 1 else step
    if size <= step and dilation == 1:
        # The windows do not overlap, so they only need laying side by side.
        g = pad_last(g, (0, step - size))
        order = (*range(axis + 1), len(outer), *range(axis + 1, len(outer)))
        g = transpose(g, axis=order).reshape(with_dim(outer, axis, count * step))
        unread = at_most(length - count * step, size - 1)
        g = pad_last(g, (0, unread, *(0, 0) * (len(outer) - axis - 1)))
        return g if g.shape[axis] == length else narrow(g, axis, 0, length)
    # Taps that land on the same position within a step are added before the steps are laid out.
    steps = count + (size - 1) * dilation // step
    landed: list[list[Value]] = [[] for _ in range(step)]
    for tap in range(size):
        shift, position = divmod(tap * dilation, step)
        landed[position].append(spread(narrow(g, -1, tap, tap + 1), axis, shift, 1, steps))
    zeros = g.full(0, (*with_dim(outer, axis, steps), 1))
    sums = (reduce(Value.__add__, taps) if taps else zeros for taps in landed)
    return _fold_last(concat(*sums, axis=len(outer)), axis, length, step, 1)


def fold(g: Value, shape: Shape, axes: Extents, steps: Extents, dilations: Extents) -> Value:
    """Adds windows back into a tensor of `shape`."""
    for axis, step, dilation in reversed(
        list(zip(axis_indices(axes, len(shape)), steps, dilations, strict=True))
    ):
        g = _fold_last(g, axis, shape[axis], step, dilation)
    return g


unfold.gradient(lambda index, g, y, x, *, sizes, **settings: fold(g, x.shape, **settings))


def image_paddings(paddings: Extents) -> Extents:
    """Top, bottom, left and right, from those four or from one for each axis."""
    if len(paddings) not in (2, 4) or min(paddings) < 0:
        raise ArgumentError(f"expected 2 or 4 paddings that are not negative: {list(paddings)}")
    return paddings if len(paddings) == 4 else tuple(chain(*zip(paddings, paddings, strict=True)))
