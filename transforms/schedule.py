"""schedule: orders the kernels, splits them across threads and groups them into phases.

Threads meet only between phases. Light kernels go in the earliest phase that they can, adopting
their producer's split, so each thread carries its rows through consecutive layers. A phase whose
kernels have no `split` runs on the calling thread.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from fluid.dialect.attributes import annotate, noted_ints, value_spec
from fluid.dialect.kernel import CheckOp, ContractOp, KernelOp
from fluid.dialect.signature import Signature
from fluid.transforms import costs
from fluid.transforms.costs import HEAVY_CYCLES, L1_BYTES, ceil_div
from fluid.transforms.function_pass import FunctionPass, Machine
from fluid.transforms.ordering import rearrange, sort_block
from fluid.transforms.shares import Split, are_aligned, share
from fluid.transforms.tile import Tile

# Below this, a phase gains less from more threads than it costs to wake and join them.
PARALLEL_CYCLES = 3000
ROW_GRANULE = 16

# An earlier op, and the buffer through which it matters. Without one, all of it must be done.
Dependence = tuple[Operation, SSAValue | None]


def _step(op: KernelOp, dim: int) -> int:
    """What a unit of loop `dim` must be a multiple of, for tiles and vectors to stay whole."""
    along, lanes = noted_ints(op, "lanes")
    if isinstance(op, ContractOp):
        height, width = noted_ints(op, "tile")
        return {along - 1: height, along: width}.get(dim, 1)
    return lanes if dim == along else 1


def _balance(op: KernelOp, split: Split, threads: int) -> float:
    """The fraction of the threads' time that is work."""
    dim, granule = split
    extent = op.indexing.domain[dim]
    return extent / (threads * min(ceil_div(ceil_div(extent, granule), threads) * granule, extent))


def own_split(op: KernelOp, threads: int) -> Split:
    """The first of the kernel's preferred splits that is about as even as any."""
    options = [(dim, _step(op, dim)) for dim in op.indexing.kept]
    if isinstance(op, ContractOp):
        *_, rows, columns, depth = op.indexing.domain
        *batch, by_rows, by_columns = options
        # A large right operand is best divided among the threads' caches, not read by each.
        is_large = columns * depth * value_spec(op.operands[1]).dtype.itemsize > L1_BYTES
        updates_panels = any(access.panels for access in op.indexing.writes)
        options = [*batch, by_rows, by_columns]
        if updates_panels or (is_large and columns >= rows):
            options = [*batch, by_columns, by_rows]
        elif ROW_GRANULE % by_rows[1] == 0:
            options.insert(len(batch), (by_rows[0], ROW_GRANULE))
    best = max((_balance(op, split, threads) for split in options), default=0)
    if best * threads <= 1:
        return ()
    return next(split for split in options if _balance(op, split, threads) >= 0.85 * best)


def _adopted_splits(op: KernelOp, dependences: list[Dependence]) -> Iterator[Split]:
    """The splits under which the kernel would have an earlier one's share of a buffer."""
    for earlier, value in dependences:
        if value is None or (theirs := share(earlier, value)) is None:
            continue
        for dim in op.indexing.kept:
            if (mine := share(op, value, (dim, 1))) and theirs.unit_bytes % mine.unit_bytes == 0:
                granule = theirs.unit_bytes // mine.unit_bytes
                if granule % _step(op, dim) == 0:
                    yield dim, granule


class Slots:
    """Even slots run on the calling thread, odd slots on all threads."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.slot: dict[Operation, int] = {}
        self.last = -1

    def earliest(self, op: Operation, split: Split, dependences: list[Dependence]) -> int:
        slot = 0
        for earlier, value in dependences:
            is_parallel = self.slot[earlier] % 2
            stays = not is_parallel or (value and split and are_aligned(earlier, op, value, split))
            slot = max(slot, self.slot[earlier] + (not stays))
        return slot + (slot % 2 != bool(split))

    def place(self, op: Operation, dependences: list[Dependence]) -> None:
        serial = self.earliest(op, (), dependences)
        if not isinstance(op, KernelOp):
            self.slot[op] = serial
            return
        cycles, own = costs.cycles(op), own_split(op, self.threads)
        options = [own]
        if cycles < HEAVY_CYCLES:
            is_prelude = serial == 0 and cycles < PARALLEL_CYCLES / 8
            keeps_own = isinstance(op, ContractOp) and own and own[0] == len(op.indexing.domain) - 2
            if is_prelude:
                options = [()]
            elif not keeps_own:
                options = list(dict.fromkeys([*_adopted_splits(op, dependences), own]))
        split = min(options, key=lambda split: self.earliest(op, split, dependences))
        self.slot[op] = self.earliest(op, split, dependences)
        if split:
            annotate(op, split=split)
            if cycles >= HEAVY_CYCLES:
                # It opens a phase, so that it can reuse every buffer that is dead by its turn.
                self.slot[op] = max(self.slot[op], self.last + 1 | 1)
        self.last = max(self.last, self.slot[op])


def _state_hazards(signature: Signature) -> dict[Operation, list[Dependence]]:
    """To write state in place, a kernel must follow every check and the old value's readers."""
    checks = [op for op in signature.block.ops if isinstance(op, CheckOp)]
    hazards: defaultdict[Operation, list[Dependence]] = defaultdict(list)
    for old, new in signature.updated.items():
        if isinstance(writer := new.owner, KernelOp) and old in writer.operands:
            hazards[writer] += [(use.operation, old) for use in old.uses]
            hazards[writer] += [(check, None) for check in checks]
    return hazards


@dataclass(frozen=True)
class Schedule(FunctionPass):
    """Splits kernels across threads and groups them into phases between barriers."""

    name = "schedule"

    def run(self, function: FuncOp) -> None:
        Tile().run(function)
        signature, threads = Signature(function), Machine.of(function).threads
        hazards = _state_hazards(signature)
        sort_block(signature.block, {op: [e for e, _ in found] for op, found in hazards.items()})
        *ops, _ = signature.block.ops
        slots = Slots(threads)
        for op in ops:
            for stale in ("split", "inplace", "prefetch", "lookahead"):
                op.attributes.pop(stale, None)
            reads: list[Dependence] = [
                (x.owner, x) for x in op.operands if isinstance(x.owner, Operation)
            ]
            slots.place(op, reads + [d for d in hazards.get(op, ()) if d[0] in slots.slot])
        by_slot: defaultdict[int, list[Operation]] = defaultdict(list)
        for op in ops:
            by_slot[slots.slot[op]].append(op)
        phase, was_parallel = -1, True
        for slot in sorted(by_slot):
            work = sum(costs.cycles(op) for op in by_slot[slot] if isinstance(op, KernelOp))
            is_parallel = slot % 2 == 1 and work >= PARALLEL_CYCLES
            phase += is_parallel or was_parallel
            was_parallel = is_parallel
            for op in by_slot[slot]:
                annotate(op, phase=phase)
                if not is_parallel:
                    op.attributes.pop("split", None)
            rearrange(signature.block, by_slot[slot])


def ensure_scheduled(function: FuncOp) -> None:
    *ops, _ = function.body.block.ops
    if (
        "fluid.cpu" not in function.attributes
        or not all("phase" in op.attributes for op in ops)
        or not ops
    ):
        Schedule().run(function)
