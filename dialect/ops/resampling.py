"""Resampling along one axis at a time.

Positions are computed by ops, not by NumPy, so that both lengths may be run-time sizes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Literal, TypeAlias

import numpy as np

from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.limits import unrolled
from fluid.dialect.ops.activations import relu
from fluid.dialect.ops.copying import repeat_each
from fluid.dialect.ops.positions import along, count_up, take_unchecked
from fluid.dialect.ops.scalar import abs_, ceil, clamp, elementwise_max, equal, floor, where
from fluid.dialect.sizes import Dim, fixed, quotient
from fluid.dialect.spec import F32, F64, position_dtype

Alignment: TypeAlias = Literal[
    "asymmetric", "align_corners", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"
]
Rounding: TypeAlias = Literal["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]

_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "floor": floor,
    "ceil": ceil,
    "round_prefer_floor": lambda position: ceil(position - 0.5),
    "round_prefer_ceil": lambda position: floor(position + 0.5),
}


def scaled_length(length: Dim, factor: float) -> Dim:
    """The product is rounded to f32, so that a factor of 0.7 makes 7 of 10."""
    numerator, denominator = float(factor).as_integer_ratio()
    if denominator <= 64:
        return length * numerator // denominator
    return math.floor(np.float32(fixed(length)) * np.float32(factor))


@dataclass(frozen=True)
class Resampling:
    """How a result's elements line up with the source's, and how they are made from them."""

    mode: Literal["nearest", "linear", "cubic"]
    alignment: Alignment = "asymmetric"
    rounding: Rounding = "floor"
    cubic_slope: float = -0.75
    # Whether neighbours beyond the edge are left out, or else repeat the edge.
    excludes_outside: bool = False
    antialias: bool = False

    def resize(self, x: Value, axis: int, size: Dim, scale: float | None = None) -> Value:
        """`scale` is the factor that gave `size`, if it and not their ratio spaces the samples."""
        length = x.shape[axis]
        times = quotient(size, length)
        if isinstance(times, int) and scale in (None, times) and self._repeats(times):
            return repeat_each(x, axis, times)
        if self.antialias and scale is None:
            scale = fixed(size) / fixed(length)
        return self.sample(x, axis, self._positions(x, length, size, scale), scale or 1)

    def _repeats(self, times: int) -> bool:
        """Whether enlarging by a whole factor only repeats each element."""
        if times == 1 or self.mode != "nearest":
            return times == 1
        if self.alignment == "asymmetric":
            return self.rounding == "floor"
        return "half_pixel" in self.alignment and self.rounding.startswith("round")

    def _positions(self, x: Value, length: Dim, size: Dim, scale: float | None) -> Value:
        places = count_up(x, size).astype(F64 if x.dtype == F64 else F32)
        old, new = places.full(length), places.full(size)
        factor = new / old if scale is None else places.full(scale)
        if self.alignment == "asymmetric":
            return places / factor
        if self.alignment == "align_corners":
            return places * (old - 1) / elementwise_max(new - 1, 1)
        centres = (places + 0.5) / factor - 0.5
        if self.alignment == "half_pixel_symmetric":
            return centres + (old - new / factor) / 2
        return where(equal(new, 1), 0, centres) if "pytorch" in self.alignment else centres

    def sample(self, x: Value, axis: int, positions: Value, scale: float = 1) -> Value:
        """The values at fractional `positions` along `axis`."""
        last = positions.full(x.shape[axis] - 1)

        def at(places: Value) -> Value:
            inside = clamp(places, 0, last).astype(position_dtype(x.shape[axis]))
            return take_unchecked(x, inside, axis)

        if self.mode == "nearest":
            return at(_ROUNDINGS[self.rounding](positions))
        if x.dtype.kind != "f":
            raise ArgumentError(f"{self.mode} resizing needs floats, but found {x.spec}")
        # Against aliasing, the filter widens as the image shrinks.
        stretch = min(scale, 1) if self.antialias else 1
        reach = math.ceil((1 if self.mode == "linear" else 2) / stretch)
        unrolled(2 * reach, "taps of the filter")
        taps = [floor(positions) + offset for offset in range(1 - reach, reach + 1)]
        weights = [self.weight(abs_(tap - positions) * stretch) for tap in taps]
        if self.excludes_outside:
            pairs = zip(taps, weights, strict=True)
            weights = [where((tap < 0) | (tap > last), 0, weight) for tap, weight in pairs]
        if self.excludes_outside or stretch < 1:
            total = reduce(Value.__add__, weights)
            weights = [weight / total for weight in weights]
        weights = [weight.astype(x.dtype) for weight in weights]
        terms = (at(t) * along(w, axis, x.rank) for t, w in zip(taps, weights, strict=True))
        return reduce(Value.__add__, terms)

    def weight(self, distance: Value) -> Value:
        """A triangle, or Keys's cubic."""
        if self.mode == "linear":
            return relu(1 - distance)
        slope = self.cubic_slope
        near = (distance * (slope + 2) - (slope + 3)) * distance * distance + 1
        far = (((distance - 5) * distance + 8) * distance - 4) * slope
        return where(distance <= 1, near, where(distance < 2, far, 0))
