"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from fluid.dialect.definition import Value, composite
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.activations import total
from fluid.dialect.ops.constants import iota
from fluid.dialect.ops.drawing import dropout
from fluid.dialect.ops.linear import matmul
from fluid.dialect.ops.reductions import reduce_max, sum_to
from fluid.dialect.ops.scalar import equal, exp, where
from fluid.dialect.ops.views import again, stop_gradient
from fluid.dialect.sizes import product, surely
from fluid.dialect.spec import BOOL, I32, broadcast, common_dtype

# Up to this many for each head, the gradient reads the forward pass's weights.
MOST_KEPT_SCORES = 128 * 128


def _scores(
    q: Value, k: Value, mask: Value | None = None, *, scale: float, causal: bool, time: int = 0
) -> Value:
    """Nothing as large as the scores is shared with those of another `time`."""
    scores = matmul(again(q, time=time) if time else q, k, transpose_Y=True) * scale
    if mask:
        if broadcast(mask.shape, scores.shape) != scores.shape:
            raise ArgumentError(f"the mask, {mask.spec}, is larger than the scores, {scores.spec}")
        scores = where(mask, scores, -math.inf) if mask.dtype == BOOL else scores + mask
    if causal:
        queries, keys = (scores.make(iota, size=size, dtype=I32) for size in scores.shape[-2:])
        # Comparing for each head costs less than keeping the answers.
        keys = again(keys, time=time).expand(scores.shape)
        scores = where(keys <= queries.reshape((*queries.shape, 1)), scores, -math.inf)
    return scores


def _softmax(scores: Value, like: Value) -> Value:
    """Of `scores`, by the statistics of `like`, which has the same elements."""
    if 0 in scores.shape:
        return scores
    largest = stop_gradient(reduce_max(like, dim=(-1,), keep_dim=True))
    shift = where(equal(largest, -math.inf), 0, largest)
    normaliser = total(powers := exp(like - shift), -1)
    powers = powers if scores is like else exp(scores - shift)
    return powers * (1 / where(equal(normaliser, 0), 1, normaliser))


def attention_weights(
    q: Value, k: Value, mask: Value | None = None, *, scale: float, causal: bool = False
) -> Value:
    """The share that each query gives to each key. A query that may see no key gives none."""
    scores = _scores(q, k, mask, scale=scale, causal=causal)
    return _softmax(scores, scores)


def _check(q: Value, k: Value, v: Value) -> None:
    common_dtype(q.spec, k.spec, v.spec, kinds="f")
    if min(q.rank, k.rank, v.rank) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ArgumentError(
            "expected [..., queries, dim], [..., keys, dim] and [..., keys, value dim], "
            f"but found {q.spec}, {k.spec} and {v.spec}"
        )


@composite
def attention(
    q: Value, k: Value, v: Value, mask: Value | None = None, *, scale: float, causal: bool = False
) -> Value:
    """`softmax(scale * q @ k.mT + mask) @ v`, for operands shaped `[..., tokens, dim]`.

    A bool mask is true where a query may see a key. With `causal`, query `i` sees no key after
    key `i`. A query that sees no key gets zeros.
    """
    _check(q, k, v)
    return matmul(attention_weights(q, k, mask, scale=scale, causal=causal), v)


def _dropped(x: Value, state: Value, ratio: float, time: int = 0) -> Value:
    return dropout(lambda: again(state, time=time), x, x.full(ratio))[0]


@composite
def dropout_attention(
    state: Value,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    *,
    ratio: float,
    scale: float,
    causal: bool = False,
) -> Value:
    """`attention` with a `ratio` of its weights dropped. `state` is as for `random_bits`."""
    _check(q, k, v)
    weights = attention_weights(q, k, mask, scale=scale, causal=causal)
    return matmul(_dropped(weights, state, ratio), v)


@attention.gradient
def _attention_gradient(
    index: int,
    g: Value,
    y: Value,
    *operands: Value,
    scale: float,
    causal: bool,
    drop: Callable[[Value, int], Value] = lambda x, time: x,
) -> Value:
    (q, k, v, *mask), weighted, time = operands, g * y, 0
    scores = first = _scores(q, k, *mask, scale=scale, causal=causal)
    if not surely(MOST_KEPT_SCORES - product(scores.shape[-2:])):
        # A sum over keys needs the scores in strips of queries, and one over queries in strips of
        # keys. So they are made once more for each, with the same bits.
        time = 2 if index in (1, 2) else 1
        scores, g = _scores(q, k, *mask, scale=scale, causal=causal, time=time), again(g, time=time)
    weights = _softmax(scores, first)
    if index == 2:
        return sum_to(matmul(drop(weights, time), g, transpose_X=True), v.shape)
    # The softmax's sum over keys equals this one over the result. That leaves no reduction after
    # the product, so the rest can be its epilogue.
    slopes = weights * (drop(matmul(g, v, transpose_Y=True), time) - total(weighted, -1))
    if index == 3:
        return sum_to(slopes, mask[0].shape)
    grad = matmul(slopes, q, transpose_X=True) if index else matmul(slopes, k)
    return sum_to(grad * scale, operands[index].shape)


@dropout_attention.gradient
def _dropout_attention_gradient(
    index: int, g: Value, y: Value, state: Value, *operands: Value, ratio: float, **settings: Any
) -> Any:
    if y.shape[:-2] != broadcast(operands[0].shape[:-2], operands[1].shape[:-2]):
        # The weights, and so their draws, are shared by several values.
        return NotImplemented
    settings["drop"] = lambda x, time: _dropped(x, state, ratio, time)
    return _attention_gradient(index - 1, g, y, *operands, **settings)
