"""simplify: identities that hold for every value, NaN and infinity included."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from fluid.dialect.definition import Value
from fluid.dialect.ops.scalar import elementwise_pow
from fluid.dialect.ops.views import reshape, transpose
from fluid.transforms.function_pass import FunctionPass
from fluid.transforms.patterns import variables
from fluid.transforms.rules import Rule, apply_rules

x, inner, outer = variables("x inner outer")


def _scalar_rule(name: str, match: Value, replace: Callable[[Value], Value]) -> Rule:
    """A rule that drops a constant, and so holds only if that did not widen the result."""
    return Rule(name, match, lambda x, result: replace(x) if x.shape == result.shape else None)


def _compose(x: Value, inner: tuple[int, ...], outer: tuple[int, ...]) -> Value:
    order = tuple(inner[axis] for axis in outer)
    return x if order == tuple(range(x.rank)) else transpose(x, axis=order)


RULES = [
    _scalar_rule("times-one", x * 1, lambda x: x),
    _scalar_rule("over-one", x / 1, lambda x: x),
    _scalar_rule("small-power", elementwise_pow(x, 1), lambda x: x),
    _scalar_rule("small-power", elementwise_pow(x, 2), lambda x: x * x),
    _scalar_rule("small-power", elementwise_pow(x, 3), lambda x: x * x * x),
    Rule("reshape-twice", reshape(reshape(x)), lambda x, result: x.reshape(result.shape)),
    Rule("transpose-twice", transpose(transpose(x, axis=inner), axis=outer), _compose),
]


@dataclass(frozen=True)
class Simplify(FunctionPass):
    """Applies algebraic identities."""

    name = "simplify"

    def run(self, function: FuncOp) -> None:
        apply_rules(function, RULES)
