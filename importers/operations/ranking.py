"""The largest or smallest few elements along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.gathering import take_along_axis
from fluid.dialect.ops.positions import along, are_sizes, count_up, positions_of
from fluid.dialect.ops.reductions import extremes, reduce_sum
from fluid.dialect.ops.scalar import equal, isnan, logical_not, where
from fluid.dialect.ops.views import concat, narrow, reverse, transpose
from fluid.dialect.sizes import Dim, fixed, product
from fluid.dialect.spec import I64, axis_index

# Up to this length, comparing every pair takes under a millisecond, and compiles much sooner.
MOST_COUNTED = 2048


class _Entries(NamedTuple):
    """Elements, and the positions that they came from."""

    values: Value
    places: Value

    def each(self, move: Callable[[Value], Value]) -> _Entries:
        return _Entries(move(self.values), move(self.places))

    def is_before(self, other: _Entries, largest: bool) -> Value:
        high, low = (self.values, other.values) if largest else (other.values, self.values)
        is_ahead = (high > low) | (isnan(high) & logical_not(isnan(low)))
        is_tied = equal(high, low) | (isnan(high) & isnan(low))
        return is_ahead | (is_tied & (self.places < other.places))


def _by_counting(x: Value, k: Dim, largest: bool) -> Value:
    """An element's rank is how many others come before it."""
    rows, length = x.shape
    entries = _Entries(x, positions_of(x, 1).expand(x.shape))
    own = entries.each(lambda v: v.reshape((rows, length, 1)))
    other = entries.each(lambda v: v.reshape((rows, 1, length)))
    ranks = reduce_sum(other.is_before(own, largest).astype(own.places.dtype), dim=(2,))
    wanted = along(count_up(x, k).astype(ranks.dtype), 1, 3)
    return reduce_sum(
        where(equal(ranks.reshape((rows, 1, length)), wanted), other.places, 0), dim=(2,)
    )


def _chosen(own: _Entries, other: _Entries, takes_other: Value) -> _Entries:
    return _Entries(*(where(takes_other, b, a) for a, b in zip(own, other, strict=True)))


def _exchanged(entries: _Entries, distance: int, largest: bool) -> _Entries:
    """Puts each pair that lies `distance` apart in a run in order."""
    rows, height, runs = shape = entries.values.shape
    own = entries.each(lambda v: v.reshape((rows, height // (2 * distance), 2, distance * runs)))
    other = own.each(lambda v: reverse(v, 2))
    is_first = equal(positions_of(own.values, 2), 0)
    ordered = _chosen(own, other, equal(other.is_before(own, largest), is_first))
    return ordered.each(lambda v: v.reshape(shape))


def _merged(entries: _Entries, k: int, largest: bool) -> _Entries:
    """Half as many sorted runs, of [rows, height, runs]. Once they hold `k`, they grow no more."""
    _, height, runs = map(fixed, entries.values.shape)
    rising = entries.each(lambda v: narrow(v, 2, 0, runs // 2))
    falling = entries.each(lambda v: reverse(narrow(v, 2, runs // 2, runs), 1))
    is_swapped = falling.is_before(rising, largest)
    entries = _chosen(rising, falling, is_swapped)
    if height < k:
        halves = zip(entries, _chosen(falling, rising, is_swapped), strict=True)
        entries = _Entries(*(concat(*both, axis=1) for both in halves))
    while height := height // 2:
        entries = _exchanged(entries, height, largest)
    return entries


def _by_merging(x: Value, k: int, largest: bool) -> Value:
    """Batcher's bitonic network. The runs lie along the last axis, so each step is a vector map."""
    rows, length = x.shape[0], fixed(x.shape[1])
    runs = 1 << (length - 1).bit_length()
    low, high = extremes(x.dtype)
    last = low if largest else math.nan if x.dtype.kind == "f" else high
    x = concat(x, x.full(last, (rows, runs - length)), axis=1).reshape((rows, 1, runs))
    entries = _Entries(x, positions_of(x, 2).expand(x.shape))
    while entries.values.shape[2] != 1:
        entries = _merged(entries, k, largest)
    return narrow(entries.places, 1, 0, k).reshape((rows, k))


def top_k(x: Value, k: Dim, axis: int, largest: bool = True) -> tuple[Value, Value]:
    """The elements in order, and their positions. NaN is largest, and ties keep their order."""
    axis = axis_index(axis, x.rank)
    head, length, tail = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if not are_sizes(x, k, length - k):
        raise ArgumentError(f"cannot take {k} elements along axis {axis} of {x.spec}")
    rows = transpose(x.reshape((product(head), length, product(tail))), axis=(0, 2, 1))
    rows = rows.reshape((product(head + tail), length))
    if are_sizes(x, MOST_COUNTED - length):
        found = _by_counting(rows, k, largest)
    else:
        found = _by_merging(rows, fixed(k), largest)
    found = transpose(found.reshape((product(head), product(tail), k)), axis=(0, 2, 1))
    found = found.reshape((*head, k, *tail))
    return take_along_axis(x, found, axis=axis), found.astype(I64)
