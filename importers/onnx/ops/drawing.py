"""Ops that draw random numbers."""

from __future__ import annotations

from fluid.dialect.definition import Value
from fluid.dialect.ops import drawing
from fluid.dialect.ops.scalar import logical_not, where
from fluid.dialect.spec import BOOL, Spec
from fluid.importers.onnx.table import Ints, Node, converts
from fluid.importers.operations.folding import Folding

RANDOM_OPS = ("RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike", "Bernoulli")


@converts("RandomUniform", "RandomUniformLike")
def uniform(
    like: Spec | None = None, *, shape: Ints = (), low: float, high: float, node: Node
) -> Value:
    return drawing.uniform(node.random_state, like.shape if like else shape) * (high - low) + low


@converts("RandomNormal", "RandomNormalLike")
def normal(
    like: Spec | None = None, *, shape: Ints = (), mean: float, scale: float, node: Node
) -> Value:
    return drawing.normal(node.random_state, like.shape if like else shape) * scale + mean


@converts("Bernoulli")
def bernoulli(chance: Value, *, node: Node) -> Value:
    return drawing.uniform(node.random_state, chance.shape).astype(chance.dtype) < chance


@converts("Dropout", outputs=2)
def dropout(
    x: Value,
    ratio: Value | float | None = None,
    training_mode: Folding | None = None,
    *,
    node: Node,
) -> list[Value]:
    """It follows the module's mode, unless the caller feeds `training_mode`."""
    is_fed = training_mode is not None and training_mode.elements is None
    if not is_fed and not node.scope.training:
        return [x, x.full(1).astype(BOOL).expand(x.shape)]
    # Before opset 12 the ratio is an attribute.
    share = ratio if isinstance(ratio, Value) else x.full(0.5 if ratio is None else ratio)
    y, is_kept = drawing.dropout(node.random_state, x, share)
    if training_mode and is_fed:
        return [where(training_mode, y, x), is_kept | logical_not(training_mode)]
    return [y, is_kept]
