"""What another package needs to add ops and rules. docs/extending.md has an example."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.transforms import get_all_passes

from fluid.dialect.definition import Definition, Value, composite, elementwise
from fluid.dialect.errors import ArgumentError
from fluid.extensions import ADDED_PASSES
from fluid.tensors import Tensor, TensorLike, promote, tensor
from fluid.transforms.function_pass import FunctionPass
from fluid.transforms.patterns import Pattern, named, single_use, variables
from fluid.transforms.pipeline import PASSES
from fluid.transforms.rules import Rule, apply_rules

__all__ = [
    "Rule", "Value", "add_pass", "apply", "composite", "elementwise", "named", "single_use",
    "variables",
]  # fmt: skip


def apply(op: Definition, /, *operands: TensorLike, **settings: Any) -> Any:
    """An op on tensors: its result, or a tuple of several. Only elementwise ops promote."""
    if not isinstance(op, Definition) or not operands:
        raise ArgumentError("apply takes an op, such as @composite makes, and then its operands")
    values = promote(operands) if op.is_elementwise else [tensor(x).node for x in operands]
    first, *others = map(Tensor, op.results(*values, **settings))
    return (first, *others) if others else first


def add_pass(name: str, rules: Iterable[Rule]) -> None:
    """From now on `jit` and `compile` apply these rules first. A name that is reused moves here."""
    listed = tuple(rules)
    if not re.fullmatch(r"[a-z][a-z0-9-]*", name):
        raise ArgumentError(f"add_pass: expected a name such as 'my-pass', not {name!r}")
    if name in PASSES or name in get_all_passes():
        raise ArgumentError(f"add_pass: fluid or xDSL already has a pass called {name!r}")
    if not all(isinstance(rule, Rule) and isinstance(rule.match, Pattern) for rule in listed):
        raise ArgumentError("add_pass: expected a list of Rules, each of which matches a pattern")

    @dataclass(frozen=True)
    class Added(FunctionPass):
        def run(self, function: FuncOp) -> None:
            apply_rules(function, listed)

    Added.name, Added.__doc__ = name, f"Applies {', '.join(rule.name for rule in listed)}."
    ADDED_PASSES[name] = Added
