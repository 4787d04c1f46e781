"""A long product with a small result becomes a batch of shorter ones, and their sum.

Threads and blocks never share a sum, so the weight gradient of a small layer over a large batch
would otherwise keep few of them busy. The parts depend only on the shapes.
"""

from __future__ import annotations

import math

from fluid.dialect.definition import Value
from fluid.dialect.operation import FluidOp
from fluid.dialect.ops.linear import as_matrices, contract, matmul
from fluid.dialect.ops.reductions import reduce_sum
from fluid.dialect.ops.views import narrow, transpose
from fluid.dialect.sizes import Size
from fluid.dialect.spec import MAX_RANK, Spec, axis_indices
from fluid.transforms.costs import DEPTH_BLOCK, ceil_div
from fluid.transforms.gpu_tiles import ENOUGH_BLOCKS, TILES
from fluid.transforms.patterns import variables
from fluid.transforms.rules import Rule

# A shorter product is done in about the time that the sum's launch would take.
MIN_DEPTH = 8 * DEPTH_BLOCK
MOST_CPU_PARTS = 8

x, y = variables("x y")


def _split(x: Value, y: Value, op: FluidOp, result: Value) -> Value | None:
    is_named = any(isinstance(dim, Size) for dim in (*x.shape, *y.shape))
    if is_named or max(x.rank, y.rank) > 2 or not result.spec.size:
        return None
    flips = op.settings["transpose_X"] and x.rank == 2, op.settings["transpose_Y"] and y.rank == 2
    x_shape, y_shape = as_matrices(x.shape, y.shape)
    rows, depth = Spec(x_shape, x.spec.dtype).fixed_shape[:: -1 if flips[0] else 1]
    height, width, *_ = TILES[0]
    tiles = ceil_div(rows, height) * ceil_div(result.spec.size // rows, width)
    if depth < MIN_DEPTH or tiles >= ENOUGH_BLOCKS:
        return None
    wanted = max(depth * tiles // (2 * ENOUGH_BLOCKS), DEPTH_BLOCK)
    run = next((n for n in range(wanted, wanted // 2, -1) if depth % n == 0), wanted)
    parts, left = divmod(depth, run)
    # Both as [depth, rows or columns]. These are views, which the product reads through.
    x, y = x.reshape(x_shape), y.reshape(y_shape)
    factors = (
        x if flips[0] else transpose(x, axis=(1, 0)),
        transpose(y, axis=(1, 0)) if flips[1] else y,
    )
    heads = (narrow(f, 0, 0, depth - left).reshape((parts, run, f.shape[1])) for f in factors)
    total = reduce_sum(matmul(*heads, transpose_X=True), dim=(0,))
    if left:
        total += matmul(*(narrow(f, 0, depth - left, depth) for f in factors), transpose_X=True)
    return total.reshape(result.shape)


def _split_contraction(x: Value, y: Value, op: FluidOp, result: Value, most: int) -> Value | None:
    """Along its first summed axis: for a filter's gradient, the batch."""
    axes = sorted(axis_indices(op.settings["dim"], x.rank))
    if not axes or x.rank == MAX_RANK or any(isinstance(dim, Size) for dim in (*x.shape, *y.shape)):
        return None
    shape, first = x.spec.fixed_shape, axes[0]
    depth = math.prod(shape[axis] for axis in axes)
    limit = min(most, depth // DEPTH_BLOCK, depth * most // max(result.spec.size, 1))
    parts = max((n for n in range(2, limit + 1) if shape[first] % n == 0), default=1)
    was_split = first > 0 and shape[first - 1] > 1
    if depth < MIN_DEPTH or parts == 1 or y.shape[first] != shape[first] or was_split:
        return None
    cut = (parts, shape[first] // parts)
    factors = (f.reshape((*f.shape[:first], *cut, *f.shape[first + 1 :])) for f in (x, y))
    return reduce_sum(contract(*factors, dim=tuple(axis + 1 for axis in axes)), dim=(first,))


def depth_rules(is_gpu: bool) -> list[Rule]:
    most = ENOUGH_BLOCKS if is_gpu else MOST_CPU_PARTS
    contraction = Rule(
        "split-depth",
        contract(x, y),
        lambda x, y, op, result: _split_contraction(x, y, op, result, most),
    )
    return [contraction, Rule("split-depth", matmul(x, y), _split)] if is_gpu else [contraction]
