"""Runs of nodes that are better taken as one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fluid.importers.onnx.graph import Step
from fluid.importers.onnx.table import CONVERTERS


def stabilised(steps: Sequence[Step]) -> list[Step]:
    """Log(ReduceSum(Exp(x))) becomes ReduceLogSumExp(x), which neither overflows nor cancels."""
    makers = {(step.op, *step.outputs): step for step in steps}

    def rewritten(step: Step) -> Step:
        total = makers.get(("ReduceSum", *step.inputs)) if step.op == "Log" else None
        if not total or not (powers := makers.get(("Exp", *total.inputs[:1]))):
            return step
        op, inputs = "ReduceLogSumExp", [*powers.inputs, *total.inputs[1:]]
        return replace(total, op=op, converter=CONVERTERS[op], inputs=inputs, outputs=step.outputs)

    return list(map(rewritten, steps))
