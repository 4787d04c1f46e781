"""decompose: composites become the primitives that define them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from fluid.dialect.attributes import READERS, annotate, noted_int
from fluid.dialect.definition import Definition, Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.operation import Builder, Built, FluidOp
from fluid.dialect.ops.constants import constant
from fluid.dialect.ops.scans import cumsum
from fluid.dialect.syntax import blaming
from fluid.transforms.function_pass import FunctionPass, Machine
from fluid.transforms.rules import replace_op, sweep


def decomposition(op: FluidOp, result: Built) -> Sequence[Value]:
    """Builds a composite's parts, which carry its `origin` so that they can share a kernel."""
    if "origin" not in op.attributes:
        function = op.parent_op()
        assert function is not None
        number = noted_int(function, "fluid.origins")
        annotate(function, **{"fluid.origins": number + 1})
        annotate(op, origin=f"{op.definition.name}.{number}")
    return op.definition.run_rule([result.builder(x) for x in op.operands], op.given_settings)


@dataclass(frozen=True)
class Decompose(FunctionPass):
    """Replaces each composite by its definition."""

    name = "decompose"

    def selects(self, op: Definition) -> bool:
        return op.is_composite

    def run(self, function: FuncOp) -> None:
        pending: list[Operation] = []
        # A CPU does it in one pass. A GPU needs the independent additions that define it.
        kept = cumsum if Machine.of(function).cpu else None
        for op in sweep(function, pending):
            if isinstance(op, FluidOp) and op.definition is kept:
                continue
            builder = Builder(op)
            if isinstance(op, FluidOp) and self.selects(op.definition):
                replace_op(op, decomposition(op, builder(op.results[0])), builder)
                pending += reversed(builder.created)
            elif op.name == "arith.constant":
                with blaming(op):
                    value = READERS["Dense"](op.properties["value"])
                replace_op(op, builder.apply(constant, (), {"value": value}), builder)


@dataclass(frozen=True)
class DecomposeAdded(Decompose):
    """Replaces only the ops of other packages."""

    def selects(self, op: Definition) -> bool:
        if not op.is_own and not op.is_composite:
            raise ArgumentError(f"{op.name}: only a composite op can be added from outside fluid")
        return not op.is_own
