"""Resizing, and sampling at given positions."""

from __future__ import annotations

import itertools
from functools import reduce
from typing import Literal, TypeAlias

from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.limits import unrolled
from fluid.dialect.ops.gathering import take_along_axis
from fluid.dialect.ops.positions import along, count_up
from fluid.dialect.ops.resampling import Alignment, Resampling, Rounding, scaled_length
from fluid.dialect.ops.scalar import abs_, clamp, elementwise_mod, floor, round_, where
from fluid.dialect.ops.views import narrow
from fluid.dialect.sizes import Dim, Shape, fixed, product
from fluid.dialect.spec import F32, F64, axis_indices, position_dtype
from fluid.importers.onnx.table import Floats, Ints, Node, converts

Outside: TypeAlias = Literal["zeros", "border", "reflection"]


def _cropped(
    x: Value, axis: int, size: Dim, span: Floats, how: Resampling, outside: float
) -> Value:
    """Samples from one fraction of the axis's length to another."""
    last, (start, end) = fixed(x.shape[axis]) - 1, span
    places = count_up(x, size).astype(F64 if x.dtype == F64 else F32)
    share = places / (fixed(size) - 1) if size != 1 else places + 0.5
    positions = (share * (end - start) + start) * last
    is_outside = along((positions < 0) | (positions > last), axis, x.rank)
    return where(is_outside, outside, how.sample(x, axis, positions))


@converts("Resize")
def resize(
    x: Value,
    roi: Floats | None = None,
    scales: Floats | None = None,
    sizes: Shape | None = None,
    *,
    mode: Literal["nearest", "linear", "cubic"],
    coordinate_transformation_mode: Literal[Alignment, "tf_crop_and_resize"] = "asymmetric",
    nearest_mode: Literal[Rounding, ""] = "",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    antialias: int = 0,
    axes: Ints | None = None,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    node: Node,
) -> Value:
    if node.version == 10:
        roi, scales = None, roi
    axes = axis_indices(tuple(range(x.rank)) if axes is None else axes, x.rank)
    lengths = [x.shape[axis] for axis in axes]
    if bool(scales) == bool(sizes) or len(scales or sizes or ()) != len(axes):
        raise ArgumentError(f"expected either scales or sizes, for {len(axes)} axes of {x.spec}")
    if sizes and keep_aspect_ratio_policy != "stretch":
        ratios = (fixed(size) / fixed(length) for size, length in zip(sizes, lengths, strict=True))
        scale = (min if keep_aspect_ratio_policy == "not_larger" else max)(ratios)
        scales, sizes = (scale,) * len(axes), tuple(int(scale * fixed(n) + 0.5) for n in lengths)
    sizes = sizes or tuple(map(scaled_length, lengths, scales or ()))
    alignment = coordinate_transformation_mode
    for index, (axis, size) in enumerate(zip(axes, sizes, strict=True)):
        factor = scales[index] if scales else None
        how = Resampling(
            mode,
            "asymmetric" if alignment == "tf_crop_and_resize" else alignment,
            # Opset 10 has no such attribute. This is what ONNX Runtime does.
            nearest_mode or ("ceil" if (factor or 1) < 1 else "floor"),
            cubic_coeff_a,
            bool(exclude_outside),
            bool(antialias),
        )
        if alignment == "tf_crop_and_resize":
            x = _cropped(x, axis, size, (roi or ())[index :: len(axes)], how, extrapolation_value)
        else:
            x = how.resize(x, axis, size, factor)
    return x


@converts("Upsample")
def upsample(x: Value, scales: Floats, *, mode: Literal["nearest", "linear"], node: Node) -> Value:
    return resize(x, None, scales, mode=mode, node=node)


def _brought_inside(position: Value, last: Value, outside: Outside, margin: float) -> Value:
    """The mirrors lie `margin` beyond the first and the last element."""
    if outside == "reflection":
        span = last + 2 * margin
        folded = abs_(elementwise_mod(position + margin, where(span > 0, span * 2, 1)) - span)
        position = span - folded - margin
    return clamp(position, 0, last)


@converts("GridSample")
def grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: int,
    mode: Literal["nearest", "linear", "cubic", "bilinear", "bicubic"],
    padding_mode: Outside,
) -> Value:
    (batch, channels, *lengths), spots = x.shape, grid.shape[1:-1]
    if grid.shape != (batch, *spots, len(lengths)) or x.dtype.kind != "f":
        raise ArgumentError(f"cannot sample {x.spec} by the grid {grid.spec}")
    is_cubic, margin = "cubic" in mode, 0 if align_corners else 0.5
    how, dtype = Resampling("cubic" if is_cubic else "linear"), position_dtype(product(lengths))
    points = grid.astype(x.dtype).reshape((batch, 1, product(spots), len(lengths)))
    unrolled((1 if mode == "nearest" else 4 if is_cubic else 2) ** len(lengths), "neighbours")
    # For each axis, the offset and the weight of each neighbour.
    neighbours = []
    for axis, length in enumerate(lengths):
        column, last = len(lengths) - 1 - axis, x.full(length - 1)
        share = (narrow(points, -1, column, column + 1).reshape(points.shape[:-1]) + 1) / 2
        position = share * (last + 2 * margin) - margin
        if padding_mode != "zeros" and not is_cubic:
            position = _brought_inside(position, last, padding_mode, margin)
        offsets = range(-1, 3) if is_cubic else range(2)
        taps = [round_(position)] if mode == "nearest" else [floor(position) + n for n in offsets]
        found = []
        for tap in taps:
            weight = x.full(1) if mode == "nearest" else how.weight(abs_(tap - position))
            if padding_mode == "zeros":
                weight = where((tap >= 0) & (tap <= last), weight, 0)
            place = _brought_inside(tap, last, padding_mode, margin).astype(dtype)
            found.append((place * place.full(product(lengths[axis + 1 :])), weight))
        neighbours.append(found)
    table = x.reshape((batch, channels, product(lengths)))

    def term(corner: tuple[tuple[Value, Value], ...]) -> Value:
        places, weights = zip(*corner, strict=True)
        taken = take_along_axis(table, reduce(Value.__add__, places), axis=2)
        return reduce(Value.__mul__, weights, taken)

    total = reduce(Value.__add__, map(term, itertools.product(*neighbours)))
    return total.reshape((batch, channels, *spots))
