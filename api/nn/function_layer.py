"""Layers that are a function and its settings."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from fluid.nn.module import Module
from fluid.tensors import Tensor, TensorLike


class FunctionLayer(Module):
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
