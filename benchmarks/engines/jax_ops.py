"""JAX under the names that `operations` uses."""

import math
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
from jax import Array, lax


def _conv2d(x: Array, w: Array, stride: int = 1, padding: int = 0, groups: int = 1) -> Array:
    edges = [(padding, padding)] * 2
    return lax.conv_general_dilated(x, w, (stride, stride), edges, feature_group_count=groups)


def _max_pool2d(x: Array, size: int, step: int) -> Array:
    return lax.reduce_window(x, -math.inf, lax.max, (1, 1, size, size), (1, 1, step, step), "VALID")


def _avg_pool2d(x: Array, size: int, step: int) -> Array:
    total = lax.reduce_window(x, 0.0, lax.add, (1, 1, size, size), (1, 1, step, step), "VALID")
    return total / size**2


def _cross_entropy(x: Array, labels: Array) -> Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(x), labels[:, None], 1).mean()


def _attention(q: Array, k: Array, v: Array) -> Array:
    return jax.nn.softmax(q @ k.mT / math.sqrt(q.shape[-1])) @ v


LIBRARY = SimpleNamespace(
    **vars(jax.nn)
    | vars(jnp)
    | {
        "gelu": partial(jax.nn.gelu, approximate=False),
        "layer_norm": lambda x, shape: jax.nn.standardize(x, algorithm="stable"),
        "embedding": lambda at, table: table[at],
        "conv2d": _conv2d,
        "max_pool2d": _max_pool2d,
        "avg_pool2d": _avg_pool2d,
        "cross_entropy": _cross_entropy,
        "attention": _attention,
    }
)
