"""Positions along an axis: counting them, checking them, and taking the elements at them."""

from __future__ import annotations

from fluid.dialect.conditions import assume
from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError, IndexRangeError
from fluid.dialect.ops.constants import iota
from fluid.dialect.ops.gathering import take_along_axis
from fluid.dialect.ops.reductions import reduce_any
from fluid.dialect.ops.scalar import where
from fluid.dialect.ops.views import require
from fluid.dialect.sizes import Dim, Size, product
from fluid.dialect.spec import I32, I64, position_dtype, with_dim


def along(vector: Value, axis: int, rank: int) -> Value:
    """The elements, laid out to broadcast along `axis` of a tensor of `rank`."""
    return vector.reshape(with_dim((1,) * rank, axis, product(vector.shape)))


def count_up(like: Value, size: Dim) -> Value:
    return like.make(iota, size=size, dtype=position_dtype(size))


def are_sizes(like: Value, *dims: Dim) -> bool:
    """Whether none is negative. For named ones, an op carries that condition into the program."""
    for dim in dims:
        if not assume(dim):
            return False
        if isinstance(dim, Size):
            count_up(like, dim)
    return True


def positions_of(x: Value, axis: int) -> Value:
    """Each element's position along `axis`."""
    return along(count_up(x, x.shape[axis]), axis, x.rank)


def checked(index: Value, size: Dim, name: str, from_end: bool = True) -> Value:
    """Positions in `[0, size)`, or else the call fails. Negative ones may count `from_end`."""
    if index.dtype.kind != "i":
        raise ArgumentError(f"{name} must be integers, but found {index.spec}")
    low, dtype = -size if from_end else 0, position_dtype(size)
    message = f"{name} must lie in [{low}, {size})"
    if size == 0 and 0 not in index.shape:
        raise IndexRangeError(f"{message}, which is empty")
    # Narrowing comes after the check, or it could wrap an index into the range.
    index = index if dtype == I32 else index.astype(I64)
    outside = reduce_any((index < index.full(low)) | (index >= index.full(size)))
    index = require(index, outside, message=message).astype(dtype)
    return where(index < 0, index + index.full(size), index) if from_end else index


def take_unchecked(x: Value, positions: Value, axis: int) -> Value:
    """Replaces `axis` with the axes of `positions`, which are known to be in range."""
    taken = take_along_axis(x, along(positions, axis, x.rank), axis=axis)
    return taken.reshape((*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :]))
