"""How a block of GPU threads runs a kernel, and how much of it one block takes."""

from __future__ import annotations

import math
from itertools import chain

from fluid.dialect.attributes import annotate, noted_int, noted_ints, value_spec
from fluid.dialect.bodies import element_bytes
from fluid.dialect.errors import ArgumentError
from fluid.dialect.estimates import typical
from fluid.dialect.gpu import BLOCK_THREADS, WARP
from fluid.dialect.indexing import Indexing
from fluid.dialect.kernel import ContractOp, KernelOp, NestOp
from fluid.dialect.sizes import ceil_div, highest, indicator
from fluid.dialect.syntax import blaming
from fluid.transforms.costs import LONG_DEPTH, typical_domain, vector_loop_last
from fluid.transforms.shares import Split

LOAD_BYTES = 16
# About one block for each multiprocessor of a large GPU.
ENOUGH_BLOCKS = 128
# A weight this small is cheaper for every block to read whole than a launch is.
CARRIED_WEIGHT_BYTES = 64 << 10
# Rows, columns, and each thread's rows and columns. Largest first.
TILES = ((64, 64, 4, 4), (32, 64, 2, 4), (32, 32, 2, 2), (16, 32, 1, 2), (16, 16, 1, 1))
CARRYING_TILES = ((64, 64, 4, 4), (32, 64, 2, 4), (16, 64, 2, 2), (8, 64, 1, 2), (4, 64, 1, 1))


def _power_of_two(at_least: int) -> int:
    return 1 << (max(at_least, 1) - 1).bit_length()


def _is_aligned(indexing: Indexing, along: int, lanes: int) -> bool:
    """Whether every run of adjacent elements starts on a multiple of its length."""
    return all(
        number % lanes == 0
        for access in indexing.accesses
        if access.strides[along] == 1
        for number in (
            access.offset,
            *access.strides[:along],
            *access.strides[along + 1 :],
            *access.reach[1:],
        )
    )


def _tile_nest(op: NestOp) -> None:
    """Chooses the lanes of a thread, and how many `sharers` share each result's sum."""
    along = vector_loop_last(op, WARP)
    indexing, lanes = op.indexing, LOAD_BYTES // element_bytes(op)
    # A small reduction has threads to spare, and is done sooner if each takes less.
    domain = typical_domain(op)
    is_small = indexing.reduced and math.prod(domain) <= lanes * BLOCK_THREADS
    if is_small or domain[along] < lanes or not _is_aligned(indexing, along, lanes):
        lanes = 1
    results, terms = (
        typical(indexing.vectors(dims, along, lanes)) for dims in (indexing.kept, indexing.reduced)
    )
    if along in indexing.reduced:
        # A warp takes a short row, because more threads would have to meet in shared memory.
        sharers = _power_of_two(min(terms, WARP) if terms <= 8 * WARP else terms // 4)
    else:
        wanted = ENOUGH_BLOCKS * BLOCK_THREADS // results
        # Adjacent threads need only fill a cache line. The rest go down the columns.
        room = BLOCK_THREADS // _power_of_two(min(results, WARP // lanes))
        sharers = min(_power_of_two(min(terms // 4, wanted)), room)
    sharers = 1 if indexing.scatters else min(sharers, BLOCK_THREADS)
    annotate(op, lanes=(along, lanes), sharers=sharers)


def _carries_rows(op: ContractOp) -> bool:
    *_, columns, depth = domain = op.indexing.domain
    is_small = (
        highest(columns) * highest(depth) * value_spec(op.operands[1]).dtype.itemsize
        <= CARRIED_WEIGHT_BYTES
    )
    return len(domain) == 3 and is_small and op.indexing.reads[0].strides[-1] == 1


def _tile_contraction(op: ContractOp) -> None:
    op.indexing = op.indexing.collapse(range(len(op.indexing.domain) - 2))
    *batch, rows, columns, depth = typical_domain(op)
    matrices, carries = math.prod(batch), _carries_rows(op)

    def suits(height: int, width: int, *_: int) -> bool:
        # For carried rows, the choice rests on their number alone, so that all layers agree.
        blocks = ceil_div(rows, height) * (1 if carries else matrices * ceil_div(columns, width))
        return blocks >= ENOUGH_BLOCKS and (carries or (height < 2 * rows and width < 2 * columns))

    # One block does all of a strip.
    options = TILES[:1] if "strip" in op.attributes else CARRYING_TILES if carries else TILES
    height, width, *each = next((tile for tile in options if suits(*tile)), options[-1])
    step = 64 if height + width <= 72 and value_spec(op.operands[0]).dtype.itemsize == 4 else 32
    annotate(
        op,
        lanes=(len(batch) + 1, 1),
        tile=(height, width),
        thread_tile=(*each, min(step, max(_power_of_two(depth), 4))),
        wide_sums=indicator(op.indexing.domain[-1] - LONG_DEPTH),
    )


def _is_for_a_cpu(op: KernelOp) -> bool:
    """`lower` marks no function, so its kernels may come back as text and be sent to a GPU."""
    is_lanewise = isinstance(op, ContractOp) and op.indexing.reads[0].strides[-2] != 0
    return is_lanewise or not op.attributes.keys().isdisjoint(("running", "interleave", "pairs"))


def tile(op: KernelOp) -> None:
    if _is_for_a_cpu(op):
        with blaming(op):
            raise ArgumentError("this kernel was lowered for a CPU; lower the program with --gpu")
    if isinstance(op, ContractOp):
        _tile_contraction(op)
    elif isinstance(op, NestOp):
        _tile_nest(op)


def own_split(op: KernelOp) -> Split:
    """The box of results that one block takes. Loops that it leaves out are taken whole."""
    domain, (along, lanes) = typical_domain(op), noted_ints(op, "lanes")
    if isinstance(op, ContractOp):
        height, width = noted_ints(op, "tile")
        box = [*[1] * (along - 1), height, domain[along] if _carries_rows(op) else width]
    else:
        box, room = [], BLOCK_THREADS // noted_int(op, "sharers")
        for dim in reversed(op.indexing.kept):
            step = lanes if dim == along else 1
            box.insert(0, min(room, ceil_div(domain[dim], step)) * step)
            room //= box[0] // step
    cuts = ((dim, size) for dim, size in enumerate(box) if size < highest(op.indexing.domain[dim]))
    return tuple(chain(*cuts))
