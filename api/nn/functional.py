"""Layers, activations and losses as functions, under PyTorch's names."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from fluid import functions, ufuncs
from fluid.dialect.definition import Definition, Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops import activations, losses
from fluid.dialect.ops.linear import mul
from fluid.dialect.ops.scalar import tanh as _tanh
from fluid.tensors import Tensor, TensorLike, promote, tensor

__all__ = [
    "cross_entropy", "elu", "gelu", "hardsigmoid", "hardswish", "l1_loss", "leaky_relu", "linear",
    "log_softmax", "mse_loss", "relu", "relu6", "sigmoid", "silu", "softmax", "softplus", "tanh",
]  # fmt: skip


def _in_floats(op: Definition, x: TensorLike, **settings: Any) -> Tensor:
    return Tensor(op(*promote([x], ufuncs.floating), **settings))


def _activation(op: Definition, **settings: Any) -> Callable[[TensorLike], Tensor]:
    def function(x: TensorLike) -> Tensor:
        return _in_floats(op, x, **settings)

    function.__name__ = function.__qualname__ = op.name.replace("_", "")
    return function


sigmoid, tanh, silu = map(_activation, (activations.sigmoid, _tanh, activations.silu))
relu6, softplus, hardswish = map(
    _activation, (activations.relu6, activations.softplus, activations.hard_swish)
)
hardsigmoid = _activation(activations.hard_sigmoid, slope=1 / 6)


def relu(x: TensorLike) -> Tensor:
    return Tensor(activations.relu(*promote([x], ufuncs.numeric)))


def leaky_relu(x: TensorLike, negative_slope: float = 0.01) -> Tensor:
    return _in_floats(activations.leaky_relu, x, alpha=float(negative_slope))


def elu(x: TensorLike, alpha: float = 1.0) -> Tensor:
    return _in_floats(activations.elu, x, alpha=float(alpha))


def gelu(x: TensorLike, approximate: str = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f"gelu: approximate is 'none' or 'tanh', not {approximate!r}")
    return _in_floats(activations.gelu, x, approximate=approximate == "tanh")


def softmax(x: TensorLike, dim: int = -1, *, axis: int | None = None) -> Tensor:
    """Takes PyTorch's `dim` or NumPy's `axis`."""
    return _in_floats(activations.softmax, x, axis=operator.index(dim if axis is None else axis))


def log_softmax(x: TensorLike, dim: int = -1, *, axis: int | None = None) -> Tensor:
    return _in_floats(
        activations.log_softmax, x, axis=operator.index(dim if axis is None else axis)
    )


def linear(x: TensorLike, weight: TensorLike, bias: TensorLike | None = None) -> Tensor:
    """`x @ weight + bias` in the weight's float type. As in Fluid, the weight is `[in, out]`."""
    (w,) = promote([weight], ufuncs.floating)
    inputs = tensor(x).node.astype(w.dtype)
    rows = inputs.reshape((1, *inputs.shape)) if inputs.rank <= 1 else inputs
    y: Value = mul(rows, w, x_num_col_dims=rows.rank - 1)
    y = y if bias is None else y + tensor(bias).node.astype(w.dtype)
    return Tensor(y.reshape(y.shape[1:]) if inputs.rank == 1 else y)


def _reduced(loss: Tensor, reduction: str) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentError(f"reduction is 'mean', 'sum' or 'none', not {reduction!r}")
    return loss if reduction == "none" else loss.sum() if reduction == "sum" else loss.mean()


def cross_entropy(
    logits: TensorLike, target: TensorLike, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """Classes run along axis 1. `target` holds class numbers, or floats shaped like `logits`."""
    (scores,), labels = promote([logits], ufuncs.floating), tensor(target)
    if scores.rank == 0:
        raise ArgumentError(f"cross_entropy: the logits, {scores.spec}, have no axis of classes")
    axis, is_soft = min(1, scores.rank - 1), labels.dtype.kind == "f"
    settings: dict[str, Any] = {"axis": axis, "ignore_index": operator.index(ignore_index)}
    if is_soft:
        labels, settings = labels.astype(scores.dtype), {"axis": axis, "soft_label": True}
    _, rows = losses.softmax_with_cross_entropy.results(scores, labels.node, **settings)
    loss = Tensor(rows).squeeze(axis)
    if reduction == "mean" and not is_soft:
        return loss.sum() / (labels != ignore_index).astype(loss.dtype).sum()
    return _reduced(loss, reduction)


def _error(prediction: TensorLike, target: TensorLike) -> Tensor:
    predicted = Tensor(promote([prediction], ufuncs.floating)[0])
    wanted = tensor(target, predicted.dtype)
    if wanted.shape not in (predicted.shape, ()):
        # Broadcasting [n, 1] against [n] would train on nonsense without a word.
        raise ArgumentError(
            f"the target, {wanted.spec}, is not shaped like the prediction, {predicted.spec}"
        )
    return predicted - wanted


def mse_loss(prediction: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    return _reduced(functions.square(_error(prediction, target)), reduction)


def l1_loss(prediction: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    return _reduced(abs(_error(prediction, target)), reduction)
