"""split-reductions: a long reduction becomes one over blocks and one over their results.

Threads never share a sum, so a reduction with few results would otherwise use one thread, and one
down the columns of a tall matrix would walk memory against its grain. The blocks depend only on
the shape, and a sum's parts stay in f64, so it is still rounded only once.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from xdsl.dialects.func import FuncOp

from fluid.dialect.definition import Value
from fluid.dialect.estimates import typical
from fluid.dialect.operation import FluidOp
from fluid.dialect.ops.reductions import REDUCTIONS, reduce_sum, reduced_axes, wide_sum
from fluid.dialect.ops.views import concat, narrow
from fluid.dialect.sizes import product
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

(x,) = variables("x")


def split(x: Value, op: FluidOp, result: Value) -> Value | None:
    shape, reduce = x.shape, op.definition
    axes = [axis for axis in reduced_axes(x.rank, **op.settings) if shape[axis] != 1]
    if typical(x.spec.elements) < LARGE_ELEMENTS or not axes:
        return None
    first, last = axes[0], axes[-1]
    outer, length, inner = map(product, (shape[:first], shape[first : last + 1], shape[last + 1 :]))
    is_over_image = axes == [2, 3] and x.rank == 4 and typical(length) >= LARGE_IMAGE
    if typical(outer) >= ENOUGH_ROWS and not is_over_image:
        return None
    part = partial(wide_sum if reduce is reduce_sum and x.dtype == F32 else reduce, keep_dim=True)
    if is_over_image or length != product(shape[axis] for axis in axes):
        # With channels last, a vector of them walks against the grain. So it walks over little:
        # one line of an image or one image of a batch, and then over those results.
        if typical(result.spec.elements) >= BLOCK_ELEMENTS:
            return None
        total = reduce(part(x, dim=tuple(axes[1:])), dim=(first,))
        return total.astype(x.dtype).reshape(result.shape)
    wanted = max(BLOCK_ELEMENTS // typical(inner), MIN_BLOCK_ROWS)
    if typical(length) < 4 * wanted:
        return None
    # A block that divides the length lets the operand's producers fuse into the first reduction.
    block = next((n for n in range(wanted, wanted // 2, -1) if length % n == 0), wanted)
    blocks, left = length // block, length % block
    rows = x.reshape((outer, length, inner))
    head = narrow(rows, 1, 0, length - left) if left else rows
    parts = part(head.reshape((outer, blocks, block, inner)), dim=(2,))
    parts = parts.reshape((outer, blocks, inner))
    if left:
        parts = concat(parts, part(narrow(rows, 1, length - left, length), dim=(1,)), axis=1)
    return reduce(parts, dim=(1,)).astype(x.dtype).reshape(result.shape)


@dataclass(frozen=True)
class SplitReductions(FunctionPass):
    """Splits long reductions in two, so that threads can share them."""

    name = "split-reductions"

    def run(self, function: FuncOp) -> None:
        rules = [Rule(self.name, reduce(x), split) for reduce in REDUCTIONS]
        apply_rules(function, rules + depth_rules(is_gpu=Machine.of(function).cpu is None))
