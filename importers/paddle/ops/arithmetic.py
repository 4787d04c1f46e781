"""Scalar functions, comparisons and casts."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from fluid.dialect.definition import DEFINITIONS, Definition, Value
from fluid.dialect.ops import scalar
from fluid.dialect.spec import DType
from fluid.importers.paddle.table import Scalar, converts

# These have one name in both of Paddle's spellings and in the dialect.
UNARY = """
abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh erf exp expm1 floor log log1p
logical_not logsigmoid reciprocal relu rsqrt sigmoid sign silu sin sinh sqrt square tan tanh
"""
BINARY = """
bitwise_and bitwise_or bitwise_xor elementwise_pow equal greater_equal greater_than less_equal
less_than logical_and logical_or logical_xor not_equal
"""
# The dialect keeps Fluid's names for these.
RENAMED = {
    "elementwise_add": "add",
    "elementwise_sub": "subtract",
    "elementwise_mul": "multiply",
    "elementwise_div": "divide",
    "elementwise_max": "maximum",
    "elementwise_min": "minimum",
    "elementwise_mod": "remainder",
    "elementwise_floordiv": "floor_divide",
}


def _truths(op: Definition, x: Value) -> Value:
    """Paddle's logic takes numbers too."""
    return scalar.not_equal(x, 0) if op.name.startswith("logical") and x.dtype.kind != "b" else x


def _unary(op: Definition) -> Callable[[Value], Value]:
    def convert(x: Value) -> Value:
        return op(_truths(op, x))

    return convert


def _binary(op: Definition) -> Callable[..., Value]:
    def convert(x: Value, y: Value, *, axis: int = -1) -> Value:
        placed = {} if axis == -1 or x.shape == y.shape else {"axis": axis}
        return op(_truths(op, x), _truths(op, y), **placed)

    return convert


for _name in UNARY.split():
    converts(_name)(_unary(DEFINITIONS[_name]))
for _name in ("isnan", "isinf", "isfinite"):
    converts(f"{_name}_v2", _name)(_unary(DEFINITIONS[_name]))
for _name in (*BINARY.split(), *RENAMED):
    converts(_name, RENAMED.get(_name))(_binary(DEFINITIONS[_name]))


def like(x: Value, number: Scalar) -> Value:
    """In the type of `x`. As in C, a fraction becomes whole by dropping what follows the point."""
    if isinstance(number, Value):
        return number.astype(x.dtype)
    return x.full(int(number) if x.dtype.kind == "i" else number)


@converts("assign print", "assign memcpy share_data print", x="In")
def _identity(x: Value) -> Value:
    return x


@converts("cast", dtype="out_dtype")
def _cast(x: Value, *, dtype: DType) -> Value:
    return x.astype(dtype)


@converts("scale", scale="ScaleTensor")
def _scale(
    x: Value, scale: Scalar = 1.0, *, bias: float = 0.0, bias_after_scale: bool = True
) -> Value:
    # Saving a model ends it with a scale by 1.
    x = x + like(x, bias) if bias and not bias_after_scale else x
    x = x if scale == 1 else x * like(x, scale)
    return x + like(x, bias) if bias and bias_after_scale else x


@converts("pow", factor="FactorTensor y")
def _pow(x: Value, *, factor: Scalar = 1.0) -> Value:
    return x * x if factor == 2 else scalar.elementwise_pow(x, like(x, factor))


@converts("clip", min="Min", max="Max")
def _clip(x: Value, min: Scalar, max: Scalar) -> Value:
    if x.dtype.kind == "i":
        # A missing bound is written as a float that lies beyond the integers.
        limit = 2 ** (8 * x.dtype.itemsize - 1)
        min = -limit if not isinstance(min, Value) and min < -limit else min
        max = limit - 1 if not isinstance(max, Value) and max >= limit else max
    return scalar.clamp(x, like(x, min), like(x, max))


@converts("sum", "add_n", terms="X")
def _add_n(terms: list[Value]) -> Value:
    return reduce(Value.__add__, terms)


@converts("where")
def _where(condition: Value, x: Value, y: Value) -> Value:
    return scalar.where(condition, x, y)


@converts("", "masked_fill")
def _masked_fill(x: Value, mask: Value, value: Value) -> Value:
    return scalar.where(mask, like(x, value), x)
