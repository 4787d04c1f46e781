"""What the tape says about a loss: how many examples it stands for, and what computes it."""

from __future__ import annotations

from fluid.dialect.ops import activations, losses, norms, reductions, scalar
from fluid.dialect.sizes import product
from fluid.parameter import Parameter
from fluid.tape import Node, Step, history, node
from fluid.tensors import Tensor

_TELLING_MODULES = {module.__name__ for module in (activations, losses, norms)}


def _is_telling(step: Step) -> bool:
    """Other ops may come and go with sizes. An empty attention, for one, has no `exp`."""
    assert step.op is not None
    if step.op.is_elementwise and len(step.operands) == 1:
        return step.op not in (scalar.cast, scalar.exp)
    return step.op.rule.__module__ in _TELLING_MODULES


class Derivation:
    """The steps that led to a loss."""

    def __init__(self, loss: Tensor) -> None:
        self._loss = loss.node
        self._learned: set[Step] = set()
        self._from_data: set[Step] = set()
        for step in history([self._loss]):
            inputs = [x.step for x in step.operands]
            is_variable = isinstance(step.source, Parameter)
            if is_variable or not self._learned.isdisjoint(inputs):
                self._learned.add(step)
            if not (step.op or is_variable) or not self._from_data.isdisjoint(inputs):
                self._from_data.add(step)

    @property
    def ops(self) -> list[str]:
        """The activations, norms and losses between the parameters and the loss."""
        return sorted({step.op.name for step in self._learned if step.op and _is_telling(step)})

    def examples(self) -> Tensor | None:
        """What the first mean over data divides by, looking back from the loss."""
        pending, seen = [self._loss], set[Step]()
        while pending:
            step = pending.pop().step
            if step in seen or step not in self._learned or step not in self._from_data:
                continue
            seen.add(step)
            if (divisor := self._divisor(step)) is not None:
                return abs(Tensor(divisor)).reshape(())
            pending += reversed(step.operands)
        return None

    def _divisor(self, step: Step) -> Node | None:
        if not step.op or step.specs[0].elements != 1:
            return None
        if step.op is reductions.reduce_mean:
            (x,) = step.operands
            return node(x.full(product(x.shape))) if x.shape else None
        if step.op is scalar.elementwise_div:
            total, divisor = step.operands
            if total.step.op is reductions.reduce_sum and divisor.step not in self._learned:
                return divisor
        return None
