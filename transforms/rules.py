"""Rewrites as data, and the engine that applies them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from fluid.dialect.base import replace_uses
from fluid.dialect.definition import Definition, Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.operation import Builder, FluidOp, ssa
from fluid.dialect.signature import set_name
from fluid.transforms import statistics
from fluid.transforms.history import note_merger
from fluid.transforms.ordering import producers, sort_block
from fluid.transforms.patterns import Pattern, call_with

Guard = Callable[..., bool]


@dataclass(frozen=True)
class Rule:
    """Replaces an op that fits `match` and passes every guard in `where`.

    Guards and `replace` name the pattern's variables as parameters; `op` is the matched op and
    `result` its first result. A guard's docstring says what it requires, and is the reason given
    when it fails. `replace` may return None where there is nothing to do.
    """

    name: str
    match: Value
    replace: Callable[..., Value | Sequence[Value] | None]
    where: Sequence[Guard] = ()

    def rewrite(self, op: FluidOp) -> Sequence[FluidOp] | None:
        """The ops that took `op`'s place, if the rule applied."""
        assert isinstance(self.match, Pattern)
        builder, reason = Builder(op), None
        for found in self.match.matches(op.results[0], {"result": op.results[0], "op": op}):
            bound = {k: builder(v) if isinstance(v, SSAValue) else v for k, v in found.items()}
            failed = next((guard for guard in self.where if not call_with(guard, bound)), None)
            if failed:
                reason = reason or unmet(failed)
            elif "shared" in bound:
                reason = f"the result of {bound['shared']} has another use"
            elif (results := call_with(self.replace, bound)) is not None:
                replace_op(op, [results] if isinstance(results, Value) else results, builder)
                statistics.hit(self.name)
                return builder.created
        if reason:
            statistics.decline(self.name, op, reason)
        return None


@dataclass(frozen=True)
class GroupRule:
    """Replaces ops with equal keys, none of which depends on another, all at once.

    `key` is None for ops of other kinds. `replace(builder, ops)` gives each op's new results.
    """

    name: str
    key: Callable[[FluidOp], Hashable | None]
    replace: Callable[[Builder, Sequence[FluidOp]], Iterable[Sequence[Value]]]
    where: Sequence[Guard] = ()


def unmet(guard: Guard) -> str:
    requirement = (guard.__doc__ or guard.__name__).rstrip(".")
    return requirement[0].lower() + requirement[1:]


def replace_op(op: Operation, results: Sequence[Value], builder: Builder) -> None:
    """Redirects the op's uses, then erases it and whatever only it needed."""
    for old, new in zip(op.results, map(ssa, results), strict=True):
        if old.type != new.type:
            raise ArgumentError(f"a rewrite of {op.name} changed {old.type} to {new.type}")
        replace_uses(old, new)
        set_name(new, new.name_hint or old.name_hint)
    if "origin" in op.attributes:
        for created in builder.created:
            created.attributes["origin"] = op.attributes["origin"]
    note_merger(erase_unused(op), builder.created)


def erase_unused(op: Operation) -> list[Operation]:
    """Erases the op if it is unused, and whatever only it needed. Gives all that it erased."""
    pending, erased = [op], []
    while pending:
        op = pending.pop()
        if op.parent is not None and not any(result.uses for result in op.results):
            pending += producers(op)
            op.parent.erase_op(op)
            erased.append(op)
    return erased


def sweep(function: FuncOp, pending: list[Operation]) -> Iterator[Operation]:
    """Each op, and after it whatever the caller stacks on `pending`. No later op may be erased.

    Listing the ops first would bring a large program through the caches twice.
    """
    for old in function.body.block.ops:
        yield old
        while pending:
            if (op := pending.pop()).parent is not None:
                yield op


def apply_rules(function: FuncOp, rules: Sequence[Rule]) -> None:
    """One sweep from the top, in which new ops are tried again before the next old one."""

    @cache
    def rules_for(kind: Definition) -> list[Rule]:
        return [r for r in rules if isinstance(r.match, Pattern) and r.match.op in (None, kind)]

    pending: list[Operation] = []
    for op in sweep(function, pending):
        if isinstance(op, FluidOp):
            for rule in rules_for(op.definition):
                if (created := rule.rewrite(op)) is not None:
                    pending += reversed(created)
                    break


def apply_group_rule(function: FuncOp, rule: GroupRule) -> None:
    """Groups by key and by depth, the number of candidates on the longest path to an op.

    Every path between candidates goes to a greater depth, so no merger can close a cycle.
    """
    block = function.body.block
    depth: dict[Operation, int] = {}
    groups: defaultdict[tuple[Any, int], list[FluidOp]] = defaultdict(list)
    for op in block.ops:
        depth[op] = max((depth[earlier] for earlier in producers(op)), default=0)
        if isinstance(op, FluidOp) and (key := rule.key(op)) is not None:
            if failed := next((guard for guard in rule.where if not guard(op)), None):
                statistics.decline(rule.name, op, unmet(failed))
            else:
                depth[op] += 1
                groups[key, depth[op]].append(op)
    for (key, level), ops in groups.items():
        if len(ops) == 1:
            chained = any((key, level + step) in groups for step in (-1, 1))
            reason = (
                "a dependence separates it from its like" if chained else "no other op is alike"
            )
            statistics.decline(rule.name, ops[0], reason)
            continue
        builder = Builder(ops[-1])
        for op, results in zip(ops, list(rule.replace(builder, ops)), strict=True):
            replace_op(op, results, builder)
        statistics.hit(rule.name)
    sort_block(block)
