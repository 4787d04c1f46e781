"""A long product with a small result becomes a batch of shorter ones, and their sum.

Threads and blocks never share a sum, so the weight gradient of a small layer over a large batch
would otherwise keep few of them busy. The parts are a formula of the shapes, with no branch, so
they are the same whether a size is named or fixed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from fluid.dialect.definition import Value
from fluid.dialect.operation import FluidOp
from fluid.dialect.ops.linear import as_matrices, contract, matmul
from fluid.dialect.ops.reductions import reduce_sum
from fluid.dialect.ops.views import narrow, transpose
from fluid.dialect.sizes import Dim, ceil_div, indicator, least, most, product, surely
from fluid.dialect.spec import MAX_RANK, axis_indices, broadcast
from fluid.transforms.costs import DEPTH_BLOCK
from fluid.transforms.gpu_tiles import ENOUGH_BLOCKS, TILES
from fluid.transforms.patterns import variables
from fluid.transforms.rules import Rule

# A product of less than two such parts is done in about the time that their sum would take.
LEAST_PART = 2 * DEPTH_BLOCK
MOST_CPU_PARTS = 8
# A larger result has tiles enough to share, and its parts would not stay in cache.
MOST_RESULTS = 1 << 16

x, y = variables("x y")


def _in_parts(
    factors: Sequence[Value], depth: Dim, wanted: Dim, multiply: Callable[..., Value]
) -> Value | None:
    """Cuts the first axis. `multiply` gets the factors with an axis of parts before that one."""
    length = factors[0].shape[0]
    run = (length - 1) // most(least(depth // LEAST_PART, wanted), 1) + 1
    parts = length // most(run, 1)
    if surely(run - length):
        return None

    def piece(start: Dim, count: Dim, run: Dim) -> Value:
        end = start + count * run
        cut = (f if (start, end) == (0, length) else narrow(f, 0, start, end) for f in factors)
        return multiply(*(f.reshape((count, run, *f.shape[1:])) for f in cut))

    total, left = piece(0, parts, run), length - parts * run
    return total + piece(length - left, 1, left) if left else total


def _split(x: Value, y: Value, op: FluidOp, result: Value) -> Value | None:
    if max(x.rank, y.rank) > 2 or not result.spec.elements:
        return None
    flips = op.settings["transpose_X"] and x.rank == 2, op.settings["transpose_Y"] and y.rank == 2
    x_shape, y_shape = as_matrices(x.shape, y.shape)
    rows, depth = x_shape[:: -1 if flips[0] else 1]
    height, width, *_ = TILES[0]
    tiles = most(ceil_div(rows, height) * ceil_div(y_shape[not flips[1]], width), 1)
    wanted = (2 * ENOUGH_BLOCKS - 1) // tiles
    if surely(2 * LEAST_PART - 1 - depth) or surely(1 - wanted):
        return None
    # Both as [depth, rows or columns]. These are views, which the product reads through.
    x, y = x.reshape(x_shape), y.reshape(y_shape)
    factors = (
        x if flips[0] else transpose(x, axis=(1, 0)),
        transpose(y, axis=(1, 0)) if flips[1] else y,
    )
    total = _in_parts(
        factors, depth, wanted, lambda *f: reduce_sum(matmul(*f, transpose_X=True), dim=(0,))
    )
    return total and total.reshape(result.shape)


def _split_contraction(most_parts: int, x: Value, y: Value, op: FluidOp) -> Value | None:
    """Along its first axis, if that is summed first: for a filter's gradient, the batch."""
    axes, shape = axis_indices(op.settings["dim"], x.rank), broadcast(x.shape, y.shape)
    if axes[:1] != (0,) or x.rank == MAX_RANK or x.shape[0] != y.shape[0]:
        return None
    depth = product(shape[axis] for axis in axes)
    results = product(n for axis, n in enumerate(shape) if axis not in axes)

    def multiply(*factors: Value) -> Value:
        return reduce_sum(contract(*factors, dim=tuple(axis + 1 for axis in axes)), dim=(0,))

    wanted = most_parts * indicator(MOST_RESULTS - results)
    return _in_parts((x, y), depth, wanted, multiply)


def depth_rules(is_gpu: bool) -> list[Rule]:
    split = partial(_split_contraction, ENOUGH_BLOCKS if is_gpu else MOST_CPU_PARTS)
    contraction = Rule("split-depth", contract(x, y), split)
    return [contraction, Rule("split-depth", matmul(x, y), _split)] if is_gpu else [contraction]
