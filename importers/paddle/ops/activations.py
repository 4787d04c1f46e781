"""Activation functions that have attributes."""

from __future__ import annotations

from typing import Literal

from fluid.dialect.definition import Value
from fluid.dialect.ops import activations
from fluid.dialect.ops.positions import along
from fluid.dialect.ops.reductions import reduce_max
from fluid.dialect.ops.scalar import abs_, clamp, tanh, where
from fluid.dialect.spec import axis_index
from fluid.importers.paddle.ops.images import Layout, channel_axis
from fluid.importers.paddle.table import converts


@converts("relu6")
def _relu6(x: Value, *, threshold: float = 6.0) -> Value:
    return activations.relu6(x) if threshold == 6 else _brelu(x, t_max=threshold)


@converts("brelu", "hardtanh")
def _brelu(x: Value, *, t_min: float = 0.0, t_max: float = 24.0) -> Value:
    return activations.brelu(x, t_min=t_min, t_max=t_max)


@converts("leaky_relu", alpha="negative_slope")
def _leaky_relu(x: Value, *, alpha: float = 0.02) -> Value:
    return activations.leaky_relu(x, alpha=alpha)


@converts("prelu")
def _prelu(
    x: Value,
    alpha: Value,
    *,
    mode: Literal["all", "channel", "element"] = "all",
    data_format: Layout = "NCHW",
) -> Value:
    if mode == "channel":
        return activations.prelu(x, along(alpha, channel_axis(x, data_format), x.rank))
    return activations.prelu(x, alpha.reshape(() if mode == "all" else x.shape[1:]))


@converts("elu")
def _elu(x: Value, *, alpha: float = 1.0) -> Value:
    return activations.elu(x, alpha=alpha)


@converts("celu")
def _celu(x: Value, *, alpha: float = 1.0) -> Value:
    return where(x > 0, x, activations.elu(x / alpha) * alpha)


@converts("selu")
def _selu(x: Value, *, scale: float, alpha: float) -> Value:
    return activations.selu(x, scale=scale, alpha=alpha)


@converts("gelu")
def _gelu(x: Value, *, approximate: bool = False) -> Value:
    return activations.gelu(x, approximate=True) if approximate else activations.gelu(x)


@converts("swish")
def _swish(x: Value, *, beta: float = 1.0) -> Value:
    return activations.silu(x) if beta == 1 else x * activations.sigmoid(x * beta)


@converts("hard_sigmoid", "hardsigmoid")
def _hard_sigmoid(x: Value, *, slope: float = 0.2, offset: float = 0.5) -> Value:
    return activations.hard_sigmoid(x, slope=slope, offset=offset)


@converts("hard_swish", "hardswish")
def _hard_swish(
    x: Value, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0
) -> Value:
    if (threshold, scale, offset) == (6, 6, 3):
        return activations.hard_swish(x)
    return x * clamp(x + offset, 0, threshold) / scale


@converts("softplus")
def _softplus(x: Value, *, beta: float = 1.0, threshold: float = 20.0) -> Value:
    return where(x * beta > threshold, x, activations.softplus(x * beta) / beta)


@converts("mish", threshold="lambda")
def _mish(x: Value, *, threshold: float = 20.0) -> Value:
    return x * tanh(_softplus(x, threshold=threshold))


@converts("softsign")
def _softsign(x: Value) -> Value:
    return x / (abs_(x) + 1)


@converts("stanh")
def _stanh(x: Value, *, scale_a: float, scale_b: float) -> Value:
    return tanh(x * scale_a) * scale_b


@converts("tanh_shrink")
def _tanh_shrink(x: Value) -> Value:
    return x - tanh(x)


@converts("hard_shrink", "hardshrink")
def _hard_shrink(x: Value, *, threshold: float = 0.5) -> Value:
    return where(abs_(x) <= threshold, 0, x)


@converts("softshrink", threshold="lambda")
def _soft_shrink(x: Value, *, threshold: float = 0.5) -> Value:
    return x - clamp(x, -threshold, threshold)


@converts("thresholded_relu")
def _thresholded_relu(x: Value, *, threshold: float = 1.0, value: float = 0.0) -> Value:
    return where(x <= threshold, value, x)


@converts("maxout")
def _maxout(x: Value, *, groups: int, axis: int = 1) -> Value:
    axis = axis_index(axis, x.rank)
    split = (*x.shape[:axis], x.shape[axis] // groups, groups, *x.shape[axis + 1 :])
    return reduce_max(x.reshape(split), dim=(axis + 1,))


@converts("softmax")
def _softmax(x: Value, *, axis: int = -1) -> Value:
    return activations.softmax(x, axis=axis)


@converts("log_softmax")
def _log_softmax(x: Value, *, axis: int = -1) -> Value:
    return activations.log_softmax(x, axis=axis)
