"""What the tape says about a loss: how many examples it stands for, and what computes it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from fluid.dialect.ops import activations, losses, norms, reductions, scalar
from fluid.dialect.sizes import product
from fluid.functions import where
from fluid.parameter import Parameter
from fluid.tape import Step, history, node
from fluid.tensors import Tensor

_TELLING_MODULES = {module.__name__ for module in (activations, losses, norms)}


def _is_telling(step: Step) -> bool:
    """Other ops may come and go with sizes. An empty attention, for one, has no `exp`."""
    assert step.op is not None
    if step.op.is_elementwise and len(step.operands) == 1:
        return step.op not in (scalar.cast, scalar.exp)
    return step.op.rule.__module__ in _TELLING_MODULES


def _folds_rows(step: Step) -> bool:
    if step.op not in (reductions.reduce_sum, reductions.reduce_mean):
        return False
    return 0 in reductions.reduced_axes(len(step.operands[0].shape), **step.settings)


class Derivation:
    """The steps that led to a loss. Their sizes decide nothing, since those differ by rank."""

    def __init__(self, loss: Tensor) -> None:
        self._loss = loss.node
        self.parameters: list[Parameter] = []
        self._learned: set[Step] = set()
        self._from_data: set[Step] = set()
        # For each step that no longer has a row for each example, the steps that have divided it.
        self._summaries: dict[Step, tuple[Step, ...]] = {}
        for step in history([self._loss]):
            inputs = [x.step for x in step.operands]
            if is_variable := isinstance(step.source, Parameter):
                self.parameters.append(step.source)
            if is_variable or not self._learned.isdisjoint(inputs):
                self._learned.add(step)
            if not (step.op or is_variable) or not self._from_data.isdisjoint(inputs):
                self._from_data.add(step)
                self._note_summary(step, [x for x in inputs if x in self._from_data])

    def _note_summary(self, step: Step, data: Sequence[Step]) -> None:
        has_summaries = bool(data) and all(x in self._summaries for x in data)
        if not (has_summaries or _folds_rows(step) or not step.specs[0].shape):
            return
        learned = [x for x in data if x in self._learned]
        earlier = next(filter(None, map(self._summaries.get, learned)), ())
        if step.op is reductions.reduce_sum and not has_summaries:
            # As in `(x / n).sum()`.
            earlier = tuple(filter(self._is_quotient, learned))
        is_mean = step.op is reductions.reduce_mean and _folds_rows(step)
        divides = learned and (is_mean or self._is_quotient(step))
        self._summaries[step] = (*earlier, step) if divides else earlier

    def _is_quotient(self, step: Step) -> bool:
        if step.op is not scalar.elementwise_div:
            return False
        _, divisor = step.operands
        return not divisor.shape and divisor.step not in self._learned

    @property
    def ops(self) -> list[str]:
        """The activations, norms and losses between the parameters and the loss."""
        return sorted({step.op.name for step in self._learned if step.op and _is_telling(step)})

    def examples(self) -> Tensor | None:
        """All that divides its first term's sum over rows. A factor that ranks share cancels."""
        divisors = [_divisor(step) for step in self._summaries.get(self._loss.step, ())]
        # An empty batch may make the later ones NaN.
        return reduce(lambda a, b: where(a == 0, 0, a * b), divisors) if divisors else None


def _divisor(step: Step) -> Tensor:
    x = step.operands[-1]
    if step.op is reductions.reduce_mean:
        axes = reductions.reduced_axes(len(x.shape), **step.settings)
        x = node(x.full(product([x.shape[axis] for axis in axes])))
    return abs(Tensor(x))
