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
from fluid.dialect.ops.scalar import bitwise_and, equal, isnan, where
from fluid.dialect.ops.views import concat, narrow, reverse, transpose
from fluid.dialect.sizes import Dim, fixed, product
from fluid.dialect.spec import I64, axis_index, position_dtype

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
        return (high > low) | (equal(high, low) & (self.places < other.places))


def _chosen(own: _Entries, other: _Entries, takes_other: Value) -> _Entries:
    return _Entries(*(where(takes_other, b, a) for a, b in zip(own, other, strict=True)))


def _entries(x: Value, largest: bool) -> _Entries:
    """Along the last axis. NaN becomes an infinity, and its place moves to break that tie."""
    length = x.shape[-1]
    places = positions_of(x, x.rank - 1).astype(position_dtype(2 * length)).expand(x.shape)
    if x.dtype.kind != "f":
        return _Entries(x, places)
    moved = places - places.full(length) if largest else places + places.full(length)
    return _chosen(_Entries(x, places), _Entries(x.full(math.inf), moved), isnan(x))


def _by_counting(x: Value, k: Dim, largest: bool) -> Value:
    """An element's rank is how many others come before it."""
    rows, length = x.shape
    entries = _entries(x, largest)
    own = entries.each(lambda v: v.reshape((rows, length, 1)))
    other = entries.each(lambda v: v.reshape((rows, 1, length)))
    ranks = reduce_sum(other.is_before(own, largest).astype(own.places.dtype), dim=(2,))
    wanted = along(count_up(x, k).astype(ranks.dtype), 1, 3)
    is_wanted = equal(ranks.reshape((rows, 1, length)), wanted)
    return reduce_sum(where(is_wanted, positions_of(is_wanted, 2), 0), dim=(2,))


def _side_by_side(first: _Entries, second: _Entries, axis: int) -> _Entries:
    return _Entries(*(concat(*both, axis=axis) for both in zip(first, second, strict=True)))


def _in_order(a: _Entries, b: _Entries, largest: bool) -> tuple[_Entries, _Entries]:
    is_swapped = b.is_before(a, largest)
    return _chosen(a, b, is_swapped), _chosen(b, a, is_swapped)


def _shuffled(entries: _Entries, count: int, largest: bool) -> _Entries:
    """Orders the pairs that lie half of `count` apart, and makes each pair neighbours.

    Repeating this reaches each smaller distance in turn, so all the steps share one kernel.
    """
    rows, height, runs = shape = entries.values.shape
    halves = entries.each(lambda v: v.reshape((rows * (height // count), count, 1, runs)))
    upper = halves.each(lambda v: narrow(v, 1, 0, count // 2))
    lower = halves.each(lambda v: narrow(v, 1, count // 2, count))
    return _side_by_side(*_in_order(upper, lower, largest), 2).each(lambda v: v.reshape(shape))


def _merged(entries: _Entries, k: int, largest: bool) -> _Entries:
    """Half as many sorted runs, of [rows, height, runs]. Once they hold `k`, they grow no more."""
    _, height, runs = map(fixed, entries.values.shape)
    rising = entries.each(lambda v: narrow(v, 2, 0, runs // 2))
    falling = entries.each(lambda v: reverse(narrow(v, 2, runs // 2, runs), 1))
    ahead, behind = _in_order(rising, falling, largest)
    entries = _side_by_side(ahead, behind, 1) if height < k else ahead
    for _ in range(height.bit_length() - 1):
        entries = _shuffled(entries, height, largest)
    return entries


def _by_merging(x: Value, k: int, largest: bool) -> Value:
    """Batcher's bitonic network. The runs lie along the last axis, so each step is a vector map."""
    rows, length = x.shape[0], fixed(x.shape[1])
    runs = 1 << (length - 1).bit_length()
    low, high = extremes(x.dtype)
    last = low if largest else math.nan if x.dtype.kind == "f" else high
    x = concat(x, x.full(last, (rows, runs - length)), axis=1).reshape((rows, 1, runs))
    entries = _entries(x, largest)
    while entries.values.shape[2] != 1:
        entries = _merged(entries, k, largest)
    return bitwise_and(narrow(entries.places, 1, 0, k), runs - 1).reshape((rows, k))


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
