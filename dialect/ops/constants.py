"""Ops that make a tensor from nothing."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fluid.dialect.conditions import assume
from fluid.dialect.definition import primitive
from fluid.dialect.errors import ArgumentError
from fluid.dialect.sizes import Dim, Shape, Size
from fluid.dialect.spec import DTYPE_NAMES, F32, I64, Array, DType, Spec, common_dtype, spec_of

Number = bool | int | float | Size

# Larger tensors stay outside the IR, where they cost nothing to print, hash or compile.
MAX_LITERAL_ELEMENTS = 1024


class Dense(NamedTuple):
    """An array as a hashable setting."""

    spec: Spec
    data: bytes

    @staticmethod
    def of(array: Array) -> Dense:
        return Dense(spec_of(array), array.tobytes())

    @property
    def array(self) -> Array:
        return np.frombuffer(self.data, self.spec.dtype).reshape(self.spec.fixed_shape)


@primitive
def fill_constant(*, value: Number, shape: Shape = (), dtype: DType = F32) -> Spec:
    """One value in every element."""
    if dtype.kind == "i":
        limits = np.iinfo(dtype)
        if isinstance(value, Size):
            fits = assume(limits.max - value) and assume(value - limits.min)
        else:
            fits = limits.min <= value <= limits.max and value == int(value)
        if not fits:
            raise ArgumentError(f"{value} does not fit in {DTYPE_NAMES[dtype]}")
    return Spec(shape, dtype)


@fill_constant.meaning
def _fill(*, value: float, shape: tuple[int, ...], dtype: DType) -> Array:
    number = np.array(value, dtype)
    return np.broadcast_to(number, shape) if shape else number


@primitive
def constant(*, value: Dense) -> Spec:
    """A tensor written out in the program."""
    return value.spec


@primitive
def iota(*, size: Dim, dtype: DType = I64) -> Spec:
    """0, 1, ..., size - 1."""
    if not assume(np.iinfo(common_dtype(Spec((), dtype), kinds="i")).max + 1 - size):
        raise ArgumentError(f"{size - 1} does not fit in {DTYPE_NAMES[dtype]}")
    return Spec((size,), dtype)


@primitive
def empty(*, shape: Shape, dtype: DType = F32) -> Spec:
    """Elements that nothing reads, such as padding. Their values are unspecified."""
    return Spec(shape, dtype)


constant.meaning(lambda *, value: value.array)
iota.meaning(lambda *, size, dtype: np.arange(size, dtype=dtype))
empty.meaning(lambda *, shape, dtype: np.zeros(shape, dtype))
