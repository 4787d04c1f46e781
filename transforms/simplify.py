"""simplify: identities that hold for every value, NaN and infinity included."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain
from operator import mul
from typing import Any

from xdsl.dialects.func import FuncOp

from fluid.dialect.definition import Settings, Value
from fluid.dialect.estimates import eventual, typical
from fluid.dialect.operation import Built, FluidOp, producer
from fluid.dialect.ops.constants import fill_constant
from fluid.dialect.ops.linear import matmul
from fluid.dialect.ops.pooling import max_unpool, pool2d
from fluid.dialect.ops.reductions import reduce_sum, reduced_axes
from fluid.dialect.ops.scalar import abs_, elementwise_pow, equal, sqrt, where
from fluid.dialect.ops.views import concat, reshape, transpose
from fluid.dialect.ops.windows import IMAGE_AXES
from fluid.dialect.sizes import Dim, surely
from fluid.dialect.spec import with_dim
from fluid.transforms.function_pass import FunctionPass
from fluid.transforms.patterns import named, single_use, variables
from fluid.transforms.rules import Rule, apply_rules

# A narrower product would leave lanes empty if its rows became its columns.
WIDE_PRODUCT = 48

x, y, g, inner, outer, axis, other_axis = variables("x y g inner outer axis other_axis")
flip_x, flip_y, pairs = variables("flip_x flip_y pairs")


def _scalar_rule(name: str, match: Value, replace: Callable[[Value], Value | None]) -> Rule:
    """A rule that drops a constant, and so holds only if that did not widen the result."""
    return Rule(name, match, lambda x, result: replace(x) if x.shape == result.shape else None)


def _power(x: Value, exponent: float) -> Value | None:
    if x.dtype.kind != "f" and exponent < 1:
        return None
    if abs(exponent) == 0.5:
        # Unlike a square root, a power is positive at -0 and at minus infinity.
        x = where(equal(x, -math.inf), math.inf, abs_(sqrt(x)))
    return reduce(mul, [1 / x if exponent < 0 else x] * math.ceil(abs(exponent)))


def _compose(x: Value, inner: tuple[int, ...], outer: tuple[int, ...]) -> Value:
    order = tuple(inner[axis] for axis in outer)
    return x if order == tuple(range(x.rank)) else transpose(x, axis=order)


def _stretches(joined: Built, axis: int) -> Iterator[tuple[Dim, Value]]:
    """The pieces of a concatenation that are not zeros, each after where it starts."""
    op: Any = joined.ssa.owner
    start: Dim = 0
    for piece in map(joined.builder, op.operands):
        maker: Any = piece.ssa.owner
        if producer(piece.ssa) is not fill_constant or maker.settings["value"]:
            yield start, piece
        start += piece.shape[axis]


def _overlay(
    first: Built, second: Built, axis: int, other_axis: int, result: Value
) -> Value | None:
    """Slices that do not overlap have gradients that are padded and added. This joins them."""
    if (axis := axis % result.rank) != other_axis % result.rank or first.shape != second.shape:
        return None
    stretches = [*_stretches(first, axis), *_stretches(second, axis)]
    stretches.sort(key=lambda stretch: eventual(stretch[0]))
    ends = [0, *(start + piece.shape[axis] for start, piece in stretches)]
    starts = [*(start for start, _ in stretches), result.shape[axis]]
    gaps = [start - end for start, end in zip(starts, ends, strict=True)]
    if not stretches or not all(map(surely, gaps)):
        return None
    zeros = ([result.full(0, with_dim(result.shape, axis, gap))] if gap else [] for gap in gaps)
    pieces = [*next(zeros), *chain(*([piece, *next(zeros)] for _, piece in stretches))]
    return concat(*pieces, axis=axis)


def _swap_factors(
    x: Value,
    y: Value,
    result: Value,
    axis: tuple[int, ...],
    flip_x: bool,
    flip_y: bool,
    pairs: bool,
) -> Value | None:
    """A product writes its columns side by side, so its transpose would need a copy."""
    if axis != (1, 0) or {x.rank, y.rank} != {2} or min(map(typical, result.shape)) < WIDE_PRODUCT:
        return None
    return matmul(y, x, transpose_X=not flip_y, transpose_Y=not flip_x, pairs=pairs)


def _settings(value: Built) -> Settings:
    op: Any = value.ssa.owner
    return dict(op.settings)


def _mask_before_unpooling(x: Value, g: Value, unpooled: Built) -> Value:
    """The backward pass then needs only the pooled image, and which element of a window won."""
    geometry = _settings(unpooled)
    return max_unpool(x, where(pool2d(x, pooling_type="max", **geometry) <= 0, 0, g), **geometry)


def _sum_before_unpooling(g: Value, unpooled: Built, op: FluidOp) -> Value | None:
    """As for a bias's gradient. What lands in padding is lost, so there must be none."""
    geometry = _settings(unpooled)
    is_whole = not any(geometry["paddings"]) and not geometry["ceil_mode"]
    is_over_image = set(IMAGE_AXES) <= set(reduced_axes(g.rank, **op.settings))
    return reduce_sum(g, **op.settings) if is_whole and is_over_image else None


RULES = [
    _scalar_rule("times-one", x * 1, lambda x: x),
    _scalar_rule("over-one", x / 1, lambda x: x),
    *(
        _scalar_rule("small-power", elementwise_pow(x, n), partial(_power, exponent=n))
        for n in (1, 2, 3, 4, 0.5, -0.5, -1, -2, -3)
    ),
    Rule("reshape-twice", reshape(reshape(x)), lambda x, result: x.reshape(result.shape)),
    Rule("transpose-twice", transpose(transpose(x, axis=inner), axis=outer), _compose),
    Rule(
        "transposed-product",
        transpose(
            single_use(matmul(x, y, transpose_X=flip_x, transpose_Y=flip_y, pairs=pairs)), axis=axis
        ),
        _swap_factors,
    ),
    Rule(
        "unpool-last",
        where(x <= 0, 0, single_use(max_unpool(x, g), "unpooled")),
        _mask_before_unpooling,
    ),
    Rule("unpool-last", reduce_sum(named(max_unpool(x, g), "unpooled")), _sum_before_unpooling),
    Rule(
        "add-disjoint",
        single_use(concat(x, axis=axis), "first")
        + single_use(concat(inner, axis=other_axis), "second"),
        _overlay,
    ),
]


@dataclass(frozen=True)
class Simplify(FunctionPass):
    """Applies algebraic identities."""

    name = "simplify"

    def run(self, function: FuncOp) -> None:
        apply_rules(function, RULES)
