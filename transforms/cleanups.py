"""cse and dce: xDSL's own, kept away from the kernels for which they would be wrong."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.transforms.common_subexpression_elimination import cse
from xdsl.transforms.dead_code_elimination import region_dce

from fluid.transforms.function_pass import FunctionPass


@dataclass(frozen=True)
class Cse(FunctionPass):
    """Merges fluid ops that compute the same value."""

    name = "cse"

    def run(self, function: FuncOp) -> None:
        # Equal kernels may write to different places: two joins, or an operand that each takes.
        if any(op.dialect_name() == "kernel" for op in function.body.block.ops):
            return
        # Which composite an op came from does not change what it computes.
        origins = {op: op.attributes.pop("origin", None) for op in function.body.block.ops}
        cse(function.body.block)
        for op, origin in origins.items():
            if origin is not None:
                op.attributes["origin"] = origin


@dataclass(frozen=True)
class Dce(FunctionPass):
    """Removes ops whose results are unused."""

    name = "dce"

    def run(self, function: FuncOp) -> None:
        region_dce(function.body)
