"""Convolution and its transpose, on images shaped [batch, channels, height, width].

That is only their logical shape: lowering keeps channels last in memory.
"""

from __future__ import annotations

from typing import Any

from fluid.dialect.access import Extents
from fluid.dialect.conditions import assume
from fluid.dialect.definition import Value, composite
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.linear import contract
from fluid.dialect.ops.views import concat, innermost, narrow, reverse, slice, spread, transpose
from fluid.dialect.ops.windows import IMAGE_AXES, at_most, image_paddings, pad_last, unfold
from fluid.dialect.sizes import Dim, Shape, surely
from fluid.dialect.spec import common_dtype

# An image with fewer, such as a model's input, is read as it lies.
MANY_CHANNELS = 8


def _check(x: Value, w: Value, groups: int, *pairs: Extents, is_transposed: bool = False) -> None:
    common_dtype(x.spec, w.spec, kinds="f")
    if x.rank != 4 or w.rank != 4:
        raise ArgumentError(f"expected an image and a filter of rank 4, not {x.spec} and {w.spec}")
    if groups < 1 or w.spec.fixed_shape[0] % groups:
        raise ArgumentError(f"{groups} groups do not divide the filter {w.spec}")
    channels = w.shape[0] if is_transposed else w.shape[1] * groups
    if x.shape[1] != channels:
        raise ArgumentError(f"the filter {w.spec} takes {channels} channels, but found {x.spec}")
    if any(len(pair) != 2 or min(pair) < 1 for pair in pairs):
        raise ArgumentError("strides and dilations are pairs of positive numbers")


def grouped_windows(
    x: Value, w: Value, strides: Extents, paddings: Extents, dilations: Extents, groups: int
) -> Value:
    """[batch, group, 1, channel, height, width, window height, window width]"""
    padded, (*_, channels, height, width) = (
        pad_last(x, image_paddings(paddings)),
        w.spec.fixed_shape,
    )
    if groups > 1 or channels >= MANY_CHANNELS:
        padded = innermost(padded, axis=1)
    windows = unfold(
        padded, axes=IMAGE_AXES, sizes=(height, width), steps=strides, dilations=dilations
    )
    return windows.reshape((x.shape[0], groups, 1, channels, *windows.shape[2:]))


def correlate(windows: Value, w: Value, borders: Extents = (), pairs: bool = False) -> Value:
    (batch, groups, *_), (out, channels, *size) = windows.shape, w.spec.fixed_shape
    filters = w.reshape((1, groups, out // groups, channels, 1, 1, *size))
    hints = {"interleave": channels >= MANY_CHANNELS, "borders": borders, "pairs": pairs}
    y = contract(windows, filters, dim=(6, 7, 3), **{k: v for k, v in hints.items() if v})
    return y.reshape((batch, out, *y.shape[3:]))


@composite
def conv2d(
    x: Value,
    w: Value,
    *,
    strides: tuple[int, ...] = (1, 1),
    paddings: tuple[int, ...] = (0, 0),
    dilations: tuple[int, ...] = (1, 1),
    groups: int = 1,
) -> Value:
    """Cross-correlation with a filter shaped [out, in / groups, height, width]."""
    _check(x, w, groups, strides, dilations)
    # On a low image, as of a line of text, many of a depthwise filter's rows meet only padding.
    is_depthwise = (
        groups == w.spec.fixed_shape[0] > 1 and w.shape[1] == strides[0] == dilations[0] == 1
    )
    borders = (4, *image_paddings(paddings)[:2]) if is_depthwise else ()
    return correlate(grouped_windows(x, w, strides, paddings, dilations, groups), w, borders)


def _filter_gradient(
    x: Value,
    w: Value,
    g: Value,
    strides: Extents,
    paddings: Extents,
    dilations: Extents,
    groups: int,
) -> Value:
    batch, out, *size = g.shape
    g = g.reshape((batch, groups, out // groups, 1, *size, 1, 1))
    windows = grouped_windows(x, w, strides, paddings, dilations, groups)
    return contract(windows, g, dim=(0, 4, 5)).reshape(w.shape)


def _spans(w: Value, dilations: Extents) -> list[int]:
    return [(size - 1) * d + 1 for size, d in zip(w.spec.fixed_shape[2:], dilations, strict=True)]


@conv2d.gradient
def _conv2d_gradient(index: int, g: Value, y: Value, x: Value, w: Value, **settings: Any) -> Value:
    if index == 1:
        return _filter_gradient(x, w, g, **settings)
    edges = image_paddings(settings["paddings"])
    padded = (n + sum(edges[2 * i : 2 * i + 2]) for i, n in enumerate(x.shape[2:]))
    steps = zip(padded, _spans(w, settings["dilations"]), settings["strides"], strict=True)
    unread = tuple((n - span) % stride for n, span, stride in steps)
    return conv2d_transpose(g, w, output_padding=unread, **settings)


def _alike_positions(span: int, stride: int) -> list[range]:
    """The positions within a stride, grouped by how many taps of the filter reach them."""
    more = span % stride
    return [range(more), range(more, stride)] if more and span > stride else [range(stride)]


def _joined(pieces: list[Value], axis: int) -> Value:
    return concat(*pieces, axis=axis) if len(pieces) > 1 else pieces[0]


@composite
def conv2d_transpose(
    x: Value,
    w: Value,
    *,
    strides: tuple[int, ...] = (1, 1),
    paddings: tuple[int, ...] = (0, 0),
    dilations: tuple[int, ...] = (1, 1),
    groups: int = 1,
    output_padding: Shape = (0, 0),
) -> Value:
    """The gradient of `conv2d` for its image. The filter is [in, out / groups, height, width].

    It is a plain convolution, with a set of output channels for each position within a stride.
    Positions that fewer taps reach have a convolution of their own.
    """
    _check(x, w, groups, strides, dilations, is_transposed=True)
    if len(output_padding) != 2 or not all(map(assume, output_padding)):
        raise ArgumentError(f"output_padding is two numbers, not negative: {list(output_padding)}")
    spans, edges = _spans(w, dilations), image_paddings(paddings)
    borders: list[int] = []
    starts: list[int] = []
    ends: list[Dim] = []
    gaps = []
    for i, (axis, stride, span) in enumerate(zip(IMAGE_AXES, strides, spans, strict=True)):
        if stride > 1:
            w = spread(w, axis, 0, dilations[i], span + -span % stride)
        gaps.append(dilations[i] if stride == 1 else 1)
        length, reach, start = x.shape[axis], (span - 1) // stride, edges[2 * i]
        last = span - stride - edges[2 * i + 1]
        if not assume((size := length * stride + last + output_padding[i] - start) - 1):
            raise ArgumentError(f"paddings {list(paddings)} leave nothing of axis {axis}")
        extra = at_most(output_padding[i], stride - 1)
        borders += [reach - start // stride, -(-(last + extra) // stride)]
        starts.append(start % stride)
        ends.append(starts[-1] + size)
    inputs, outputs, height, width = w.spec.fixed_shape
    (down, across), batch = strides, x.shape[0]
    taps = height // down, width // across
    w = w.reshape((groups, inputs // groups, outputs, taps[0], down, taps[1], across))
    w = transpose(reverse(reverse(w, 3), 5), axis=(0, 4, 6, 2, 1, 3, 5))
    x = pad_last(x, tuple(borders))

    def positions(rows: range, columns: range) -> Value:
        """Those within a stride. Those of a second group have a tap less, which is the first."""
        filters = narrow(narrow(w, 1, rows.start, rows.stop), 2, columns.start, columns.stop)
        image, zeros = x, list[int]()
        for i, part in enumerate((rows, columns)):
            if gaps[i] == 1:
                zeros += [4 + i, borders[2 * i] - bool(part.start), borders[2 * i + 1]]
            if part.start:
                filters = narrow(filters, 5 + i, 1, taps[i])
                image = narrow(image, 2 + i, 1, image.shape[2 + i])
        flat = filters.reshape((groups * len(rows) * len(columns) * outputs, *filters.shape[4:]))
        windows = grouped_windows(image, flat, (1, 1), (0, 0), tuple(gaps), groups)
        y = correlate(windows, flat, tuple(zeros))
        y = y.reshape((batch, groups, len(rows), len(columns), outputs, *y.shape[2:]))
        return transpose(y, axis=(0, 1, 4, 5, 2, 6, 3))

    tall, wide = map(_alike_positions, spans, strides)
    y = _joined([_joined([positions(rows, columns) for columns in wide], 6) for rows in tall], 4)
    y = y.reshape((batch, groups * outputs, y.shape[3] * down, y.shape[5] * across))
    return slice(y, axes=IMAGE_AXES, starts=tuple(starts), ends=tuple(ends))


@conv2d_transpose.gradient
def _conv2d_transpose_gradient(
    index: int, g: Value, y: Value, x: Value, w: Value, *, output_padding: Shape, **settings: Any
) -> Any:
    extras = zip(output_padding, settings["strides"], strict=True)
    if any(surely(extra - stride) for extra, stride in extras):
        return NotImplemented
    return _filter_gradient(g, w, x, **settings) if index else conv2d(g, w, **settings)
