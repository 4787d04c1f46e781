"""Ops that rearrange, repeat, join and split tensors."""

from __future__ import annotations

from typing import Literal

from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.limits import unrolled
from fluid.dialect.ops import copying, views
from fluid.dialect.ops.linear import as_matrix
from fluid.dialect.ops.padding import Copying, pad_by_copying
from fluid.dialect.ops.positions import along
from fluid.dialect.ops.windows import pad_last
from fluid.dialect.sizes import Shape, fixed, product
from fluid.dialect.spec import Spec, axis_index, axis_indices
from fluid.importers.paddle.ops.images import Layout, channel_axis
from fluid.importers.paddle.table import Ints, converts

_COPYING: dict[str, Copying] = {
    "reflect": "reflect",
    "edge": "edge",
    "replicate": "edge",
    "circular": "wrap",
}


@converts("reshape reshape2", "reshape", shape="ShapeTensor Shape")
def _reshape(x: Value, shape: Shape) -> Value:
    return views.reshape(x, shape=shape, **({"allow_zero": True} if 0 in x.shape else {}))


@converts("flatten flatten2", "")
def _to_matrix(x: Value, *, axis: int = 1) -> Value:
    return as_matrix(x, axis)


@converts("flatten_contiguous_range", "flatten")
def _flatten(x: Value, *, start_axis: int = 1, stop_axis: int = 1) -> Value:
    start, last = (axis_index(axis, max(x.rank, 1)) for axis in (start_axis, stop_axis))
    return x.reshape((*x.shape[:start], product(x.shape[start : last + 1]), *x.shape[last + 1 :]))


@converts("squeeze squeeze2", "squeeze")
def squeeze(x: Value, axes: Ints = ()) -> Value:
    """An axis whose length is not 1 stays."""
    listed = {axis_index(axis, max(x.rank, 1)) for axis in axes} or range(x.rank)
    return x.reshape(tuple(n for a, n in enumerate(x.shape) if a not in listed or fixed(n) != 1))


@converts("unsqueeze unsqueeze2", "unsqueeze", axes="AxesTensor AxesTensorList")
def unsqueeze(x: Value, axes: Ints) -> Value:
    shape = list(x.shape)
    for axis in axes:
        shape.insert(axis_index(axis, len(shape) + 1), 1)
    return x.reshape(tuple(shape))


@converts("transpose transpose2", "transpose", perm="axis")
def _transpose(x: Value, *, perm: Ints) -> Value:
    return views.transpose(x, axis=axis_indices(perm, x.rank))


@converts("concat", pieces="X", axis="AxisTensor")
def concat(pieces: list[Value], axis: int = 0) -> Value:
    return views.concat(*pieces, axis=axis_index(axis, pieces[0].rank))


@converts("stack", pieces="X")
def stack(pieces: list[Value], *, axis: int = 0) -> Value:
    return concat([unsqueeze(x, (axis,)) for x in pieces], axis)


@converts("split", sections="SectionsTensorList", axis="AxisTensor")
def split(x: Value, sections: Shape = (), axis: int = 0, *, num: int = 0) -> list[Value]:
    length = x.shape[axis := axis_index(axis, x.rank)]
    if not sections:
        sections = (length // num,) * unrolled(num, "parts")
    rest = length - sum(n for n in sections if n != -1)
    lengths = [rest if n == -1 else n for n in sections]
    if sum(lengths) != length and fixed(sum(lengths)) != fixed(length):
        raise ArgumentError(f"axis {axis} of {x.spec} does not split into {list(sections)}")
    return views.pieces(x, axis, lengths)


@converts("", "split_with_num")
def _split_evenly(x: Value, axis: int, *, num: int) -> list[Value]:
    return split(x, (), axis, num=num)


@converts("unstack unbind")
def unstack(x: Value, *, axis: int = 0) -> list[Value]:
    return [squeeze(piece, (axis,)) for piece in split(x, (), axis, num=fixed(x.shape[axis]))]


@converts("expand_v2", "expand", shape="Shape expand_shapes_tensor")
def _expand(x: Value, shape: Shape) -> Value:
    own = (1,) * (len(shape) - x.rank) + x.shape
    return x.expand(tuple(old if new == -1 else new for old, new in zip(own, shape, strict=True)))


@converts("expand_as_v2", "expand_as", y="target_tensor")
def _expand_as(x: Value, y: Spec | None = None, *, target_shape: Shape = ()) -> Value:
    return _expand(x, target_shape if y is None else y.shape)


@converts(
    "expand tile",
    "tile",
    repeat_times="RepeatTimes repeat_times_tensor ExpandTimes expand_times_tensor expand_times",
)
def _tile(x: Value, repeat_times: Shape) -> Value:
    return copying.tile(x, repeat_times)


@converts("repeat_interleave", repeats="Repeats", axis="dim")
def _repeat_interleave(x: Value, *, repeats: int, axis: int) -> Value:
    return copying.repeat_each(x, axis_index(axis, x.rank), repeats)


@converts("meshgrid", vectors="X")
def _meshgrid(vectors: list[Value]) -> list[Value]:
    shape = tuple(product(x.shape) for x in vectors)
    return [along(x, axis, len(shape)).expand(shape) for axis, x in enumerate(vectors)]


@converts("pad")
def _pad(x: Value, pad_value: float = 0.0, *, paddings: Ints) -> Value:
    return pad_last(x, paddings, float(pad_value))


def _pad_images(x: Value, paddings: Shape, mode: str, value: float, layout: str) -> Value:
    """`paddings` has a count before and after each axis but the batch and the channels."""
    paddings = (0, 0, 0, 0, *paddings) if channel_axis(x, layout) == 1 else (0, 0, *paddings, 0, 0)
    if mode == "constant":
        return pad_last(x, paddings, float(value))
    return pad_by_copying(x, paddings, _COPYING[mode])


@converts("pad2d", "", paddings="Paddings")
def _pad2d(
    x: Value,
    paddings: Shape,
    *,
    mode: Literal["constant", "reflect", "edge"] = "constant",
    pad_value: float = 0.0,
    data_format: Layout = "NCHW",
) -> Value:
    return _pad_images(x, paddings, mode, pad_value, data_format)


@converts("pad3d", paddings="Paddings", pad_value="value")
def _pad3d(
    x: Value,
    paddings: Shape,
    *,
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    pad_value: float = 0.0,
    data_format: Layout = "NCDHW",
) -> Value:
    last_axis_last = paddings[4:] + paddings[2:4] + paddings[:2]
    return _pad_images(x, last_axis_last, mode, pad_value, data_format)
