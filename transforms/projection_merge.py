"""projection-merge: layers that read one input, such as queries, keys and values, become one."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from fluid.dialect.definition import Value
from fluid.dialect.operation import Builder, FluidOp
from fluid.dialect.ops.linear import fc
from fluid.dialect.ops.views import concat, pieces
from fluid.transforms.constants import has_constants, is_constant
from fluid.transforms.function_pass import FunctionPass
from fluid.transforms.rules import GroupRule, apply_group_rule


def _key(op: FluidOp) -> Hashable | None:
    return (op.operands[0], *op.settings.items()) if op.definition is fc else None


def has_constant_weights(op: FluidOp) -> bool:
    """The weight and the bias must be constant, or each call would have to join them."""
    return all(map(is_constant, op.operands[1:]))


def is_only_viewed(op: FluidOp) -> bool:
    """Its result must be read through views, since it would lose its epilogue."""
    users = [use.operation for use in op.results[0].uses]
    return all(isinstance(user, FluidOp) and user.definition.index_map for user in users)


def _merge(builder: Builder, ops: Sequence[FluidOp]) -> list[list[Value]]:
    weights, biases = ([builder(op.operands[index]) for op in ops] for index in (1, 2))
    bias = concat(*(b.reshape(b.shape[-1:]) for b in biases))
    x = builder(ops[0].operands[0])
    merged = fc(x, concat(*weights, axis=1), bias, **ops[0].given_settings)
    return [[y] for y in pieces(merged, merged.rank - 1, (w.shape[1] for w in weights))]


RULE = GroupRule("projection-merge", _key, _merge, [has_constant_weights, is_only_viewed])


@dataclass(frozen=True)
class ProjectionMerge(FunctionPass):
    """Merges fc layers with constant weights that read the same input."""

    name = "projection-merge"

    def run(self, function: FuncOp) -> None:
        if has_constants(function):
            apply_group_rule(function, RULE)
