"""The largest or smallest few elements along an axis."""

from __future__ import annotations

from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.gathering import take_along_axis
from fluid.dialect.ops.positions import along, are_sizes, count_up, positions_of
from fluid.dialect.ops.reductions import reduce_sum
from fluid.dialect.ops.scalar import equal, isnan, logical_not, where
from fluid.dialect.sizes import Dim
from fluid.dialect.spec import I64, axis_index


def top_k(x: Value, k: Dim, axis: int, largest: bool = True) -> tuple[Value, Value]:
    """The elements in order, and their positions. NaN is largest, and ties keep their order.

    An element's rank is how many others come before it, so the work is the square of the length.
    """
    axis = axis_index(axis, x.rank)
    head, length, tail = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if not are_sizes(x, k, length - k):
        raise ArgumentError(f"cannot take {k} elements along axis {axis} of {x.spec}")
    own, other = x.reshape((*head, length, 1, *tail)), x.reshape((*head, 1, length, *tail))
    high, low = (other, own) if largest else (own, other)
    is_ahead = (high > low) | (isnan(high) & logical_not(isnan(low)))
    is_tied = equal(own, other) | (isnan(own) & isnan(other))
    places = positions_of(other, axis + 1)
    is_before = is_ahead | (is_tied & (places < positions_of(own, axis)))
    ranks = reduce_sum(is_before.astype(places.dtype), dim=(axis + 1,)).reshape(other.shape)
    wanted = along(count_up(x, k).astype(places.dtype), axis, other.rank)
    found = reduce_sum(where(equal(ranks, wanted), places, 0), dim=(axis + 1,))
    return take_along_axis(x, found, axis=axis), found.astype(I64)
