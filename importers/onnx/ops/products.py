"""Matrix products and attention."""

from __future__ import annotations

import math

from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops import linear, summation, views
from fluid.dialect.ops.attention import attention
from fluid.dialect.ops.copying import repeat_each
from fluid.dialect.ops.windows import pad_last
from fluid.dialect.sizes import fixed
from fluid.dialect.spec import BOOL, F64
from fluid.importers.onnx.table import converts


@converts("MatMul")
def matmul(a: Value, b: Value) -> Value:
    if b.rank == 2 and a.rank >= 2:
        return linear.mul(a, b, x_num_col_dims=a.rank - 1)
    return linear.matmul(a, b)


@converts("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Value:
    if transA and a.rank > 1:
        a = views.transpose(a, axis=(*range(a.rank - 2), a.rank - 1, a.rank - 2))
    y = matmul(a, views.transpose(b, axis=(1, 0)) if transB else b)
    dtype = y.dtype if y.dtype.kind == "f" or alpha % 1 == beta % 1 == 0 else F64

    def scaled(x: Value, factor: float) -> Value:
        return x.astype(dtype) if factor == 1 else x.astype(dtype) * factor

    return scaled(y, alpha) + scaled(c, beta) if c and beta else scaled(y, alpha)


@converts("Einsum")
def einsum(*operands: Value, equation: str) -> Value:
    return summation.einsum(equation, *operands)


def _with_heads(x: Value, heads: int) -> Value:
    """[batch, heads, tokens, dim]"""
    if x.rank == 4:
        return x
    batch, tokens, width = x.shape
    return views.transpose(x.reshape((batch, tokens, heads, width // heads)), axis=(0, 2, 1, 3))


def _shared(x: Value, heads: int) -> Value:
    """Keys or values, repeated for each of the query heads that share them."""
    if (own := x.shape[1]) == heads:
        return x
    if heads % fixed(own):
        raise ArgumentError(f"{heads} query heads cannot share the {own} of {x.spec}")
    return repeat_each(x, 1, heads // own)


@converts("Attention")
def attend(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    *,
    is_causal: int,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
) -> Value:
    """With a cache, a window or a cap, the op's definition is expanded instead."""
    queries = _with_heads(q, q_num_heads)
    batch, heads, tokens, dim = queries.shape
    k, v = (_shared(_with_heads(x, kv_num_heads), fixed(heads)) for x in (k, v))
    masks = []
    if mask:
        # The keys past its end are hidden.
        hidden, mask = (0, mask) if mask.dtype == BOOL else (-math.inf, mask.astype(q.dtype))
        masks = [pad_last(mask, (0, k.shape[2] - mask.shape[-1]), hidden)]
    scale = fixed(dim) ** -0.5 if scale is None else scale
    y = attention(queries, k, v.astype(q.dtype), *masks, scale=scale, causal=bool(is_causal))
    if q.rank == 4:
        return y
    return views.transpose(y, axis=(0, 2, 1, 3)).reshape((batch, tokens, heads * y.shape[3]))
