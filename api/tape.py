"""The record of how each value was computed, and reverse-mode differentiation over it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from fluid.caller import user_line
from fluid.dialect.definition import Definition, Settings, Value
from fluid.dialect.errors import ArgumentError, TraceError
from fluid.dialect.ops.collectives import all_reduce, described
from fluid.dialect.ops.views import reshape
from fluid.dialect.spec import Array, DType, Spec, spec_of
from fluid.recorder import RECORDER


class Recorder(Protocol):
    """What a trace does in place of computing."""

    def adopt(self, node: Node) -> Node: ...

    def record(
        self, op: Definition, operands: Sequence[Node], settings: Settings
    ) -> Sequence[Any]: ...


@dataclass(eq=False, slots=True)
class Step:
    """One application of an op, or a leaf. Its payloads are arrays, or SSA values in a trace."""

    payloads: Sequence[Any]
    specs: Sequence[Spec]
    op: Definition | None = None
    operands: Sequence[Node] = ()
    settings: Settings = field(default_factory=dict)
    # The variable that a leaf was read from.
    source: object = None
    recorder: Recorder | None = field(default_factory=RECORDER.get)
    order: int = field(default_factory=itertools.count().__next__)

    @property
    def results(self) -> tuple[Node, ...]:
        count = len(self.specs)
        return (Node(self),) if count == 1 else tuple(Node(self, index) for index in range(count))


@functools.lru_cache(maxsize=4096)
def _checked(shape: tuple[int, ...], dtype: DType) -> Spec:
    return Spec(shape, dtype).checked()


class Node(Value):
    __slots__ = ("index", "step")

    def __init__(self, step: Step, index: int = 0) -> None:
        self.step, self.index, self.spec = step, index, step.specs[index]

    @staticmethod
    def leaf(array: Array, source: object = None) -> Node:
        return Node(
            Step([array], [_checked(array.shape, array.dtype)], source=source, recorder=None)
        )

    @staticmethod
    def opaque(array: Array, operands: Sequence[Node], maker: str) -> Node:
        """An eager value that something other than an op computed. It refuses a gradient."""
        return Node(Step([array], [spec_of(array).checked()], None, operands, {"maker": maker}))

    @property
    def payload(self) -> Any:
        return self.step.payloads[self.index]

    @property
    def key(self) -> tuple[Step, int]:
        return self.step, self.index

    def apply(
        self, op: Definition, operands: Sequence[Node], settings: Settings
    ) -> tuple[Value, ...]:
        return apply(op, operands, settings)


def node(value: Value) -> Node:
    assert isinstance(value, Node)
    return value


def usable(value: Node) -> Node:
    """The value as the current trace, or eager code, can read it."""
    recorder: Recorder | None = RECORDER.get()
    if value.step.recorder is recorder:
        return value
    if recorder is None or value.step.recorder is not None:
        raise TraceError(
            f"{user_line()}: this tensor belongs to a trace that has ended; "
            "return it from the traced function, or store it with Parameter.assign"
        )
    return recorder.adopt(value)


def apply(op: Definition, operands: Sequence[Node], settings: Settings) -> tuple[Node, ...]:
    recorder: Recorder | None = RECORDER.get()
    operands = list(map(usable, operands))
    payloads = recorder and recorder.record(op, operands, settings)
    specs = op.infer([x.spec for x in operands], settings)
    payloads = payloads or op.evaluate([x.payload for x in operands], settings)
    return Step(payloads, specs, op, operands, settings, None, recorder).results


@all_reduce.meaning
def _sum_over_ranks(x: Array, *, label: str, bucket: int) -> Array:
    # Few programs need it.
    from fluid.runtime.world import world

    return ranks.sum(x, described(spec_of(x), label)) if (ranks := world()) else x


def history(outputs: Sequence[Node], since: int = 0) -> list[Step]:
    found = {x.step for x in outputs}
    pending = list(found)
    while pending:
        for x in pending.pop().operands:
            if x.step not in found and x.step.order >= since:
                found.add(x.step)
                pending.append(x.step)
    return sorted(found, key=lambda step: step.order)


def _pull_back(
    step: Step, grads: Sequence[Value | None], wanted: list[int]
) -> Sequence[Value | None]:
    if step.op is None:
        raise ArgumentError(
            f"{step.settings['maker']} has no gradient; use fluid's functions, "
            "or detach() its result to treat it as a constant"
        )
    if rule := step.op.pullback:
        grad, result = (grads[0], Node(step)) if len(grads) == 1 else (grads, step.results)
        settings = {**step.op.defaults, **step.settings}
        found = [rule(index, grad, result, *step.operands, **settings) for index in wanted]
        if not any(grad is NotImplemented for grad in found):
            return found
    if not step.op.is_composite:
        return [None] * len(wanted)
    # Aliases tell the operands apart, even when one value is passed twice.
    aliases = [
        Node(Step([x.payload], [x.spec], reshape, [x], {"shape": x.shape})) for x in step.operands
    ]
    outputs = step.op.run_rule(aliases, step.settings)
    seeds = [(node(y), grad) for y, grad in zip(outputs, grads, strict=True) if grad is not None]
    return backward(seeds, [aliases[index] for index in wanted], since=aliases[0].step.order)


def backward(
    seeds: Sequence[tuple[Node, Value]], targets: Sequence[object], since: int = 0
) -> list[Value | None]:
    """The gradient for each target, which is a node or a variable; None where none flows to it."""
    steps = history([output for output, _ in seeds], since)
    sought = {x.step if isinstance(x, Node) else id(x) for x in targets}
    leads_to_target: set[Step] = set()
    for step in steps:
        if (
            step in sought
            or id(step.source) in sought
            or any(x.step in leads_to_target for x in step.operands)
        ):
            leads_to_target.add(step)
    grads: dict[object, Value] = {}

    def add(key: object, grad: Value | None) -> None:
        if grad is not None:
            grads[key] = grads[key] + grad if key in grads else grad

    for output, seed in seeds:
        add(output.key, seed)
    for step in reversed(steps):
        fetch = grads.get if step in sought else lambda key: grads.pop(key, None)
        incoming = [fetch((step, index)) for index in range(len(step.specs))]
        if step.source is not None:
            add(id(step.source), incoming[0])
        wanted = [
            index
            for index, x in enumerate(step.operands)
            if x.step in leads_to_target and x.dtype.kind == "f"
        ]
        if wanted and any(grad is not None for grad in incoming):
            for index, grad in zip(wanted, _pull_back(step, incoming, wanted), strict=True):
                add(step.operands[index].key, grad)
    return [grads.get(x.key if isinstance(x, Node) else id(x)) for x in targets]
