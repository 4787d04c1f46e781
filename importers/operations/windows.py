"""Convolution and pooling over any number of axes after the batch and the channels."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.convolutions import conv2d, conv2d_transpose
from fluid.dialect.ops.linear import contract
from fluid.dialect.ops.pooling import pool2d
from fluid.dialect.ops.reductions import reduce_max, reduce_sum
from fluid.dialect.ops.scalar import elementwise_pow
from fluid.dialect.ops.views import reverse, spread, transpose
from fluid.dialect.ops.windows import pad_last, unfold
from fluid.dialect.sizes import Dim, Shape, Size, fixed, least, most


def _same_padding(length: Dim, span: int, stride: int) -> Dim:
    total = span - 1 - (length - 1) % stride
    return 0 if span == 1 else total if span >= stride else most(total, 0)


@dataclass(frozen=True)
class Window:
    """A number for each axis, except that `paddings` has one before and one after each."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    paddings: Shape

    def __post_init__(self) -> None:
        lists = (self.sizes, self.strides, self.dilations)
        if {len(self.paddings) / 2, *map(len, lists)} != {self.rank} or not self.rank:
            raise ArgumentError(f"the numbers of axes differ in {self}")
        if min(map(min, lists)) < 1:
            raise ArgumentError(f"sizes, strides and dilations must be positive in {self}")

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def spans(self) -> list[int]:
        return [(n - 1) * gap + 1 for n, gap in zip(self.sizes, self.dilations, strict=True)]

    @property
    def inner_axes(self) -> tuple[int, ...]:
        """The axes of `over(x)` that run within a window."""
        return tuple(range(-self.rank, 0))

    @property
    def suits_images(self) -> bool:
        """Whether the dialect's ops of two axes take it, which need fixed paddings."""
        return self.rank <= 2 and not any(isinstance(n, Size) for n in self.paddings)

    def lengths(self, x: Value) -> Shape:
        if x.rank != self.rank + 2:
            raise ArgumentError(
                f"expected a batch, channels and {self.rank} more axes, but found {x.spec}"
            )
        return x.shape[2:]

    def covered(self, windows: Value) -> Shape:
        """The lengths that this many windows cover, less the paddings."""
        axes = enumerate(zip(self.lengths(windows), self.strides, self.spans, strict=True))
        return tuple(
            (count - 1) * stride + span - sum(self.paddings[2 * axis : 2 * axis + 2])
            for axis, (count, stride, span) in axes
        )

    def padded_by(self, totals: list[Dim], odd_one_last: bool) -> Window:
        """With each axis's total padding shared between its ends."""
        halves = ((total // 2, total - total // 2) for total in totals)
        order = 1 if odd_one_last else -1
        return replace(self, paddings=tuple(n for both in halves for n in both[::order]))

    def same(self, x: Value, odd_one_last: bool = True) -> Window:
        """Padded so that one window starts at each stride of `x`."""
        axes = zip(self.lengths(x), self.spans, self.strides, strict=True)
        totals = [_same_padding(*axis) for axis in axes]
        return self.padded_by(totals, odd_one_last)

    def rounded_up(self, x: Value) -> Window:
        """Padded to keep a partial last window, unless that would start in the padding."""
        paddings = list(self.paddings)
        for axis, length in enumerate(self.lengths(x)):
            before, after = paddings[2 * axis : 2 * axis + 2]
            span, stride = self.spans[axis], self.strides[axis]
            reach = least(after + stride - 1, span - 1)
            unread = (length + before + reach - span) % stride
            is_fixed = isinstance(unread, int)
            paddings[2 * axis + 1] = most(reach - unread, after) if is_fixed else reach
        return replace(self, paddings=tuple(paddings))

    def over(self, x: Value, fill: float = 0.0) -> Value:
        """[batch, channels, *windows, *sizes]"""
        axes = tuple(range(2, 2 + len(self.lengths(x))))
        padded = pad_last(x, self.paddings, fill)
        return unfold(
            padded, axes=axes, sizes=self.sizes, steps=self.strides, dilations=self.dilations
        )

    def on_images(self, op: Callable[..., Value], *tensors: Value, **settings: Any) -> Value:
        """Applies an op of two axes. A sequence is an image of one row."""
        self.lengths(tensors[0])
        row = (1,) * (2 - self.rank)
        y = op(
            *(x.reshape((*x.shape[:2], *row, *x.shape[2:])) for x in tensors),
            strides=row + self.strides,
            dilations=row + self.dilations,
            paddings=(0, 0) * len(row) + tuple(map(fixed, self.paddings)),
            **settings,
        )
        return y.reshape((*y.shape[:2], *y.shape[-self.rank :]))


def convolve(x: Value, w: Value, window: Window, groups: int = 1) -> Value:
    if window.rank <= 2:
        if not window.suits_images:
            x, window = pad_last(x, window.paddings), replace(window, paddings=(0, 0) * window.rank)
        return window.on_images(conv2d, x, w, groups=groups)
    out, channels = map(fixed, w.shape[:2])
    if groups < 1 or out % groups or x.shape[1] != channels * groups:
        raise ArgumentError(f"the filter {w.spec} in {groups} groups does not suit {x.spec}")
    windows, spots = window.over(x), (1,) * window.rank
    y = contract(
        windows.reshape((x.shape[0], groups, 1, channels, *windows.shape[2:])),
        w.reshape((1, groups, out // groups, channels, *spots, *window.sizes)),
        dim=(3, *window.inner_axes),
    )
    return y.reshape((x.shape[0], out, *y.shape[3:]))


def convolve_transposed(
    x: Value, w: Value, window: Window, groups: int, output_padding: tuple[int, ...]
) -> Value:
    if window.rank <= 2:
        extra = (0,) * (2 - window.rank) + output_padding
        return window.on_images(conv2d_transpose, x, w, groups=groups, output_padding=extra)
    # A plain convolution, with the filter reversed and zeros between the elements.
    edges: list[Dim] = []
    for axis, (length, stride) in enumerate(zip(window.lengths(x), window.strides, strict=True)):
        x = spread(x, axis + 2, 0, stride, length * stride)
        w = reverse(w, axis + 2)
        (before, after), span = window.paddings[2 * axis : 2 * axis + 2], window.spans[axis]
        edges += [span - 1 - before, span - stride - after + output_padding[axis]]
    inputs, outputs, *sizes = w.shape
    w = w.reshape((groups, inputs // groups, outputs, *sizes))
    w = transpose(w, axis=(0, 2, 1, *range(3, w.rank)))
    plain = replace(window, strides=(1,) * window.rank, paddings=tuple(edges))
    return convolve(x, w.reshape((groups * outputs, inputs // groups, *sizes)), plain, groups)


def max_pool(x: Value, window: Window) -> Value:
    if not window.suits_images:
        return reduce_max(window.over(x, -math.inf), dim=window.inner_axes)
    ksize = (1, *window.sizes)[-2:]
    return window.on_images(pool2d, x, pooling_type="max", ksize=ksize)


def average_pool(x: Value, window: Window, counted: Shape = ()) -> Value:
    """`counted` is the part of the paddings whose zeros count as elements."""
    counts_all = counted == window.paddings
    if any(counted) and not counts_all:
        rest = tuple(a - b for a, b in zip(window.paddings, counted, strict=True))
        x, window = pad_last(x, counted), replace(window, paddings=rest)
    if window.suits_images:
        settings = {"ksize": (1, *window.sizes)[-2:], "exclusive": not counts_all}
        return window.on_images(pool2d, x, pooling_type="avg", **settings)
    cells = window.over(x.full(1, (1, 1, *x.shape[2:])), counts_all)
    total, count = (reduce_sum(each, dim=window.inner_axes) for each in (window.over(x), cells))
    return total / count


def local_response_norm(
    x: Value, axis: int, size: int, scale: float, bias: float, power: float
) -> Value:
    """Divides by a power of the sum of squares over `size` neighbouring channels."""
    squares = pad_last(x * x, ((size - 1) // 2, size // 2, *(0, 0) * (x.rank - axis - 1)))
    neighbours = unfold(squares, axes=(axis,), sizes=(size,), steps=(1,), dilations=(1,))
    return x * elementwise_pow(reduce_sum(neighbours, dim=(-1,)) * scale + bias, -power)
