"""Normalisations."""

from __future__ import annotations

from typing import Literal

from fluid.dialect.definition import Value
from fluid.dialect.ops import norms
from fluid.dialect.ops.copying import repeat_each
from fluid.dialect.ops.reductions import reduce_sum
from fluid.dialect.ops.scalar import abs_, equal, rsqrt, sqrt, where
from fluid.dialect.sizes import fixed
from fluid.dialect.spec import axis_index
from fluid.importers.onnx.table import Node, Statistic, converts
from fluid.importers.operations.folding import folding
from fluid.importers.operations.windows import local_response_norm


@converts("BatchNormalization", outputs=3)
def batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Statistic,
    variance: Statistic,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    node: Node,
) -> list[Value]:
    """It follows the module's mode if its statistics are buffers, and otherwise the file."""
    has_buffers = mean.buffer and variance.buffer
    is_training = node.scope.training if has_buffers else training_mode or len(node.dtypes) > 1
    operands = (each.astype(x.dtype) for each in (scale, bias, mean.value, variance.value))
    y, *running = norms.batch_norm.results(
        x.reshape((*x.shape, 1)) if x.rank == 1 else x,
        *operands,
        momentum=momentum,
        epsilon=epsilon,
        is_test=not is_training,
    )[:3]
    for (old, buffer), new in zip((mean, variance), running, strict=True):
        if is_training and has_buffers and buffer:
            node.scope.assign(buffer, folding(new.astype(old.dtype)).recorded)
    return [y.reshape(x.shape), *running]


def _fitting(x: Value, axis: int, *affine: Value | None) -> list[Value]:
    """The scale and the bias, if they are shaped as the dialect's norms take them."""
    given = [each.astype(x.dtype) for each in affine if each]
    return given if all(each.shape == x.shape[axis:] for each in given) else []


@converts("LayerNormalization", outputs=3)
def layer_norm(
    x: Value, scale: Value, bias: Value | None = None, *, axis: int, epsilon: float, node: Node
) -> list[Value]:
    axis = axis_index(axis, x.rank)
    affine = _fitting(x, axis, scale, bias)
    y, mean, variance = norms.layer_norm.results(x, *affine, epsilon=epsilon, begin_norm_axis=axis)
    if not affine:
        y = y * scale + bias if bias else y * scale
    if len(node.dtypes) == 1:
        return [y]
    kept = (*x.shape[:axis], *(1,) * (x.rank - axis))
    return [y, mean.reshape(kept), rsqrt(variance + epsilon).reshape(kept)]


@converts("RMSNormalization")
def rms_norm(x: Value, scale: Value, *, axis: int, epsilon: float) -> Value:
    affine = _fitting(x, axis, scale)
    y, _ = norms.rms_norm.results(x, *affine, epsilon=epsilon, begin_norm_axis=axis)
    return y if affine else y.astype(scale.dtype) * scale


@converts("GroupNormalization")
def group_norm(
    x: Value, scale: Value, bias: Value, *, epsilon: float, num_groups: int, node: Node
) -> Value:
    # Before opset 21, a group's channels share one scale and one bias.
    if node.version < 21:
        members = x.shape[1] // num_groups
        scale, bias = (repeat_each(v.reshape((num_groups,)), 0, members) for v in (scale, bias))
    return norms.group_norm.results(x, scale, bias, groups=num_groups, epsilon=epsilon)[0]


@converts("InstanceNormalization")
def instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    return norms.group_norm.results(x, scale, bias, groups=fixed(x.shape[1]), epsilon=epsilon)[0]


@converts("LpNormalization")
def unit_length(x: Value, *, axis: int, p: Literal[1, 2]) -> Value:
    total = reduce_sum(abs_(x) if p == 1 else x * x, dim=(axis,), keep_dim=True)
    total = where(equal(total, 0), 1, total)
    return x / (total if p == 1 else sqrt(total))


@converts("LRN")
def local_response(x: Value, *, alpha: float, beta: float, bias: float, size: int) -> Value:
    return local_response_norm(x, 1, size, alpha / size, bias, beta)
