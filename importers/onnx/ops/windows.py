"""Convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, TypeAlias

from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.positions import along, count_up
from fluid.dialect.ops.reductions import reduce_max, reduce_mean, reduce_min, reduce_sum
from fluid.dialect.ops.scalar import abs_, elementwise_pow, equal, isnan, where
from fluid.dialect.ops.views import transpose
from fluid.dialect.sizes import Shape, fixed, product
from fluid.dialect.spec import F32, I64
from fluid.importers.onnx.ops.indexing import scatter_elements
from fluid.importers.onnx.table import Ints, Node, converts
from fluid.importers.operations import windows
from fluid.importers.operations.windows import Window

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""]


def _window(sizes: Ints, strides: Ints, dilations: Ints, pads: Ints) -> Window:
    """ONNX lists all the paddings before, and then all those after."""
    ones, pads = (1,) * len(sizes), pads or (0, 0) * len(sizes)
    pairs = zip(pads[: len(sizes)], pads[len(sizes) :], strict=True)
    return Window(sizes, strides or ones, dilations or ones, tuple(n for two in pairs for n in two))


def _padded(x: Value, window: Window, auto_pad: AutoPad) -> Window:
    if auto_pad == "VALID":
        return replace(window, paddings=(0, 0) * window.rank)
    return window.same(x, auto_pad == "SAME_UPPER") if "SAME" in auto_pad else window


def _filter_sizes(w: Value, kernel_shape: Ints) -> Ints:
    if kernel_shape not in ((), w.shape[2:]):
        raise ArgumentError(f"kernel_shape {list(kernel_shape)} is not that of the filter {w.spec}")
    return tuple(map(fixed, w.shape[2:]))


def _biased(y: Value, bias: Value | None) -> Value:
    if bias and bias.shape != y.shape[1:2]:
        raise ArgumentError(f"the bias {bias.spec} does not match the channels of {y.spec}")
    return y + along(bias, 1, y.rank) if bias else y


@converts("Conv")
def conv(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Value:
    window = _window(_filter_sizes(w, kernel_shape), strides, dilations, pads)
    return _biased(windows.convolve(x, w, _padded(x, window, auto_pad), group), bias)


@converts("ConvTranspose")
def conv_transpose(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
) -> Value:
    window = _window(_filter_sizes(w, kernel_shape), strides, dilations, pads)
    extras = output_padding or (0,) * window.rank
    if output_shape or "SAME" in auto_pad:
        usual = (n * stride for n, stride in zip(window.lengths(x), window.strides, strict=True))
        covered = _padded(x, window, "VALID").covered(x)
        axes = zip(covered, extras, output_shape[-window.rank :] or usual, strict=True)
        totals = [length + extra - wanted for length, extra, wanted in axes]
        window = window.padded_by([max(total, 0) for total in totals], auto_pad == "SAME_UPPER")
        extras = tuple(n + fixed(max(-total, 0)) for n, total in zip(extras, totals, strict=True))
    return _biased(windows.convolve_transposed(x, w, window, group, extras), bias)


def _disputed(attributes: Mapping[str, Any]) -> str | None:
    """Pooling on which ONNX's text, its test cases and ONNX Runtime do not all agree."""
    axes = zip(attributes.get("strides", ()), attributes.get("kernel_shape", ()), strict=False)
    if "SAME" in attributes.get("auto_pad", "") and any(step > size + 1 for step, size in axes):
        return "auto_pad with strides that would make the padding negative"
    is_dilated = max(attributes.get("dilations", ()), default=1) > 1
    overhangs = attributes.get("ceil_mode") and attributes.get("count_include_pad")
    return "dilations with ceil_mode and count_include_pad" if is_dilated and overhangs else None


def _first_largest(x: Value, y: Value, window: Window, storage_order: int) -> Value:
    """The position in all of `x` of each window's first largest element."""
    order = (0, 1, *range(2, x.rank)[:: -1 if storage_order else 1])
    places = count_up(x, product(x.shape)).astype(I64)
    stored = places.reshape(tuple(x.shape[axis] for axis in order))
    cells = window.over(transpose(stored, axis=order), -1)
    values = window.over(x, -math.inf)
    is_largest = (equal(values, y.reshape((*y.shape, *(1,) * window.rank))) | isnan(values)) & (
        cells >= 0
    )
    count = math.prod(window.sizes)
    taps = count_up(x, count).reshape(window.sizes)
    first = reduce_min(where(is_largest, taps, count), dim=window.inner_axes, keep_dim=True)
    return reduce_max(where(equal(taps, first), cells, -1), dim=window.inner_axes)


@converts("MaxPool", outputs=2, guard=_disputed)
def max_pool(
    x: Value,
    *,
    auto_pad: AutoPad,
    kernel_shape: Ints,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    ceil_mode: int = 0,
    storage_order: int = 0,
    node: Node,
) -> list[Value]:
    window = _padded(x, _window(kernel_shape, strides, dilations, pads), auto_pad)
    window = window.rounded_up(x) if ceil_mode else window
    # The only integers that it takes have 8 bits.
    x = x if x.dtype.kind == "f" else x.astype(F32)
    y = windows.max_pool(x, window)
    return [y, _first_largest(x, y, window, storage_order)] if len(node.dtypes) > 1 else [y]


@converts("AveragePool", guard=_disputed)
def average_pool(
    x: Value,
    *,
    auto_pad: AutoPad,
    kernel_shape: Ints,
    count_include_pad: int,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    ceil_mode: int = 0,
) -> Value:
    window = _padded(x, _window(kernel_shape, strides, dilations, pads), auto_pad)
    counted = window.paddings if count_include_pad else ()
    return windows.average_pool(x, window.rounded_up(x) if ceil_mode else window, counted)


@converts("MaxUnpool")
def max_unpool(
    x: Value,
    indices: Value,
    output_shape: Shape | None = None,
    *,
    kernel_shape: Ints,
    strides: Ints = (),
    pads: Ints = (),
) -> Value:
    window = _window(kernel_shape, strides, (), pads)
    shape = output_shape or (*x.shape[:2], *window.covered(x))
    flat, zeros = (product(x.shape),), x.full(0, (product(shape),))
    return scatter_elements(zeros, indices.reshape(flat), x.reshape(flat), axis=0).reshape(shape)


@converts("LpPool", guard=_disputed)
def norm_pool(
    x: Value,
    *,
    auto_pad: AutoPad,
    kernel_shape: Ints,
    p: int,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    ceil_mode: int = 0,
) -> Value:
    window = _padded(x, _window(kernel_shape, strides, dilations, pads), auto_pad)
    powers = (window.rounded_up(x) if ceil_mode else window).over(elementwise_pow(abs_(x), p))
    return elementwise_pow(reduce_sum(powers, dim=window.inner_axes), 1 / p)


def _spatial(x: Value) -> Ints:
    if x.rank < 3:
        raise ArgumentError(f"{x.spec} has no axes after its batch and channels")
    return tuple(range(2, x.rank))


@converts("GlobalAveragePool")
def global_average(x: Value) -> Value:
    return reduce_mean(x, dim=_spatial(x), keep_dim=True)


@converts("GlobalMaxPool")
def global_max(x: Value) -> Value:
    return reduce_max(x, dim=_spatial(x), keep_dim=True)


@converts("GlobalLpPool")
def global_norm(x: Value, *, p: int) -> Value:
    total = reduce_sum(elementwise_pow(abs_(x), p), dim=_spatial(x), keep_dim=True)
    return elementwise_pow(total, 1 / p)
