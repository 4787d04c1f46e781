"""The linear layer, and layers that only rearrange."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fluid import ufuncs
from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.linear import mul
from fluid.dialect.spec import F32, DType, axis_index
from fluid.nn.function_layer import FunctionLayer
from fluid.nn.module import Module
from fluid.parameter import Parameter, unique_name
from fluid.randomness import generator
from fluid.tensors import Tensor, TensorLike, exact_dtype, promote, tensor

__all__ = ["Flatten", "Identity", "Linear", "linear"]


def weight_dtype(layer: Module, dtype: Any, *sizes: int) -> DType:
    """Checks the sizes and the type that a layer was given for its weights."""
    name, found = type(layer).__name__, F32 if dtype is None else exact_dtype(dtype)
    if not all(isinstance(size, int | np.integer) and size >= 0 for size in sizes):
        raise ArgumentError(f"{name}: sizes are whole numbers that are not negative: {sizes}")
    if found.kind != "f":
        raise ArgumentError(f"{name}: weights are float32 or float64, not {found}")
    return found


def initializer(prefix: str, fan_in: int, dtype: DType) -> Callable[..., Parameter]:
    """Makes one layer's parameters, from a suffix and a shape, with PyTorch's default values."""
    name, bound = unique_name(prefix), 1 / math.sqrt(fan_in or math.inf)

    def uniform(suffix: str, *shape: int) -> Parameter:
        values = generator().uniform(-bound, bound, shape)
        return Parameter(values.astype(dtype), f"{name}.{suffix}")

    return uniform


def linear(x: TensorLike, weight: TensorLike, bias: TensorLike | None = None) -> Tensor:
    """`x @ weight + bias` in the weight's float type. As in Fluid, the weight is `[in, out]`."""
    (w,) = promote([weight], ufuncs.floating)
    inputs = tensor(x).node.astype(w.dtype)
    rows = inputs.reshape((1, *inputs.shape)) if inputs.rank <= 1 else inputs
    y: Value = mul(rows, w, x_num_col_dims=rows.rank - 1)
    y = y if bias is None else y + tensor(bias).node.astype(w.dtype)
    return Tensor(y.reshape(y.shape[1:]) if inputs.rank == 1 else y)


class Linear(Module):
    """`x @ weight + bias`. As in Fluid, `weight` is `[in_features, out_features]`."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, dtype: Any = None
    ) -> None:
        dtype = weight_dtype(self, dtype, in_features, out_features)
        self.in_features, self.out_features = in_features, out_features
        uniform = initializer("linear", in_features, dtype)
        self.weight = uniform("w_0", in_features, out_features)
        self.bias = uniform("b_0", out_features) if bias else None

    def forward(self, x: TensorLike) -> Tensor:
        return linear(x, self.weight, self.bias)


class Flatten(Module):
    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: TensorLike) -> Tensor:
        x = tensor(x)
        start, end = axis_index(self.start_dim, x.ndim), axis_index(self.end_dim, x.ndim) + 1
        if start >= end:
            raise ArgumentError(f"Flatten: start_dim comes after end_dim in {x.spec}")
        return x.reshape(*x.shape[:start], math.prod(x.shape[start:end]), *x.shape[end:])


class Identity(FunctionLayer, function=lambda x: tensor(x)): ...
