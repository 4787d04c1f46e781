"""Two bf16 numbers in the bits of one f32, as a processor's dot instruction takes them."""

from __future__ import annotations

import numpy as np

from fluid.dialect.definition import primitive
from fluid.dialect.errors import ArgumentError
from fluid.dialect.spec import F32, Array, Spec

_HIGH = np.uint32(0xFFFF0000)


@primitive
def pack_bf16(low: Spec, high: Spec) -> Spec:
    """Each number is rounded to the nearest bf16, and a tie to the even one."""
    if low != high or low.dtype != F32:
        raise ArgumentError(f"expected two f32 tensors of one shape, not {low} and {high}")
    return low


pack_bf16.scalar, pack_bf16.is_elementwise = {"f": "kernel.pack_bf16"}, True


@pack_bf16.meaning
def _pack(low: Array, high: Array) -> Array:
    bits = [np.where(np.isnan(x), np.nan, x).astype(F32).view(np.uint32) for x in (low, high)]
    low, high = ((each + 0x7FFF + (each >> 16 & 1)) & _HIGH for each in bits)
    return np.asarray(low >> 16 | high).view(F32)


def unpacked(x: Array) -> tuple[Array, Array]:
    bits = x.view(np.uint32)
    return np.asarray(bits << 16).view(F32), np.asarray(bits & _HIGH).view(F32)
