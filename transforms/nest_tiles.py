"""How a CPU goes through a nest: its vector loop, and blocks of rows, columns or squares."""

from __future__ import annotations

from fluid.dialect.attributes import annotate, noted_ints
from fluid.dialect.bodies import (
    AFTER_SUM,
    crosswise,
    element_bytes,
    spread_results,
    stages,
    variation,
)
from fluid.dialect.cpus import Cpu
from fluid.dialect.estimates import typical
from fluid.dialect.indexing import Indexing
from fluid.dialect.kernel import KernelOp, NestOp
from fluid.dialect.sizes import ceil_div
from fluid.transforms import costs

# With fewer rows or columns, moving each element alone is quicker than transposing a square.
LEAST_SQUARE = 8
BLOCK_VECTORS, BLOCKED_ROWS = 128, 8
# A sum over fewer rows, such as a pooling window's, is better kept in registers.
LEAST_ROWS, COLUMN_VECTORS = 16, 64


def turning_loops(op: KernelOp, indexing: Indexing) -> tuple[int, int] | None:
    """For a map that transposes: the loop along which some buffer lies, and its first result's."""
    if indexing.reduced or not all(access.is_linear for access in indexing.accesses):
        return None
    long = [dim for dim, n in enumerate(indexing.domain) if typical(n) >= LEAST_SQUARE]
    along = [dim for dim in long if indexing.writes[0].strides[dim] == 1][:1]
    pairs = ((dim, other) for other in along for dim in long)
    return next((pair for pair in pairs if crosswise(op, indexing, *pair)), None)


def _sweeps(op: KernelOp) -> int:
    """How often it must go through its reduced loops."""
    stage = stages(op)
    stores = (stage[op.yielded[index]] + 1 for index in spread_results(op))
    return max([0, *stage.values(), *stores])


def suits_row_blocks(op: KernelOp) -> bool:
    """Whether it has rows, with vectors along them, that it goes over more than once."""
    indexing, along = op.indexing, noted_ints(op, "lanes")[:1]
    is_along_rows = bool(indexing.kept and along) and along[0] in indexing.reduced
    return is_along_rows and _sweeps(op) > 1 and not indexing.scatters


def suits_column_blocks(op: KernelOp) -> bool:
    """Whether it goes over its rows only once, with vectors across them."""
    is_across = noted_ints(op, "lanes")[:1] == op.indexing.kept[-1:]
    return is_across and isinstance(op, NestOp) and ("running" in op.attributes or _sweeps(op) == 1)


def _has_work_for_each_column(op: KernelOp) -> bool:
    """Such as a reciprocal before the sum, which a block of columns would compute for each row."""
    varies, later = variation(op), {*op.indexing.reduced, AFTER_SUM}
    slow = (inner for inner in op.body.ops if inner.name in costs.SLOW_OPS)
    return any(later.isdisjoint(varies[inner.results[0]]) for inner in slow)


def tile_nest(op: NestOp, cpu: Cpu) -> None:
    lanes = cpu.lanes(element_bytes(op))
    annotate(op, lanes=(along := costs.vector_loop_last(op, lanes), lanes))
    for stale in ("squares", "row_block", "column_block"):
        op.attributes.pop(stale, None)
    indexing, loops = op.indexing, range(len(op.indexing.domain))
    steps = typical(indexing.vectors(indexing.reduced, along, lanes))
    vectors = ceil_div(typical(indexing.domain[along]), lanes)
    column_block = min(vectors, COLUMN_VECTORS) * lanes
    if "running" in op.attributes:
        if suits_column_blocks(op):
            annotate(op, column_block=column_block)
    elif turning := turning_loops(op, indexing):
        op.indexing = indexing.select([*(dim for dim in loops if dim not in turning), *turning])
        annotate(op, lanes=(loops[-1], lanes), squares=True)
    elif suits_row_blocks(op):
        # Each stage of a short row waits for the last. Other rows' stages can fill that time.
        if (rows := min(BLOCK_VECTORS // max(steps, 1), BLOCKED_ROWS)) > 1:
            annotate(op, row_block=rows)
    elif suits_column_blocks(op) and not _has_work_for_each_column(op):
        is_contiguous = all(access.strides[along] in (0, 1) for access in indexing.accesses)
        is_long = steps >= LEAST_ROWS and vectors > 1 and steps * vectors >= BLOCK_VECTORS
        if is_contiguous and (indexing.scatters or is_long):
            annotate(op, column_block=column_block)
