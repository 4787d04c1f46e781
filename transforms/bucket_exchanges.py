"""bucket-exchanges: sums over ranks become a few large ones, over coalesced buffers.

Ranks whose batches differ compile programs of their own, and must still exchange the same buckets
in the same order. So this runs before any pass that looks at sizes, and numbers the buckets, which
keeps `cse` from merging two that happen to hold the same constants on one rank.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from fluid.dialect.attributes import value_spec
from fluid.dialect.definition import Value
from fluid.dialect.operation import Builder, FluidOp
from fluid.dialect.ops.coalescing import coalesce_tensor, split_like
from fluid.dialect.ops.collectives import all_reduce, described
from fluid.dialect.ops.optimizers import GRAD
from fluid.transforms import statistics
from fluid.transforms.function_pass import FunctionPass
from fluid.transforms.optimizer_fuse import ALIGN, exchanged, likeness
from fluid.transforms.ordering import positions, producers, sort_block
from fluid.transforms.rules import replace_op

# Smaller buckets start sooner, but each costs the network's latency.
BUCKET_BYTES = 1 << 20


def _sums(block: Block) -> list[FluidOp]:
    return [op for op in block.ops if isinstance(op, FluidOp) and op.definition is all_reduce]


def _by_depth(block: Block) -> list[list[FluidOp]]:
    """Sums of one type, none of which needs another's result, as their operands become ready."""
    depth: dict[Operation, int] = {}
    groups: dict[tuple[int, str], list[FluidOp]] = {}
    for op in block.ops:
        depth[op] = max((depth[earlier] for earlier in producers(op)), default=0)
        if isinstance(op, FluidOp) and op.definition is all_reduce and op.settings["bucket"] < 0:
            depth[op] += 1
            groups.setdefault((depth[op], value_spec(op.results[0]).dtype.name), []).append(op)
    position = positions(block)

    def readiness(op: FluidOp) -> int:
        return max((position[earlier] for earlier in producers(op)), default=-1)

    return [sorted(groups[key], key=readiness) for key in sorted(groups)]


def _buckets(ops: Sequence[FluidOp], most_bytes: int) -> Iterator[list[FluidOp]]:
    bucket: list[FluidOp] = []
    held = 0
    for op in ops:
        size = value_spec(op.results[0]).nbytes
        # A few biases do not merit an exchange of their own.
        if held + size > most_bytes and 16 * held > most_bytes:
            yield bucket
            bucket, held = [], 0
        bucket.append(op)
        held += size
    yield bucket


def _updates(block: Block) -> dict[SSAValue | None, Hashable]:
    """For each sum that is a gradient, what kind of update takes it."""
    ops = (op for op in block.ops if isinstance(op, FluidOp) and op.definition.updates)
    return {exchanged(op.operands[GRAD]): likeness(op) for op in ops}


def _merge(ops: Sequence[FluidOp], number: int) -> None:
    builder = Builder(ops[-1])
    members = [builder(op.operands[0]) for op in ops]
    specs = [member.spec for member in members]
    label = "\n".join(map(described, specs, (op.settings["label"] for op in ops)))
    if len(ops) == 1:
        sums: Sequence[Value] = [all_reduce(*members, label=label, bucket=number)]
    else:
        flat = all_reduce(coalesce_tensor(*members, align=ALIGN), label=label, bucket=number)
        sums = split_like(flat, specs, ALIGN)
    for op, total in zip(ops, sums, strict=True):
        replace_op(op, [total], builder)


@dataclass(frozen=True)
class BucketExchanges(FunctionPass):
    """Merges independent all_reduce ops into buckets of about `bytes`, earliest operands first."""

    name = "bucket-exchanges"
    bytes: int = BUCKET_BYTES

    def run(self, function: FuncOp) -> None:
        block = function.body.block
        if not (sums := _sums(block)):
            return
        updates, numbers = _updates(block), count(1 + max(op.settings["bucket"] for op in sums))
        for ops in _by_depth(block):
            for bucket in _buckets(ops, self.bytes):
                # Gradients of like updates lie together, to be optimizer-fuse's buffer as they are.
                kinds = [updates.get(op.results[0]) for op in bucket]
                place = {op: kinds.index(kind) for op, kind in zip(bucket, kinds, strict=True)}
                _merge(sorted(bucket, key=place.__getitem__), next(numbers))
                statistics.hit(self.name)
        in_turn = sorted(_sums(block), key=lambda op: op.settings["bucket"])
        sort_block(block, {later: [earlier] for earlier, later in pairwise(in_turn)})
