"""The workloads' models in JAX, as functions of their parameters, with channels last."""

from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from benchmarks import layers
from benchmarks.workloads import Cnn, Gpt, Mlp, Training


def loss(
    workload: Training, parameters: Sequence[Array], x: Array, labels: Array
) -> tuple[Array, list[Array]]:
    """The loss, and the mean and the unbiased variance that each batch norm found."""
    statistics: list[Array] = []
    match workload:
        case Mlp():
            logits = _mlp(workload, iter(parameters), x)
        case Cnn():
            logits = _cnn(workload.layers, iter(parameters), statistics, x.transpose(0, 2, 3, 1))
        case Gpt():
            logits = _gpt(workload, iter(parameters), x)
    picked = jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, logits.shape[1])
    return -picked.sum() / len(labels), statistics


def _linear(parameters: Iterator[Array], x: Array) -> Array:
    return x @ next(parameters) + next(parameters)


def _normalized(
    parameters: Iterator[Array], x: Array, axes: tuple[int, ...]
) -> tuple[Array, Array, Array]:
    mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    x = (x - mean) * lax.rsqrt(variance + layers.NORM_EPSILON)
    return x * next(parameters) + next(parameters), mean, variance


def _mlp(mlp: Mlp, parameters: Iterator[Array], x: Array) -> Array:
    for _ in mlp.widths[2:]:
        x = jax.nn.relu(_linear(parameters, x))
    return _linear(parameters, x)


def _cnn(
    listed: layers.Layers, parameters: Iterator[Array], statistics: list[Array], x: Array
) -> Array:
    for layer in listed:
        batch, side, _, channels = x.shape
        match layer:
            case layers.Conv(stride=stride, padding=padding):
                x = lax.conv_general_dilated(
                    x,
                    next(parameters),
                    (stride, stride),
                    [(padding, padding)] * 2,
                    dimension_numbers=("NHWC", "HWIO", "NHWC"),
                )
                x = x + next(parameters) if layer.bias else x
            case layers.BatchNorm():
                x, mean, variance = _normalized(parameters, x, (0, 1, 2))
                count = batch * side * side
                statistics += [mean.ravel(), variance.ravel() * (count / (count - 1))]
            case layers.Relu():
                x = jax.nn.relu(x)
            case layers.MaxPool(size):
                # The gradient of `reduce_window` is much slower.
                x = x.reshape(batch, side // size, size, side // size, size, channels).max((2, 4))
            case layers.GlobalAverage():
                x = x.mean((1, 2), keepdims=True)
            case layers.Dense():
                x = _linear(parameters, x.transpose(0, 3, 1, 2).reshape(batch, -1))
            case layers.Residual(body, shortcut):
                inner = _cnn(body, parameters, statistics, x)
                x = inner + _cnn(shortcut, parameters, statistics, x)
    return x


def _gpt(gpt: Gpt, parameters: Iterator[Array], tokens: Array) -> Array:
    def after_norm(x: Array) -> Array:
        return _linear(parameters, _normalized(parameters, x, (1,))[0])

    x = (next(parameters)[tokens] + next(parameters)).reshape(-1, gpt.width)
    is_visible = jnp.tri(gpt.tokens, dtype=bool)
    for _ in range(gpt.blocks):
        q, k, v = after_norm(x).reshape(*tokens.shape, 3, gpt.heads, -1).transpose(2, 0, 3, 1, 4)
        scores = q @ k.mT * q.shape[-1] ** -0.5
        attended = jax.nn.softmax(jnp.where(is_visible, scores, -jnp.inf)) @ v
        x = x + _linear(parameters, attended.transpose(0, 2, 1, 3).reshape(x.shape))
        x = x + _linear(parameters, jax.nn.gelu(after_norm(x), approximate=False))
    return after_norm(x)
