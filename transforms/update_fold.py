"""update-fold: a weight's update is done in the tile that computes its gradient.

Decomposing the update hides it from optimizer-fuse, and leaves plain elementwise ops that `fuse`
takes into the product's epilogue. The gradient then never reaches memory.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from fluid.dialect.definition import DEFINITIONS
from fluid.dialect.ops.linear import matmul
from fluid.transforms.decompose import decomposition
from fluid.transforms.function_pass import FunctionPass
from fluid.transforms.patterns import single_use, variables
from fluid.transforms.rules import Rule, apply_rules

param, x, g = variables("param x g")


@dataclass(frozen=True)
class UpdateFold(FunctionPass):
    """Marks updates for the epilogue of their gradient's product."""

    name = "update-fold"

    def run(self, function: FuncOp) -> None:
        rules = [
            Rule(self.name, match=update(param, single_use(matmul(x, g))), replace=decomposition)
            for update in DEFINITIONS.values()
            if update.updates
        ]
        apply_rules(function, rules)
