"""split-reductions: a long reduction becomes one over blocks and one over their results.

Threads never share a sum, so a reduction with few results would otherwise use one thread, and one
down the columns of a tall matrix would walk memory against its grain. The blocks depend only on
the shape, so the thread count still cannot change a result.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from fluid.dialect.definition import Value
from fluid.dialect.operation import FluidOp
from fluid.dialect.ops.reductions import REDUCTIONS, reduced_axes
from fluid.dialect.ops.views import concat, narrow
from fluid.dialect.sizes import Size
from fluid.transforms.function_pass import FunctionPass, Machine
from fluid.transforms.patterns import variables
from fluid.transforms.rules import Rule, apply_rules
from fluid.transforms.split_depth import depth_rules

LARGE_ELEMENTS = 1 << 17
ENOUGH_ROWS = 16
BLOCK_ELEMENTS = 1 << 13
MIN_BLOCK_ROWS = 32

(x,) = variables("x")


def split(x: Value, op: FluidOp, result: Value) -> Value | None:
    if any(isinstance(dim, Size) for dim in x.shape):
        return None
    shape, reduce = x.spec.fixed_shape, op.definition
    axes = [axis for axis in reduced_axes(x.rank, **op.settings) if shape[axis] > 1]
    if x.spec.size < LARGE_ELEMENTS or not axes:
        return None
    first, last = axes[0], axes[-1]
    outer, length, inner = map(
        math.prod, (shape[:first], shape[first : last + 1], shape[last + 1 :])
    )
    if outer >= ENOUGH_ROWS:
        return None
    if length != math.prod(shape[axis] for axis in axes):
        # Such as a channel's sum over a batch of images: each image's, and then theirs.
        if result.spec.size >= BLOCK_ELEMENTS:
            return None
        each = reduce(x, dim=tuple(axes[1:]), keep_dim=True)
        return reduce(each, dim=(first,)).reshape(result.shape)
    wanted = max(BLOCK_ELEMENTS // inner, MIN_BLOCK_ROWS)
    if length < 4 * wanted:
        return None
    # A block that divides the length lets the operand's producers fuse into the first reduction.
    block = next((n for n in range(wanted, wanted // 2, -1) if length % n == 0), wanted)
    blocks, left = divmod(length, block)
    rows = x.reshape((outer, length, inner))
    head = narrow(rows, 1, 0, length - left) if left else rows
    partial = reduce(head.reshape((outer, blocks, block, inner)), dim=(2,))
    if left:
        tail = reduce(narrow(rows, 1, length - left, length), dim=(1,), keep_dim=True)
        partial = concat(partial, tail, axis=1)
    return reduce(partial, dim=(1,)).reshape(result.shape)


@dataclass(frozen=True)
class SplitReductions(FunctionPass):
    """Splits long reductions in two, so that threads can share them."""

    name = "split-reductions"

    def run(self, function: FuncOp) -> None:
        rules = [Rule(self.name, reduce(x), split) for reduce in REDUCTIONS]
        apply_rules(function, rules + depth_rules(is_gpu=Machine.of(function).cpu is None))
