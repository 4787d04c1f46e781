"""The functions of the `fluid` namespace, under NumPy's names."""

from __future__ import annotations

import builtins
import inspect
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, overload

import numpy as np

from fluid import numpy_calls, tape
from fluid.arrays import as_array
from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops import constants, copying, gathering, scalar, views
from fluid.dialect.ops.positions import checked
from fluid.dialect.spec import BOOL, F32, F64, I64, axis_index, axis_indices, position_dtype
from fluid.parameter import Parameter
from fluid.tensors import (
    Axes,
    Tensor,
    TensorLike,
    apply_ufunc,
    as_indices,
    as_shape,
    promote,
    tensor,
)
from fluid.traced_sizes import as_dim, is_traced_size, traced

__all__ = [
    "abs", "add", "all", "any", "arange", "argmax", "argmin", "broadcast_to", "ceil", "clip",
    "concat", "concatenate", "cos", "cumsum", "divide", "equal", "erf", "exp", "expand_dims",
    "expm1", "flip", "floor", "floor_divide", "fmod", "full", "grad", "gradients", "greater",
    "greater_equal", "isfinite", "isinf", "isnan", "left_shift", "less", "less_equal", "log",
    "log1p", "logical_and", "logical_not", "logical_or", "logical_xor", "matmul", "max", "maximum",
    "mean", "min", "minimum", "multiply", "negative", "not_equal", "ones", "ones_like", "power",
    "prod", "reciprocal", "remainder", "repeat", "reshape", "right_shift", "round", "rsqrt", "sign",
    "sin", "split", "sqrt", "square", "squeeze", "stack", "std", "stop_gradient", "subtract", "sum",
    "swapaxes", "take", "take_along_axis", "tanh", "tile", "transpose", "tril", "triu", "var",
    "where", "zeros", "zeros_like",
]  # fmt: skip


def _ufunc(name: str) -> Callable[..., Tensor]:
    def function(*operands: TensorLike) -> Tensor:
        return apply_ufunc(name, *operands)

    function.__name__ = function.__qualname__ = name
    return function


def _method(name: str) -> Callable[..., Tensor]:
    def function(x: TensorLike, *arguments: Any, **options: Any) -> Tensor:
        result: Tensor = getattr(tensor(x), name)(*arguments, **options)
        return result

    function.__name__ = function.__qualname__ = name
    vars(function)["__signature__"] = inspect.signature(getattr(Tensor, name))
    return function


add, subtract, multiply, divide = map(_ufunc, ("add", "subtract", "multiply", "divide"))
floor_divide, remainder, fmod, power = map(_ufunc, ("floor_divide", "remainder", "fmod", "power"))
maximum, minimum, matmul, negative = map(_ufunc, ("maximum", "minimum", "matmul", "negative"))
abs, sign, square, reciprocal = map(_ufunc, ("absolute", "sign", "square", "reciprocal"))
exp, expm1, log, log1p, sqrt, rsqrt = map(_ufunc, ("exp", "expm1", "log", "log1p", "sqrt", "rsqrt"))
sin, cos, tanh, erf = map(_ufunc, ("sin", "cos", "tanh", "erf"))
floor, ceil, round = map(_ufunc, ("floor", "ceil", "rint"))
isnan, isinf, isfinite = map(_ufunc, ("isnan", "isinf", "isfinite"))
equal, not_equal, less, less_equal = map(_ufunc, ("equal", "not_equal", "less", "less_equal"))
greater, greater_equal, logical_not = map(_ufunc, ("greater", "greater_equal", "logical_not"))
logical_and, logical_or, logical_xor = map(_ufunc, ("logical_and", "logical_or", "logical_xor"))
left_shift, right_shift = map(_ufunc, ("left_shift", "right_shift"))

sum, prod, mean, var, std = map(_method, ("sum", "prod", "mean", "var", "std"))
max, min, any, all, clip = map(_method, ("max", "min", "any", "all", "clip"))
swapaxes, squeeze, stop_gradient = map(_method, ("swapaxes", "squeeze", "detach"))
argmax, argmin, cumsum, take, repeat = map(
    _method, ("argmax", "argmin", "cumsum", "take", "repeat")
)


def reshape(x: TensorLike, shape: int | Sequence[int]) -> Tensor:
    return tensor(x).reshape(shape)


def transpose(x: TensorLike, axes: Axes = None) -> Tensor:
    return tensor(x).transpose(axes)


def where(condition: TensorLike, x: TensorLike, y: TensorLike) -> Tensor:
    return Tensor(scalar.where(tensor(condition).node.astype(BOOL), *promote([x, y])))


def concatenate(tensors: Iterable[TensorLike], axis: int | None = 0) -> Tensor:
    if not (pieces := list(tensors)):
        raise ArgumentError("concatenate: needs at least one tensor")
    if axis is None:
        pieces, axis = [reshape(x, -1) for x in pieces], 0
    return Tensor(views.concat(*promote(pieces), axis=operator.index(axis)))


concat = concatenate


def stack(tensors: Iterable[TensorLike], axis: int = 0) -> Tensor:
    return concatenate([expand_dims(x, axis) for x in tensors], axis)


def split(x: TensorLike, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """That many equal parts, or the parts between those indices."""
    x, cuts = tensor(x), _shape(indices_or_sections)
    (axis,) = axis_indices((axis,), x.ndim)
    if isinstance(indices_or_sections, int | np.integer) or not np.ndim(indices_or_sections):
        (count,), length = cuts, x.shape[axis]
        if count <= 0 or length % count:
            raise ArgumentError(f"split: axis {axis} of {x.spec} has no {count} equal parts")
        cuts = tuple(length // count * part for part in range(1, count))
    return [x[*[slice(None)] * axis, start:end] for start, end in pairwise([0, *cuts, None])]


def expand_dims(x: TensorLike, axis: int | Sequence[int]) -> Tensor:
    x, axes = tensor(x), _shape(axis)
    rank, dims = x.ndim + len(axes), iter(x.shape)
    return x.reshape([1 if a in axis_indices(axes, rank) else next(dims) for a in range(rank)])


def flip(x: TensorLike, axis: Axes = None) -> Tensor:
    x = tensor(x)
    axes = range(x.ndim) if axis is None else axis_indices(_shape(axis), x.ndim)
    return x[tuple(slice(None, None, -1 if a in axes else 1) for a in range(x.ndim))]


def take_along_axis(x: TensorLike, indices: TensorLike, axis: int | None = -1) -> Tensor:
    x = reshape(x, -1) if axis is None else tensor(x)
    axis = axis_index(0 if axis is None else operator.index(axis), x.ndim)
    positions = checked(as_indices(indices), x.node.shape[axis], "indices")
    return Tensor(gathering.take_along_axis(x.node, positions, axis=axis))


def tile(x: TensorLike, reps: int | Sequence[int]) -> Tensor:
    x, counts = tensor(x), _shape(reps)
    if builtins.min(counts, default=0) < 0:
        raise ArgumentError(f"tile: a count is negative in {reps}")
    return Tensor(copying.tile(x.node, as_shape(counts)))


def _diagonals(x: Tensor) -> Tensor:
    """The number of the diagonal that each element of the last two axes is on."""
    if not x.ndim:
        raise ArgumentError(f"the scalar {x.spec} has no diagonals")
    sides = (x.node.shape * 2)[-2:]
    sum_of_sides = sides[0] + sides[1]
    rows, columns = (
        Tensor(x.node.make(constants.iota, size=n, dtype=position_dtype(sum_of_sides)))
        for n in sides
    )
    return columns - rows[:, None]


def tril(x: TensorLike, k: int = 0) -> Tensor:
    return where(_diagonals(x := tensor(x)) <= k, x, zeros((), x.dtype))


def triu(x: TensorLike, k: int = 0) -> Tensor:
    return where(_diagonals(x := tensor(x)) >= k, x, zeros((), x.dtype))


def _shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(map(traced, as_shape(shape)))


def broadcast_to(x: TensorLike, shape: int | Sequence[int]) -> Tensor:
    return Tensor(tensor(x).node.expand(as_shape(shape)))


def full(shape: int | Sequence[int], value: TensorLike, dtype: Any = F32) -> Tensor:
    """Unlike NumPy's, this and `zeros` and `ones` default to float32."""
    return broadcast_to(tensor(value, dtype), shape)


def zeros(shape: int | Sequence[int], dtype: Any = F32) -> Tensor:
    return full(shape, 0, dtype)


def ones(shape: int | Sequence[int], dtype: Any = F32) -> Tensor:
    return full(shape, 1, dtype)


def zeros_like(x: TensorLike, dtype: Any = None) -> Tensor:
    return zeros((x := tensor(x)).shape, x.dtype if dtype is None else dtype)


def ones_like(x: TensorLike, dtype: Any = None) -> Tensor:
    return ones((x := tensor(x)).shape, x.dtype if dtype is None else dtype)


def arange(start: float, stop: float | None = None, step: float = 1, dtype: Any = None) -> Tensor:
    """int64 from whole numbers and, unlike NumPy's, float32 from others."""
    given = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = (n if is_traced_size(n) else as_array(n).item() for n in given)
    is_whole = isinstance(start + stop + step, int)
    if step == 0 or not (is_whole or math.isfinite((stop - start) / step)):
        raise ArgumentError(f"arange: cannot count from {start} to {stop} in steps of {step}")
    size: Any = -((start - stop) // step) if is_whole else math.ceil((stop - start) / step)
    result: Value = tape.apply(constants.iota, (), {"size": as_dim(builtins.max(size, 0))})[0]
    if is_traced_size(start) or (start, step) != (0, 1):
        result = (Tensor(result.astype(I64 if is_whole else F64)) * step + start).node
    return Tensor(result).astype((I64 if is_whole else F32) if dtype is None else dtype)


numpy_calls.COUNTERPARTS |= {
    getattr(np, function.__name__): function
    for family in (
        (sum, prod, mean, var, std, max, min, any, all, clip, where, concatenate, stack, split),
        (reshape, transpose, swapaxes, squeeze, expand_dims, flip, broadcast_to),
        (argmax, argmin, cumsum, take, take_along_axis, repeat, tile, tril, triu),
    )
    for function in family
}
numpy_calls.COUNTERPARTS |= {
    np.shape: lambda x: x.shape,
    np.ndim: lambda x: x.ndim,
    np.size: lambda x: x.size,
}


def gradients(loss: Tensor, tensors: Sequence[Tensor]) -> list[Tensor | None]:
    """As `grad`, but None for a tensor that the loss does not depend on."""
    if not isinstance(loss, Tensor) or loss.size != 1 or loss.dtype.kind != "f":
        found = loss.spec if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
        raise ArgumentError(f"the loss must be a tensor of one float, but it is {found}")
    if not builtins.all(isinstance(x, Tensor) and x.dtype.kind == "f" for x in tensors):
        raise ArgumentError("gradients are taken with respect to float tensors: see fluid.tensor")
    targets = [x if isinstance(x, Parameter) else x.node for x in tensors]
    output = loss.node
    found_grads = tape.backward([(output, output.full(1.0, output.shape))], targets)
    return [None if value is None else Tensor(value) for value in found_grads]


@overload
def grad(loss: Tensor, tensors: Tensor) -> Tensor: ...  # type: ignore[overload-overlap]
@overload
def grad(loss: Tensor, tensors: Iterable[Tensor]) -> list[Tensor]: ...
def grad(loss: Tensor, tensors: Iterable[Tensor]) -> Tensor | list[Tensor]:
    """The gradient of `loss` for one tensor, or a list of them for several."""
    listed: list[Any] = [tensors] if isinstance(tensors, Tensor | np.ndarray) else list(tensors)
    found = zip(listed, gradients(loss, listed), strict=True)
    grads = [zeros(x.shape, x.dtype) if g is None else g for x, g in found]
    return grads[0] if isinstance(tensors, Tensor) else grads
