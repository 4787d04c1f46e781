"""Losses, as functions and as layers."""

from __future__ import annotations

import operator
from typing import Any

from fluid import functions, ufuncs
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops import losses
from fluid.nn.activations import log_softmax, softplus
from fluid.nn.function_layer import FunctionLayer
from fluid.parameter import Parameter
from fluid.tensors import Tensor, TensorLike, promote, tensor

__all__ = [
    "BCEWithLogitsLoss", "CrossEntropyLoss", "HuberLoss", "L1Loss", "MSELoss", "NLLLoss",
    "SmoothL1Loss", "binary_cross_entropy_with_logits", "cross_entropy", "huber_loss", "l1_loss",
    "mse_loss", "nll_loss", "smooth_l1_loss",
]  # fmt: skip


def _reduced(loss: Tensor, reduction: str) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentError(f"reduction is 'mean', 'sum' or 'none', not {reduction!r}")
    return loss if reduction == "none" else loss.sum() if reduction == "sum" else loss.mean()


def _by_class(name: str, scores: TensorLike) -> tuple[Tensor, int]:
    """The scores as floats, and their axis of classes."""
    scores = Tensor(*promote([scores], ufuncs.floating))
    if scores.ndim == 0:
        raise ArgumentError(f"{name}: the scores, {scores.spec}, have no axis of classes")
    return scores, min(1, scores.ndim - 1)


def _class_weights(weight: TensorLike, scores: Tensor, axis: int) -> Tensor:
    weights = tensor(weight, scores.dtype)
    if weights.shape != (scores.shape[axis],):
        raise ArgumentError(
            f"expected one weight for each of {scores.shape[axis]} classes, not {weights.spec}"
        )
    return weights.reshape(len(weights), *(1,) * (scores.ndim - axis - 1))


def _likelihood_loss(
    logs: Tensor,
    axis: int,
    labels: Tensor,
    weight: TensorLike | None,
    ignore_index: int,
    reduction: str,
    smoothing: float = 0.0,
) -> Tensor:
    def minus_picked(x: Tensor) -> Tensor:
        settings = {"axis": axis, "ignore_index": operator.index(ignore_index)}
        return Tensor(losses.nll_loss(x.node.expand(logs.node.shape), labels.node, **settings))

    weights = None if weight is None else _class_weights(weight, logs, axis)
    terms = logs if weights is None else logs * weights
    loss = minus_picked(terms)
    counted = (labels != ignore_index).reshape(loss.shape)
    if smoothing:
        uniform = functions.where(counted, terms.mean(axis, keepdims=True), 0)
        loss = loss * (1 - smoothing) - uniform * smoothing
    if reduction != "mean":
        return _reduced(loss.squeeze(axis), reduction)
    shares = counted.astype(loss.dtype) if weights is None else minus_picked(-weights)
    return loss.sum() / shares.sum()


def nll_loss(
    log_probabilities: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """Classes run along axis 1. A mean divides by the weights of the targets that count."""
    logs, axis = _by_class("nll_loss", log_probabilities)
    return _likelihood_loss(logs, axis, tensor(target), weight, ignore_index, reduction)


def cross_entropy(
    logits: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Classes run along axis 1. `target` holds class numbers, or floats shaped like `logits`."""
    (scores, axis), labels = _by_class("cross_entropy", logits), tensor(target)
    if not 0 <= (smoothing := float(label_smoothing)) <= 1:
        raise ArgumentError(f"cross_entropy: label_smoothing lies in [0, 1], not at {smoothing}")
    is_soft = labels.dtype.kind == "f"
    if not is_soft and (weight is not None or smoothing):
        logs = log_softmax(scores, axis)
        return _likelihood_loss(logs, axis, labels, weight, ignore_index, reduction, smoothing)
    settings: dict[str, Any] = {"axis": axis, "ignore_index": operator.index(ignore_index)}
    if is_soft:
        labels, settings = labels.astype(scores.dtype), {"axis": axis, "soft_label": True}
        if labels.shape != scores.shape:
            raise ArgumentError(f"soft labels {labels.spec} do not match logits {scores.spec}")
        if smoothing:
            labels = labels * (1 - smoothing) + smoothing / scores.shape[axis]
        if weight is not None:
            labels = labels * _class_weights(weight, scores, axis)
    _, rows = losses.softmax_with_cross_entropy.results(scores.node, labels.node, **settings)
    loss = Tensor(rows).squeeze(axis)
    if reduction == "mean" and not is_soft:
        return loss.sum() / (labels != ignore_index).astype(loss.dtype).sum()
    return _reduced(loss, reduction)


def _paired(prediction: TensorLike, target: TensorLike) -> tuple[Tensor, Tensor]:
    predicted = Tensor(promote([prediction], ufuncs.floating)[0])
    wanted = tensor(target, predicted.dtype)
    if wanted.shape not in (predicted.shape, ()):
        # Broadcasting [n, 1] against [n] would train on nonsense without a word.
        raise ArgumentError(
            f"the target, {wanted.spec}, is not shaped like the prediction, {predicted.spec}"
        )
    return predicted, wanted


def binary_cross_entropy_with_logits(
    logits: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    *,
    reduction: str = "mean",
    pos_weight: TensorLike | None = None,
) -> Tensor:
    """`weight` and `pos_weight`, which scales the loss of the positives, broadcast to `logits`."""
    scores, wanted = _paired(logits, target)

    def weighted(x: Tensor, factor: TensorLike | None) -> Tensor:
        if factor is None:
            return x
        return x * functions.broadcast_to(tensor(factor, scores.dtype), scores.shape)

    # Both terms are positive, so a confident score loses no digits to cancellation.
    loss = weighted(wanted, pos_weight) * softplus(-scores) + (1 - wanted) * softplus(scores)
    return _reduced(weighted(loss, weight), reduction)


def _error(prediction: TensorLike, target: TensorLike) -> Tensor:
    predicted, wanted = _paired(prediction, target)
    return predicted - wanted


def mse_loss(prediction: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    return _reduced(functions.square(_error(prediction, target)), reduction)


def l1_loss(prediction: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    return _reduced(abs(_error(prediction, target)), reduction)


def _huber(error: Tensor, delta: float) -> Tensor:
    bounded = error.clip(-delta, delta)
    return bounded * (error - bounded * 0.5)


def huber_loss(
    prediction: TensorLike, target: TensorLike, reduction: str = "mean", delta: float = 1.0
) -> Tensor:
    """Half the squared error up to `delta`, and a line of that slope beyond."""
    if not delta > 0:
        raise ArgumentError(f"huber_loss: delta must be above 0, not {delta}")
    return _reduced(_huber(_error(prediction, target), float(delta)), reduction)


def smooth_l1_loss(
    prediction: TensorLike, target: TensorLike, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """The absolute error less `beta / 2`, rounded off within `beta` of zero."""
    if not beta >= 0:
        raise ArgumentError(f"smooth_l1_loss: beta must not be negative, but it is {beta}")
    error, beta = _error(prediction, target), float(beta)
    return _reduced(_huber(error, beta) / beta if beta else abs(error), reduction)


class _WeightedLoss(FunctionLayer):
    """Keeps its weights as buffers, as PyTorch does."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name in ("weight", "pos_weight"):
            if not isinstance(weights := vars(self).get(name), Parameter | None):
                self.register_buffer(name, weights)


class CrossEntropyLoss(_WeightedLoss, function=cross_entropy): ...


class NLLLoss(_WeightedLoss, function=nll_loss): ...


class BCEWithLogitsLoss(_WeightedLoss, function=binary_cross_entropy_with_logits): ...


class MSELoss(FunctionLayer, function=mse_loss): ...


class L1Loss(FunctionLayer, function=l1_loss): ...


class HuberLoss(FunctionLayer, function=huber_loss): ...


class SmoothL1Loss(FunctionLayer, function=smooth_l1_loss): ...
