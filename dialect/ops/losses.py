"""Losses."""

from __future__ import annotations

from typing import Any

from fluid.dialect.definition import Value, composite
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.activations import shifted, total
from fluid.dialect.ops.constants import iota
from fluid.dialect.ops.reductions import reduce_any
from fluid.dialect.ops.scalar import equal, exp, log, not_equal, where
from fluid.dialect.ops.views import require
from fluid.dialect.spec import axis_index, common_dtype, position_dtype, with_dim


def _hard_labels(logits: Value, label: Value, axis: int, ignore_index: int) -> tuple[Value, Value]:
    """Which class is the label's, and which rows are ignored.

    Labels are compared with the class numbers, never used as addresses.
    """
    common_dtype(label.spec, kinds="i")
    axis = axis_index(axis, logits.rank)
    rows, classes = with_dim(logits.shape, axis, 1), logits.shape[axis]
    if label.shape not in (rows, rows[:axis] + rows[axis + 1 :]):
        raise ArgumentError(f"labels {label.spec} do not match logits {logits.spec}")
    counted = not_equal(label, ignore_index)
    outside = counted & ((label < 0) | (label >= label.full(classes)))
    label = require(label, reduce_any(outside), message=f"labels must lie in [0, {classes})")
    # 64-bit labels would halve the lanes of the kernel that reads the logits.
    narrow = position_dtype(classes)
    label = where(counted, label, -1).astype(narrow).reshape(rows)
    numbers = label.make(iota, size=classes, dtype=narrow)
    return equal(numbers.reshape(with_dim((1,) * logits.rank, axis, classes)), label), label < 0


@composite
def softmax_with_cross_entropy(
    logits: Value,
    label: Value,
    *,
    axis: int = -1,
    soft_label: bool = False,
    ignore_index: int = -100,
    use_softmax: bool = True,
    numeric_stable_mode: bool = True,
) -> tuple[Value, Value]:
    """The softmax, and each row's loss with a class axis of size 1. It never clamps the loss.

    Without `use_softmax` the logits are probabilities already. Both values of
    `numeric_stable_mode` compute in the stable way.
    """
    if soft_label and label.spec != logits.spec:
        raise ArgumentError(f"soft labels {label.spec} do not match logits {logits.spec}")
    if use_softmax:
        scores = shifted(logits, axis)
        powers = exp(scores)
        normaliser = total(powers, axis)
        probabilities, offset = powers / normaliser, log(normaliser)
    else:
        probabilities, offset = logits, logits.full(0)
    if soft_label:
        scores = scores if use_softmax else log(logits)
        return probabilities, total(label * (offset - scores), axis)
    is_label, ignored = _hard_labels(logits, label, axis, ignore_index)
    # Another class may have probability 0, and its logarithm would give a gradient of 0 / 0.
    scores = scores if use_softmax else log(where(is_label, logits, 1))
    return probabilities, where(ignored, 0, offset - total(where(is_label, scores, 0), axis))


@softmax_with_cross_entropy.gradient
def _cross_entropy_gradient(
    index: int, grads: Any, results: Any, logits: Value, label: Value, **settings: Any
) -> Any:
    softmax_grad, loss_grad = grads
    if softmax_grad is not None or settings["soft_label"] or not settings["use_softmax"]:
        return NotImplemented
    is_label, ignored = _hard_labels(logits, label, settings["axis"], settings["ignore_index"])
    return where(ignored, 0, where(is_label, results[0] - 1, results[0]) * loss_grad)


@composite
def nll_loss(x: Value, label: Value, *, axis: int = -1, ignore_index: int = -100) -> Value:
    """Minus each row's element at its label, with a class axis of size 1. Ignored rows give 0."""
    common_dtype(x.spec, kinds="f")
    is_label, _ = _hard_labels(x, label, axis, ignore_index)
    return total(where(is_label, -x, 0), axis)
