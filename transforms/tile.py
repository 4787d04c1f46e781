"""tile: chooses each kernel's vector loop, and each product's register tile and cache blocks."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from fluid.dialect.access import Access
from fluid.dialect.attributes import annotate, noted_dims, noted_int, value_spec
from fluid.dialect.cpus import CACHE_LINE, Cpu
from fluid.dialect.estimates import eventual, typical
from fluid.dialect.kernel import ContractOp, JoinOp, KernelOp, NestOp
from fluid.dialect.signature import Signature
from fluid.dialect.sizes import (
    Size,
    ceil_div,
    highest,
    indicator,
)
from fluid.transforms import costs, gpu_tiles
from fluid.transforms.costs import DEPTH_BLOCK, L1_BYTES, LONG_DEPTH
from fluid.transforms.function_pass import FunctionPass, Machine
from fluid.transforms.lower import Lower
from fluid.transforms.lowering import Lowering
from fluid.transforms.nest_tiles import tile_nest
from fluid.transforms.short_rows import join_short_rows

BLOCK_ROWS = 256
BLOCK_BYTES = 256 << 10
# Two units, each with a latency of four cycles.
BUSY_SUMS = 8
FEW_ROWS = 16


def _flag(op: ContractOp) -> int:
    """The operand that says whether the epilogue uses the sum at all, if there is one."""
    select = op.body.args[0].get_user_of_unique_use()
    if select is None or select.name != "arith.select" or select.operands[1] is not op.body.args[0]:
        return 0
    reads = zip(op.inputs, op.indexing.reads[op.factors :], strict=True)
    is_flag = [
        x is select.operands[0] and read == Access((0,) * len(read.strides)) for x, read in reads
    ]
    return op.factors + is_flag.index(True) if any(is_flag) else 0


def _has_too_few_rows(op: ContractOp) -> bool:
    """Such as one line of a small image, if the lines after it could share its right factor."""
    domain, (lhs, rhs, *_) = op.indexing.domain, op.indexing.reads
    if len(domain) < 4 or rhs.strides[-4] or lhs.strides[-2] or "borders" in op.attributes:
        return False
    if any(a.sections or a.reach or a.panels for a in op.indexing.accesses if a is not rhs):
        return False
    rows, columns, depth = costs.typical_domain(op)[-3:]
    is_large = columns * depth * value_spec(op.operands[1]).dtype.itemsize > 2 * BLOCK_BYTES
    return depth >= FEW_ROWS and (rows < FEW_ROWS or is_large)


def tile_contraction(op: ContractOp, cpu: Cpu) -> None:
    op.indexing = op.indexing.collapse(range(len(op.indexing.domain) - 2))
    if flag := _flag(op):
        annotate(op, only_if=flag)
    elif _has_too_few_rows(op):
        op.indexing = op.indexing.chain(len(op.indexing.domain) - 3)
    *_, rows, columns, depth = op.indexing.domain
    lhs, rhs = op.indexing.reads[:2]
    itemsize = value_spec(op.operands[0]).dtype.itemsize
    lanes = cpu.vector_bytes // itemsize
    annotate(op, lanes=(len(op.indexing.domain) - 2, lanes))

    terms = noted_int(op, "interleave") or 1
    vectors = ceil_div(highest(columns) * terms, lanes)
    # Interleaved tiles come in whole vectors of results, unless one has all the columns.
    vectors = vectors if vectors <= cpu.tile_vectors + (terms > 1) else max(cpu.tile_vectors, terms)
    height = min(cpu.tile_rows * cpu.tile_vectors // vectors, 16)
    if lhs.panels:
        # Each row has a pointer of its own, and there are only so many registers for those.
        height = min(height, 8)
    if lhs.strides[-2]:
        # Neighbouring windows share their loads, which stay in registers beside the sums.
        vectors, height = (
            1,
            cpu.tile_rows * cpu.tile_vectors // (2 + (lhs.strides[-3] != lhs.strides[-1])),
        )
        height = ceil_div(highest(rows), ceil_div(highest(rows), height))
    elif costs.cycles(op) < costs.HEAVY_CYCLES:
        # A power of two divides the row blocks that threads carry from kernel to kernel.
        height = 1 << int(math.log2(height))
    elif isinstance(rows, int):
        height = ceil_div(rows, ceil_div(rows, height))
    height, width = min(height, highest(rows)), ceil_div(vectors, terms) * lanes
    if isinstance(rows, Size):
        # The rows that are left over go in the lowest tiles that keep the FMA units busy.
        lower = (n for n in range(1, height) if height % n == 0 and n * vectors >= BUSY_SUMS)
        annotate(op, edge_rows=next(lower, height))

    block_depth, has_runs = min(highest(depth), DEPTH_BLOCK), highest(depth) > DEPTH_BLOCK
    block_rows = ceil_div(highest(rows), height) * height
    block_columns = ceil_div(highest(columns), width) * width
    # The block of the left factor, and the partial sums, stay in the second-level cache.
    if has_runs or highest(rows) * highest(depth) * itemsize > 2 * BLOCK_BYTES:
        block_rows = min(block_rows, ceil_div(BLOCK_ROWS, height) * height)
    if has_runs or isinstance(columns, Size):
        block_columns = min(block_columns, BLOCK_BYTES // (BLOCK_ROWS * itemsize * width) * width)

    stride = abs(eventual(rhs.strides[-1]))
    is_scattered = (
        stride != width and min(typical(depth), block_depth) * stride * itemsize > L1_BYTES
    )
    is_reused = typical(rows) >= 8 * height and not lhs.strides[-2]
    packs = rhs.strides[-2] != 1 or (is_scattered and is_reused)
    packs = packs and terms == 1 and not rhs.nested
    packed = packs * width * ceil_div(block_depth, lanes) * lanes * itemsize
    wide = indicator(depth - LONG_DEPTH)
    partials = has_runs * block_rows * block_columns * (8 if wide else itemsize)
    annotate(
        op,
        tile=(height, width),
        blocks=(block_rows, block_columns, block_depth),
        scratch=tuple(ceil_div(size, CACHE_LINE) * CACHE_LINE for size in (packed, partials)),
        wide_sums=wide,
    )


def _drop_skipped_padding(op: ContractOp) -> None:
    """Rows of an image's padding need no zeros if their only reader skips them."""
    image, read, borders = op.operands[0], op.indexing.reads[0], noted_dims(op, "borders")
    if not isinstance(join := image.owner, JoinOp) or not image.has_one_use() or not borders:
        return
    row, before, after = borders[:3]
    if (
        row != read.nested[1]
        or row not in read.strides[:-3]
        or read.offset
        or min(before, after) < 0
    ):
        return
    taps = op.indexing.domain[-1] // read.nested[0]
    height = op.indexing.domain[read.strides.index(row)] + taps - 1
    skipped = (0, before * row), ((height - after) * row, after * row)
    for part in list(join.operands):
        fill = part.owner
        assert isinstance(fill, KernelOp) and fill.parent
        loops = fill.indexing.collapse(range(len(fill.indexing.domain)))
        *images, step = (write := loops.writes[0]).strides
        is_rows = step == 1 and images in ([], [height * row])
        if not fill.operands and is_rows and (write.offset, loops.domain[-1]) in skipped:
            join.operands = [other for other in join.operands if other is not part]
            fill.parent.erase_op(fill)
            # From now on, `borders` is more than a hint.
            annotate(op, unfilled=True)


@dataclass(frozen=True)
class Tile(FunctionPass):
    """Chooses vector loops, register tiles, cache blocks and packing."""

    name = "tile"

    def run(self, function: FuncOp) -> None:
        Lower().run(function)
        machine = Machine.of(function)
        machine.mark(function)
        if machine.cpu:
            lowering = Lowering(Signature(function))
            for nest in [op for op in function.body.block.ops if isinstance(op, NestOp)]:
                join_short_rows(nest, lowering)
        for op in function.body.block.ops:
            if isinstance(op, KernelOp):
                tile(op, machine)
            if isinstance(op, ContractOp):
                _drop_skipped_padding(op)


def tile(op: KernelOp, machine: Machine) -> None:
    if machine.cpu is None:
        gpu_tiles.tile(op)
    elif isinstance(op, ContractOp):
        tile_contraction(op, machine.cpu)
    elif isinstance(op, NestOp):
        tile_nest(op, machine.cpu)
