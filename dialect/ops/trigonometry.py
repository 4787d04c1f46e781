"""The circular and hyperbolic functions that are not primitives, and the inverses."""

from __future__ import annotations

import math

from fluid.dialect.definition import Value, elementwise
from fluid.dialect.ops.scalar import abs_, cos, exp, expm1, log, log1p, rsqrt, sin, sqrt, where
from fluid.dialect.spec import F32, common_dtype


@elementwise
def tan(x: Value) -> Value:
    return sin(x) / cos(x)


@elementwise
def atan(x: Value) -> Value:
    """Taylor's series, once the angle is under an eighth of a turn and has been halved twice."""
    terms = 6 if common_dtype(x.spec, kinds="f") == F32 else 12
    is_steep = abs_(x) > 1
    slope = where(is_steep, 1 / x, x)
    for _ in range(2):
        slope = slope / (1 + sqrt(1 + slope * slope))
    series = x.full(0)
    for term in reversed(range(terms)):
        series = 1 / (2 * term + 1) - series * slope * slope
    angle = slope * series * 4
    return where(is_steep, where(x < 0, -math.pi / 2, x.full(math.pi / 2)) - angle, angle)


@elementwise
def asin(x: Value) -> Value:
    return atan(x / sqrt((1 - x) * (1 + x)))


@elementwise
def acos(x: Value) -> Value:
    return atan(sqrt(1 - x) / sqrt(1 + x)) * 2


@elementwise
def sinh(x: Value) -> Value:
    return (expm1(x) - expm1(-x)) * 0.5


@elementwise
def cosh(x: Value) -> Value:
    return (exp(x) + exp(-x)) * 0.5


@elementwise
def asinh(x: Value) -> Value:
    size = abs_(x)
    # Far out, the square would overflow.
    near, far = log1p(size + x * x / (1 + sqrt(1 + x * x))), log(size) + math.log(2)
    magnitude = where(size > 1e9, far, near)
    return where(x < 0, -magnitude, magnitude)


@elementwise
def acosh(x: Value) -> Value:
    return log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))


@elementwise
def atanh(x: Value) -> Value:
    return (log1p(x) - log1p(-x)) * 0.5


# The branch that is not taken would make these NaN at 0.
atan.gradient(lambda index, g, y, x: g / (1 + x * x))
asinh.gradient(lambda index, g, y, x: g * rsqrt(1 + x * x))
