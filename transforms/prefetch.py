"""prefetch: a product asks for the memory that is needed next, a little in each step of its depth.

`prefetch` lists pairs of an access and the bytes per step. For the right factor that is its next
block; for an operand or result of the epilogue, the current tile. `lookahead` lists such pairs for
the factors of the phase's next product, which another core may have written. `warm` lists the
accesses of the epilogue whose rows are asked for all at once, as a tile starts. With `streams`,
the right factor comes from memory on each call, and its last block asks for the next such factor.
In a group of strips, `lookahead` runs through the operand that `upstream` names: the number of a
kernel in the group, that of its operand, and how many bytes to keep ahead.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby

from xdsl.dialects.func import FuncOp

from fluid.dialect.attributes import annotate, noted_dims, noted_int, noted_ints, value_spec
from fluid.dialect.cpus import CACHE_LINE
from fluid.dialect.estimates import typical
from fluid.dialect.kernel import ContractOp, IotaOp, KernelOp
from fluid.dialect.signature import Signature
from fluid.dialect.sizes import Size, ceil_div, product
from fluid.transforms.costs import HEAVY_CYCLES, L1_BYTES, L2_BYTES, cycles
from fluid.transforms.function_pass import FunctionPass, Machine
from fluid.transforms.schedule import ensure_scheduled

# A smaller buffer is likely to be in the second-level cache.
COLD_BYTES = L2_BYTES // 2


def _is_new_memory(op: ContractOp, index: int) -> bool:
    """Whether an access is the epilogue's, and to memory that no other of them has brought in."""
    taken = noted_ints(op, "inplace") or (-1,) * len(op.results)
    is_overwrite = index >= len(op.operands) and taken[index - len(op.operands)] >= 0
    return index > 1 and not is_overwrite and not isinstance(op.touched[index].owner, IotaOp)


def _own_streams(op: ContractOp) -> Iterator[tuple[int, int]]:
    height, width = noted_ints(op, "tile")
    rows, _, depth = noted_ints(op, "blocks")
    for index, (value, access) in enumerate(op.accesses):
        row_bytes = width * value_spec(value).dtype.itemsize
        is_one_run = access.strides[-3:-1] == (width, 1) and not access.sections
        if index == 1 and access.panels and not op.indexing.reads[0].strides[-2]:
            yield index, ceil_div(row_bytes, ceil_div(rows, height))
        elif is_one_run and _is_new_memory(op, index):
            yield index, ceil_div(height * row_bytes, depth)


def _cold_rows(op: ContractOp, streams: Collection[int]) -> Iterator[int]:
    """A tile's rows lie too far apart for the processor to foresee them."""
    for index, (value, access) in enumerate(op.accesses):
        spec, (row, column) = value_spec(value), access.strides[-3:-1]
        is_large = typical(spec.elements) * spec.dtype.itemsize >= COLD_BYTES
        is_new = _is_new_memory(op, index) and index not in streams
        if is_new and is_large and row and column == 1 and not (access.sections or access.reach):
            yield index


def _steps(op: ContractOp) -> int:
    height, width = noted_ints(op, "tile")
    return typical(product(op.indexing.domain)) // (height * width)


def _fetch_next_strip(members: Sequence[KernelOp]) -> None:
    """While the group's longest product computes, the next strip's input comes from memory."""
    products = [m for m in members if isinstance(m, ContractOp) and "only_if" not in m.attributes]
    strips = typical(product(noted_dims(members[0], "strips")))
    inputs = []
    for number, op in enumerate(members):
        for index, (value, read) in enumerate(zip(op.operands, op.indexing.reads, strict=True)):
            spec, (low, high) = value_spec(value), read.bounds(op.indexing.domain)
            size, reach = (typical(n) * spec.dtype.itemsize for n in (spec.elements, high - low))
            is_outside = value.owner not in members and not isinstance(value.owner, IotaOp)
            if is_outside and size >= 2 * L2_BYTES and reach <= L2_BYTES // 2:
                inputs.append((size * isinstance(low, Size), number, index, reach))
    if products and inputs and max(inputs)[0]:
        (size, *upstream), longest = max(inputs), max(products, key=_steps)
        step = min(ceil_div(size, max(strips * _steps(longest), 1)), CACHE_LINE)
        annotate(longest, lookahead=(0, step), upstream=upstream)


def _lookahead(op: ContractOp, following: ContractOp | None, threads: int) -> Iterator[int]:
    """Its length depends on `op` alone, so that a stack of like layers stays one kernel."""
    steps = max(_steps(op) // (threads if "split" in op.attributes else 1), 1)
    # A left factor that is read across its rows is not the previous kernel's result.
    for index in (0, 1) if op.indexing.reads[0].strides[-1] != 1 else (1,):
        span = 0
        if following:
            low, high = following.indexing.reads[index].bounds(following.indexing.domain)
            span = typical(high + 1 - low) * value_spec(following.operands[index]).dtype.itemsize
        yield from (index, min(ceil_div(span, steps), CACHE_LINE) if span <= L1_BYTES else 0)


@dataclass(frozen=True)
class Prefetch(FunctionPass):
    """Has each product fetch the memory that it, or the next product, is about to need."""

    name = "prefetch"

    def run(self, function: FuncOp) -> None:
        ensure_scheduled(function)
        cpu, threads, _ = Machine.of(function)
        if cpu is None:
            return
        weights = {p.value for p in Signature(function).persistables if p.is_constant}
        is_streamed = sum(value_spec(x).nbytes for x in weights) > threads * L2_BYTES
        kernels = (op for op in function.body.block.ops if isinstance(op, KernelOp))
        for strip, members in groupby(kernels, lambda op: op.attributes.get("strip")):
            if strip is not None:
                _fetch_next_strip(list(members))
        products = (op for op in function.body.block.ops if isinstance(op, ContractOp))
        for _, group in groupby(products, lambda op: noted_int(op, "phase")):
            phase = list(group)
            for op, following in zip(phase, [*phase[1:], None], strict=True):
                if {"strip", "only_if"} & op.attributes.keys():
                    annotate(op, warm=list(_cold_rows(op, ())))
                    continue
                is_plain = not any(a.nested for a in op.indexing.reads)
                is_plain &= "interleave" not in op.attributes
                streams = {i: n for i, n in _own_streams(op) if is_plain and n <= CACHE_LINE}
                if is_streamed and op.operands[1] in weights and "interleave" not in op.attributes:
                    streams |= {i: n for i, n in _own_streams(op) if i == 1}
                    if 1 in streams:
                        annotate(op, streams=True)
                if streams:
                    annotate(op, prefetch=tuple(chain(*streams.items())))
                if cold := list(_cold_rows(op, streams)):
                    annotate(op, warm=cold)
                following = None if following and "strip" in following.attributes else following
                if is_plain and len(phase) > 1 and cycles(op) < HEAVY_CYCLES:
                    annotate(op, lookahead=tuple(_lookahead(op, following, threads)))
