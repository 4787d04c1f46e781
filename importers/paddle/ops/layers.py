"""Products, normalisations and dropout."""

from __future__ import annotations

from typing import Literal

from fluid.dialect.definition import Value
from fluid.dialect.ops import drawing, linear, norms, summation
from fluid.dialect.ops.positions import along
from fluid.dialect.ops.scalar import where
from fluid.dialect.sizes import Shape, fixed, product
from fluid.dialect.spec import Spec
from fluid.importers.operations.windows import local_response_norm
from fluid.importers.paddle.ops.images import Layout, channel_axis
from fluid.importers.paddle.table import Context, converts


@converts("mul", "matmul_with_flatten")
def _mul(x: Value, y: Value, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Value:
    return linear.mul(x, y, x_num_col_dims=x_num_col_dims, y_num_col_dims=y_num_col_dims)


@converts("fc")
def _fc(
    input: Value,
    w: Value,
    bias: Value | None = None,
    *,
    in_num_col_dims: int = 1,
    activation_type: Literal["", "relu", "gelu"] = "",
) -> Value:
    settings = {"in_num_col_dims": in_num_col_dims, "activation_type": activation_type}
    return linear.fc(input, w, bias or w.full(0, w.shape[1:]), **settings)


@converts(
    "matmul matmul_v2 bmm",
    "matmul bmm",
    transpose_x="transpose_X trans_x",
    transpose_y="transpose_Y trans_y",
)
def _matmul(
    x: Value,
    y: Value,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    head_number: Literal[1] = 1,
) -> Value:
    flags = {"transpose_X": transpose_x, "transpose_Y": transpose_y}
    result = linear.matmul(x, y, **{name: True for name, flag in flags.items() if flag})
    return result if alpha == 1 else result * alpha


@converts("", "linear_v2")
def _linear(x: Value, weight: Value, bias: Value, *, transpose_weight: bool = False) -> Value:
    return _matmul(x, weight, transpose_y=transpose_weight) + bias


@converts("addmm", alpha="Alpha", beta="Beta")
def _addmm(input: Value, x: Value, y: Value, *, alpha: float = 1.0, beta: float = 1.0) -> Value:
    return _matmul(x, y, alpha=alpha) + input * beta


@converts("einsum", operands="Operands")
def _einsum(operands: list[Value], *, equation: str) -> Value:
    return summation.einsum(equation, *operands)


def _affine(x: Value, shape: Shape, scale: Value | None, bias: Value | None) -> list[Value]:
    """The operands of a norm. Paddle allows a bias without a scale."""
    return [scale or x.full(1, shape), bias] if bias else [scale] if scale else []


def _layout(x: Value, layout: str) -> str:
    return "NCHW" if channel_axis(x, layout) == 1 else "NHWC"


@converts("batch_norm sync_batch_norm", data_format="data_layout")
def _batch_norm(
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    context: Context,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: Layout = "NCHW",
    is_test: bool = False,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> Value:
    is_fixed = use_global_stats or (is_test and not trainable_statistics)
    # Saving for inference sets both flags, so only a frozen scale shows that a layer was frozen.
    is_frozen = (
        use_global_stats and scale and context.variables[context.variable("scale")].is_frozen
    )
    learns = context.scope.training and not is_frozen
    y, new_mean, new_variance, *_ = norms.batch_norm.results(
        x,
        scale or mean.full(1, mean.shape),
        bias or mean.full(0, mean.shape),
        mean,
        variance,
        momentum=momentum,
        epsilon=epsilon,
        data_layout=_layout(x, data_format),
        is_test=is_fixed and not learns,
    )
    if learns:
        context.assign("mean", new_mean)
        context.assign("variance", new_variance)
    return y


@converts("layer_norm")
def _layer_norm(
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Value:
    operands = _affine(x, (product(x.shape[begin_norm_axis:]),), scale, bias)
    settings = {"epsilon": epsilon, "begin_norm_axis": begin_norm_axis}
    return norms.layer_norm.results(x, *operands, **settings)[0]


@converts("group_norm", data_format="data_layout")
def _group_norm(
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_format: Layout = "NCHW",
) -> Value:
    operands = _affine(x, (x.shape[channel_axis(x, data_format)],), scale, bias)
    settings = {"groups": groups, "epsilon": epsilon, "data_layout": _layout(x, data_format)}
    return norms.group_norm.results(x, *operands, **settings)[0]


@converts("instance_norm")
def _instance_norm(
    x: Value, scale: Value | None = None, bias: Value | None = None, *, epsilon: float = 1e-5
) -> Value:
    return _group_norm(x, scale, bias, groups=fixed(x.shape[1]), epsilon=epsilon)


@converts("affine_channel")
def _affine_channel(x: Value, scale: Value, bias: Value, *, data_layout: Layout = "NCHW") -> Value:
    axis = channel_axis(x, data_layout)
    return x * along(scale, axis, x.rank) + along(bias, axis, x.rank)


@converts("lrn")
def _local_response_norm(
    x: Value, *, n: int, k: float, alpha: float, beta: float, data_format: Layout = "NCHW"
) -> Value:
    return local_response_norm(x, channel_axis(x, data_format), n, alpha, k, beta)


@converts("dropout", p="dropout_prob", mode="dropout_implementation")
def dropout(
    x: Value,
    seed_tensor: Spec | None = None,
    p: float = 0.5,
    *,
    context: Context,
    is_test: bool = False,
    mode: Literal["downgrade_in_infer", "upscale_in_train"] = "downgrade_in_infer",
) -> Value:
    if is_test and not context.scope.training:
        return x if mode == "upscale_in_train" else x * (1 - p)
    if p == 0:
        return x
    scaled, is_kept = drawing.dropout(context.random_state, x, x.full(p))
    return scaled if mode == "upscale_in_train" else where(is_kept, x, 0)
