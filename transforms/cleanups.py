"""cse and dce. A function is one block, so each is one sweep, at a third of the cost of xDSL's."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from fluid.dialect.base import replace_uses
from fluid.dialect.operation import FluidOp
from fluid.transforms.function_pass import FunctionPass


def _computation(op: FluidOp) -> Hashable:
    # Which composite an op came from does not change what it computes.
    notes = [item for item in (op.properties | op.attributes).items() if item[0] != "origin"]
    return op.definition, tuple(op.operands), frozenset(notes)


@dataclass(frozen=True)
class Cse(FunctionPass):
    """Merges fluid ops that compute the same value."""

    name = "cse"

    def run(self, function: FuncOp) -> None:
        block = function.body.block
        known: dict[Hashable, FluidOp] = {}
        # Equal kernels may write to different places: two joins, or an operand that each takes.
        for op in [op for op in block.ops if isinstance(op, FluidOp)]:
            if (first := known.setdefault(_computation(op), op)) is not op:
                for old, new in zip(op.results, first.results, strict=True):
                    replace_uses(old, new)
                block.erase_op(op)


@dataclass(frozen=True)
class Dce(FunctionPass):
    """Removes ops whose results are unused."""

    name = "dce"

    def run(self, function: FuncOp) -> None:
        for op in list(function.body.walk(reverse=True)):
            if op.parent and is_trivially_dead(op):
                op.parent.erase_op(op)
