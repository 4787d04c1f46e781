"""Attention, as a function and as a layer."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fluid import functions, random, ufuncs
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops import attention as ops
from fluid.dialect.spec import BOOL, DType
from fluid.nn.dropping import dropout
from fluid.nn.layers import Linear, linear, weight_dtype
from fluid.nn.module import Module
from fluid.parameter import Parameter, unique_name
from fluid.randomness import generator
from fluid.tensors import Tensor, TensorLike, promote, tensor

__all__ = ["MultiheadAttention", "attention", "scaled_dot_product_attention"]


def _mask(mask: TensorLike, dtype: DType) -> Tensor:
    if (mask := tensor(mask)).dtype.kind == "i":
        # Ones and zeros would be added to the scores, and hide nothing.
        raise ArgumentError(f"attention: a mask holds bools, or floats to add, not {mask.spec}")
    return mask if mask.dtype == BOOL else mask.astype(dtype)


def _attend(
    qkv: list[TensorLike],
    mask: TensorLike | None,
    causal: bool,
    scale: float | None,
    dropout_p: float,
    need_weights: bool = False,
) -> tuple[Tensor, Tensor | None]:
    q, k, v = promote(qkv, ufuncs.floating)
    masks = [] if mask is None else [_mask(mask, q.dtype).node]
    if scale is None:
        scale = 1 / math.sqrt(math.prod(Tensor(q).shape[-1:]) or 1)
    settings: dict[str, Any] = {"scale": float(scale), "causal": bool(causal)}
    if not need_weights and isinstance(dropout_p, int | float) and not dropout_p:
        return Tensor(ops.attention(q, k, v, *masks, **settings)), None
    if not need_weights and isinstance(dropout_p, int | float) and 0 < dropout_p <= 1:
        operands = (random.fresh_state(), q, k, v, *masks)
        return Tensor(ops.dropout_attention(*operands, ratio=float(dropout_p), **settings)), None
    ops.attention.infer([x.spec for x in (q, k, v, *masks)], settings)
    weights = dropout(Tensor(ops.attention_weights(q, k, *masks, **settings)), dropout_p)
    return weights @ Tensor(v), weights


def attention(
    q: TensorLike,
    k: TensorLike,
    v: TensorLike,
    mask: TensorLike | None = None,
    causal: bool = False,
    *,
    scale: float | None = None,
    dropout_p: float = 0.0,
) -> Tensor:
    """`softmax(scale * q @ k.mT + mask) @ v` on `[batch, heads, tokens, dim]`.

    A bool mask is true where a query may see a key. With `causal`, query `i` sees no key after
    key `i`. A query that sees no key gets zeros. `scale` defaults to `1 / sqrt(dim)`.
    """
    return _attend([q, k, v], mask, causal, scale, dropout_p)[0]


def scaled_dot_product_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    attn_mask: TensorLike | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Tensor:
    """`attention`, under PyTorch's names."""
    return attention(query, key, value, attn_mask, is_causal, scale=scale, dropout_p=dropout_p)


class MultiheadAttention(Module):
    """As in PyTorch, its bool masks are true where a key is hidden. Weights are `[in, out]`."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        batch_first: bool = False,
        dtype: Any = None,
    ) -> None:
        dtype = weight_dtype(self, dtype, embed_dim, num_heads)
        if not embed_dim or not num_heads or embed_dim % num_heads:
            raise ArgumentError(
                f"MultiheadAttention: {embed_dim} features do not make {num_heads} heads"
            )
        self.embed_dim, self.num_heads = embed_dim, num_heads
        self.dropout, self.batch_first = dropout, batch_first
        name, shape = unique_name("multihead_attention"), (embed_dim, 3 * embed_dim)
        bound = math.sqrt(6 / sum(shape))
        weight = generator().uniform(-bound, bound, shape).astype(dtype)
        self.in_proj_weight = Parameter(weight, f"{name}.w_0")
        self.in_proj_bias = Parameter(np.zeros(shape[1], dtype), f"{name}.b_0") if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, dtype)
        if self.out_proj.bias is not None:
            self.out_proj.bias.assign(0)

    def forward(
        self,
        query: TensorLike,
        key: TensorLike,
        value: TensorLike,
        key_padding_mask: TensorLike | None = None,
        need_weights: bool = True,
        attn_mask: TensorLike | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The result and, if `need_weights`, the share that each query gave to each key."""
        q, k, v = map(self._split_heads, self._project(query, key, value))
        if not q.shape[:-2] == k.shape[:-2] == v.shape[:-2]:
            raise ArgumentError("MultiheadAttention: query, key and value differ in their batch")
        mask = self._additive_mask(q, k.shape[-2], key_padding_mask, attn_mask)
        p = self.dropout if self.training else 0.0
        y, weights = _attend([q, k, v], mask, is_causal, None, p, need_weights)
        y = y.swapaxes(-2, -3) if self.batch_first or y.ndim == 3 else y.transpose(2, 0, 1, 3)
        y = self.out_proj(y.reshape(*y.shape[:-2], self.embed_dim))
        if weights is None or not need_weights:
            return y, None
        return y, weights.mean(-3) if average_attn_weights else weights

    def _project(self, query: TensorLike, key: TensorLike, value: TensorLike) -> list[Tensor]:
        inputs = [tensor(x) for x in (query, key, value)]
        if odd := [x for x in inputs if x.ndim not in (2, 3) or x.shape[-1] != self.embed_dim]:
            raise ArgumentError(
                f"MultiheadAttention: expected 2 or 3 axes that end in {self.embed_dim} features, "
                f"but found {odd[0].spec}"
            )
        weight, bias = self.in_proj_weight, self.in_proj_bias
        if query is key is value:
            return functions.split(linear(inputs[0], weight, bias), 3, axis=-1)
        biases = [None] * 3 if bias is None else functions.split(bias, 3)
        return list(map(linear, inputs, functions.split(weight, 3, axis=1), biases))

    def _split_heads(self, x: Tensor) -> Tensor:
        x = x.reshape(*x.shape[:-1], self.num_heads, self.embed_dim // self.num_heads)
        return x.swapaxes(-2, -3) if self.batch_first or x.ndim == 3 else x.transpose(1, 2, 0, 3)

    def _additive_mask(
        self, q: Tensor, keys: int, padding: TensorLike | None, pairs: TensorLike | None
    ) -> Tensor | None:
        def additive(name: str, mask: TensorLike, *shapes: tuple[int, ...]) -> Tensor:
            if (mask := _mask(mask, q.dtype)).shape not in shapes:
                expected = " or ".join(str(list(shape)) for shape in shapes)
                raise ArgumentError(f"{name} must be shaped {expected}, but it is {mask.spec}")
            hidden = functions.full((), -math.inf, q.dtype)
            return functions.where(mask, hidden, 0) if mask.dtype == BOOL else mask

        (*batch, heads, queries, _), total = q.shape, None
        if pairs is not None:
            each_head = (math.prod(batch) * heads, queries, keys)
            total = additive("attn_mask", pairs, (queries, keys), each_head)
            total = total.reshape(*batch, heads, queries, keys) if total.ndim == 3 else total
        if padding is not None:
            part = additive("key_padding_mask", padding, (*batch, keys)).reshape(*batch, 1, 1, keys)
            total = part if total is None else total + part
        return total
