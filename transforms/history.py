"""What each pass did in one compile, and which of the program's ops each later op comes from.

Passes give a new op the location of the one that it replaces. So, while a history is recorded, each
of the program's ops is located at its own number, and ops that merge get a fused location.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from xdsl.dialects.builtin import (
    ArrayAttr,
    FusedLoc,
    ModuleOp,
    NameLoc,
    NoneAttr,
    StringAttr,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from fluid.dialect.collector import collector_paused
from fluid.dialect.signature import cloned
from fluid.dialect.syntax import context
from fluid.transforms.statistics import Statistics, collecting


class Step(NamedTuple):
    applied: ModulePass
    rules: Statistics
    ops_before: int
    ops_after: int
    seconds: float


class History(NamedTuple):
    # A copy of the function before any pass, and the module that the passes left.
    source: FuncOp
    module: ModuleOp
    steps: list[Step]


_recorded: ContextVar[list[History] | None] = ContextVar("histories", default=None)


@contextmanager
def recording() -> Iterator[list[History]]:
    """Gains a history for each function that is compiled meanwhile."""
    token = _recorded.set(histories := list[History]())
    try:
        yield histories
    finally:
        _recorded.reset(token)


@collector_paused()
def run_passes(passes: Iterable[ModulePass], function: FuncOp) -> None:
    """Puts the function in a module of its own, and transforms it."""
    module, ctx, histories = ModuleOp([function]), context(), _recorded.get()
    if histories is None:
        for each in passes:
            each.apply(ctx, module)
        return
    histories.append(history := History(cloned(function), module, []))
    for number, op in enumerate(function.body.block.ops):
        op.location = _located_at([number])
    for each in passes:
        before, start = _op_count(function), time.perf_counter()
        with collecting() as rules:
            each.apply(ctx, module)
        seconds = time.perf_counter() - start
        history.steps.append(Step(each, rules, before, _op_count(function), seconds))


def _op_count(function: FuncOp) -> int:
    return len(function.body.block.ops) - 1


def _located_at(numbers: Iterable[int]) -> FusedLoc:
    names = [NameLoc(StringAttr(str(number)), NoneAttr()) for number in numbers]
    return FusedLoc(ArrayAttr(names), NoneAttr())


def ancestors(op: Operation) -> list[int]:
    """The positions, in its history's `source`, of the ops that it comes from."""
    names = op.location.locations if isinstance(op.location, FusedLoc) else None
    assert isinstance(names, ArrayAttr | None)
    return [int(name.desc.data) for name in names or () if isinstance(name, NameLoc)]


def note_merger(old: Iterable[Operation], new: Sequence[Operation]) -> None:
    """The new ops together do the work of the old ones."""
    if _recorded.get() is not None:
        location = _located_at(sorted({n for op in (*old, *new[:1]) for n in ancestors(op)}))
        for op in new:
            op.location = location
