"""Scalar ops on numbers, some of which are named sizes. One that has no such form raises."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fluid.dialect.definition import Definition
from fluid.dialect.errors import ArgumentError
from fluid.dialect.estimates import eventual
from fluid.dialect.ops import scalar
from fluid.dialect.ops.views import TO_THE_END
from fluid.dialect.sizes import Dim, Size, ceil_div, fixed, least, most, quotient
from fluid.dialect.spec import DType

# With a larger power of two, a float would lose digits of the sizes that it is multiplied by.
MAX_DENOMINATOR = 256


@dataclass(frozen=True)
class Ratio:
    """A named size over a number, as in `floor(height / 2)`."""

    numerator: Size
    denominator: int

    def __float__(self) -> float:
        return fixed(self.numerator) / self.denominator


def _ratio(numerator: Dim, denominator: Dim) -> Dim | Ratio | float:
    if (whole := quotient(numerator, denominator)) is not None:
        return whole
    if (divisor := fixed(denominator)) <= 0:
        raise ArgumentError("the divisor is not positive")
    return Ratio(numerator, divisor) if isinstance(numerator, Size) else numerator / divisor


def _parts(number: Any) -> tuple[Dim, int]:
    if isinstance(number, Ratio):
        return number.numerator, number.denominator
    return (number, 1) if isinstance(number, Size) else number.as_integer_ratio()


def _whole(number: Any) -> Dim:
    numerator, denominator = _parts(number)
    if denominator != 1:
        raise ArgumentError(f"{number} is not a whole number")
    return numerator


def _exact(number: Any) -> tuple[Dim, int]:
    """The parts of a fraction that a float holds without rounding."""
    numerator, denominator = _parts(number)
    if MAX_DENOMINATOR % denominator:
        raise ArgumentError(f"{number} is rounded")
    return numerator, denominator


# For a / m and b / n.
_ON_FRACTIONS: dict[Definition, Callable[[Dim, int, Dim, int], tuple[Dim, Dim]]] = {
    scalar.elementwise_add: lambda a, m, b, n: (a * n + b * m, m * n),
    scalar.elementwise_sub: lambda a, m, b, n: (a * n - b * m, m * n),
    scalar.elementwise_mul: lambda a, m, b, n: (a * b, m * n),
    scalar.elementwise_div: lambda a, m, b, n: (a * n, b * m),
}
_ROUNDINGS: dict[Definition, Callable[[Dim, int], Dim]] = {
    scalar.floor: operator.floordiv,
    scalar.ceil: ceil_div,
}


class SizeArithmetic:
    """Its results hold only where none of its `conditions` is negative."""

    def __init__(self) -> None:
        self.conditions: list[Dim] = []

    def _at_least(self, a: Dim, b: Dim) -> bool:
        """A size that grows with its names is taken to be positive, and less than "the end".

        A wrong guess costs a compile, so no other is made.
        """
        for size, bound, answer in (a, b, True), (b, a + 1, False):
            if not isinstance(size, Size) or isinstance(bound, Size):
                continue
            if bound >= TO_THE_END:
                self.conditions.append(bound - 1 - size)
                return not answer
            if bound <= 1 and eventual(size) >= bound:
                self.conditions.append(size - bound)
                return answer
        return a >= b

    def _equal(self, a: Dim, b: Dim) -> bool:
        low, high = (a, b) if eventual(a - b) < 0 else (b, a)
        return self._at_least(low, high) and self._at_least(high, low)

    def _floored(self, a: Dim, b: Dim) -> Dim:
        if not self._at_least(b, 1):
            raise ArgumentError("the divisor is not positive")
        return a // b

    def _truncated(self, a: Dim, b: Dim) -> Dim:
        return self._floored(a, b) if self._at_least(a, 0) else -self._floored(-a, b)

    def _extreme(self, a: Dim, b: Dim, is_max: bool) -> Dim:
        try:
            return a if self._at_least(a, b) == is_max else b
        except ArgumentError:
            return most(a, b) if is_max else least(a, b)

    def apply(self, op: Definition, dtype: DType, *numbers: Any) -> Any:
        """One element of the result, whose type is `dtype`."""
        if op is scalar.where:
            return numbers[1] if numbers[0] else numbers[2]
        if op is scalar.cast and dtype.kind != "b":
            return numbers[0] if dtype.kind == "f" else self._truncated(*_parts(numbers[0]))
        if op in _ROUNDINGS:
            return _ROUNDINGS[op](*_parts(numbers[0]))
        if op in _ON_FRACTIONS and (op is not scalar.elementwise_div or dtype.kind == "f"):
            return _ratio(*_ON_FRACTIONS[op](*_exact(numbers[0]), *_exact(numbers[1])))
        rules: dict[Definition, Callable[..., Dim]] = {
            scalar.elementwise_div: self._truncated,
            scalar.elementwise_fmod: lambda a, b: a - self._truncated(a, b) * b,
            scalar.elementwise_floordiv: self._floored,
            scalar.elementwise_mod: lambda a, b: a - self._floored(a, b) * b,
            scalar.elementwise_max: lambda a, b: self._extreme(a, b, is_max=True),
            scalar.elementwise_min: lambda a, b: self._extreme(a, b, is_max=False),
            scalar.abs_: lambda a: self._extreme(a, -a, is_max=True),
            scalar.round_: lambda a: a,
            scalar.cast: lambda a: not self._equal(a, 0),
            scalar.equal: self._equal,
            scalar.not_equal: lambda a, b: not self._equal(a, b),
            scalar.greater_equal: self._at_least,
            scalar.less_than: lambda a, b: not self._at_least(a, b),
            scalar.less_equal: lambda a, b: self._at_least(b, a),
            scalar.greater_than: lambda a, b: not self._at_least(b, a),
        }
        if op not in rules:
            raise ArgumentError(f"{op} has no form for named sizes")
        return rules[op](*map(_whole, numbers))
