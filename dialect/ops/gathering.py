"""Reading and adding at positions that are themselves data.

An index outside the axis is clamped, so that no code leaves its buffers. Callers check it first,
with `require`.
"""

from __future__ import annotations

import numpy as np

from fluid.dialect.conditions import assume
from fluid.dialect.definition import Value, composite, primitive
from fluid.dialect.errors import ArgumentError
from fluid.dialect.estimates import typical
from fluid.dialect.ops.reductions import sum_to
from fluid.dialect.ops.scalar import where
from fluid.dialect.ops.scans import cumsum
from fluid.dialect.ops.views import narrow
from fluid.dialect.sizes import Dim, Shape, indicator, most
from fluid.dialect.spec import (
    F32,
    F64,
    Array,
    DType,
    Spec,
    axis_index,
    broadcast,
    common_dtype,
    with_dim,
)

# Added one by one, more f32 terms than this could drift by over 1e-5.
LONGEST_F32_SCATTER = 1024


def _joint_shape(x: Spec, index: Spec, axis: int) -> Shape:
    """The index's length along `axis`, and elsewhere what the two broadcast to."""
    common_dtype(index, kinds="i")
    if len(x.shape) != len(index.shape):
        raise ArgumentError(f"{x} and its index {index} differ in rank")
    return broadcast(with_dim(x.shape, axis_index(axis, len(x.shape)), 1), index.shape)


@primitive
def take_along_axis(x: Spec, index: Spec, *, axis: int) -> Spec:
    """NumPy's function of this name. The operands broadcast along the other axes."""
    shape = _joint_shape(x, index, axis)
    if not assume(x.shape[axis] - 1) and 0 not in shape:
        raise ArgumentError(f"{x} has nothing to take along axis {axis}")
    # Whoever computed the index for a named size took it that 32 bits would do.
    assume(np.iinfo(index.dtype).max - x.shape[axis])
    return Spec(shape, x.dtype)


@take_along_axis.meaning
def _take(x: Array, index: Array, *, axis: int) -> Array:
    return np.take_along_axis(x, index.clip(0, max(x.shape[axis] - 1, 0)), axis)


@take_along_axis.gradient
def _take_gradient(
    _: int, g: Value, y: Value, x: Value, index: Value, *, axis: int
) -> Value | None:
    if 0 in y.shape:
        return g.full(0, x.shape)
    return sum_to(scatter_add(g, index, axis=axis, size=x.shape[axis]), x.shape)


@primitive
def scatter_in_order(updates: Spec, index: Spec, *, axis: int, size: Dim) -> Spec:
    """`scatter_add` in the updates' own type, one update after another."""
    if _joint_shape(updates, index, axis) != updates.shape:
        raise ArgumentError(f"the index {index} does not have one position for each of {updates}")
    if not assume(size - 1) and 0 not in updates.shape:
        raise ArgumentError(f"there is nowhere to add {updates}")
    axis = axis_index(axis, len(updates.shape))
    return Spec(with_dim(updates.shape, axis, size), common_dtype(updates, kinds="fi"))


@scatter_in_order.meaning
def _scatter(updates: Array, index: Array, *, axis: int, size: int) -> Array:
    places: list[Array] = list(np.indices(updates.shape, sparse=True))
    places[axis] = index.clip(0, max(size - 1, 0))
    shape = list(updates.shape)
    shape[axis] = size
    result = np.zeros(shape, updates.dtype)
    np.add.at(result, tuple(places), updates)
    return result


def _scatter_to_few_rows(updates: Value, index: Value, axis: int, size: Dim) -> Value:
    """Only the rows that are hit get f64 sums, since a whole vocabulary's would be large."""
    is_hit = scatter_in_order(index.full(1, index.shape), index, axis=axis, size=size) > 0
    slots = cumsum(is_hit.astype(index.dtype), axis=axis) - 1
    rows, compact = most(index.shape[axis], 1), take_along_axis(slots, index, axis=axis)
    sums = scatter_in_order(updates.astype(F64), compact, axis=axis, size=rows)
    return where(is_hit, take_along_axis(sums, slots, axis=axis).astype(updates.dtype), 0)


@composite
def scatter_add(updates: Value, index: Value, *, axis: int, size: Dim) -> Value:
    """Zeros of length `size` along `axis`, with each update added at its index there.

    The index broadcasts to the updates along the other axes. It undoes `take_along_axis`.
    """
    length = updates.shape[axis_index(axis, updates.rank)]
    wide = length * indicator(length - LONGEST_F32_SCATTER) if updates.dtype == F32 else 0

    def scattered(count: Dim, dtype: DType) -> Value:
        x, at = (v if count == length else narrow(v, axis, 0, count) for v in (updates, index))
        is_sparse = isinstance(size, int) and size >= max(2 * typical(count), LONGEST_F32_SCATTER)
        if dtype != x.dtype and is_sparse and at.spec.elements == count != x.spec.elements:
            return _scatter_to_few_rows(x, at, axis, size)
        return scatter_in_order(x.astype(dtype), at, axis=axis, size=size).astype(updates.dtype)

    if isinstance(wide, int):
        return scattered(length, F64 if wide else updates.dtype)
    # At run time, one of the two has nothing to add.
    return scattered(wide, F64) + scattered(length - wide, F32)


def _scatter_gradient(
    _: int, g: Value, y: Value, updates: Value, index: Value, *, axis: int, size: Dim
) -> Value:
    return take_along_axis(g, index, axis=axis)


scatter_in_order.gradient(_scatter_gradient)
scatter_add.gradient(_scatter_gradient)
