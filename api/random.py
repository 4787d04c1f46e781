"""Random tensors, under NumPy's names. Each call of a compiled function draws new ones.

`size` defaults to the shape that the other arguments broadcast to, and floats to float32.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fluid import functions, ufuncs
from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.hashing import random_bits, top_bits
from fluid.dialect.ops.reductions import reduce_any
from fluid.dialect.ops.views import require
from fluid.dialect.sizes import Shape
from fluid.dialect.spec import F32, I64, DType, Spec, axis_index, broadcast
from fluid.randomness import STATE
from fluid.randomness import seed as seed
from fluid.runtime.storage import LOCK
from fluid.tensors import Tensor, TensorLike, as_shape, exact_dtype, promote, tensor

__all__ = ["bernoulli", "categorical", "integers", "normal", "seed", "uniform"]

Size: TypeAlias = int | Sequence[int] | None


def fresh_state() -> Value:
    """For one draw of `random_bits`."""
    # Eager draws from two threads must not get the same number.
    with LOCK:
        state = tensor(STATE)
        STATE.assign(state + functions.arange(2))
    return state.node


def _bits(shape: Shape) -> Value:
    return random_bits(fresh_state(), shape=shape)


def _wide_bits(shape: Shape) -> Value:
    return _bits(shape).astype(I64) * (1 << 32) + _bits(shape).astype(I64)


def _fractions(shape: Shape, dtype: DType) -> Tensor:
    """Evenly spaced numbers strictly between 0 and 1, so that each has a finite logarithm."""
    digits = np.finfo(dtype).nmant
    bits = _bits(shape) if dtype == F32 else _wide_bits(shape)
    return Tensor((top_bits(bits, digits).astype(dtype) + 0.5) * 0.5**digits)


def _shape(name: str, size: Size, *shapes: Shape) -> Shape:
    common = broadcast(*map(as_shape, shapes))
    if size is None:
        return common
    listed: list[Any] = list(size) if isinstance(size, list | tuple) else [size]
    if not all(isinstance(n, int | np.integer) for n in listed):
        raise ArgumentError(f"{name}: size is a whole number or several, not {size!r}")
    shape = Spec(as_shape(listed), F32).checked().shape
    if broadcast(common, shape) != shape:
        raise ArgumentError(f"{name}: arguments of shape {list(common)} exceed the size {size}")
    return shape


def _floats(name: str, dtype: Any, *operands: TensorLike) -> list[Tensor]:
    """In `dtype` if there is one. Otherwise only float64 tensors and arrays make it float64."""
    if dtype is None:
        *values, _ = promote([*operands, np.float32(0)], ufuncs.floating)
        return list(map(Tensor, values))
    if exact_dtype(dtype).kind != "f":
        raise ArgumentError(f"{name}: dtype is float32 or float64, not {exact_dtype(dtype)}")
    return [tensor(x, dtype) for x in operands]


def uniform(
    low: TensorLike = 0.0, high: TensorLike = 1.0, size: Size = None, dtype: Any = None
) -> Tensor:
    low, high = _floats("uniform", dtype, low, high)
    return (
        _fractions(_shape("uniform", size, low.shape, high.shape), low.dtype) * (high - low) + low
    )


def normal(
    loc: TensorLike = 0.0, scale: TensorLike = 1.0, size: Size = None, dtype: Any = None
) -> Tensor:
    """Gradients reach `loc` and `scale`."""
    if isinstance(scale, int | float) and scale < 0:
        raise ArgumentError(f"normal: the scale {scale} is negative")
    loc, scale = _floats("normal", dtype, loc, scale)
    shape = _shape("normal", size, loc.shape, scale.shape)
    radius = functions.sqrt(-2 * functions.log(_fractions(shape, loc.dtype)))
    return radius * functions.cos(math.tau * _fractions(shape, loc.dtype)) * scale + loc


def integers(
    low: TensorLike, high: TensorLike | None = None, size: Size = None, dtype: Any = I64
) -> Tensor:
    """From `low` up to but without `high`; or from 0 up to `low`, if that is all there is.

    It is a remainder of 63 bits, so chances differ by up to one part in `2**63 / (high - low)`.
    """
    bounds = (0, low) if high is None else (low, high)
    start, stop = (tensor(x, I64 if type(x) is int else None) for x in bounds)
    if {start.dtype.kind, stop.dtype.kind, (dtype := exact_dtype(dtype)).kind} != {"i"}:
        raise ArgumentError(
            f"integers: the bounds and dtype must be integers, not {start.spec}, {stop.spec} "
            f"and {dtype}"
        )
    shape = _shape("integers", size, start.shape, stop.shape)
    start, stop, limits = start.astype(I64), stop.astype(I64), np.iinfo(dtype)
    span = stop - start
    is_bad = (stop <= start) | (span <= 0) | (start < limits.min) | (stop - 1 > limits.max)
    message = f"integers: high - low must be positive, and the bounds must suit {dtype}"
    span = Tensor(require(span.node, reduce_any(is_bad.node), message=message))
    return (functions.fmod(Tensor(top_bits(_wide_bits(shape), 63)), span) + start).astype(dtype)


def bernoulli(p: TensorLike = 0.5, size: Size = None, dtype: Any = None) -> Tensor:
    """1 with probability `p` and otherwise 0: floats as in PyTorch, unless there is a `dtype`."""
    if isinstance(p, int | float) and not 0 <= p <= 1:
        raise ArgumentError(f"bernoulli: the probability {p} is not between 0 and 1")
    (p,) = _floats("bernoulli", None, p)
    dtype = p.dtype if dtype is None else exact_dtype(dtype)
    return (_fractions(_shape("bernoulli", size, p.shape), p.dtype) < p).astype(dtype)


def categorical(logits: TensorLike, axis: int = -1, size: Size = None) -> Tensor:
    """Class numbers, with the probabilities `softmax(logits, axis)`."""
    (logits,) = _floats("categorical", None, logits)
    axis = axis_index(axis, logits.ndim)
    if logits.shape[axis] == 0:
        raise ArgumentError(f"categorical: {logits.spec} has no classes along axis {axis}")
    logits = logits.transpose(*range(axis), *range(axis + 1, logits.ndim), axis)
    shape = (*_shape("categorical", size, logits.shape[:-1]), logits.node.shape[-1])
    # Adding Gumbel noise makes each class the largest with just its probability. Large logits
    # would round the noise away.
    noise = functions.log(-functions.log(_fractions(shape, logits.dtype)))
    return (logits - logits.max(-1, keepdims=True) - noise).argmax(-1)
