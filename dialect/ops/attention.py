"""Scaled dot-product attention."""

from __future__ import annotations

import math

from fluid.dialect.definition import Value, composite
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.activations import total
from fluid.dialect.ops.constants import iota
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


@composite
def attention(
    q: Value, k: Value, v: Value, mask: Value | None = None, *, scale: float, causal: bool = False
) -> Value:
    """`softmax(scale * q @ k.mT + mask) @ v`, for operands shaped `[..., tokens, dim]`.

    A bool mask is true where a query may see a key. With `causal`, query `i` sees no key after
    key `i`. A query that sees no key gets zeros.
    """
    common_dtype(q.spec, k.spec, v.spec, kinds="f")
    if min(q.rank, k.rank, v.rank) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ArgumentError(
            "expected [..., queries, dim], [..., keys, dim] and [..., keys, value dim], "
            f"but found {q.spec}, {k.spec} and {v.spec}"
        )
    return matmul(attention_weights(q, k, mask, scale=scale, causal=causal), v)


@attention.gradient
def _attention_gradient(
    index: int, g: Value, y: Value, *operands: Value, scale: float, causal: bool
) -> Value:
    (q, k, v, *mask), weighted = operands, g * y
    scores = first = _scores(q, k, *mask, scale=scale, causal=causal)
    if not surely(MOST_KEPT_SCORES - product(scores.shape[-2:])):
        # A sum over keys needs the scores in strips of queries, and one over queries in strips of
        # keys. So they are made once more for each, with the same bits.
        time = 2 if index in (1, 2) else 1
        scores, g = _scores(q, k, *mask, scale=scale, causal=causal, time=time), again(g, time=time)
    weights = _softmax(scores, first)
    if index == 2:
        return sum_to(matmul(weights, g, transpose_X=True), v.shape)
    # The softmax's sum over keys equals this one over the result. That leaves no reduction after
    # the product, so the rest can be its epilogue.
    slopes = weights * (matmul(g, v, transpose_Y=True) - total(weighted, -1))
    if index == 3:
        return sum_to(slopes, mask[0].shape)
    grad = matmul(slopes, q, transpose_X=True) if index else matmul(slopes, k)
    return sum_to(grad * scale, operands[index].shape)
