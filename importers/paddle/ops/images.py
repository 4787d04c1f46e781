"""Convolution, pooling, and ops that move elements between channels and positions."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal, TypeAlias

from fluid.dialect.definition import Value
from fluid.dialect.ops.binning import bin_maxima, bin_means
from fluid.dialect.ops.reductions import reduce_max, reduce_mean
from fluid.dialect.ops.views import transpose
from fluid.dialect.sizes import Shape, fixed, product
from fluid.importers.operations import rearranging, windows
from fluid.importers.operations.windows import Window
from fluid.importers.paddle.table import Ints, converts

Layout: TypeAlias = Literal[
    "AnyLayout", "NC", "NCL", "NCW", "NCHW", "NCDHW", "NLC", "NWC", "NHWC", "NDHWC"
]
Padding: TypeAlias = Literal["EXPLICIT", "SAME", "VALID"]


def channel_axis(x: Value, layout: str) -> int:
    return x.rank - 1 if layout.endswith("C") else 1


def channels_first(x: Value, layout: str) -> Value:
    last = x.rank - 1
    return x if channel_axis(x, layout) == 1 else transpose(x, axis=(0, last, *range(1, last)))


def in_layout(x: Value, layout: str) -> Value:
    """Undoes `channels_first`."""
    return x if channel_axis(x, layout) == 1 else transpose(x, axis=(0, *range(2, x.rank), 1))


def _window(
    x: Value, sizes: Shape, strides: Ints, paddings: Ints, algorithm: Padding, dilations: Ints = ()
) -> Window:
    """`paddings` has one number for each axis, or two."""
    ones = (1,) * len(sizes)
    plain = Window(tuple(map(fixed, sizes)), strides or ones, dilations or ones, (0, 0) * len(ones))
    if algorithm == "SAME":
        # Paddle drops the dilations too.
        return replace(plain, dilations=ones).same(x)
    if algorithm == "VALID" or not paddings:
        return plain
    if len(paddings) == len(sizes):
        paddings = tuple(n for n in paddings for _ in range(2))
    return replace(plain, paddings=paddings)


@converts("conv2d depthwise_conv2d conv3d", x="Input")
def _convolution(
    x: Value,
    filter: Value,
    *,
    strides: Ints = (),
    paddings: Ints = (),
    dilations: Ints = (),
    groups: int = 1,
    padding_algorithm: Padding = "EXPLICIT",
    data_format: Layout = "NCHW",
) -> Value:
    x = channels_first(x, data_format)
    window = _window(x, filter.shape[2:], strides, paddings, padding_algorithm, dilations)
    return in_layout(windows.convolve(x, filter, window, groups), data_format)


@converts("conv2d_transpose depthwise_conv2d_transpose", x="Input")
def _transposed_convolution(
    x: Value,
    filter: Value,
    output_size: Shape = (),
    *,
    strides: Ints = (),
    paddings: Ints = (),
    dilations: Ints = (),
    output_padding: Ints = (),
    groups: int = 1,
    padding_algorithm: Padding = "EXPLICIT",
    data_format: Layout = "NCHW",
) -> Value:
    x = channels_first(x, data_format)
    window = _window(x, filter.shape[2:], strides, paddings, padding_algorithm, dilations)
    if output_size:
        pairs = zip(output_size, window.covered(x), strict=True)
        output_padding = tuple(fixed(wanted - covered) for wanted, covered in pairs)
    y = windows.convolve_transposed(x, filter, window, groups, output_padding or (0, 0))
    return in_layout(y, data_format)


def _with_last_windows(x: Value, window: Window, ceil_mode: bool) -> Window:
    """Padded for a partial last window. Without `ceil_mode`, only a lone window may be partial."""
    paddings, strides = list(window.paddings), list(window.strides)
    for axis, length in enumerate(window.lengths(x)):
        stride = window.strides[axis]
        room = length + sum(paddings[2 * axis : 2 * axis + 2]) - window.sizes[axis]
        if not isinstance(room, int):
            paddings[2 * axis + 1] += (stride - 1) * ceil_mode
        elif ceil_mode or room < 0:
            if room > 0:
                # However far beyond the end the second window lies, it holds only padding.
                stride = strides[axis] = min(stride, room + window.sizes[axis])
            paddings[2 * axis + 1] += -room % stride
    return replace(window, paddings=tuple(paddings), strides=tuple(strides))


@converts("pool2d pool3d", kernel_size="ksize")
def _pool(
    x: Value,
    kernel_size: Shape,
    *,
    pooling_type: Literal["max", "avg"],
    strides: Ints = (),
    paddings: Ints = (),
    ceil_mode: bool = False,
    exclusive: bool = True,
    adaptive: bool = False,
    global_pooling: bool = False,
    padding_algorithm: Padding = "EXPLICIT",
    data_format: Layout = "NCHW",
) -> Value:
    x = channels_first(x, data_format)
    if global_pooling or (adaptive and set(kernel_size) == {1}):
        op = reduce_max if pooling_type == "max" else reduce_mean
        return in_layout(op(x, dim=tuple(range(2, x.rank)), keep_dim=True), data_format)
    if adaptive:
        for axis, count in enumerate(kernel_size, start=2):
            pooled = bin_maxima if pooling_type == "max" else bin_means
            x = x if count == x.shape[axis] else pooled(x, axis, fixed(count))
        return in_layout(x, data_format)
    declared = _window(x, kernel_size, strides, paddings, padding_algorithm)
    window = _with_last_windows(x, declared, ceil_mode)
    if pooling_type == "max":
        return in_layout(windows.max_pool(x, window), data_format)
    # Paddle takes the padding before an axis to be the one after it too, when it counts cells.
    pairs = zip(window.paddings[::2], window.paddings[1::2], strict=True)
    counted = () if exclusive else tuple(n for a, b in pairs for n in (a, min(a, b)))
    return in_layout(windows.average_pool(x, window, counted), data_format)


@converts("max_pool2d_with_index", kernel_size="ksize")
def _max_pool(
    x: Value,
    *,
    kernel_size: Shape,
    strides: Ints = (),
    paddings: Ints = (),
    ceil_mode: bool = False,
    adaptive: bool = False,
    global_pooling: bool = False,
) -> Value:
    """How Paddle saves adaptive max pooling. The positions are not supported."""
    return _pool(
        x,
        kernel_size,
        pooling_type="max",
        strides=strides,
        paddings=paddings,
        ceil_mode=ceil_mode,
        adaptive=adaptive,
        global_pooling=global_pooling,
    )


@converts("unfold")
def _unfold(
    x: Value, *, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints
) -> Value:
    top, left, bottom, right = paddings
    patches = Window(kernel_sizes, strides, dilations, (top, bottom, left, right)).over(x)
    batch, channels, *places, height, width = patches.shape
    columns = transpose(patches, axis=(0, 1, 4, 5, 2, 3))
    return columns.reshape((batch, channels * height * width, product(places)))


@converts("channel_shuffle shuffle_channel", groups="group")
def _channel_shuffle(x: Value, *, groups: int, data_format: Layout = "NCHW") -> Value:
    x = channels_first(x, data_format)
    batch, channels, height, width = x.shape
    split = x.reshape((batch, groups, channels // groups, height, width))
    return in_layout(transpose(split, axis=(0, 2, 1, 3, 4)).reshape(x.shape), data_format)


@converts("pixel_shuffle", factor="upscale_factor")
def _pixel_shuffle(x: Value, *, factor: int, data_format: Layout = "NCHW") -> Value:
    y = rearranging.depth_to_space(channels_first(x, data_format), factor)
    return in_layout(y, data_format)


@converts("pixel_unshuffle", factor="downscale_factor")
def _pixel_unshuffle(x: Value, *, factor: int, data_format: Layout = "NCHW") -> Value:
    y = rearranging.space_to_depth(channels_first(x, data_format), factor)
    return in_layout(y, data_format)
