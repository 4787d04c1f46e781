"""schedule: orders the kernels, splits them across threads and groups them into phases."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from fluid.dialect.kernel import CheckOp, FinishExchangeOp, KernelOp
from fluid.dialect.signature import Signature
from fluid.transforms import cpu_schedule, gpu_schedule, overlap
from fluid.transforms.function_pass import FunctionPass, Machine
from fluid.transforms.ordering import sort_block
from fluid.transforms.shares import Dependence
from fluid.transforms.tile import Tile


def _state_hazards(signature: Signature) -> dict[Operation, list[Dependence]]:
    """To write state in place, a kernel must follow every check and the old value's readers.

    An exchange can end the call too, so it counts as a check.
    """
    checks = [op for op in signature.block.ops if isinstance(op, CheckOp | FinishExchangeOp)]
    hazards: defaultdict[Operation, list[Dependence]] = defaultdict(list)
    for old, new in signature.updated.items():
        if isinstance(writer := new.owner, KernelOp) and old in writer.operands:
            hazards[writer] += [(use.operation, old) for use in old.uses]
            hazards[writer] += [(check, None) for check in checks]
    return hazards


def assign_phases(
    function: FuncOp, dependences: Mapping[Operation, Sequence[Dependence]], first: int = 0
) -> None:
    """Splits the ops, numbers their phases from `first`, and moves them last, in that order."""
    machine, block = Machine.of(function), function.body.block
    if machine.cpu:
        cpu_schedule.schedule(function, dependences, machine.threads, first)
    else:
        gpu_schedule.schedule(block, dependences, first)


@dataclass(frozen=True)
class Schedule(FunctionPass):
    """Splits kernels across threads and groups them into phases between barriers."""

    name = "schedule"

    def run(self, function: FuncOp) -> None:
        Tile().run(function)
        signature = Signature(function)
        overlap.start_early(signature.block)
        hazards = _state_hazards(signature)
        sort_block(signature.block, {op: [e for e, _ in found] for op, found in hazards.items()})
        dependences: dict[Operation, list[Dependence]] = {}
        for op in list(signature.block.ops)[:-1]:
            for stale in (
                "split",
                "team",
                "inplace",
                "prefetch",
                "lookahead",
                "upstream",
                "warm",
                "streams",
                "parallel_if",
            ):
                op.attributes.pop(stale, None)
            needs = [*((x.owner, x) for x in op.operands), *hazards.get(op, ())]
            dependences[op] = [
                (e, value) for e, value in needs if isinstance(e, Operation) and e in dependences
            ]
        overlap.hold_in_place(dependences)
        assign_phases(function, dependences)


def ensure_scheduled(function: FuncOp) -> None:
    *ops, _ = function.body.block.ops
    if not ops or not all("phase" in op.attributes for op in ops):
        Schedule().run(function)
