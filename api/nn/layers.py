"""Layers, with PyTorch's arguments and initial values."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from fluid.dialect.errors import ArgumentError
from fluid.dialect.spec import F32, axis_index
from fluid.nn import functional
from fluid.nn.module import Module
from fluid.parameter import Parameter, unique_name
from fluid.randomness import generator
from fluid.tensors import Tensor, TensorLike, exact_dtype, tensor

__all__ = [
    "ELU", "GELU", "CrossEntropyLoss", "Flatten", "Hardsigmoid", "Hardswish", "Identity", "L1Loss",
    "LeakyReLU", "Linear", "LogSoftmax", "MSELoss", "ReLU", "ReLU6", "SiLU", "Sigmoid", "Softmax",
    "Softplus", "Tanh",
]  # fmt: skip


class Linear(Module):
    """`x @ weight + bias`. As in Fluid, `weight` is `[in_features, out_features]`."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, dtype: Any = None
    ) -> None:
        sizes, dtype = (in_features, out_features), F32 if dtype is None else exact_dtype(dtype)
        if not all(isinstance(size, int | np.integer) and size >= 0 for size in sizes):
            raise ArgumentError(f"Linear: sizes are whole numbers that are not negative: {sizes}")
        if dtype.kind != "f":
            raise ArgumentError(f"Linear: weights are float32 or float64, not {dtype}")
        self.in_features, self.out_features = in_features, out_features
        name, bound = unique_name("linear"), 1 / math.sqrt(in_features or math.inf)

        def uniform(suffix: str, *shape: int) -> Parameter:
            values = generator().uniform(-bound, bound, shape)
            return Parameter(values.astype(dtype), f"{name}.{suffix}")

        self.weight = uniform("w_0", in_features, out_features)
        self.bias = uniform("b_0", out_features) if bias else None

    def forward(self, x: TensorLike) -> Tensor:
        return functional.linear(x, self.weight, self.bias)


class Flatten(Module):
    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: TensorLike) -> Tensor:
        x = tensor(x)
        start, end = axis_index(self.start_dim, x.ndim), axis_index(self.end_dim, x.ndim) + 1
        if start >= end:
            raise ArgumentError(f"Flatten: start_dim comes after end_dim in {x.spec}")
        return x.reshape(*x.shape[:start], math.prod(x.shape[start:end]), *x.shape[end:])


class _FunctionLayer(Module):
    """A function as a layer. The arguments after its tensors become the layer's attributes."""

    function: ClassVar[Callable[..., Tensor]]
    signature: ClassVar[inspect.Signature]

    def __init_subclass__(cls, function: Callable[..., Tensor] | None = None) -> None:
        if function:
            optional = inspect.signature(function).parameters.values()
            cls.function = function
            cls.signature = inspect.Signature([p for p in optional if p.default is not p.empty])

    def __init__(self, *args: Any, inplace: bool = False, **kwargs: Any) -> None:
        """PyTorch's `inplace` changes nothing: the compiler decides that."""
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            setattr(self, name, value)

    def forward(self, *tensors: TensorLike) -> Tensor:
        return type(self).function(
            *tensors, **{name: getattr(self, name) for name in self.signature.parameters}
        )


class Identity(_FunctionLayer, function=lambda x: tensor(x)): ...


class ReLU(_FunctionLayer, function=functional.relu): ...


class ReLU6(_FunctionLayer, function=functional.relu6): ...


class LeakyReLU(_FunctionLayer, function=functional.leaky_relu): ...


class ELU(_FunctionLayer, function=functional.elu): ...


class GELU(_FunctionLayer, function=functional.gelu): ...


class SiLU(_FunctionLayer, function=functional.silu): ...


class Sigmoid(_FunctionLayer, function=functional.sigmoid): ...


class Tanh(_FunctionLayer, function=functional.tanh): ...


class Softplus(_FunctionLayer, function=functional.softplus): ...


class Hardsigmoid(_FunctionLayer, function=functional.hardsigmoid): ...


class Hardswish(_FunctionLayer, function=functional.hardswish): ...


class Softmax(_FunctionLayer, function=functional.softmax): ...


class LogSoftmax(_FunctionLayer, function=functional.log_softmax): ...


class CrossEntropyLoss(_FunctionLayer, function=functional.cross_entropy): ...


class MSELoss(_FunctionLayer, function=functional.mse_loss): ...


class L1Loss(_FunctionLayer, function=functional.l1_loss): ...
