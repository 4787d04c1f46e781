"""Normalisations. Each also gives the statistics that it used, for its gradient to read."""

from __future__ import annotations

from typing import Any

from fluid.dialect.definition import Value, composite
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.reductions import kept_shape, reduce_mean, reduce_sum, sum_to, wide_sum
from fluid.dialect.ops.scalar import elementwise_max, rsqrt
from fluid.dialect.sizes import Shape, fixed, product
from fluid.dialect.spec import F64, axis_index, common_dtype, with_dim

Axes = tuple[int, ...]


def _mean(x: Value, axes: Axes) -> Value:
    return reduce_mean(x, dim=axes, keep_dim=True)


def _moments(x: Value, axes: Axes) -> tuple[Value, Value]:
    """In two passes: the mean square less the squared mean cancels when the mean is large."""
    mean = _mean(x, axes)
    centred = x - mean
    return mean, _mean(centred * centred, axes)


def _batch_moments(x: Value, axes: Axes) -> tuple[Value, Value]:
    """A batch does not stay in cache for a second pass. In f64, its squares do not cancel."""
    if x.dtype == F64:
        return _moments(x, axes)
    wide = x.astype(F64)
    count = wide.full(product(x.shape[axis] for axis in axes))
    mean, square = (wide_sum(v, dim=axes, keep_dim=True) / count for v in (wide, wide * wide))
    variance = elementwise_max(square - mean * mean, 0)
    return mean.astype(x.dtype), variance.astype(x.dtype)


def _check(x: Value, shapes: list[Shape], **operands: Value | None) -> None:
    common_dtype(x.spec, *(each.spec for each in operands.values() if each), kinds="f")
    for name, operand in operands.items():
        if operand and operand.shape not in shapes:
            raise ArgumentError(
                f"the {name} for {x.spec} must be shaped {list(shapes[0])}, not {operand.spec}"
            )


def _affine(x: Value, shape: Shape, scale: Value | None, bias: Value | None = None) -> Value:
    x = x * scale.reshape(shape) if scale else x
    return x + bias.reshape(shape) if bias else x


def _standardised(x: Value, axes: Axes, shape: Shape, *affine: Any, epsilon: float) -> list[Value]:
    """The result, mean and variance. The scale and the bias broadcast once they have `shape`."""
    mean, variance = _moments(x, axes)
    return [_affine((x - mean) * rsqrt(variance + epsilon), shape, *affine), mean, variance]


def _standardised_gradient(
    index: int,
    g: Value,
    x: Value,
    axes: Axes,
    shape: Shape,
    statistics: list[Value],
    affine: tuple[Value, ...],
    epsilon: float,
) -> Value:
    mean, variance = (each.reshape(kept_shape(x.shape, axes)) for each in statistics)
    inverse = rsqrt(variance + epsilon)
    standard = (x - mean) * inverse
    if index:
        return sum_to(g * standard if index == 1 else g, shape).reshape(affine[index - 1].shape)
    g = g * affine[0].reshape(shape) if affine else g
    return (g - _mean(g, axes) - standard * _mean(g * standard, axes)) * inverse


def _trailing(x: Value, begin_norm_axis: int) -> tuple[Axes, Shape]:
    first = axis_index(begin_norm_axis, x.rank)
    return tuple(range(first, x.rank)), x.shape[first:]


@composite
def layer_norm(
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> list[Value]:
    """Standardises over the axes from `begin_norm_axis` on. Also gives the mean and the variance.

    The scale and the bias are shaped like those axes, or flat.
    """
    axes, shape = _trailing(x, begin_norm_axis)
    _check(x, [shape, (product(shape),)], scale=scale, bias=bias)
    y, *statistics = _standardised(x, axes, shape, scale, bias, epsilon=epsilon)
    return [y, *(each.reshape(x.shape[: axes[0]]) for each in statistics)]


@layer_norm.gradient
def _layer_norm_gradient(
    index: int, grads: Any, results: Any, x: Value, *affine: Value, **settings: Any
) -> Any:
    if any(grads[1:]):
        return NotImplemented
    axes, shape = _trailing(x, settings["begin_norm_axis"])
    return _standardised_gradient(
        index, grads[0], x, axes, shape, results[1:], affine, settings["epsilon"]
    )


@composite
def rms_norm(
    x: Value, scale: Value | None = None, *, epsilon: float = 1e-6, begin_norm_axis: int = 1
) -> tuple[Value, Value]:
    """Divides by the root mean square over the axes from `begin_norm_axis` on.

    Also gives the factor that it multiplied by.
    """
    axes, shape = _trailing(x, begin_norm_axis)
    _check(x, [shape, (product(shape),)], scale=scale)
    inverse = rsqrt(_mean(x * x, axes) + epsilon)
    return _affine(x * inverse, shape, scale), inverse.reshape(x.shape[: axes[0]])


@rms_norm.gradient
def _rms_norm_gradient(
    index: int, grads: Any, results: Any, x: Value, scale: Any = None, **settings: Any
) -> Any:
    if any(grads[1:]):
        return NotImplemented
    axes, shape = _trailing(x, settings["begin_norm_axis"])
    inverse = results[1].reshape(kept_shape(x.shape, axes))
    standard = x * inverse
    if index:
        return sum_to(grads[0] * standard, shape).reshape(scale.shape)
    g = _affine(grads[0], shape, scale)
    return (g - standard * _mean(g * standard, axes)) * inverse


def _channel_axis(x: Value, data_layout: str) -> int:
    if data_layout not in ("NCHW", "NHWC"):
        raise ArgumentError(f'data_layout is "NCHW" or "NHWC", not {data_layout!r}')
    if x.rank < 2:
        raise ArgumentError(f"{x.spec} has no axis of channels")
    return 1 if data_layout == "NCHW" else x.rank - 1


def _in_groups(x: Value, groups: int, data_layout: str) -> tuple[Value, Axes, Shape]:
    """`x` with its channels split in two axes, the axes within a group, and a scale's shape."""
    axis = _channel_axis(x, data_layout)
    channels = fixed(x.shape[axis])
    if groups < 1 or channels % groups:
        raise ArgumentError(f"the {channels} channels of {x.spec} do not make {groups} groups")
    split = (groups, channels // groups)
    x = x.reshape((*x.shape[:axis], *split, *x.shape[axis + 1 :]))
    axes = tuple(other for other in range(1, x.rank) if other != axis)
    return x, axes, split + (1,) * (x.rank - axis - 2)


@composite
def group_norm(
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
) -> list[Value]:
    """Standardises each sample's groups of channels. Also gives their means and variances."""
    grouped, axes, shape = _in_groups(x, groups, data_layout)
    _check(x, [(product(shape),)], scale=scale, bias=bias)
    y, *statistics = _standardised(grouped, axes, shape, scale, bias, epsilon=epsilon)
    return [y.reshape(x.shape), *(each.reshape((x.shape[0], groups)) for each in statistics)]


@group_norm.gradient
def _group_norm_gradient(
    index: int, grads: Any, results: Any, x: Value, *affine: Value, **settings: Any
) -> Any:
    if any(grads[1:]):
        return NotImplemented
    grouped, axes, shape = _in_groups(x, settings["groups"], settings["data_layout"])
    g = grads[0].reshape(grouped.shape)
    grad = _standardised_gradient(
        index, g, grouped, axes, shape, results[1:], affine, settings["epsilon"]
    )
    return grad if index else grad.reshape(x.shape)


def _per_channel(x: Value, data_layout: str) -> tuple[Axes, Shape]:
    """Every axis but the channels', and the shape in which one number per channel broadcasts."""
    axis = _channel_axis(x, data_layout)
    axes = tuple(other for other in range(x.rank) if other != axis)
    return axes, with_dim((1,) * x.rank, axis, x.shape[axis])


@composite
def batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
    is_test: bool = False,
    use_global_stats: bool = False,
) -> list[Value]:
    """Standardises each channel, by the running statistics if `is_test` or `use_global_stats`.

    Also gives the new running mean and variance, then the mean and the inverse deviation that it
    used. As in Fluid, `momentum` weighs the old statistics, and the variance is biased.
    """
    axes, shape = _per_channel(x, data_layout)
    _check(x, [(product(shape),)], scale=scale, bias=bias, mean=mean, variance=variance)
    used, running = [mean, variance], [mean, variance]
    if not is_test and not use_global_stats:
        used = [each.reshape(mean.shape) for each in _batch_moments(x, axes)]
        pairs = zip(running, used, strict=True)
        running = [old * momentum + new * (1 - momentum) for old, new in pairs]
    inverse = rsqrt(used[1] + epsilon)
    y = _affine(x - used[0].reshape(shape), shape, inverse * scale, bias)
    return [y, *running, used[0], inverse]


@batch_norm.gradient
def _batch_norm_gradient(
    index: int, grads: Any, results: Any, x: Value, scale: Value, *_: Value, **settings: Any
) -> Any:
    if any(grads[1:]) or settings["is_test"] or settings["use_global_stats"]:
        return NotImplemented
    axes, shape = _per_channel(x, settings["data_layout"])
    g, (mean, inverse) = grads[0], results[3:]
    centred = x - mean.reshape(shape)
    # The input's gradient needs just the two sums that are the others, so one pass makes them all.
    scale_grad, bias_grad = reduce_sum(g * centred, dim=axes) * inverse, reduce_sum(g, dim=axes)
    if index:
        return (scale_grad, bias_grad, None, None)[index - 1]
    count = x.full(product(x.shape[axis] for axis in axes))
    trend = _affine(centred, shape, scale_grad * inverse / count, bias_grad / count)
    return _affine(g - trend, shape, inverse * scale)
