"""The functions of the `fluid` namespace, under NumPy's names."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, overload

import numpy as np

from fluid import tape
from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops import constants, scalar, views
from fluid.dialect.spec import BOOL, F32, I64, axis_indices
from fluid.parameter import Parameter
from fluid.tensors import Axes, Tensor, TensorLike, apply_ufunc, exact_dtype, promote, tensor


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

sum, prod, mean, var, std = map(_method, ("sum", "prod", "mean", "var", "std"))
max, min, any, all, clip = map(_method, ("max", "min", "any", "all", "clip"))
reshape, transpose, swapaxes = map(_method, ("reshape", "transpose", "swapaxes"))
squeeze, stop_gradient = map(_method, ("squeeze", "detach"))


def where(condition: TensorLike, x: TensorLike, y: TensorLike) -> Tensor:
    return Tensor(scalar.where(tensor(condition).node.astype(BOOL), *promote([x, y])))


def concatenate(tensors: Iterable[TensorLike], axis: int = 0) -> Tensor:
    if not (pieces := list(tensors)):
        raise ArgumentError("concatenate: needs at least one tensor")
    return Tensor(views.concat(*promote(pieces), axis=operator.index(axis)))


concat = concatenate


def stack(tensors: Iterable[TensorLike], axis: int = 0) -> Tensor:
    return concatenate([expand_dims(x, axis) for x in tensors], axis)


def expand_dims(x: TensorLike, axis: int | Sequence[int]) -> Tensor:
    x, axes = tensor(x), _shape(axis)
    rank, dims = x.ndim + len(axes), iter(x.shape)
    return x.reshape([1 if a in axis_indices(axes, rank) else next(dims) for a in range(rank)])


def flip(x: TensorLike, axis: Axes = None) -> Tensor:
    x = tensor(x)
    axes = range(x.ndim) if axis is None else axis_indices(_shape(axis), x.ndim)
    return x[tuple(slice(None, None, -1 if a in axes else 1) for a in range(x.ndim))]


def _shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(map(operator.index, np.atleast_1d(shape).tolist()))


def broadcast_to(x: TensorLike, shape: int | Sequence[int]) -> Tensor:
    return Tensor(tensor(x).node.expand(_shape(shape)))


def full(shape: int | Sequence[int], value: TensorLike, dtype: Any = F32) -> Tensor:
    """Unlike NumPy's, this and `zeros` and `ones` default to float32."""
    return broadcast_to(tensor(value, dtype), shape)


def zeros(shape: int | Sequence[int], dtype: Any = F32) -> Tensor:
    return full(shape, 0, dtype)


def ones(shape: int | Sequence[int], dtype: Any = F32) -> Tensor:
    return full(shape, 1, dtype)


def zeros_like(x: TensorLike) -> Tensor:
    return zeros((x := tensor(x)).shape, x.dtype)


def ones_like(x: TensorLike) -> Tensor:
    return ones((x := tensor(x)).shape, x.dtype)


def arange(start: int, stop: int | None = None, step: int = 1, dtype: Any = I64) -> Tensor:
    numbers = range(start) if stop is None else range(start, stop, step)
    result: Value = tape.apply(constants.iota, (), {"size": len(numbers)})[0]
    if (numbers.start, numbers.step) != (0, 1):
        result = result * numbers.step + numbers.start
    return Tensor(result.astype(exact_dtype(dtype)))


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
