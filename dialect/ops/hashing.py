"""Random bits as a hash of a key, a count of draws and each element's position.

No element depends on another, so the bits are the same for any target, layout and thread count.
"""

from __future__ import annotations

from fluid.dialect.definition import Value, composite
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.constants import iota
from fluid.dialect.ops.scalar import bitwise_and, bitwise_right_shift, bitwise_xor
from fluid.dialect.ops.views import narrow
from fluid.dialect.sizes import Shape, product
from fluid.dialect.spec import I32, I64, Spec, position_dtype

# The shifts and multipliers of SplitMix64's finaliser, and of Chris Wellons's lowbias32.
_MIXERS = {
    I64: ((30, 27, 31), (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)),
    I32: ((16, 15, 16), (0x7FEB352D, 0x846CA68B)),
}
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


def top_bits(x: Value, count: int) -> Value:
    """The highest bits, as a number that is not negative."""
    return bitwise_and(bitwise_right_shift(x, 8 * x.dtype.itemsize - count), (1 << count) - 1)


def _times(x: Value, unsigned: int) -> Value:
    half = 1 << 8 * x.dtype.itemsize - 1
    return x * ((unsigned ^ half) - half)


def _mix(x: Value) -> Value:
    """A bijection in which each bit of `x` flips each bit of the result half of the time."""
    shifts, multipliers = _MIXERS[x.dtype]
    for shift, multiplier in zip(shifts, (*multipliers, None), strict=True):
        x = bitwise_xor(x, top_bits(x, 8 * x.dtype.itemsize - shift))
        x = _times(x, multiplier) if multiplier else x
    return x


@composite
def random_bits(state: Value, *, shape: Shape) -> Value:
    """32 random bits for each element. `state` is a key and the number of this draw."""
    if state.spec != Spec((2,), I64):
        raise ArgumentError(f"the state must be i64[2], not {state.spec}")
    key, draw = (narrow(state, 0, i, i + 1).reshape(()) for i in range(2))
    stream, size = key + _times(draw, _GOLDEN_RATIO), product(shape)
    places = state.make(iota, size=size, dtype=position_dtype(size)).reshape(shape)
    stream = _mix(stream)
    if places.dtype == I64:
        # Each run of 2^32 elements has a stream of its own. The first has the usual one.
        stream = stream + _mix(top_bits(places, 32))
    # The work for each element is in 32 bits, which keeps all the lanes of the kernel it joins.
    once = _mix(places.astype(I32) + stream.astype(I32))
    # Without adding `once`, a draw would be a permutation, and never repeat a value.
    return _mix(bitwise_xor(once, bitwise_right_shift(stream, 32).astype(I32))) + once
