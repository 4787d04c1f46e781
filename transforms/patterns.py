"""Patterns are written by applying ops to variables: `relu(single_use(mul(x, w)))`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, TypeAlias

from xdsl.ir import SSAValue

from fluid.dialect.attributes import value_spec
from fluid.dialect.definition import Definition, Settings, Value
from fluid.dialect.operation import FluidOp
from fluid.dialect.ops.constants import fill_constant
from fluid.dialect.ops.scalar import aligned, elementwise_add, elementwise_mul
from fluid.dialect.sizes import Dim, Shape

Bindings: TypeAlias = dict[str, Any]

_COMMUTATIVE = (elementwise_add, elementwise_mul)


@dataclass(eq=False)
class Pattern(Value):
    """Matches any value, or a result of `op`. Operands and settings left out match anything."""

    name: str = ""
    op: Definition | None = None
    operands: Sequence[Pattern] = ()
    settings: Settings = field(default_factory=dict)
    exclusive: bool = False

    def apply(
        self, op: Definition, operands: Sequence[Pattern], settings: Settings
    ) -> tuple[Value, ...]:
        return (Pattern(op=op, operands=operands, settings=settings),)

    def full(self, value: float | Dim, shape: Shape = ()) -> Value:
        return self.make(fill_constant, value=value)

    def _is_shifted(self, op: FluidOp) -> bool:
        if "axis" in self.settings or op.settings.get("axis", -1) == -1:
            return False
        shapes = [value_spec(x).shape for x in op.operands]
        return aligned(shapes, op.settings["axis"]) != aligned(shapes)

    def matches(self, value: SSAValue, bound: Bindings) -> Iterator[Bindings]:
        """Each way to extend `bound`. A `single_use` that fails is bound to "shared"."""
        if self.name:
            if bound.get(self.name, value) is not value:
                return
            bound = {**bound, self.name: value}
        if self.op is None:
            yield bound
            return
        op = value.owner
        if not isinstance(op, FluidOp) or op.definition is not self.op:
            return
        # It stands for a first result, of operands that line up as in NumPy unless it has `axis`.
        if value is not op.results[0] or (self.op.is_elementwise and self._is_shifted(op)):
            return
        if self.exclusive and value.has_more_than_one_use():
            bound = {**bound, "shared": self.op.name}
        for name, wanted in self.settings.items():
            if isinstance(wanted, Pattern):
                bound = {**bound, wanted.name: op.settings[name]}
            elif op.settings[name] != wanted:
                return
        yield from _match_all(self.operands, op.operands, bound)
        if self.op in _COMMUTATIVE:
            yield from _match_all(self.operands, op.operands[::-1], bound)


def _match_all(
    patterns: Sequence[Pattern], values: Sequence[SSAValue], bound: Bindings
) -> Iterator[Bindings]:
    if not patterns:
        yield bound
    elif values:
        for extended in patterns[0].matches(values[0], bound):
            yield from _match_all(patterns[1:], values[1:], extended)


def variables(names: str) -> list[Pattern]:
    return [Pattern(name) for name in names.split()]


def named(pattern: Value, name: str) -> Pattern:
    """Binds the result to `name`."""
    assert isinstance(pattern, Pattern)
    return replace(pattern, name=name)


def single_use(pattern: Value, name: str = "") -> Pattern:
    """Requires that only the matched op reads this result, and binds it to `name`."""
    return replace(named(pattern, name), exclusive=True)


@cache
def _parameters(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)


def call_with(function: Callable[..., Any], bound: Bindings) -> Any:
    """Calls a guard or replacement with the variables that its parameters name."""
    return function(*(bound[name] for name in _parameters(function)))
