"""Adaptive pooling: an axis is cut into a given number of bins, which may overlap."""

from __future__ import annotations

import math

from fluid.dialect.definition import Value
from fluid.dialect.ops.constants import iota
from fluid.dialect.ops.positions import along, positions_of, take_unchecked
from fluid.dialect.ops.reductions import reduce_max, reduce_mean, reduce_sum
from fluid.dialect.ops.scalar import elementwise_floordiv, elementwise_min, where
from fluid.dialect.sizes import ceil_div, fixed, quotient
from fluid.dialect.spec import I64, position_dtype


def in_bins(x: Value, axis: int, count: int) -> tuple[Value, Value | None]:
    """`axis` becomes two: the bins, and the elements of each. A short bin repeats its last.

    If there may be short bins, this also gives each bin's true length.
    """
    if (exact := quotient(x.shape[axis], count)) is not None:
        return x.reshape((*x.shape[:axis], count, exact, *x.shape[axis + 1 :])), None
    length = fixed(x.shape[axis])
    # A bin starts at most `count - gcd` parts in `count` into an element.
    width = ceil_div(length + count - math.gcd(length, count), count)
    number = x.make(iota, size=count, dtype=I64).reshape((count, 1))
    start = elementwise_floordiv(number * length, count)
    last = elementwise_floordiv((number + 1) * length - 1, count)
    places = elementwise_min(start + x.make(iota, size=width, dtype=I64), last)
    return take_unchecked(x, places.astype(position_dtype(length)), axis), last - start + 1


def bin_maxima(x: Value, axis: int, count: int) -> Value:
    return reduce_max(in_bins(x, axis, count)[0], dim=(axis + 1,))


def bin_means(x: Value, axis: int, count: int) -> Value:
    bins, lengths = in_bins(x, axis, count)
    if lengths is None:
        return reduce_mean(bins, dim=(axis + 1,))
    is_real = positions_of(bins, axis + 1).astype(I64) < along(lengths, axis, bins.rank)
    total = reduce_sum(where(is_real, bins, 0), dim=(axis + 1,))
    return total / along(lengths, axis, x.rank).astype(x.dtype)
