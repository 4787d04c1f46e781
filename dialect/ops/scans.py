"""Ops that depend on the order of the elements along an axis."""

from __future__ import annotations

from fluid.dialect.conditions import assume
from fluid.dialect.definition import Definition, Value, composite
from fluid.dialect.ops.constants import iota
from fluid.dialect.ops.reductions import reduce_max, reduce_min
from fluid.dialect.ops.scalar import equal, isnan, where
from fluid.dialect.ops.views import concat, narrow
from fluid.dialect.sizes import least
from fluid.dialect.spec import I64, axis_index, common_dtype, position_dtype, with_dim

LONGEST_NAMED_SCAN = 1 << 14


def _first_extreme(reduce: Definition, x: Value, axis: int, keepdims: bool) -> Value:
    axis = axis_index(axis, x.rank)
    length = x.shape[axis]
    places = x.make(iota, size=length, dtype=position_dtype(length))
    places = places.reshape(with_dim((1,) * x.rank, axis, length))
    is_extreme = equal(x, reduce(x, dim=(axis,), keep_dim=True)) | isnan(x)
    candidates = where(is_extreme, places, places.full(length))
    return reduce_min(candidates, dim=(axis,), keep_dim=keepdims).astype(I64)


@composite
def arg_max(x: Value, *, axis: int = -1, keepdims: bool = False) -> Value:
    """The position of the first largest element, or of the first NaN."""
    return _first_extreme(reduce_max, x, axis, keepdims)


@composite
def arg_min(x: Value, *, axis: int = -1, keepdims: bool = False) -> Value:
    """The position of the first smallest element, or of the first NaN."""
    return _first_extreme(reduce_min, x, axis, keepdims)


@composite
def cumsum(x: Value, *, axis: int = -1, reverse: bool = False) -> Value:
    """Running sums, from the start of the axis or, in `reverse`, from its end.

    Each round doubles how many terms a sum holds, so rounding errors grow only with the logarithm.
    """
    common_dtype(x.spec, kinds="fi")
    length = x.shape[axis_index(axis, x.rank)]
    # A round that reaches past a named size changes nothing.
    longest = length if isinstance(length, int) else LONGEST_NAMED_SCAN
    assume(longest - length)
    for doublings in range(max(longest - 1, 0).bit_length()):
        reach = least(length, 1 << doublings)
        sums = narrow(x, axis, 0, length - reach) + narrow(x, axis, reach, length)
        if reverse:
            x = concat(sums, narrow(x, axis, length - reach, length), axis=axis)
        else:
            x = concat(narrow(x, axis, 0, reach), sums, axis=axis)
    return x


cumsum.gradient(lambda index, g, y, x, *, axis, reverse: cumsum(g, axis=axis, reverse=not reverse))
