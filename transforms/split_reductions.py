"""split-reductions: a long reduction becomes one over blocks and one over their results.

Threads never share a sum, so a reduction with few results would otherwise use one thread, and one
down the columns of a tall matrix would walk memory against its grain. A sum's parts keep their
further digits, so it is still rounded only once.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain

from xdsl.dialects.func import FuncOp

from fluid.dialect.definition import Definition, Value
from fluid.dialect.estimates import typical
from fluid.dialect.operation import FluidOp
from fluid.dialect.ops.linear import matmul
from fluid.dialect.ops.reductions import REDUCTIONS, reduce_sum, reduced_axes, sum_residue, wide_sum
from fluid.dialect.ops.views import concat, narrow
from fluid.dialect.sizes import Dim, product
from fluid.dialect.spec import F32
from fluid.transforms.function_pass import FunctionPass, Machine
from fluid.transforms.patterns import variables
from fluid.transforms.rules import Rule, apply_rules
from fluid.transforms.split_depth import depth_rules

LARGE_ELEMENTS = 1 << 17
ENOUGH_ROWS = 16
BLOCK_ELEMENTS = 1 << 13
MIN_BLOCK_ROWS = 32
LARGE_IMAGE = 1 << 10
WIDEST_VECTOR = 16

x, y = variables("x y")


def _part(reduce: Definition, x: Value, dim: tuple[int, ...], along: int) -> Value:
    """Results that are yet to be reduced `along` an axis, with the digits that a sum needs."""
    if reduce is not reduce_sum or x.dtype.kind != "f":
        return reduce(x, dim=dim, keep_dim=True)
    rounded, rest = (op(x, dim=dim, keep_dim=True) for op in (reduce, sum_residue))
    return concat(rounded, rest, axis=along)


def _side_by_side(
    reduce: Definition, x: Value, outer: Dim, length: Dim, inner: Dim
) -> Value | None:
    """Rows of a few columns, such as colours, fill a vector together."""
    if not isinstance(inner, int) or inner == 1 or typical(length) < 4 * MIN_BLOCK_ROWS:
        return None
    count = next((n for n in range(WIDEST_VECTOR // inner, 1, -1) if length % n == 0), 0)
    if not count:
        return None
    rows = x.reshape((outer, length // count, count, inner))
    return reduce(_part(reduce, rows, (1,), 1), dim=(1, 2))


def _in_blocks(reduce: Definition, x: Value, outer: Dim, length: Dim, inner: Dim) -> Value | None:
    wanted = max(BLOCK_ELEMENTS // typical(inner), MIN_BLOCK_ROWS)
    if typical(length) < 4 * wanted:
        return None
    # A block that divides the length lets the operand's producers fuse into the first reduction.
    near = chain(range(wanted, wanted // 2, -1), range(wanted + 1, 2 * wanted))
    block = next((n for n in near if length % n == 0), wanted)
    blocks, left = length // block, length % block
    rows = x.reshape((outer, length, inner))
    head = narrow(rows, 1, 0, length - left) if left else rows
    parts = _part(reduce, head.reshape((outer, blocks, block, inner)), (2,), 1)
    parts = parts.reshape((outer, parts.shape[1], inner))
    if left:
        tail = narrow(rows, 1, length - left, length)
        parts = concat(parts, _part(reduce, tail, (1,), 1), axis=1)
    return reduce(parts, dim=(1,))


def split(x: Value, op: FluidOp, result: Value) -> Value | None:
    shape, reduce = x.shape, op.definition
    if x.dtype == F32 and reduce is wide_sum:
        # It is a part already.
        return None
    reduce = wide_sum if x.dtype == F32 and reduce is reduce_sum else reduce
    axes = [axis for axis in reduced_axes(x.rank, **op.settings) if shape[axis] != 1]
    if typical(x.spec.elements) < LARGE_ELEMENTS or not axes:
        return None
    first, last = axes[0], axes[-1]
    outer, length, inner = map(product, (shape[:first], shape[first : last + 1], shape[last + 1 :]))
    is_over_image = axes == [2, 3] and x.rank == 4 and typical(length) >= LARGE_IMAGE
    has_rows, total = typical(outer) >= ENOUGH_ROWS, None
    if not is_over_image and length == product(shape[axis] for axis in axes):
        total = (_side_by_side if has_rows else _in_blocks)(reduce, x, outer, length, inner)
    elif (is_over_image or not has_rows) and typical(result.spec.elements) < BLOCK_ELEMENTS:
        # With channels last, a vector of them walks against the grain. So it walks over little:
        # one line of an image or one image of a batch, and then over those results.
        total = reduce(_part(reduce, x, tuple(axes[1:]), first), dim=(first,))
    return total and total.astype(result.dtype).reshape(result.shape)


def _dot(x: Value, y: Value) -> Value | None:
    is_long = x.rank == y.rank == 1 and typical(x.shape[0]) >= LARGE_ELEMENTS
    return reduce_sum(x * y) if is_long else None


@dataclass(frozen=True)
class SplitReductions(FunctionPass):
    """Splits long reductions in two, so that threads can share them."""

    name = "split-reductions"

    def run(self, function: FuncOp) -> None:
        rules = [Rule(self.name, reduce(x), split) for reduce in (*REDUCTIONS, wide_sum)]
        rules.append(Rule(self.name, matmul(x, y, pairs=False), _dot))
        apply_rules(function, rules + depth_rules(is_gpu=Machine.of(function).cpu is None))
