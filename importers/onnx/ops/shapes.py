"""Ops that read a shape, make a tensor of one, or rearrange elements."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.limits import unrolled
from fluid.dialect.ops import copying, views
from fluid.dialect.ops.constants import Number, iota
from fluid.dialect.ops.linear import as_matrix
from fluid.dialect.ops.padding import pad_by_copying, pad_with
from fluid.dialect.ops.positions import are_sizes
from fluid.dialect.ops.scalar import equal
from fluid.dialect.ops.windows import pad_last
from fluid.dialect.sizes import Dim, Shape, Size, most, product
from fluid.dialect.spec import I64, Array, Spec, axis_index, axis_indices, broadcast
from fluid.importers.onnx.table import Ints, Node, converts
from fluid.importers.operations import rearranging
from fluid.importers.operations.folding import Folding


@converts("If", outputs=None)
def choose_branch(condition: int) -> int:
    """Its condition must come from shapes and constants."""
    # The number of a branch.
    return condition


@converts("Shape")
def shape_of(x: Spec, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], object)


@converts("Size")
def size_of(x: Spec) -> Dim:
    return product(x.shape)


@converts("ConstantOfShape")
def fill(shape: Shape, *, value: Array | None = None, node: Node) -> Value:
    element = node.known(0 if value is None else value.reshape(()))
    return element.full(element.dims()[0], shape)


@converts("Range")
def count(start: Number, limit: Number, delta: Number, *, node: Node) -> Value:
    bounds: list[Any] = [start, limit, delta]
    if delta == 0:
        raise ArgumentError("the step is 0")
    if all(isinstance(n, Size) or float(n).is_integer() for n in bounds):
        first, last, step = (n if isinstance(n, Size) else int(n) for n in bounds)
        size = -((first - last) // step)
    else:
        # In the op's own precision.
        low, high, gap = (node.known(n).array() for n in bounds)
        size = math.ceil((high - low) / gap)
    offset = node.known(start)
    steps = offset.make(
        iota, size=size if isinstance(size, Size) else max(size, 0), dtype=I64
    ).astype(offset.dtype)
    return steps * node.known(delta) + offset


@converts("EyeLike")
def eye(like: Spec, *, k: int, node: Node) -> Value:
    return equal(rearranging.diagonals(node.known(0).expand(like.shape)), k)


@converts("Trilu")
def triangle(x: Value, k: Value | None = None, *, upper: int) -> Value:
    return rearranging.triangle(x, k.reshape(()) if k else 0, bool(upper))


@converts("Reshape")
def reshape(x: Value, shape: Shape, *, allowzero: int = 0) -> Value:
    (result,) = views.reshape.infer([x.spec], {"shape": shape, "allow_zero": bool(allowzero)})
    return x.reshape(result.shape)


@converts("Flatten")
def flatten(x: Value, *, axis: int) -> Value:
    return as_matrix(x, axis if axis == x.rank else axis_index(axis, x.rank))


@converts("Squeeze")
def squeeze(x: Value, axes: Ints | None = None) -> Value:
    if axes is None:
        axes = tuple(axis for axis, dim in enumerate(x.shape) if dim != 0 and dim <= 1)
    dropped = axis_indices(axes, x.rank)
    if any(x.shape[axis] == 0 or x.shape[axis] > 1 for axis in dropped):
        raise ArgumentError(f"axes {list(axes)} of {x.spec} do not all have size 1")
    return x.reshape(tuple(dim for axis, dim in enumerate(x.shape) if axis not in dropped))


@converts("Unsqueeze")
def unsqueeze(x: Value, axes: Ints) -> Value:
    rank, dims = x.rank + len(axes), iter(x.shape)
    added = axis_indices(axes, rank)
    return x.reshape(tuple(1 if axis in added else next(dims) for axis in range(rank)))


@converts("Transpose")
def transpose(x: Value, *, perm: Ints | None = None) -> Value:
    return views.transpose(x, axis=tuple(range(x.rank))[::-1] if perm is None else perm)


@converts("Expand")
def expand(x: Value, shape: Shape) -> Value:
    return x.expand(broadcast(x.shape, shape))


@converts("Tile")
def tile(x: Value, repeats: Shape) -> Value:
    if len(repeats) != x.rank:
        raise ArgumentError(f"{x.spec} needs {x.rank} repeats, not {list(repeats)}")
    return copying.tile(x, repeats)


@converts("Concat")
def concat(*pieces: Value, axis: int) -> Value:
    return views.concat(*pieces, axis=axis) if len(pieces) > 1 else pieces[0]


@converts("Split", outputs=None)
def split(
    x: Value, split: Shape | None = None, *, axis: int, num_outputs: int = 0, node: Node
) -> list[Value]:
    length, parts = x.shape[axis_index(axis, x.rank)], num_outputs or len(node.dtypes)
    unrolled(parts, "parts")
    if not split:
        most = (length + parts - 1) // parts
        split = (*[most] * (parts - 1), length - most * (parts - 1))
    if sum(split) != length or not are_sizes(x, *split):
        raise ArgumentError(f"cannot split axis {axis} of {x.spec} into {list(split)}")
    return views.pieces(x, axis, split)


@converts("Slice")
def slice_(
    x: Value, starts: Shape, ends: Shape, axes: Ints | None = None, steps: Ints | None = None
) -> Value:
    axes = axis_indices(tuple(range(len(starts))) if axes is None else axes, x.rank)
    steps = steps or (1,) * len(axes)
    # Going backward from before the first element gives that element, where Python gives none.
    starts = tuple(
        most(start, -x.shape[axis]) if step < 0 and start != -1 else start
        for start, axis, step in zip(starts, axes, steps, strict=True)
    )
    return views.stepped(x, axes, starts, ends, steps)


@converts("Pad")
def pad(
    x: Value,
    pads: Shape,
    value: Value | float | None = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"],
) -> Value:
    axes = axis_indices(tuple(range(x.rank)) if axes is None else axes, x.rank)
    pairs = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    paddings = tuple(n for axis in range(x.rank) for n in pairs.get(axis, (0, 0)))
    if mode != "constant":
        return pad_by_copying(x, paddings, mode)
    if isinstance(value, Folding) and value.elements is not None and x.dtype != I64:
        value = float(value.array().item())
    if isinstance(value, Value):
        return pad_with(x, paddings, value)
    return pad_last(x, paddings, value or 0.0)


@converts("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    return rearranging.depth_to_space(x, blocksize, mode == "CRD")


@converts("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    return rearranging.space_to_depth(x, blocksize, mode == "CRD")
