"""Reading and writing at positions that are tensors."""

from __future__ import annotations

from typing import Literal, TypeAlias

from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError, IndexRangeError
from fluid.dialect.ops import reductions, scalar, views
from fluid.dialect.ops.gathering import scatter_add, take_along_axis
from fluid.dialect.ops.positions import along, checked, count_up, positions_of, take_unchecked
from fluid.dialect.ops.scalar import equal, isnan, logical_not, where
from fluid.dialect.ops.windows import pad_last
from fluid.dialect.sizes import Dim, Shape, fixed
from fluid.dialect.spec import BOOL, F64, I64, axis_index, with_dim
from fluid.importers.onnx.table import converts
from fluid.importers.operations import rearranging
from fluid.importers.operations.folding import Folding

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min"]

_COMBINERS = {
    "mul": (reductions.reduce_prod, scalar.elementwise_mul),
    "max": (reductions.reduce_max, scalar.elementwise_max),
    "min": (reductions.reduce_min, scalar.elementwise_min),
}


@converts("Gather")
def gather(x: Value, indices: Folding, *, axis: int) -> Value:
    axis = axis_index(axis, x.rank)
    length = x.shape[axis]
    if indices.elements is None or indices.elements.size != 1:
        return take_unchecked(x, checked(indices, length, "indices"), axis)
    # One known position is a view.
    (index,) = indices.dims()
    picked = views.narrow(x, axis, index, length if index == -1 else index + 1)
    if picked.shape[axis] != 1:
        raise IndexRangeError(f"index {index} is out of range for axis {axis} of {x.spec}")
    return picked.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def _corner(x: Value, shape: Shape) -> Value:
    """The first elements along each axis."""
    for axis, (own, wanted) in enumerate(zip(x.shape, shape, strict=True)):
        x = x if own == wanted else views.narrow(x, axis, 0, wanted)
    if x.shape != shape:
        raise ArgumentError(f"indices for {list(shape)} reach beyond {x.spec}")
    return x


@converts("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int) -> Value:
    axis = axis_index(axis, x.rank)
    x = _corner(x, with_dim(indices.shape, axis, x.shape[axis]))
    return take_along_axis(x, checked(indices, x.shape[axis], "indices"), axis=axis)


@converts("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return rearranging.gather_nd(x, indices, batch_dims)


def _overwritten(x: Value, places: Value, updates: Value, axis: int) -> Value:
    """ONNX leaves open which of several updates to one place wins, so here they must agree."""
    where_to = {"axis": axis, "size": x.shape[axis]}
    # In a wide type, the mean of equal numbers is exactly that number.
    wide = updates.astype(F64 if x.dtype.kind == "f" else I64)
    counts = scatter_add(wide.full(1, places.shape), places, **where_to)
    means = scatter_add(wide, places, **where_to) / scalar.elementwise_max(counts, 1)
    y = where(counts > 0, means.astype(x.dtype), x)
    kept = take_along_axis(y, places, axis=axis)
    is_lost = logical_not(equal(kept, updates) | (isnan(kept) & isnan(updates)))
    message = "updates to the same place must be equal"
    return views.require(y, reductions.reduce_any(is_lost), message=message)


def _scatter(x: Value, places: Value, updates: Value, axis: int, reduction: Reduction) -> Value:
    if 0 in updates.shape:
        return x
    if reduction == "none":
        return _overwritten(x, places, updates, axis)
    if x.dtype == BOOL:
        return _scatter(x.astype(I64), places, updates.astype(I64), axis, reduction)
    if reduction == "add":
        return x + scatter_add(updates, places, axis=axis, size=x.shape[axis])
    # The dialect scatters only sums, so every update is compared with every place.
    neutral = 1 if reduction == "mul" else reductions.extremes(x.dtype)[reduction == "min"]
    places, updates = (v.reshape((*v.shape[:axis], 1, *v.shape[axis:])) for v in (places, updates))
    targets = along(count_up(x, x.shape[axis]).astype(places.dtype), axis, places.rank)
    reduce, combine = _COMBINERS[reduction]
    return combine(x, reduce(where(equal(places, targets), updates, neutral), dim=(axis + 1,)))


@converts("ScatterElements", "Scatter")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int, reduction: Reduction = "none"
) -> Value:
    """Without a reduction, unequal updates to one place are an error."""
    axis = axis_index(axis, x.rank)
    if indices.shape != updates.shape:
        raise ArgumentError(f"the indices {indices.spec} do not match the updates {updates.spec}")
    corner = _corner(x, with_dim(indices.shape, axis, x.shape[axis]))
    y = _scatter(corner, checked(indices, x.shape[axis], "indices"), updates, axis, reduction)
    if y.shape == x.shape:
        return y
    margins = tuple(n for a, b in zip(x.shape, y.shape, strict=True) for n in (0, a - b))
    return where(pad_last(y.full(1, y.shape), margins).astype(BOOL), pad_last(y, margins), x)


@converts("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: Reduction = "none") -> Value:
    """Without a reduction, unequal updates to one place are an error."""
    table, places = rearranging.flat_positions(x, indices, 0)
    if updates.shape != (*indices.shape[:-1], *x.shape[fixed(indices.shape[-1]) :]):
        raise ArgumentError(f"the updates {updates.spec} do not suit {x.spec} and {indices.spec}")
    rows = updates.reshape((*places.shape[:2], table.shape[2]))
    return _scatter(table, places, rows, 1, reduction).reshape(x.shape)


@converts("OneHot")
def one_hot(indices: Value, depth: Dim, values: Value, *, axis: int) -> Value:
    axis = axis_index(axis, indices.rank + 1)
    classes = count_up(indices, int(depth) if isinstance(depth, float) else depth).astype(I64)
    chosen = indices.astype(I64).reshape((*indices.shape[:axis], 1, *indices.shape[axis:]))
    chosen = where(chosen < 0, chosen + chosen.full(classes.shape[0]), chosen)
    off, on = (views.narrow(values, 0, n, n + 1).reshape(()) for n in range(2))
    return where(equal(chosen, along(classes, axis, chosen.rank)), on, off)


@converts("ReverseSequence")
def reverse_sequences(x: Value, lengths: Value, *, batch_axis: int, time_axis: int) -> Value:
    lengths = checked(lengths, x.shape[time_axis] + 1, "lengths", from_end=False)
    ends = along(lengths, batch_axis, x.rank)
    times = positions_of(x, time_axis).astype(ends.dtype)
    return take_along_axis(x, where(times < ends, ends - 1 - times, times), axis=time_axis)
