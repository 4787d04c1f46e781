"""What rules can know about values that never change."""

from __future__ import annotations

import math

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, SSAValue

from fluid.dialect.definition import Value
from fluid.dialect.operation import FluidOp, producer, ssa
from fluid.dialect.ops import constants, reductions, scalar, views
from fluid.dialect.signature import is_constant_argument

_ARITHMETIC = (
    scalar.elementwise_add,
    scalar.elementwise_sub,
    scalar.elementwise_mul,
    scalar.neg,
    reductions.reduce_sum,
    views.concat,
)


def has_constants(function: FuncOp) -> bool:
    return any(map(is_constant_argument, function.args))


def number(value: Value | SSAValue) -> float:
    """The one number that fills a literal. For any other value, NaN."""
    op = (ssa(value) if isinstance(value, Value) else value).owner
    is_filled = isinstance(op, FluidOp) and op.definition is constants.fill_constant
    found = op.settings["value"] if isinstance(op, FluidOp) and is_filled else None
    return found if isinstance(found, int | float) else math.nan


def _keeps_finite(op: FluidOp) -> bool:
    if op.definition is constants.constant:
        return bool(np.isfinite(op.settings["value"].array).all())
    if op.definition is constants.fill_constant:
        return math.isfinite(number(op.results[0]))
    if op.definition is scalar.rsqrt:
        # Of a variance and its epsilon.
        (total,) = op.operands
        terms = total.owner.operands if isinstance(total.owner, FluidOp) else ()
        return producer(total) is scalar.elementwise_add and any(number(x) > 0 for x in terms)
    return op.definition in _ARITHMETIC or op.definition.index_map is not None


def is_constant(value: Value | SSAValue) -> bool:
    """Whether it is made of constants and literals, by ops that give no infinity but by overflow.

    An infinite factor does not distribute over a sum, so no rule may move one.
    """
    pending, seen = [ssa(value) if isinstance(value, Value) else value], set[SSAValue]()
    while pending:
        if isinstance(op := (value := pending.pop()).owner, FluidOp) and _keeps_finite(op):
            pending += [x for x in op.operands if x not in seen]
            seen.update(op.operands)
        elif not isinstance(value, BlockArgument) or not is_constant_argument(value):
            return False
    return True
