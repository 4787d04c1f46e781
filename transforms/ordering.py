"""Putting a block's ops in an order that respects their dependences."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from xdsl.ir import Block, Operation, OpResult


def positions(block: Block) -> dict[Operation, int]:
    return {op: position for position, op in enumerate(block.ops)}


def producers(op: Operation) -> list[Operation]:
    return [x.op for x in op.operands if isinstance(x, OpResult)]


def rearrange(block: Block, ops: Sequence[Operation]) -> None:
    """Moves `ops`, in order, to just before the terminator."""
    assert block.last_op is not None
    for op in ops:
        block.detach_op(op)
        block.insert_op_before(op, block.last_op)


def sort_block(block: Block, wishes: Mapping[Operation, Iterable[Operation]] | None = None) -> None:
    """Delays each op until its operands exist and, where possible, until those it `wishes` ran.

    Kernels that work on the same strips stay together.
    """
    *ops, _ = block.ops
    position = positions(block)
    # An op enters `able` once its operands exist, and `willing` once its wishes are met too.
    needs = [{position[p] for p in producers(op)} for op in ops]
    groups: defaultdict[object, list[int]] = defaultdict(list)
    for index, op in enumerate(ops):
        groups[op.attributes.get("strip", op)].append(index)
    for members in groups.values():
        outside = {index for each in members for index in needs[each]} - set(members)
        for index in members:
            needs[index] = set(outside)
    wants = [
        needs[index] | {position[other] for other in (wishes or {}).get(op, ()) if other is not op}
        for index, op in enumerate(ops)
    ]
    waiting: list[list[int]] = [[] for _ in ops]
    for index, earlier in enumerate(wants):
        for other in earlier:
            waiting[other].append(index)
    able = [index for index, earlier in enumerate(needs) if not earlier]
    willing = [index for index, earlier in enumerate(wants) if not earlier]
    done: dict[int, Operation] = {}
    while able:
        index = heapq.heappop(willing or able)
        if index in done:
            continue
        done[index] = ops[index]
        for later in waiting[index]:
            for unmet, queue in ((needs[later], able), (wants[later], willing)):
                if unmet == {index}:
                    heapq.heappush(queue, later)
                unmet.discard(index)
    assert len(done) == len(ops), "a rewrite made a cycle"
    order = dict.fromkeys(op.attributes.get("strip", op) for op in done.values())
    rearrange(block, [ops[index] for key in order for index in groups[key]])
