"""Activations, as functions and as layers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fluid import ufuncs
from fluid.dialect.definition import Definition
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops import activations
from fluid.dialect.ops.scalar import tanh as _tanh
from fluid.nn.function_layer import FunctionLayer
from fluid.nn.layers import weight_dtype
from fluid.nn.module import Module
from fluid.parameter import Parameter, unique_name
from fluid.tensors import Tensor, TensorLike, promote, tensor

__all__ = [
    "ELU", "GELU", "SELU", "Hardsigmoid", "Hardswish", "Hardtanh", "LeakyReLU", "LogSigmoid",
    "LogSoftmax", "Mish", "PReLU", "ReLU", "ReLU6", "SiLU", "Sigmoid", "Softmax", "Softplus",
    "Softsign", "Tanh", "elu", "gelu", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu",
    "log_softmax", "logsigmoid", "mish", "prelu", "relu", "relu6", "selu", "sigmoid", "silu",
    "softmax", "softplus", "softsign", "tanh",
]  # fmt: skip


def _in_floats(op: Definition, x: TensorLike, **settings: Any) -> Tensor:
    return Tensor(op(*promote([x], ufuncs.floating), **settings))


def _activation(op: Definition, **settings: Any) -> Callable[[TensorLike], Tensor]:
    def function(x: TensorLike) -> Tensor:
        return _in_floats(op, x, **settings)

    function.__name__ = function.__qualname__ = op.name.replace("_", "")
    return function


sigmoid, tanh, silu = map(_activation, (activations.sigmoid, _tanh, activations.silu))
relu6, softplus, hardswish = map(
    _activation, (activations.relu6, activations.softplus, activations.hard_swish)
)
mish, selu = map(_activation, (activations.mish, activations.selu))
logsigmoid = _activation(activations.logsigmoid)
hardsigmoid = _activation(activations.hard_sigmoid, slope=1 / 6)


def relu(x: TensorLike) -> Tensor:
    return Tensor(activations.relu(*promote([x], ufuncs.numeric)))


def leaky_relu(x: TensorLike, negative_slope: float = 0.01) -> Tensor:
    return _in_floats(activations.leaky_relu, x, alpha=float(negative_slope))


def prelu(x: TensorLike, weight: TensorLike) -> Tensor:
    """`weight` is the slope below zero: one in all, or one for each channel along axis 1."""
    (slopes,) = promote([weight], ufuncs.floating)
    inputs, count = tensor(x).node.astype(slopes.dtype), slopes.spec.size
    if slopes.rank > 1 or (count != 1 and inputs.shape[1:2] != (count,)):
        raise ArgumentError(
            f"prelu: expected one slope, or one per channel of {inputs.spec}, not {slopes.spec}"
        )
    shape = () if count == 1 else (count, *(1,) * (inputs.rank - 2))
    return Tensor(activations.prelu(inputs, slopes.reshape(shape)))


def hardtanh(x: TensorLike, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    if not min_val <= max_val:
        raise ArgumentError(f"hardtanh: min_val, {min_val}, is above max_val, {max_val}")
    return _in_floats(activations.brelu, x, t_min=float(min_val), t_max=float(max_val))


def softsign(x: TensorLike) -> Tensor:
    x = Tensor(*promote([x], ufuncs.floating))
    return x / (1 + abs(x))


def elu(x: TensorLike, alpha: float = 1.0) -> Tensor:
    return _in_floats(activations.elu, x, alpha=float(alpha))


def gelu(x: TensorLike, approximate: str = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f"gelu: approximate is 'none' or 'tanh', not {approximate!r}")
    return _in_floats(activations.gelu, x, approximate=approximate == "tanh")


def softmax(x: TensorLike, dim: int = -1, *, axis: int | None = None) -> Tensor:
    """Takes PyTorch's `dim` or NumPy's `axis`."""
    return _in_floats(activations.softmax, x, axis=operator.index(dim if axis is None else axis))


def log_softmax(x: TensorLike, dim: int = -1, *, axis: int | None = None) -> Tensor:
    return _in_floats(
        activations.log_softmax, x, axis=operator.index(dim if axis is None else axis)
    )


class PReLU(Module):
    def __init__(self, num_parameters: int = 1, init: float = 0.25, dtype: Any = None) -> None:
        dtype = weight_dtype(self, dtype, num_parameters)
        self.num_parameters = num_parameters
        self.weight = Parameter(np.full(num_parameters, init, dtype), f"{unique_name('prelu')}.w_0")

    def forward(self, x: TensorLike) -> Tensor:
        return prelu(x, self.weight)


class ReLU(FunctionLayer, function=relu): ...


class ReLU6(FunctionLayer, function=relu6): ...


class LeakyReLU(FunctionLayer, function=leaky_relu): ...


class ELU(FunctionLayer, function=elu): ...


class GELU(FunctionLayer, function=gelu): ...


class SiLU(FunctionLayer, function=silu): ...


class Sigmoid(FunctionLayer, function=sigmoid): ...


class Tanh(FunctionLayer, function=tanh): ...


class Softplus(FunctionLayer, function=softplus): ...


class Hardsigmoid(FunctionLayer, function=hardsigmoid): ...


class Hardswish(FunctionLayer, function=hardswish): ...


class Softmax(FunctionLayer, function=softmax): ...


class LogSoftmax(FunctionLayer, function=log_softmax): ...


class Hardtanh(FunctionLayer, function=hardtanh): ...


class LogSigmoid(FunctionLayer, function=logsigmoid): ...


class Mish(FunctionLayer, function=mish): ...


class SELU(FunctionLayer, function=selu): ...


class Softsign(FunctionLayer, function=softsign): ...
