"""Phases on a GPU. Each is one launch, and launches are what bound a small step.

A block runs one unit of a split. Kernels that pass buffers on within their shares form a team: the
same blocks run them one after another. The other kernels of a launch get blocks of their own, so
all the weight gradients of a model run side by side. `team` is the number of a team's first block.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from xdsl.ir import Block, Operation

from fluid.dialect.attributes import annotate
from fluid.dialect.estimates import eventual, typical
from fluid.dialect.kernel import CheckOp, ContractOp, KernelOp, team_blocks
from fluid.dialect.sizes import Dim, product
from fluid.transforms.gpu_tiles import own_split
from fluid.transforms.ordering import rearrange
from fluid.transforms.shares import Dependence, Split, adopted_splits, are_aligned, units

# A block may take this many points, or twice its own share, to stay in its producer's launch.
ADOPTED_POINTS, ADOPTED_PRODUCTS = 1 << 12, 1 << 15
# A kernel with this many results fills the device alone. It opens a launch, so buffers die early.
HEAVY_RESULTS = 1 << 18
# A launch's parameters must fit in 4 KB.
MAX_POINTERS = 480


def _options(op: Operation, dependences: Sequence[Dependence]) -> list[Split]:
    if not isinstance(op, KernelOp) or "strip" in op.attributes:
        return [()]
    own, points = own_split(op), product(op.indexing.domain)

    def each(split: Split) -> int:
        return eventual(points) // max(eventual(units(op, split)), 1)

    allowed = max(2 * each(own), ADOPTED_PRODUCTS if isinstance(op, ContractOp) else ADOPTED_POINTS)
    return [own, *(s for s in [*adopted_splits(op, dependences), ()] if each(s) <= allowed)]


def _results(op: KernelOp) -> int:
    return typical(op.indexing.points(op.indexing.kept))


def _phases(dependences: Mapping[Operation, Sequence[Dependence]]) -> list[list[Operation]]:
    phase: dict[Operation, int] = {}
    strips: dict[object, int] = {}
    by_phase: defaultdict[int, list[Operation]] = defaultdict(list)
    for op, needs in dependences.items():

        def earliest(split: Split, op: Operation = op, needs: Sequence[Dependence] = needs) -> int:
            return max(
                (
                    phase[earlier]
                    + (
                        "split" in earlier.attributes
                        and not (value and are_aligned(earlier, op, value, split))
                    )
                    for earlier, value in needs
                ),
                default=0,
            )

        # Between equals, a producer's split wins: the next kernel may be able to keep it.
        own, *borrowed = _options(op, needs)
        split = min([*filter(None, borrowed), own, *borrowed], key=earliest)
        phase[op] = earliest(split)
        if isinstance(op, KernelOp | CheckOp):
            annotate(op, split=split)
        if "strip" in op.attributes:
            # The kernels of a group come one after another, and open a launch.
            phase[op] = strips.setdefault(op.attributes["strip"], max(by_phase, default=-1) + 1)
        elif isinstance(op, KernelOp) and _results(op) >= HEAVY_RESULTS:
            is_carried = any(phase[e] == phase[op] and "split" in e.attributes for e, _ in needs)
            phase[op] = max(phase[op], max(by_phase, default=0) + (not is_carried))
        by_phase[phase[op]].append(op)
    return [by_phase[number] for number in sorted(by_phase)]


def _within_limit(ops: list[Operation]) -> list[list[Operation]]:
    launches: list[list[Operation]] = [[]]
    pointers = 0
    for op in ops:
        pointers += len(op.operands) + len(op.results)
        if pointers > MAX_POINTERS:
            launches.append([])
            pointers = len(op.operands) + len(op.results)
        launches[-1].append(op)
    return launches


def _form_teams(
    ops: list[Operation], dependences: Mapping[Operation, Sequence[Dependence]]
) -> None:
    leader = {op: op for op in ops if "split" in op.attributes and "library" not in op.attributes}

    def find(op: Operation) -> Operation:
        while leader[op] is not op:
            leader[op] = op = leader[leader[op]]
        return op

    for op in leader:
        for earlier, _ in dependences[op]:
            if earlier in leader:
                leader[find(op)] = find(earlier)
    first_block: dict[Operation, Dim] = {}
    blocks: Dim = 0
    for op in leader:
        if find(op) not in first_block:
            first_block[find(op)] = blocks
            blocks += team_blocks(op)
        annotate(op, team=first_block[find(op)])


def schedule(
    block: Block, dependences: Mapping[Operation, Sequence[Dependence]], first: int
) -> None:
    launches = [launch for ops in _phases(dependences) for launch in _within_limit(ops)]
    for number, ops in enumerate(launches, first):
        _form_teams(ops, dependences)
        for op in ops:
            annotate(op, phase=number)
        rearrange(block, ops)
