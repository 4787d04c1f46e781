"""Phases on a CPU. Threads meet only between them.

Light kernels go in the earliest phase that they can, adopting their producer's split, so each
thread carries its rows through consecutive layers. A phase whose kernels have no `split` runs on
the calling thread, and so does one whose `parallel_if` turns out to be negative.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from fluid.dialect.attributes import annotate, noted_int, value_spec
from fluid.dialect.cpus import CACHE_LINE
from fluid.dialect.estimates import LEAST_TYPICAL, typical
from fluid.dialect.kernel import ContractOp, JoinOp, KernelOp
from fluid.dialect.signature import Signature
from fluid.dialect.sizes import Dim, Size, ceil_div, product, surely
from fluid.transforms import costs
from fluid.transforms.costs import HEAVY_CYCLES, L1_BYTES
from fluid.transforms.ordering import producers, rearrange
from fluid.transforms.shares import Dependence, Split, adopted_splits, are_aligned, least_granule

# Below this, a phase gains less from more threads than it costs to wake and join them.
PARALLEL_CYCLES = 3000
ROW_GRANULE = 16
_FRACTION = 1 << 10


def _balance(op: KernelOp, split: Split, threads: int, is_training: bool) -> float:
    """The fraction of the threads' time that is work."""
    dim, granule = split
    extent = typical(op.indexing.domain[dim])
    longest = min(ceil_div(ceil_div(extent, granule), threads) * granule, extent)
    # A lone named size, such as a batch, may well turn out to be 1 or 3. Where it has been large,
    # or in training, it is better that each thread keeps the same images from kernel to kernel.
    is_risky = str(op.indexing.domain[dim]).isidentifier() and granule == 1
    is_risky = is_risky and extent <= LEAST_TYPICAL and not is_training
    # A map's threads would write by turns into the same cache lines.
    is_interleaved = not op.indexing.reduced and any(
        0 < typical(write.strides[dim]) * longest * value_spec(result).dtype.itemsize < CACHE_LINE
        for result, write in zip(op.results, op.indexing.writes, strict=True)
    )
    return extent / (threads * longest) * (0.8 if is_risky or is_interleaved else 1)


def own_split(op: KernelOp, threads: int, is_training: bool) -> Split:
    """The first of the kernel's preferred splits that is about as even as any."""
    options = [(dim, least_granule(op, dim)) for dim in op.indexing.kept]
    if isinstance(op, ContractOp):
        *_, rows, columns, depth = costs.typical_domain(op)
        *batch, by_rows, by_columns = options
        # A large right operand is best divided among the threads' caches, not read by each.
        is_large = columns * depth * value_spec(op.operands[1]).dtype.itemsize > L1_BYTES
        updates_panels = any(access.panels for access in op.indexing.writes)
        options = [*batch, by_rows, by_columns]
        if updates_panels or (is_large and columns >= rows):
            options = [*batch, by_columns, by_rows]
        elif ROW_GRANULE % by_rows[1] == 0:
            options.insert(len(batch), (by_rows[0], ROW_GRANULE))
    balances = {split: _balance(op, split, threads, is_training) for split in options}
    best = max(balances.values(), default=0)
    if best * threads <= 1:
        return ()
    return next(split for split in options if balances[split] >= 0.85 * best)


class Slots:
    """Even slots run on the calling thread, odd slots on all threads."""

    def __init__(self, threads: int, is_training: bool) -> None:
        self.own_split = partial(own_split, threads=threads, is_training=is_training)
        self.slot: dict[Operation, int] = {}
        self.strips: dict[int, int] = {}
        self.last = -1

    def earliest(self, op: Operation, split: Split, dependences: Sequence[Dependence]) -> int:
        slot = 0
        for earlier, value in dependences:
            is_parallel = self.slot[earlier] % 2
            stays = not is_parallel or (value and split and are_aligned(earlier, op, value, split))
            slot = max(slot, self.slot[earlier] + (not stays))
        return slot + (slot % 2 != bool(split))

    def place(self, op: Operation, dependences: Sequence[Dependence]) -> None:
        if "strip" in op.attributes:
            # The kernels of a group come one after another, and open a phase.
            slot = self.strips.setdefault(noted_int(op, "strip"), self.last + 1 | 1)
            self.slot[op] = self.last = slot
            annotate(op, split=())
            return
        serial = self.earliest(op, (), dependences)
        if not isinstance(op, KernelOp):
            self.slot[op] = serial
            return
        cycles, own = costs.cycles(op), self.own_split(op)
        options = [own]
        if cycles < HEAVY_CYCLES:
            is_prelude = serial == 0 and cycles < PARALLEL_CYCLES / 8
            keeps_own = isinstance(op, ContractOp) and own and own[0] == len(op.indexing.domain) - 2
            if is_prelude:
                options = [()]
            elif not keeps_own:
                options = list(dict.fromkeys([*adopted_splits(op, dependences), own]))
        split = min(options, key=lambda split: self.earliest(op, split, dependences))
        self.slot[op] = self.earliest(op, split, dependences)
        if split:
            annotate(op, split=split)
            if cycles >= HEAVY_CYCLES:
                # It opens a phase, so that it can reuse every buffer that is dead by its turn.
                self.slot[op] = max(self.slot[op], self.last + 1 | 1)
        self.last = max(self.last, self.slot[op])

    def place_beside(self, op: KernelOp, others: Sequence[Operation]) -> None:
        self.slot[op] = max(self.slot[other] for other in others)
        if self.slot[op] % 2 and (split := self.own_split(op)):
            annotate(op, split=split)
        else:
            self.slot[op] += self.slot[op] % 2


def _fills(op: Operation) -> list[KernelOp]:
    """The constant parts of a join, such as an image's padding, that nothing else reads.

    They wait for its other parts. Run at once, they would keep every such buffer alive together.
    """
    parts = producers(op) if isinstance(op, JoinOp) else []
    fills = [part for part in parts if isinstance(part, KernelOp) and not part.operands]
    fills = [f for f in fills if all(use.operation is op for y in f.results for use in y.uses)]
    return fills if len(fills) < len(parts) else []


def _cycles(op: KernelOp) -> Dim:
    """In fractions of a cycle, as a function of the named sizes."""
    points = product(op.indexing.domain)
    if isinstance(points, int):
        return round(costs.cycles(op) * _FRACTION)
    return points * max(round(costs.cycles(op) * _FRACTION / typical(points)), 1)


def schedule(
    function: FuncOp,
    dependences: Mapping[Operation, Sequence[Dependence]],
    threads: int,
    first: int,
) -> None:
    slots = Slots(threads, is_training=bool(Signature(function).updated))
    by_slot: defaultdict[int, list[Operation]] = defaultdict(list)
    waiting = {fill for op in dependences for fill in _fills(op)}
    for op, needs in dependences.items():
        if op in waiting:
            continue
        for fill in _fills(op):
            slots.place_beside(fill, [part for part in producers(op) if part not in waiting])
            by_slot[slots.slot[fill]].append(fill)
        slots.place(op, needs)
        by_slot[slots.slot[op]].append(op)
    phase, was_parallel, in_strips = first - 1, True, set(slots.strips.values())
    for slot in sorted(by_slot):
        kernels = [op for op in by_slot[slot] if isinstance(op, KernelOp)]
        surplus = sum(map(_cycles, kernels)) - PARALLEL_CYCLES * _FRACTION
        is_parallel = slot in in_strips or (slot % 2 == 1 and not surely(-surplus - 1))
        if is_parallel and isinstance(surplus, Size) and slot not in in_strips:
            annotate(kernels[0], parallel_if=surplus)
        phase += is_parallel or was_parallel
        was_parallel = is_parallel
        for op in by_slot[slot]:
            annotate(op, phase=phase)
            if not is_parallel:
                op.attributes.pop("split", None)
        rearrange(function.body.block, by_slot[slot])
