"""Picking elements by their positions, and moving them between channels and pixels."""

from __future__ import annotations

from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.gathering import take_along_axis
from fluid.dialect.ops.positions import checked, count_up, positions_of
from fluid.dialect.ops.scalar import where
from fluid.dialect.ops.views import narrow, transpose
from fluid.dialect.sizes import fixed, product
from fluid.dialect.spec import I64, position_dtype


def diagonals(x: Value) -> Value:
    """The number of the diagonal that each element of the last two axes is on."""
    return (positions_of(x, x.rank - 1) - positions_of(x, x.rank - 2)).astype(I64)


def triangle(x: Value, diagonal: Value | int, is_upper: bool) -> Value:
    return where(diagonals(x) >= diagonal if is_upper else diagonals(x) <= diagonal, x, 0)


def depth_to_space(x: Value, side: int, is_channel_major: bool = True) -> Value:
    """If it `is_channel_major`, the channels that make one block of pixels are neighbours."""
    batch, depth, height, width = x.shape
    channels = depth // side**2
    parts = (channels, side, side) if is_channel_major else (side, side, channels)
    order = (0, 1, 4, 2, 5, 3) if is_channel_major else (0, 3, 4, 1, 5, 2)
    moved = transpose(x.reshape((batch, *parts, height, width)), axis=order)
    return moved.reshape((batch, channels, height * side, width * side))


def space_to_depth(x: Value, side: int, is_channel_major: bool = True) -> Value:
    batch, channels, height, width = x.shape
    rows, columns = height // side, width // side
    order = (0, 1, 3, 5, 2, 4) if is_channel_major else (0, 3, 5, 1, 2, 4)
    moved = transpose(x.reshape((batch, channels, rows, side, columns, side)), axis=order)
    return moved.reshape((batch, channels * side**2, rows, columns))


def flat_positions(x: Value, indices: Value, first: int) -> tuple[Value, Value]:
    """`x` as [batch, indexed, rest], and the positions in that, as [batch, count, 1].

    Each row of `indices` holds a position along each of several axes from `first` on.
    """
    outer, depth = indices.shape[:-1], fixed(indices.shape[-1])
    if first + depth > x.rank or outer[:first] != x.shape[:first]:
        raise ArgumentError(f"the indices {indices.spec} do not suit {x.spec}")
    batch, indexed, rest = x.shape[:first], x.shape[first:][:depth], x.shape[first:][depth:]
    flat = count_up(x, 1).astype(position_dtype(product(indexed))).expand((*outer, 1))
    for column, length in enumerate(indexed):
        places = checked(narrow(indices, -1, column, column + 1), length, "indices")
        flat = flat * flat.full(length) + places.astype(flat.dtype)
    table = x.reshape((product(batch), product(indexed), product(rest)))
    return table, flat.reshape((product(batch), product(outer[first:]), 1))


def gather_nd(x: Value, indices: Value, batch_axes: int = 0) -> Value:
    table, places = flat_positions(x, indices, batch_axes)
    shape = (*indices.shape[:-1], *x.shape[batch_axes:][fixed(indices.shape[-1]) :])
    return take_along_axis(table, places, axis=1).reshape(shape)
