"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

from fluid.dialect.definition import Value, composite, elementwise
from fluid.dialect.ops.reductions import reduce_max, reduce_sum
from fluid.dialect.ops.scalar import (
    abs_,
    clamp,
    elementwise_max,
    elementwise_min,
    erf,
    exp,
    expm1,
    log,
    log1p,
    tanh,
    where,
)
from fluid.dialect.ops.views import stop_gradient
from fluid.dialect.spec import common_dtype


@elementwise
def relu(x: Value) -> Value:
    return elementwise_max(x, 0)


# Reading the result, not the operand, leaves the operand free to be fused away.
relu.gradient(lambda index, g, y, x: where(y <= 0, 0, g))


@elementwise
def relu6(x: Value) -> Value:
    return elementwise_min(relu(x), 6)


relu6.gradient(lambda index, g, y, x: where((y <= 0) | (y >= 6), 0, g))


@elementwise
def brelu(x: Value, *, t_min: float = 0.0, t_max: float = 24.0) -> Value:
    """`clip`, but with no gradient at the bounds: PyTorch's `hardtanh`."""
    return clamp(x, t_min, t_max)


brelu.gradient(lambda index, g, y, x, *, t_min, t_max: where((y <= t_min) | (y >= t_max), 0, g))


@elementwise
def prelu(x: Value, alpha: Value) -> Value:
    common_dtype(x.spec, alpha.spec, kinds="f")
    return where(x > 0, x, x * alpha)


@elementwise
def leaky_relu(x: Value, *, alpha: float = 0.02) -> Value:
    return where(x > 0, x, x * alpha)


@elementwise
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return where(x > 0, x, expm1(x) * alpha)


elu.gradient(lambda index, g, y, x, *, alpha: where(x > 0, g, g * (y + alpha)))


@elementwise
def selu(
    x: Value, *, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772
) -> Value:
    return elu(x, alpha=alpha) * scale


@elementwise
def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


sigmoid.gradient(lambda index, g, y, x: g * y * (1 - y))


@elementwise
def silu(x: Value) -> Value:
    return x * sigmoid(x)


@elementwise
def softplus(x: Value) -> Value:
    return relu(x) + log1p(exp(-abs_(x)))


softplus.gradient(lambda index, g, y, x: g * sigmoid(x))


@elementwise
def logsigmoid(x: Value) -> Value:
    return -softplus(-x)


@elementwise
def mish(x: Value) -> Value:
    return x * tanh(softplus(x))


def _normal_cdf(x: Value) -> Value:
    return (1 + erf(x * math.sqrt(0.5))) * 0.5


@elementwise
def gelu(x: Value, *, approximate: bool = False) -> Value:
    if approximate:
        return x * 0.5 * (1 + tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)))
    return x * _normal_cdf(x)


@gelu.gradient
def _gelu_gradient(index: int, g: Value, y: Value, x: Value, *, approximate: bool) -> Any:
    """Keeps two tensors from the forward pass, where the default would keep three."""
    if approximate:
        return NotImplemented
    return g * (_normal_cdf(x) + x * exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi)))


@elementwise
def hard_sigmoid(x: Value, *, slope: float = 0.2, offset: float = 0.5) -> Value:
    return clamp(x * slope + offset, 0, 1)


@elementwise
def hard_swish(x: Value) -> Value:
    common_dtype(x.spec, kinds="f")
    return x * relu6(x + 3) * (1 / 6)


def shifted(x: Value, axis: int) -> Value:
    """`x` less its largest value along `axis`, so that `exp` cannot overflow."""
    if 0 in x.shape:
        return x
    return x - stop_gradient(reduce_max(x, dim=(axis,), keep_dim=True))


def total(x: Value, axis: int) -> Value:
    return reduce_sum(x, dim=(axis,), keep_dim=True)


@composite
def softmax(x: Value, *, axis: int = -1) -> Value:
    powers = exp(shifted(x, axis))
    return powers * (1 / total(powers, axis))


softmax.gradient(lambda index, g, y, x, *, axis: y * (g - total(g * y, axis)))


@composite
def log_softmax(x: Value, *, axis: int = -1) -> Value:
    x = shifted(x, axis)
    return x - log(total(exp(x), axis))


log_softmax.gradient(lambda index, g, y, x, *, axis: g - exp(y) * total(g, axis))
