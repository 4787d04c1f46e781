"""Ops that pick elements by their positions."""

from __future__ import annotations

from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops import gathering, views
from fluid.dialect.ops.positions import along, checked, count_up, take_unchecked
from fluid.dialect.ops.scalar import elementwise_floordiv, equal, where
from fluid.dialect.sizes import Dim, Shape, fixed, product
from fluid.dialect.spec import BOOL, I64, axis_index, axis_indices
from fluid.importers.operations import rearranging
from fluid.importers.paddle.ops.creation import listed_numbers
from fluid.importers.paddle.ops.shapes import squeeze
from fluid.importers.paddle.table import Context, Floats, Ints, converts

# A bound that lies beyond either end of any axis.
_FAR = 2**63 - 1
_BOUNDS = {
    "x": "Input",
    "starts": "StartsTensor StartsTensorList",
    "ends": "EndsTensor EndsTensorList",
    "strides": "StridesTensor StridesTensorList",
}


def _end(end: Dim, start: Dim, stride: int, is_dropped: bool) -> Dim:
    """An index becomes the bounds `i` and `i + 1`, even if it is -1."""
    return _FAR if (start, end, stride, is_dropped) == (-1, 0, 1, True) else end


@converts("slice", **_BOUNDS)
def _slice(x: Value, starts: Shape, ends: Shape, *, axes: Ints, decrease_axis: Ints = ()) -> Value:
    strides = (1,) * len(axes)
    return _strided_slice(x, starts, ends, strides, axes=axes, decrease_axis=decrease_axis)


@converts("", "strided_slice")
def _strided_slice(
    x: Value, starts: Shape, ends: Shape, strides: Ints, *, axes: Ints, decrease_axis: Ints = ()
) -> Value:
    axes, dropped = (axis_indices(listed, x.rank) for listed in (axes, decrease_axis))
    ends = tuple(map(_end, ends, starts, strides, (axis in dropped for axis in axes)))
    x = views.stepped(x, axes, starts, ends, strides)
    return x.reshape(tuple(n for axis, n in enumerate(x.shape) if axis not in dropped))


@converts("strided_slice", "", **_BOUNDS)
def _old_strided_slice(
    x: Value, starts: Shape, ends: Shape, strides: Ints, *, axes: Ints, decrease_axis: Ints = ()
) -> Value:
    """Going backwards, an end of -1 lay before the first element."""
    pairs = zip(ends, strides, strict=True)
    ends = tuple(-_FAR if end == -1 and stride < 0 else end for end, stride in pairs)
    return _strided_slice(x, starts, ends, strides, axes=axes, decrease_axis=decrease_axis)


@converts("flip reverse", "flip")
def _flip(x: Value, *, axis: Ints) -> Value:
    each = len(axis)
    return _strided_slice(x, (-1,) * each, (-_FAR,) * each, (-1,) * each, axes=axis)


@converts("roll", shifts="ShiftsTensor", axis="dims")
def _roll(x: Value, shifts: Ints, *, axis: Ints = ()) -> Value:
    rolled = x if axis else x.reshape((product(x.shape),))
    for each, shift in zip(axis or (0,), shifts, strict=True):
        length = fixed(rolled.shape[each])
        cut = -shift % max(length, 1)
        pieces = views.narrow(rolled, each, cut, length), views.narrow(rolled, each, 0, cut)
        rolled = views.concat(*pieces, axis=each)
    return rolled.reshape(x.shape)


@converts("index_select", axis="dim")
def _index_select(x: Value, index: Value, *, axis: int = 0) -> Value:
    axis = axis_index(axis, x.rank)
    return take_unchecked(x, checked(index, x.shape[axis], "indices"), axis)


@converts("gather", axis="Axis")
def _gather(x: Value, index: Value, axis: int = 0) -> Value:
    return _index_select(x, squeeze(index, (1,)) if index.rank == 2 else index, axis=axis)


@converts("gather_nd")
def _gather_nd(x: Value, index: Value) -> Value:
    return rearranging.gather_nd(x, index)


@converts("take_along_axis", x="Input")
def _take_along_axis(x: Value, index: Value, *, axis: int) -> Value:
    axis = axis_index(axis, x.rank)
    for other, (own, wanted) in enumerate(zip(x.shape, index.shape, strict=True)):
        # Where NumPy would broadcast a short index, Paddle takes only that much of `x`.
        if other != axis and own != wanted and own != 1:
            x = views.narrow(x, other, 0, fixed(wanted))
    return gathering.take_along_axis(x, checked(index, x.shape[axis], "indices"), axis=axis)


@converts("index_sample")
def _index_sample(x: Value, index: Value) -> Value:
    return _take_along_axis(x, index, axis=1)


@converts("lookup_table_v2", "embedding")
def _embedding(ids: Value, w: Value, *, padding_idx: int = -1) -> Value:
    rows = take_unchecked(w, checked(ids, w.shape[0], "ids", from_end=False), 0)
    if padding_idx == -1:
        return rows
    return where(equal(ids, padding_idx).reshape((*ids.shape, 1)), 0, rows)


@converts("lookup_table", "")
def _embedding_of_column(ids: Value, w: Value, *, padding_idx: int = -1) -> Value:
    return _embedding(ids.reshape(ids.shape[:-1]), w, padding_idx=padding_idx)


@converts("tril_triu", "")
def _triangle(x: Value, *, diagonal: int = 0, lower: bool = False) -> Value:
    return rearranging.triangle(x, diagonal, is_upper=not lower)


@converts("", "tril")
def _lower_triangle(x: Value, *, diagonal: int = 0) -> Value:
    return _triangle(x, diagonal=diagonal, lower=True)


@converts("", "triu")
def _upper_triangle(x: Value, *, diagonal: int = 0) -> Value:
    return _triangle(x, diagonal=diagonal)


@converts("", "set_value_with_tensor")
def _overwrite(
    x: Value,
    value: Value,
    starts: Ints,
    ends: Ints,
    steps: Ints,
    *,
    context: Context,
    axes: Ints,
    decrease_axes: Ints = (),
    none_axes: Ints = (),
) -> Value:
    """`x`, with `value` in the place of a slice of it."""
    if none_axes:
        raise ArgumentError("assigning to an index that holds None is not supported")
    axes, dropped = (axis_indices(listed, x.rank) for listed in (axes, decrease_axes))
    picked = {
        axis: range(fixed(x.shape[axis]))[start : fixed(_end(end, start, step, True)) : step]
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)
    }
    if not all(picked.values()):
        return x
    shape = tuple(len(picked[axis]) if axis in picked else n for axis, n in enumerate(x.shape))
    kept = tuple(n for axis, n in enumerate(shape) if axis not in dropped)
    value = value.reshape(value.shape[max(value.rank - len(kept), 0) :]).astype(x.dtype)
    value, is_inside = value.expand(kept).reshape(shape), context.known(True, BOOL)
    for axis, places in picked.items():
        offsets = count_up(x, x.shape[axis]).astype(I64) - places.start
        positions = elementwise_floordiv(offsets, places.step)
        is_picked = equal(positions * places.step, offsets) & (positions >= 0)
        is_picked &= positions < len(places)
        is_inside &= along(is_picked, axis, x.rank)
        value = take_unchecked(value, where(is_picked, positions, 0), axis)
    return where(is_inside, value, x)


@converts(
    "set_value",
    x="Input",
    starts="StartsTensorList",
    ends="EndsTensorList",
    steps="StepsTensorList",
    tensor="ValueTensor",
)
def _overwrite_with_numbers(
    x: Value,
    starts: Ints,
    ends: Ints,
    steps: Ints,
    *,
    context: Context,
    axes: Ints,
    decrease_axes: Ints = (),
    none_axes: Ints = (),
    tensor: Value | None = None,
    shape: Shape = (),
    values: Floats = (),
) -> Value:
    value = tensor or context.known(listed_numbers(context, values), x.dtype).reshape(shape)
    places = {"axes": axes, "decrease_axes": decrease_axes, "none_axes": none_axes}
    return _overwrite(x, value, starts, ends, steps, context=context, **places)
