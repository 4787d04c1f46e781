"""Scalar functions, applied to each element of operands that broadcast."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fluid.dialect.definition import DEFINITIONS, Definition, Operand, Value, elementwise, primitive
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.reductions import sum_to
from fluid.dialect.sizes import Shape
from fluid.dialect.spec import BOOL, F64, Array, DType, Spec, broadcast, common_dtype

Partial = Callable[..., Value]


def aligned(shapes: Sequence[Shape], axis: int = -1) -> list[Shape]:
    """Pads shapes with 1s to one rank. Fluid's `axis` is where the shorter starts; -1 is NumPy."""
    rank = max(map(len, shapes))
    if axis == -1:
        return [(1,) * (rank - len(shape)) + shape for shape in shapes]
    shorter, longer = sorted(shapes, key=len)
    padded = (1,) * min(axis, rank) + shorter + (1,) * rank
    overhangs = any(dim != 1 for dim in padded[rank:])
    if not 0 <= axis <= rank or overhangs or (axis and len(shorter) == rank):
        raise ArgumentError(f"axis {axis} does not line {list(shorter)} up with {list(longer)}")
    return [shape if len(shape) == rank else padded[:rank] for shape in shapes]


def _scalar_function(
    op: Definition, numpy: Callable[..., Any], partials: Sequence[Partial], scalar: dict[str, str]
) -> Definition:
    """Adds broadcasting to a meaning and to `partials`, one `(g, y, *operands)` per operand."""
    op.scalar, op.is_elementwise = scalar, True

    @op.meaning
    def meaning(*arrays: Array, axis: int = -1) -> Any:
        if axis == -1:
            return numpy(*arrays)
        shapes: list[Any] = aligned([array.shape for array in arrays], axis)
        return numpy(*map(np.reshape, arrays, shapes))

    def gradient(index: int, g: Value, y: Value, *operands: Value, axis: int = -1) -> Value:
        shapes = [x.shape for x in operands]
        if axis != -1:
            shapes = aligned(shapes, axis)
        lined_up = [x.reshape(shape) for x, shape in zip(operands, shapes, strict=True)]
        partial = partials[index](g, y, *lined_up)
        return sum_to(partial, shapes[index]).reshape(operands[index].shape)

    op.pullback = gradient if partials else None
    return op


def unary(name: str, numpy: Callable[..., Any], *partials: Partial, **scalar: str) -> Definition:
    """`scalar` names the arith or math op for floats (`f`), integers (`i`) and bools (`b`)."""

    def type_rule(x: Spec) -> Spec:
        return Spec(x.shape, common_dtype(x, kinds="".join(scalar)))

    return _scalar_function(Definition(name, type_rule, False), numpy, partials, scalar)


def binary(name: str, numpy: Callable[..., Any], *partials: Partial, **scalar: str) -> Definition:
    compares = any(op.startswith("arith.cmp") for op in scalar.values())

    def type_rule(x: Spec, y: Spec, *, axis: int = -1) -> Spec:
        dtype = common_dtype(x, y, kinds="".join(scalar))
        shapes = [x.shape, y.shape] if axis == -1 else aligned([x.shape, y.shape], axis)
        return Spec(broadcast(*shapes), BOOL if compares else dtype)

    return _scalar_function(Definition(name, type_rule, False), numpy, partials, scalar)


@primitive
def where(condition: Spec, x: Spec, y: Spec) -> Spec:
    """`x` where the condition holds and `y` elsewhere."""
    common_dtype(condition, kinds="b")
    return Spec(broadcast(condition.shape, x.shape, y.shape), common_dtype(x, y))


_scalar_function(
    where,
    np.where,
    [lambda g, *_: g, lambda g, y, c, *_: where(c, g, 0), lambda g, y, c, *_: where(c, 0, g)],
    dict.fromkeys("fib", "arith.select"),
)


# Gradient rules mention these before they are defined.
cos: Definition
elementwise_pow: Definition
equal: Definition
log: Definition
round_: Definition


def _divide(x: Array, y: Array) -> Any:
    """Integers round toward zero, as in Fluid; division by zero gives 0."""
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def _power(x: Array, y: Array) -> Any:
    """A negative integer power rounds toward zero, where NumPy would raise."""
    if x.dtype.kind == "f":
        # NumPy takes a square root for a lone exponent of 0.5, which is not C's power of -inf.
        return np.where((x == -np.inf) & (y == 0.5), np.inf, np.power(x, y))
    return np.where(y < 0, np.power(x, y & 1) * (np.abs(x) == 1), np.power(x, np.maximum(y, 0)))


# In f32, erf is 1 from this end on, and straight to a tenth of an ULP within each step.
_ERF_END, _ERF_STEPS_PER_UNIT = 4, 1 << 13


@functools.cache
def _erf_table() -> tuple[Array, Array]:
    """The value at each step, and the rise to the next."""
    values = _erf(np.arange(_ERF_END * _ERF_STEPS_PER_UNIT + 2) / _ERF_STEPS_PER_UNIT)
    return values, np.diff(values)


def _erf(x: Array) -> Any:
    """NumPy has none."""
    if x.dtype == F64:
        return np.fromiter(map(math.erf, x.ravel().tolist()), F64, x.size).reshape(x.shape)
    position = np.minimum(np.abs(x), _ERF_END) * _ERF_STEPS_PER_UNIT
    step = np.floor(position)
    index = step.astype(np.intp)
    value, rise = (column.take(index, mode="clip") for column in _erf_table())
    return np.copysign((value + rise * (position - step)).astype(x.dtype), x)


def _share(g: Value, mine: Value, other: Value, loses: Value) -> Value:
    """The gradient of a maximum or minimum. A tie splits it evenly, as in PyTorch."""
    return where(loses, 0, where(equal(mine, other), g * 0.5, g))


elementwise_add = binary(
    "elementwise_add", np.add, lambda g, *_: g, lambda g, *_: g, f="arith.addf", i="arith.addi"
)
elementwise_sub = binary(
    "elementwise_sub",
    np.subtract,
    lambda g, *_: g,
    lambda g, *_: -g,
    f="arith.subf",
    i="arith.subi",
)
elementwise_mul = binary(
    "elementwise_mul",
    np.multiply,
    lambda g, y, a, b: g * b,
    lambda g, y, a, b: g * a,
    f="arith.mulf",
    i="arith.muli",
)
elementwise_div = binary(
    "elementwise_div",
    _divide,
    lambda g, y, a, b: g / b,
    lambda g, y, a, b: -g * y / b,
    f="arith.divf",
    i="arith.divsi",
)
elementwise_fmod = binary(
    "elementwise_fmod",
    np.fmod,
    lambda g, y, a, b: g,
    lambda g, y, a, b: g * round_((y - a) / b),
    f="kernel.remf",
    i="arith.remsi",
)
elementwise_pow = binary(
    "elementwise_pow",
    _power,
    lambda g, y, a, b: g * where(equal(b, 0), 0, b * elementwise_pow(a, b - 1)),
    lambda g, y, a, b: g * where(equal(a, 0) & (b >= 0), 0, y * log(a)),
    f="math.powf",
    i="math.ipowi",
)
elementwise_max = binary(
    "elementwise_max",
    np.maximum,
    lambda g, y, a, b: _share(g, a, b, a < b),
    lambda g, y, a, b: _share(g, b, a, b < a),
    f="arith.maximumf",
    i="arith.maxsi",
)
elementwise_min = binary(
    "elementwise_min",
    np.minimum,
    lambda g, y, a, b: _share(g, a, b, a > b),
    lambda g, y, a, b: _share(g, b, a, b > a),
    f="arith.minimumf",
    i="arith.minsi",
)

equal = binary("equal", np.equal, f="arith.cmpf oeq", i="arith.cmpi eq", b="arith.cmpi eq")
not_equal = binary(
    "not_equal", np.not_equal, f="arith.cmpf une", i="arith.cmpi ne", b="arith.cmpi ne"
)
less_than = binary("less_than", np.less, f="arith.cmpf olt", i="arith.cmpi slt")
less_equal = binary("less_equal", np.less_equal, f="arith.cmpf ole", i="arith.cmpi sle")
greater_than = binary("greater_than", np.greater, f="arith.cmpf ogt", i="arith.cmpi sgt")
greater_equal = binary("greater_equal", np.greater_equal, f="arith.cmpf oge", i="arith.cmpi sge")

logical_and = binary("logical_and", np.logical_and, b="arith.andi")
logical_or = binary("logical_or", np.logical_or, b="arith.ori")
logical_xor = binary("logical_xor", np.logical_xor, b="arith.xori")
bitwise_and = binary("bitwise_and", np.bitwise_and, i="arith.andi", b="arith.andi")
bitwise_or = binary("bitwise_or", np.bitwise_or, i="arith.ori", b="arith.ori")
bitwise_xor = binary("bitwise_xor", np.bitwise_xor, i="arith.xori", b="arith.xori")
# As in NumPy, a count that is negative or not less than the width shifts every bit out.
bitwise_left_shift = binary("bitwise_left_shift", np.left_shift, i="arith.shli")
bitwise_right_shift = binary("bitwise_right_shift", np.right_shift, i="arith.shrsi")

abs_ = unary(
    "abs", np.abs, lambda g, y, x: g * DEFINITIONS["sign"](x), f="math.absf", i="math.absi"
)
exp = unary("exp", np.exp, lambda g, y, x: g * y, f="math.exp")
expm1 = unary("expm1", np.expm1, lambda g, y, x: g * exp(x), f="math.expm1")
log = unary("log", np.log, lambda g, y, x: g / x, f="math.log")
log1p = unary("log1p", np.log1p, lambda g, y, x: g / (1 + x), f="math.log1p")
sqrt = unary("sqrt", np.sqrt, lambda g, y, x: g / (2 * y), f="math.sqrt")
tanh = unary("tanh", np.tanh, lambda g, y, x: g * (1 - y * y), f="math.tanh")
erf = unary("erf", _erf, lambda g, y, x: g * exp(-x * x) * (2 / math.sqrt(math.pi)), f="math.erf")
sin = unary("sin", np.sin, lambda g, y, x: g * cos(x), f="math.sin")
cos = unary("cos", np.cos, lambda g, y, x: -g * sin(x), f="math.cos")
floor = unary("floor", np.floor, f="math.floor")
ceil = unary("ceil", np.ceil, f="math.ceil")
round_ = unary("round", np.rint, f="math.roundeven")


@primitive
def cast(x: Spec, *, out_dtype: DType) -> Spec:
    """NumPy's `astype`: floats become integers by dropping the fraction."""
    return Spec(x.shape, out_dtype)


cast.is_elementwise = True
cast.meaning(lambda x, *, out_dtype: x.astype(out_dtype))
cast.gradient(lambda index, g, y, x, *, out_dtype: g.astype(x.dtype))


@elementwise
def neg(x: Value) -> Value:
    return x * -1


@elementwise
def square(x: Value) -> Value:
    return x * x


@elementwise
def reciprocal(x: Value) -> Value:
    common_dtype(x.spec, kinds="f")
    return 1 / x


@elementwise
def rsqrt(x: Value) -> Value:
    return 1 / sqrt(x)


@elementwise
def scale(
    x: Value, *, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True
) -> Value:
    return x * scale + bias if bias_after_scale else (x + bias) * scale


@elementwise
def sign(x: Value) -> Value:
    return where(x > 0, 1, where(x < 0, -1, abs_(x)))


sign.gradient(lambda index, g, y, x: None)


@elementwise
def logical_not(x: Value) -> Value:
    return logical_xor(x, True)


@elementwise
def bitwise_not(x: Value) -> Value:
    return bitwise_xor(x, True if x.dtype == BOOL else -1)


@elementwise
def isnan(x: Value) -> Value:
    return not_equal(x, x)


@elementwise
def isinf(x: Value) -> Value:
    return equal(abs_(x), math.inf) if x.dtype.kind == "f" else isnan(x)


@elementwise
def isfinite(x: Value) -> Value:
    return logical_not(isnan(x) | isinf(x))


def _truncated_remainder(x: Value, y: Value, axis: int) -> tuple[Value, Value, Value, Value]:
    """The lined-up operands, C's remainder, and where flooring differs from truncating."""
    x_shape, y_shape = aligned([x.shape, y.shape], axis)
    x, y = x.reshape(x_shape), y.reshape(y_shape)
    remainder = elementwise_fmod(x, y)
    return x, y, remainder, not_equal(remainder, 0) & logical_xor(remainder < 0, y < 0)


@elementwise
def elementwise_mod(x: Value, y: Value, *, axis: int = -1) -> Value:
    """NumPy's `%`: the remainder has the divisor's sign."""
    _, y, remainder, differs = _truncated_remainder(x, y, axis)
    if x.dtype.kind == "f":
        # A zero takes that sign too: adding to 0, or subtracting from it, gives +0.
        remainder = where(y < 0, -(0 - remainder), remainder + 0)
    return where(differs, remainder + y, remainder)


@elementwise
def elementwise_floordiv(x: Value, y: Value, *, axis: int = -1) -> Value:
    """NumPy's `//`."""
    x, y, remainder, differs = _truncated_remainder(x, y, axis)
    if x.dtype.kind == "i":
        return x / y - differs.astype(x.dtype)
    ratio, floored = x / y, round_((x - remainder) / y) - differs.astype(x.dtype)
    # A zero has the ratio's sign.
    return where(equal(y, 0), ratio, where(equal(floored, 0), ratio * 0, floored))


elementwise_floordiv.gradient(lambda *_, axis: None)


def clamp(x: Value, low: Operand, high: Operand) -> Value:
    """Keeps NaN, and passes the whole gradient at the bounds, as PyTorch does."""
    raised = where(x < low, low, x)
    return where(raised > high, high, raised)


@elementwise
def clip(x: Value, *, min: float, max: float) -> Value:
    return clamp(x, min, max)
