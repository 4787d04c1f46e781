"""Ops that act on each element."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Literal

from fluid.dialect.definition import Value
from fluid.dialect.ops import activations, scalar, trigonometry
from fluid.dialect.ops.scalar import where
from fluid.dialect.spec import F64, Spec
from fluid.importers.onnx.table import Node, converts

# The binary digits, the exponent of the least normal number, and the largest number.
_HALVES = {"float16": (11, -14, 65504.0), "bfloat16": (8, -126, 255 * 2.0**120)}

_UNARY: dict[str, Callable[[Value], Value]] = {
    "Abs": scalar.abs_,
    "Acos": trigonometry.acos,
    "Acosh": trigonometry.acosh,
    "Asin": trigonometry.asin,
    "Asinh": trigonometry.asinh,
    "Atan": trigonometry.atan,
    "Atanh": trigonometry.atanh,
    "BitwiseNot": scalar.bitwise_not,
    "Ceil": scalar.ceil,
    "Cos": scalar.cos,
    "Cosh": trigonometry.cosh,
    "Erf": scalar.erf,
    "Exp": scalar.exp,
    "Expm1": scalar.expm1,
    "Floor": scalar.floor,
    "HardSwish": activations.hard_swish,
    "IsNaN": scalar.isnan,
    "Log": scalar.log,
    "Log1p": scalar.log1p,
    "Mish": activations.mish,
    "Neg": scalar.neg,
    "Not": scalar.logical_not,
    "Reciprocal": scalar.reciprocal,
    "Relu": activations.relu,
    "Round": scalar.round_,
    "Sigmoid": activations.sigmoid,
    "Sign": scalar.sign,
    "Sin": scalar.sin,
    "Sinh": trigonometry.sinh,
    "Softplus": activations.softplus,
    "Softsign": lambda x: x / (1 + scalar.abs_(x)),
    "Sqrt": scalar.sqrt,
    "Tan": trigonometry.tan,
    "Tanh": scalar.tanh,
}

# ONNX's schemas say which of these take more or fewer than two inputs.
_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "Add": scalar.elementwise_add,
    "And": scalar.logical_and,
    "BitwiseAnd": scalar.bitwise_and,
    "BitwiseOr": scalar.bitwise_or,
    "BitwiseXor": scalar.bitwise_xor,
    "Div": scalar.elementwise_div,
    "Equal": scalar.equal,
    "Greater": scalar.greater_than,
    "GreaterOrEqual": scalar.greater_equal,
    "Less": scalar.less_than,
    "LessOrEqual": scalar.less_equal,
    "Max": scalar.elementwise_max,
    "Min": scalar.elementwise_min,
    "Mul": scalar.elementwise_mul,
    "Or": scalar.logical_or,
    "PRelu": lambda x, slope: where(x > 0, x, x * slope),
    "Sub": scalar.elementwise_sub,
    "Sum": scalar.elementwise_add,
    "Xor": scalar.logical_xor,
}


def _add_plain(name: str) -> None:
    @converts(name)
    def plain(*inputs: Value) -> Value:
        return _UNARY[name](*inputs) if name in _UNARY else reduce(_BINARY[name], inputs)


for _name in (*_UNARY, *_BINARY):
    _add_plain(_name)


@converts("Identity")
def identity(x: Value) -> Value:
    return x


@converts("Cast", "CastLike")
def cast(x: Value, like: Spec | None = None, *, node: Node) -> Value:
    # Every result is cast to the type that its own is computed in, so this only rounds.
    if (half := _HALVES.get(str(node.dtypes[0]))) is None:
        return x
    digits, least_exponent, largest = half
    x = x.astype(F64)
    # Veltkamp's splitting keeps the leading digits. Subnormals have a fixed last place instead.
    scaled, shift = x * (2.0 ** (53 - digits) + 1), 3 * 2.0 ** (52 - digits + least_exponent)
    rounded = where(scalar.abs_(x) < 2.0**least_exponent, x + shift - shift, scaled - (scaled - x))
    return where(scalar.abs_(rounded) <= largest, rounded, x * math.inf)


@converts("Where")
def select(condition: Value, x: Value, y: Value) -> Value:
    return where(condition, x, y)


@converts("Mean")
def mean(*inputs: Value) -> Value:
    return reduce(Value.__add__, inputs) / len(inputs)


@converts("Pow")
def power(x: Value, exponent: Value) -> Value:
    dtype = F64 if x.dtype.kind == "i" and exponent.dtype.kind == "f" else x.dtype
    return scalar.elementwise_pow(x.astype(dtype), exponent.astype(dtype))


@converts("Mod")
def remainder(x: Value, y: Value, *, fmod: Literal[0, 1]) -> Value:
    return scalar.elementwise_fmod(x, y) if fmod else scalar.elementwise_mod(x, y)


@converts("BitShift")
def shift(x: Value, count: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    op = scalar.bitwise_left_shift if direction == "LEFT" else scalar.bitwise_right_shift
    return op(x, count)


@converts("IsInf")
def is_infinite(x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    is_sought = where(x < 0, bool(detect_negative), (x < 0).full(bool(detect_positive)))
    return scalar.isinf(x) & is_sought


@converts("Clip")
def clip(x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    raised = x if min is None else where(x < min, min, x)
    return raised if max is None else where(raised > max, max, raised)


@converts("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float) -> Value:
    return activations.leaky_relu(x, alpha=alpha)


@converts("Elu")
def elu(x: Value, *, alpha: float) -> Value:
    return activations.elu(x, alpha=alpha)


@converts("Selu")
def selu(x: Value, *, alpha: float, gamma: float) -> Value:
    return activations.selu(x, scale=gamma, alpha=alpha)


@converts("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float, beta: float) -> Value:
    return activations.hard_sigmoid(x, slope=alpha, offset=beta)


@converts("Gelu")
def gelu(x: Value, *, approximate: Literal["none", "tanh"]) -> Value:
    return activations.gelu(x, approximate=approximate == "tanh")


@converts("Swish")
def swish(x: Value, *, alpha: float) -> Value:
    return activations.silu(x) if alpha == 1 else x * activations.sigmoid(x * alpha)
