"""NumPy's elementwise functions by name: the op for each, and the type that it computes in."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from fluid.dialect.definition import Value
from fluid.dialect.ops import linear
from fluid.dialect.ops import scalar as ops
from fluid.dialect.spec import BOOL, F32, F64, I32, DType

Promotion: TypeAlias = Callable[[DType], DType]
Function: TypeAlias = Callable[..., Value]


def same(dtype: DType) -> DType:
    return dtype


def numeric(dtype: DType) -> DType:
    return I32 if dtype == BOOL else dtype


def floating(dtype: DType) -> DType:
    return F32 if dtype == F32 else F64


def logical(_: DType) -> DType:
    return BOOL


def _or_logic(op: Function) -> tuple[Function, Promotion]:
    """On bools, NumPy's sums, products and extremes are bools again."""

    def function(*operands: Value) -> Value:
        if operands[0].dtype != BOOL:
            return op(*operands)
        return op(*(x.astype(I32) for x in operands)).astype(BOOL)

    return function, same


def _rounding(op: Function) -> tuple[Function, Promotion]:
    return lambda x: op(x) if x.dtype.kind == "f" else x, same


def clip(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    """A NaN bound gives NaN, and a value at a bound gets the whole gradient."""
    if x.dtype == BOOL:
        x = x if low is None else x | low
        return x if high is None else x & high
    x = x if low is None else ops.where((x < low) | ops.isnan(low), low, x)
    return x if high is None else ops.where((x > high) | ops.isnan(high), high, x)


_IN_FLOATS = (ops.exp, ops.expm1, ops.log, ops.log1p, ops.sqrt, ops.tanh, ops.erf, ops.sin, ops.cos)
_ON_TRUTH = (ops.logical_and, ops.logical_or, ops.logical_xor, ops.logical_not)
_ON_ANY = (ops.equal, ops.not_equal, ops.bitwise_and, ops.bitwise_or, ops.bitwise_xor)
_ON_NUMBERS = (
    ops.sign,
    ops.square,
    ops.isnan,
    ops.isinf,
    ops.isfinite,
    ops.less_equal,
    ops.greater_equal,
)

UFUNCS: dict[str, tuple[Function, Promotion]] = {
    **{op.name: (op, floating) for op in (*_IN_FLOATS, ops.rsqrt, ops.reciprocal)},
    **{op.name: (op, logical) for op in _ON_TRUTH},
    **{op.name: (op, same) for op in _ON_ANY},
    **{op.name: (op, numeric) for op in _ON_NUMBERS},
    "add": _or_logic(ops.elementwise_add),
    "multiply": _or_logic(ops.elementwise_mul),
    "maximum": _or_logic(ops.elementwise_max),
    "minimum": _or_logic(ops.elementwise_min),
    "matmul": _or_logic(linear.matmul),
    "absolute": _or_logic(ops.abs_),
    "subtract": (ops.elementwise_sub, same),
    "negative": (ops.neg, same),
    "divide": (ops.elementwise_div, floating),
    "floor_divide": (ops.elementwise_floordiv, numeric),
    "remainder": (ops.elementwise_mod, numeric),
    "fmod": (ops.elementwise_fmod, numeric),
    "power": (ops.elementwise_pow, numeric),
    "less": (ops.less_than, numeric),
    "greater": (ops.greater_than, numeric),
    "invert": (ops.bitwise_not, same),
    "left_shift": (ops.bitwise_left_shift, numeric),
    "right_shift": (ops.bitwise_right_shift, numeric),
    "floor": _rounding(ops.floor),
    "ceil": _rounding(ops.ceil),
    "rint": _rounding(ops.round_),
}
