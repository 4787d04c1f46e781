"""Rough running times, in cycles of one core. They only rank alternatives."""

from __future__ import annotations

from fluid.dialect.attributes import noted_ints
from fluid.dialect.indexing import Indexing
from fluid.dialect.kernel import ContractOp, KernelOp, ReduceOp

# A kernel this long does not notice a barrier, so it picks its own split and tiles.
HEAVY_CYCLES = 40_000
L1_BYTES = 32 << 10
CACHE_LINE = 64

_SLOW_OPS = {
    "arith.divf": 3,
    "math.sqrt": 5,
    **dict.fromkeys(
        ["math.exp", "math.log", "math.log1p", "math.expm1", "math.tanh", "math.erf"], 10
    ),
    **dict.fromkeys(["math.sin", "math.cos", "math.powf", "math.ipowi", "kernel.remf"], 200),
    **dict.fromkeys(["arith.divsi", "arith.remsi"], 100),
}
_ACROSS_LANES = 12


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _body_cycles(op: KernelOp) -> float:
    return sum(_SLOW_OPS.get(inner.name, 0.3) for inner in op.body.ops)


def nest_cycles(op: KernelOp, indexing: Indexing, along: int, lanes: int) -> float:
    """With vectors running `along` one loop."""
    extent = indexing.domain[along]
    steps = indexing.count(range(len(indexing.domain))) // extent * ceil_div(extent, lanes)
    memory = sum(1 if a.strides[along] in (0, 1) else min(lanes, extent) for a in indexing.accesses)
    reductions = sum(isinstance(inner, ReduceOp) for inner in op.body.ops)
    rows = indexing.count(indexing.kept) if along in indexing.reduced else 0
    return steps * (memory + _body_cycles(op)) + rows * reductions * _ACROSS_LANES


def cycles(op: KernelOp) -> float:
    """Of a tiled kernel."""
    along, lanes = noted_ints(op, "lanes")
    if not isinstance(op, ContractOp):
        return nest_cycles(op, op.indexing, along, lanes)
    domain = op.indexing.domain
    vectors = op.indexing.count(range(len(domain) - 2)) * ceil_div(domain[-2], lanes)
    return vectors * (domain[-1] / 2 + _body_cycles(op) + len(op.touched) - 2)
