"""A tensor's shape and element type, and the shape rules that many ops share."""

from __future__ import annotations

import math
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fluid.dialect.conditions import assume
from fluid.dialect.errors import ArgumentError
from fluid.dialect.sizes import Dim, Shape, fixed, product

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]

F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)
I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)
BOOL: DType = np.dtype(np.bool_)
DTYPE_NAMES = {F32: "f32", F64: "f64", I32: "i32", I64: "i64", BOOL: "bool"}

# What a compiled program may be forbidden to change about a persistable's storage.
KEEP_LAYOUT, KEEP_PLACE = "layout", "place"

MAX_RANK = 16
MAX_ELEMENTS = 1 << 48


class Spec(NamedTuple):
    shape: Shape
    dtype: DType

    def __str__(self) -> str:
        return f"{DTYPE_NAMES.get(self.dtype, self.dtype)}{list(self.shape)}"

    @property
    def fixed_shape(self) -> tuple[int, ...]:
        return tuple(map(fixed, self.shape))

    @property
    def elements(self) -> Dim:
        return product(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.fixed_shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def checked(self) -> Spec:
        numbers = [dim for dim in self.shape if isinstance(dim, int)]
        if self.dtype not in DTYPE_NAMES:
            raise ArgumentError(f"elements are f32, f64, i32, i64 or bool, not {self.dtype}")
        if len(self.shape) > MAX_RANK:
            raise ArgumentError(f"rank {len(self.shape)} is over the limit of {MAX_RANK}")
        if not all(map(assume, self.shape)):
            raise ArgumentError(f"{self} has a negative dimension")
        if math.prod(filter(None, numbers)) > MAX_ELEMENTS:
            raise ArgumentError(f"{self} is over the limit of 2^48 elements")
        return self


def spec_of(array: Array) -> Spec:
    return Spec(array.shape, array.dtype)


def broadcast(*shapes: Shape) -> Shape:
    """NumPy's broadcasting."""
    result: list[Dim] = []
    for dims in zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1):
        wide = {dim for dim in dims if dim != 1}
        if len(wide) > 1:
            listed = " and ".join(str(list(shape)) for shape in shapes)
            raise ArgumentError(f"shapes {listed} do not broadcast")
        result.append(wide.pop() if wide else 1)
    return tuple(reversed(result))


def axis_index(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ArgumentError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axis_indices(axes: tuple[int, ...], rank: int) -> tuple[int, ...]:
    indices = tuple(axis_index(axis, rank) for axis in axes)
    if len(set(indices)) < len(indices):
        raise ArgumentError(f"axes {list(axes)} repeat an axis")
    return indices


def position_dtype(size: Dim) -> DType:
    """The type for positions up to `size`. 64 bits would halve the lanes of a kernel."""
    return I32 if assume((1 << 31) - 1 - size) else I64


def with_dim(shape: Shape, axis: int, dim: Dim) -> Shape:
    return (*shape[:axis], dim, *shape[axis + 1 :])


def common_dtype(*specs: Spec, kinds: str = "fib") -> DType:
    """The element type that all share, which must be of one of NumPy's `kinds`."""
    dtype = specs[0].dtype
    if any(spec.dtype != dtype for spec in specs):
        raise ArgumentError(f"element types differ: {', '.join(map(str, specs))}")
    if dtype.kind not in kinds:
        expected = " or ".join({"f": "float", "i": "integer", "b": "bool"}[k] for k in kinds)
        raise ArgumentError(f"expected {expected} elements, but found {specs[0]}")
    return dtype
