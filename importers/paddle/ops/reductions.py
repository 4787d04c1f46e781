"""Ops that combine the elements along axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal

from fluid.dialect.definition import Definition, Value
from fluid.dialect.ops import reductions, scans
from fluid.dialect.ops.linear import as_matrix
from fluid.dialect.ops.scalar import abs_, elementwise_pow, not_equal, sqrt
from fluid.dialect.sizes import product
from fluid.dialect.spec import BOOL, I64, DType
from fluid.importers.operations.ranking import top_k
from fluid.importers.paddle.table import Context, Ints, converts


def _flat(x: Value) -> Value:
    return x.reshape((product(x.shape),))


def _reduction(op: Definition) -> Callable[..., Value]:
    def convert(
        x: Value,
        axis: Ints = (),
        *,
        context: Context,
        keepdim: bool = False,
        reduce_all: bool = False,
        dtype: DType | None = None,
    ) -> Value:
        if op is reductions.reduce_sum:
            # Without a `dtype`, only the result says whether bools and integers were widened.
            x = x.astype(context.result_dtype() if dtype is None else dtype)
        x = not_equal(x, 0) if "b" in op.scalar and x.dtype != BOOL else x
        return op(x, dim=() if reduce_all or not x.rank else axis, keep_dim=keepdim)

    return convert


for _old, _new, _op in (
    ("reduce_sum", "sum", reductions.reduce_sum),
    ("reduce_mean mean", "mean mean_all", reductions.reduce_mean),
    ("reduce_prod", "prod", reductions.reduce_prod),
    ("reduce_max", "max", reductions.reduce_max),
    ("reduce_min", "min", reductions.reduce_min),
    ("reduce_any", "any", reductions.reduce_any),
    ("reduce_all", "all", reductions.reduce_all),
):
    converts(_old, _new, axis="dim dims", keepdim="keep_dim")(_reduction(_op))


def _position(op: Definition) -> Callable[..., Value]:
    def convert(
        x: Value,
        axis: int,
        *,
        keepdims: bool = False,
        flatten: bool = False,
        dtype: DType | None = None,
    ) -> Value:
        if flatten or not x.rank:
            found = op(_flat(x)).reshape((1,) * x.rank if keepdims else ())
        else:
            found = op(x, axis=axis, keepdims=keepdims)
        return found.astype(I64 if dtype is None else dtype)

    return convert


converts("arg_max", "argmax")(_position(scans.arg_max))
converts("arg_min", "argmin")(_position(scans.arg_min))


@converts("top_k top_k_v2", "topk", results="Out Indices", k="K")
def _top_k(x: Value, k: int = 1, *, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
    return top_k(x, k, axis, largest)


@converts("argsort", results="Out Indices")
def _sort(x: Value, *, axis: int = -1, descending: bool = False) -> tuple[Value, Value]:
    return top_k(x, x.shape[axis], axis, descending)


@converts("cumsum")
def _cumsum(
    x: Value,
    axis: int = -1,
    *,
    flatten: bool = False,
    reverse: bool = False,
    exclusive: Literal[False] = False,
) -> Value:
    return scans.cumsum(_flat(x) if flatten else x, axis=0 if flatten else axis, reverse=reverse)


@converts("p_norm")
def _p_norm(
    x: Value, *, porder: float = 2.0, axis: int = -1, keepdim: bool = False, asvector: bool = False
) -> Value:
    def over(op: Definition, terms: Value) -> Value:
        return op(terms, dim=() if asvector else (axis,), keep_dim=keepdim)

    if math.isinf(porder):
        return over(reductions.reduce_max if porder > 0 else reductions.reduce_min, abs_(x))
    if porder == 0:
        return over(reductions.reduce_sum, not_equal(x, 0).astype(x.dtype))
    if porder == 2:
        return sqrt(over(reductions.reduce_sum, x * x))
    return elementwise_pow(
        over(reductions.reduce_sum, elementwise_pow(abs_(x), porder)), 1 / porder
    )


@converts("norm")
def _l2_normalize(x: Value, *, axis: int, epsilon: float) -> Value:
    return x / sqrt(reductions.reduce_sum(x * x, dim=(axis,), keep_dim=True) + epsilon)


@converts("dot")
def _dot(x: Value, y: Value) -> Value:
    return reductions.reduce_sum(x * y, dim=(-1,))


@converts("cos_sim", "")
def _cosine_similarity(x: Value, y: Value) -> Value:
    x, y = as_matrix(x, 1), as_matrix(y, 1)
    return (_dot(x, y) / (sqrt(_dot(x, x)) * sqrt(_dot(y, y)))).reshape((x.shape[0], 1))
