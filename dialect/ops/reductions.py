"""Reductions over the axes in `dim`: all of them if it is empty or `reduce_all` is set."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from fluid.dialect.conditions import assume
from fluid.dialect.definition import DEFINITIONS, Definition, Value, composite, primitive
from fluid.dialect.errors import ArgumentError
from fluid.dialect.sizes import Shape, product
from fluid.dialect.spec import F32, F64, Array, DType, Spec, axis_indices, common_dtype


def reduced_axes(
    rank: int, dim: tuple[int, ...] = (), reduce_all: bool = False, **_: bool
) -> tuple[int, ...]:
    return tuple(range(rank) if reduce_all or not dim else sorted(axis_indices(dim, rank)))


def kept_shape(shape: Shape, axes: Collection[int]) -> Shape:
    """With 1 along `axes`, as `keep_dim` leaves it."""
    return tuple(1 if axis in axes else dim for axis, dim in enumerate(shape))


def extremes(dtype: DType) -> tuple[float, float]:
    """The least and the greatest number of a type."""
    if dtype.kind == "f":
        return -math.inf, math.inf
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _are_short(x: Array, axes: tuple[int, ...]) -> bool:
    """As a pool's windows are. NumPy's time would go in starting its inner loop along them."""
    return x.size > 1024 and math.prod(x.shape[axis] for axis in axes) <= 16


def _outermost(x: Array, axes: tuple[int, ...]) -> Array:
    """The same tensor, with these axes outermost in memory."""
    first = range(len(axes))
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, axes, first)), first, axes)


def reduction(
    name: str, ufunc: np.ufunc, partial: Callable[..., Value] | None = None, **scalar: str
) -> Definition:
    """`partial(g, y, x, axes)` gets `g` and `y` with the reduced axes kept."""

    def type_rule(
        x: Spec, *, dim: tuple[int, ...] = (), keep_dim: bool = False, reduce_all: bool = False
    ) -> Spec:
        axes = reduced_axes(len(x.shape), dim, reduce_all)
        if ufunc.identity is None and not all(assume(x.shape[axis] - 1) for axis in axes):
            raise ArgumentError(f"{x} has no elements along axes {list(axes)}")
        dropped = tuple(dim for axis, dim in enumerate(x.shape) if axis not in axes)
        dtype = common_dtype(x, kinds="".join(scalar))
        return Spec(kept_shape(x.shape, axes) if keep_dim else dropped, dtype)

    op = Definition(name, type_rule, is_composite=False)
    op.scalar = scalar

    @op.meaning
    def meaning(x: Array, **settings: Any) -> Any:
        # NumPy's f32 sums drift by far more than 1e-5 along any axis but the last.
        accumulator = F64 if x.dtype == F32 and ufunc is np.add else x.dtype
        axes = reduced_axes(x.ndim, **settings)
        x = _outermost(x, axes) if _are_short(x, axes) else x
        total = ufunc.reduce(x, axes, accumulator, keepdims=settings["keep_dim"])
        return total.astype(x.dtype, copy=False)

    @op.gradient
    def gradient(index: int, g: Value, y: Value, x: Value, **settings: Any) -> Value | None:
        axes = reduced_axes(x.rank, **settings)
        kept = kept_shape(x.shape, axes)
        return partial(g.reshape(kept), y.reshape(kept), x, axes) if partial else None

    return op


def _extreme_partial(g: Value, y: Value, x: Value, axes: tuple[int, ...]) -> Value:
    winners = DEFINITIONS["equal"](x, y).astype(x.dtype)
    return winners * (g / reduce_sum(winners, dim=axes, keep_dim=True))


def _product_partial(g: Value, y: Value, x: Value, axes: tuple[int, ...]) -> Value:
    """The product of the other elements, without dividing by a zero."""
    where, is_zero = DEFINITIONS["where"], DEFINITIONS["equal"](x, 0)

    def sum_of_others(terms: Value) -> Value:
        return reduce_sum(terms, dim=axes, keep_dim=True) - terms

    nonzero, zeros = where(is_zero, 1, x), sum_of_others(is_zero.astype(x.dtype))
    others = g * reduce_prod(nonzero, dim=axes, keep_dim=True) / nonzero
    # A lone zero among the others stays a factor, for the sake of the second derivative.
    lone_zero = sum_of_others(where(is_zero, x, 0))
    return where(zeros < 1, others, where(zeros < 2, others * lone_zero, 0))


reduce_sum = reduction(
    "reduce_sum", np.add, lambda g, y, x, axes: g.expand(x.shape), f="arith.addf", i="arith.addi"
)
reduce_prod = reduction(
    "reduce_prod", np.multiply, _product_partial, f="arith.mulf", i="arith.muli"
)
reduce_max = reduction(
    "reduce_max", np.maximum, _extreme_partial, f="arith.maximumf", i="arith.maxsi"
)
reduce_min = reduction(
    "reduce_min", np.minimum, _extreme_partial, f="arith.minimumf", i="arith.minsi"
)
reduce_any = reduction("reduce_any", np.logical_or, b="arith.ori")
reduce_all = reduction("reduce_all", np.logical_and, b="arith.andi")

REDUCTIONS = (reduce_sum, reduce_prod, reduce_max, reduce_min, reduce_any, reduce_all)


@primitive
def wide_sum(x: Spec, *, dim: tuple[int, ...] = (), keep_dim: bool = False) -> Spec:
    """A sum in f64 that is yet to be rounded to f32, such as a part of a split one.

    It has digits to spare, so it does not gather its rounding errors as other f64 sums do.
    """
    common_dtype(x, kinds="f")
    return Spec(reduce_sum.rule(x, dim=dim, keep_dim=keep_dim).shape, F64)


@primitive
def sum_residue(x: Spec, *, dim: tuple[int, ...] = (), keep_dim: bool = False) -> Spec:
    """What rounding takes from a compiled `reduce_sum` of f64. With it, a part is not rounded."""
    common_dtype(x, kinds="f")
    return Spec(reduce_sum.rule(x, dim=dim, keep_dim=keep_dim).shape, x.dtype)


sum_residue.meaning(lambda x, **settings: np.zeros_like(reduce_sum.evaluate([x], settings)[0]))
sum_residue.gradient(lambda *_, **settings: None)
wide_sum.scalar = sum_residue.scalar = reduce_sum.scalar
wide_sum.meaning(lambda x, **settings: reduce_sum.evaluate([x.astype(F64)], settings)[0])


@wide_sum.gradient
def _wide_sum_gradient(index: int, g: Value, y: Value, x: Value, **settings: Any) -> Value:
    kept = kept_shape(x.shape, reduced_axes(x.rank, **settings))
    return g.astype(x.dtype).reshape(kept).expand(x.shape)


@composite
def reduce_mean(
    x: Value, *, dim: tuple[int, ...] = (), keep_dim: bool = False, reduce_all: bool = False
) -> Value:
    common_dtype(x.spec, kinds="f")
    axes = reduced_axes(x.rank, dim, reduce_all)
    count = product(x.shape[axis] for axis in axes)
    return reduce_sum(x, dim=axes, keep_dim=keep_dim) / x.full(count)


def sum_to(x: Value, shape: Shape) -> Value:
    """Undoes broadcasting from `shape`, as a gradient must."""
    padded = (1,) * (x.rank - len(shape)) + shape
    axes = tuple(axis for axis, dim in enumerate(padded) if dim != x.shape[axis])
    return (reduce_sum(x, dim=axes) if axes else x).reshape(shape)
