"""tile: chooses each kernel's vector loop, and each product's register tile and cache blocks."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from fluid.dialect.attributes import annotate, value_spec
from fluid.dialect.bodies import element_bytes
from fluid.dialect.cpus import Cpu
from fluid.dialect.kernel import ContractOp, KernelOp, NestOp
from fluid.transforms import costs, gpu_tiles
from fluid.transforms.costs import CACHE_LINE, DEPTH_BLOCK, L1_BYTES, LONG_DEPTH, LONG_SUM, ceil_div
from fluid.transforms.function_pass import FunctionPass, Machine
from fluid.transforms.lower import Lower

BLOCK_ROWS = 256
BLOCK_BYTES = 256 << 10


def tile_nest(op: NestOp, cpu: Cpu) -> None:
    lanes = cpu.vector_bytes // element_bytes(op)
    along = costs.vector_loop_last(op, lanes)
    steps = op.indexing.vectors(op.indexing.reduced, along, lanes)
    annotate(op, lanes=(along, lanes), wide_sums=steps > LONG_SUM)


def tile_contraction(op: ContractOp, cpu: Cpu) -> None:
    op.indexing = op.indexing.collapse(range(len(op.indexing.domain) - 2))
    *_, rows, columns, depth = op.indexing.domain
    rhs = op.indexing.reads[1]
    itemsize = value_spec(op.operands[0]).dtype.itemsize
    lanes = cpu.vector_bytes // itemsize
    annotate(op, lanes=(len(op.indexing.domain) - 2, lanes))

    vectors = min(ceil_div(columns, lanes), cpu.tile_vectors)
    height = min(cpu.tile_rows * cpu.tile_vectors // vectors, 16)
    if costs.cycles(op) < costs.HEAVY_CYCLES:
        # A power of two divides the row blocks that threads carry from kernel to kernel.
        height = 1 << int(math.log2(height))
    else:
        height = ceil_div(rows, ceil_div(rows, height))
    height, width = min(height, rows), vectors * lanes

    # A block of a nested depth holds whole runs, which the innermost loop then takes one by one.
    (run,) = op.indexing.reads[0].nested[:1] or (1,)
    block_depth, wide = min(depth, max(DEPTH_BLOCK // run, 1) * run), depth > LONG_DEPTH
    block_rows, block_columns = ceil_div(rows, height) * height, ceil_div(columns, width) * width
    # The block of the left factor, and the partial sums, stay in the second-level cache.
    if depth > block_depth or rows * depth * itemsize > 2 * BLOCK_BYTES:
        block_rows = min(block_rows, ceil_div(BLOCK_ROWS, height) * height)
    if depth > block_depth:
        block_columns = min(block_columns, BLOCK_BYTES // (BLOCK_ROWS * itemsize * width) * width)
    is_scattered = (
        rhs.strides[-1] != width and block_depth * abs(rhs.strides[-1]) * itemsize > L1_BYTES
    )
    packs = rhs.strides[-2] != 1 or (is_scattered and rows >= 8 * height)
    packed = packs * width * ceil_div(block_depth, lanes) * lanes * itemsize
    partials = (depth > block_depth) * block_rows * block_columns * (8 if wide else itemsize)
    annotate(
        op,
        tile=(height, width),
        blocks=(block_rows, block_columns, block_depth),
        scratch=tuple(ceil_div(size, CACHE_LINE) * CACHE_LINE for size in (packed, partials)),
        wide_sums=wide,
    )


@dataclass(frozen=True)
class Tile(FunctionPass):
    """Chooses vector loops, register tiles, cache blocks and packing."""

    name = "tile"

    def run(self, function: FuncOp) -> None:
        Lower().run(function)
        machine = Machine.of(function)
        machine.mark(function)
        for op in function.body.block.ops:
            if isinstance(op, KernelOp):
                tile(op, machine)


def tile(op: KernelOp, machine: Machine) -> None:
    if machine.cpu is None:
        gpu_tiles.tile(op)
    elif isinstance(op, ContractOp):
        tile_contraction(op, machine.cpu)
    elif isinstance(op, NestOp):
        tile_nest(op, machine.cpu)
