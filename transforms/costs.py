"""Rough running times, in cycles of one core. They only rank alternatives."""

from __future__ import annotations

import math

from fluid.dialect.attributes import noted_ints
from fluid.dialect.estimates import typical
from fluid.dialect.indexing import Indexing
from fluid.dialect.kernel import ContractOp, KernelOp, ReduceOp
from fluid.dialect.sizes import Dim, ceil_div, fixed

# A kernel this long does not notice a barrier, so it picks its own split and tiles.
HEAVY_CYCLES = 40_000
L1_BYTES = 32 << 10
L2_BYTES = 1 << 20

# A product's terms are summed in runs of this length whatever its tiles, which bounds the error
# and keeps the order of the sum independent of the schedule.
DEPTH_BLOCK = 256
# Beyond this depth, the runs of an f32 product are added in f64.
LONG_DEPTH = 32 * DEPTH_BLOCK
SLOW_OPS = {
    "arith.divf": 3,
    "math.sqrt": 5,
    **dict.fromkeys(
        ["math.exp", "math.log", "math.log1p", "math.expm1", "math.tanh", "math.erf"], 10
    ),
    **dict.fromkeys(["math.sin", "math.cos", "math.powf", "kernel.remf"], 30),
    **dict.fromkeys(["arith.divsi", "arith.remsi", "math.ipowi"], 100),
}
_ACROSS_LANES = 12
_L2_LINE_CYCLES = 1.5


def lane_use(columns: Dim, lanes: int) -> float:
    """The fraction of the FMA peak that a product with so many columns can reach."""
    vectors = ceil_div(typical(columns), lanes)
    # With one vector, each FMA needs a load of its own.
    return typical(columns) / (lanes * max(vectors, 1.5))


def best_interleave(columns: int, depth: int, run: int, lanes: int) -> int:
    """How many steps of the depth should share a vector, so that few columns still fill it."""

    def time(terms: int) -> float:
        # The lanes of a column are added together after each block of the depth.
        adding = 1 + 3 * (terms - 1) / min(depth, DEPTH_BLOCK)
        return adding / lane_use(columns * terms, lanes) * 1.03**terms

    return min((terms for terms in (1, 2, 4) if run % terms == 0 and terms < lanes), key=time)


def estimated(indexing: Indexing) -> Indexing:
    return indexing._replace(domain=tuple(map(typical, indexing.domain)))


def typical_domain(op: KernelOp) -> list[int]:
    return list(map(typical, op.indexing.domain))


def _body_cycles(op: KernelOp) -> float:
    return sum(SLOW_OPS.get(inner.name, 0.3) for inner in op.body.ops)


def nest_cycles(op: KernelOp, indexing: Indexing, along: int, lanes: int) -> float:
    """With vectors running `along` one loop."""
    indexing = estimated(indexing)
    extent = fixed(indexing.domain[along])
    steps = fixed(indexing.vectors(range(len(indexing.domain)), along, lanes))
    memory = sum(
        1 if a.strides[along] in (-1, 0, 1) else min(lanes, extent) for a in indexing.accesses
    )
    reductions = sum(isinstance(inner, ReduceOp) for inner in op.body.ops)
    rows = fixed(indexing.points(indexing.kept)) if along in indexing.reduced else 0
    return steps * (memory + _body_cycles(op)) + rows * reductions * _ACROSS_LANES


def vector_loop_last(op: KernelOp, lanes: int) -> int:
    """Orders a nest's loops: kept, then reduced, with the best one for vectors last of its kind."""
    indexing = op.indexing.select(op.indexing.kept + op.indexing.reduced)
    indexing = indexing.collapse(range(len(indexing.domain)))
    dims = range(len(indexing.domain))
    # A scatter's lanes must not meet, so they go along a kept loop if there is one.
    options = indexing.kept if any(w.reach for w in indexing.writes) and indexing.kept else dims
    along = min(reversed(options), key=lambda dim: nest_cycles(op, indexing, dim, lanes))
    order = sorted(dims, key=lambda dim: (dim in indexing.reduced, dim == along))
    op.indexing = indexing.select(order)
    return order.index(along)


def cycles(op: KernelOp) -> float:
    """Of a tiled kernel."""
    along, lanes = noted_ints(op, "lanes")
    if not isinstance(op, ContractOp):
        return nest_cycles(op, op.indexing, along, lanes)
    *outer, rows, columns, depth = typical_domain(op)
    vectors = math.prod(outer) * ceil_div(columns, lanes)
    # With few rows, the multiply-adds wait for the right factor.
    step = max(rows / 2, _L2_LINE_CYCLES)
    return vectors * (depth * step + rows * (_body_cycles(op) + len(op.touched) - 2))
