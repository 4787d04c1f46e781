"""Random numbers. Each draw takes a fresh `state`, the operand of `random_bits`."""

from __future__ import annotations

import math
from collections.abc import Callable

from fluid.dialect.definition import Value
from fluid.dialect.ops.hashing import random_bits, top_bits
from fluid.dialect.ops.scalar import cos, log, sqrt, where
from fluid.dialect.sizes import Shape
from fluid.dialect.spec import F32

_F32_DIGITS = 23


def uniform(state: Callable[[], Value], shape: Shape) -> Value:
    """f32, strictly between 0 and 1."""
    steps = top_bits(random_bits(state(), shape=shape), _F32_DIGITS)
    return (steps.astype(F32) + 0.5) * 0.5**_F32_DIGITS


def normal(state: Callable[[], Value], shape: Shape) -> Value:
    return sqrt(log(uniform(state, shape)) * -2) * cos(uniform(state, shape) * math.tau)


def dropout(state: Callable[[], Value], x: Value, ratio: Value) -> tuple[Value, Value]:
    """`x` with a `ratio` of it zeroed and the rest scaled to keep the mean, and what was kept."""
    is_kept, share = uniform(state, x.shape) >= ratio.astype(F32), 1 - ratio.astype(x.dtype)
    return where(is_kept, x * (1 / where(share > 0, share, 1)), 0), is_kept
