"""plan: gives every buffer its place: a fetch, a persistable's storage, or an arena offset."""

from __future__ import annotations

import functools
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from fluid.dialect.attributes import annotate, noted_int, noted_ints, value_spec
from fluid.dialect.cpus import CACHE_LINE
from fluid.dialect.estimates import typical
from fluid.dialect.kernel import ExchangeOp, JoinOp, KernelOp
from fluid.dialect.signature import Signature
from fluid.dialect.sizes import Dim, ceil_div, most
from fluid.transforms.arena import Span, lay_out
from fluid.transforms.function_pass import FunctionPass, Machine
from fluid.transforms.inplace import skip_set
from fluid.transforms.lowering import Lowering, whole
from fluid.transforms.ordering import positions
from fluid.transforms.schedule import assign_phases, ensure_scheduled
from fluid.transforms.shares import Share, share
from fluid.transforms.tile import tile


@dataclass(eq=False)
class Buffer:
    size: Dim
    place: str = ""
    # Each op that touches it, in order, with the value that it holds then.
    uses: list[tuple[Operation, SSAValue]] = field(default_factory=list)


def buffers_of(signature: Signature) -> dict[SSAValue, Buffer]:
    """Values share a buffer when one overwrites another, or they are parts of a join.

    An exchange uses its buffer at both ends, so nothing else is put there in between.
    """
    buffers = {p.value: Buffer(0, f"state {i}") for i, p in enumerate(signature.persistables)}
    joins = {
        x: op.results[0]
        for op in signature.block.ops
        if isinstance(op, JoinOp)
        for x in op.operands
    }
    for op in signature.block.ops:
        if isinstance(op, KernelOp | JoinOp):
            taken = noted_ints(op, "inplace") or (-1,) * len(op.results)
            for result, index in zip(op.results, taken, strict=True):
                spec = value_spec(result)
                size = ceil_div(spec.elements * spec.dtype.itemsize, CACHE_LINE) * CACHE_LINE
                host = op.operands[index] if index >= 0 else joins.get(result, result)
                buffers[result] = buffers.setdefault(host, Buffer(size))
        elif isinstance(op, ExchangeOp):
            buffers[op.results[0]] = buffers[op.operands[0]]
        for value in (*op.operands, *op.results):
            if value in buffers and not isinstance(op, JoinOp):
                buffers[value].uses.append((op, value))
    skip = skip_set(signature.function)
    for value in [value for value in buffers if value.name_hint in skip]:
        buffers[value].uses.append((signature.terminator, value))
    for index, value in enumerate(signature.fetches):
        buffers[value].place = f"fetch {index}"
    return buffers


def _commit_state(signature: Signature, machine: Machine) -> None:
    """Copies home, in a last phase, each new value that was not computed in place."""
    buffers, lowering = buffers_of(signature), Lowering(signature)
    phase = 1 + max((noted_int(op, "phase") for op in signature.block.ops), default=0)
    copies: list[Operation] = []
    for persistable in signature.persistables:
        update, spec = persistable.update, value_spec(persistable.value)
        if update and spec.size and buffers[update] is not buffers[persistable.value]:
            # The old value is an operand only so that the copy can take over its buffer.
            inputs = [whole(update), whole(persistable.value)]
            persistable.update = lowering.nest(spec, spec.fixed_shape, inputs).buffer
            copy = persistable.update.owner
            assert isinstance(copy, KernelOp)
            tile(copy, machine)
            annotate(copy, inplace=[1])
            copies.append(copy)
    assign_phases(signature.function, dict.fromkeys(copies, ()), phase)
    signature.write()


def _share_in_phase(buffer: Buffer, op: Operation) -> Share | None:
    phase = noted_int(op, "phase")
    found = {share(o, value) for o, value in buffer.uses if noted_int(o, "phase") == phase}
    return found.pop() if len(found) == 1 else None


def _chains(buffers: list[Buffer], position: dict[Operation, int]) -> list[list[Buffer]]:
    """Threads in a phase drift apart, so there a buffer can only succeed one of equal shares."""
    chains: list[list[Buffer]] = []
    ending: defaultdict[tuple[int, Dim, Share], list[list[Buffer]]] = defaultdict(list)
    for buffer in buffers:
        first, last = buffer.uses[0][0], buffer.uses[-1][0]
        chain: list[Buffer] = []
        if start := _share_in_phase(buffer, first):
            candidates = ending[noted_int(first, "phase"), buffer.size, start]
            done = (c for c in candidates if position[c[-1].uses[-1][0]] < position[first])
            if chain := next(done, []):
                candidates.remove(chain)
        if not chain:
            chains.append(chain)
        chain.append(buffer)
        if end := _share_in_phase(buffer, last):
            ending[noted_int(last, "phase"), buffer.size, end].append(chain)
    return chains


def _peak_live_bytes(buffers: list[Buffer], position: dict[Operation, int]) -> Dim:
    """With named sizes, the live bytes where typical ones have their peak."""
    lives = [(b.size, position[b.uses[0][0]], position[b.uses[-1][0]]) for b in buffers]
    change = np.zeros(len(position) + 1, np.int64)
    for size, first, last in lives:
        change[first] += typical(size)
        change[last + 1] -= typical(size)
    peak = change.cumsum().argmax()
    return sum(size for size, first, last in lives if first <= peak <= last)


def _place_scratch(block: Block, buffers: dict[SSAValue, Buffer]) -> Dim:
    """Strips follow the packed operands in each thread's scratch area. Gives the area's size."""
    start = max(sum(noted_ints(op, "scratch")) for op in block.ops)
    ends: defaultdict[int, Dim] = defaultdict(lambda: start)
    for op in block.ops:
        for buffer in (buffers[op.results[index]] for index in noted_ints(op, "local")):
            buffer.place = f"scratch {ends[noted_int(op, 'strip')]}"
            ends[noted_int(op, "strip")] += buffer.size
    return functools.reduce(most, dict.fromkeys([start, *ends.values()]))


@dataclass(frozen=True)
class Plan(FunctionPass):
    """Places temporaries in one arena, and reports its size beside the peak of live bytes."""

    name = "plan"

    def run(self, function: FuncOp) -> None:
        block = function.body.block
        ensure_scheduled(function)
        signature = Signature(function)
        _commit_state(signature, Machine.of(function))
        buffers, position = buffers_of(signature), positions(block)
        phases: defaultdict[int, list[int]] = defaultdict(list)
        for op in block.ops:
            if "split" in op.attributes:
                phases[noted_int(op, "phase")].append(position[op])

        def reach(op: Operation, end: int) -> int:
            return phases[noted_int(op, "phase")][end] if "split" in op.attributes else position[op]

        scratch = _place_scratch(block, buffers)
        temporaries = [b for b in dict.fromkeys(buffers.values()) if not b.place and b.uses]
        chains = _chains(temporaries, position)
        layout = lay_out(
            [
                Span(c[0].size, reach(c[0].uses[0][0], 0), reach(c[-1].uses[-1][0], -1))
                for c in chains
            ]
        )
        for chain, offset in zip(chains, layout.offsets, strict=True):
            for buffer in chain:
                buffer.place = f"arena {offset}"
        for op in block.ops:
            if isinstance(op, KernelOp | JoinOp | ExchangeOp):
                annotate(op, places=[buffers[result].place or "arena 0" for result in op.results])
        peak = _peak_live_bytes(temporaries, position)
        sizes = {"arena": layout.size, "peak_live": peak, "scratch": scratch}
        annotate(function, **{f"fluid.{name}_bytes": size for name, size in sizes.items()})
        if layout.derived:
            annotate(function, **{"fluid.derived": layout.derived})
