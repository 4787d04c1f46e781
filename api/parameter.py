"""Tensors whose value changes: weights, and the state of optimizers."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from fluid import hints
from fluid.arrays import as_array
from fluid.dialect.errors import ArgumentError
from fluid.runtime.storage import Storage
from fluid.tape import RECORDER, Node
from fluid.tensors import Tensor, TensorLike, apply_ufunc, tensor

_counters: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)


def unique_name(prefix: str) -> str:
    return f"{prefix}_{next(_counters[prefix])}"


def _in_place(name: str) -> Callable[[Parameter, TensorLike], Parameter]:
    def method(self: Parameter, other: TensorLike) -> Parameter:
        self.assign(apply_ufunc(name, self, other))
        return self

    return method


class Parameter(Tensor):
    """A variable. Eager code and every compiled function see its current value."""

    def __init__(self, data: TensorLike, name: str | None = None) -> None:
        self.storage = Storage.holding(as_array(data))
        self.spec = self.storage.spec.checked()
        self.name = name or unique_name("param")

    @property
    def node(self) -> Node:
        if trace := RECORDER.get():
            traced: Node = trace.read(self, self.storage, self.name)
            return traced
        return Node.leaf(self.storage.read(), source=self)

    def assign(self, value: TensorLike) -> None:
        """Sets the value, converted to this parameter's type. In traced code, each call does."""
        shape = value.shape if isinstance(value, Tensor) else np.shape(value)
        if shape not in (self.shape, ()):
            raise ArgumentError(f"cannot assign shape {list(shape)} to {self.name}: {self.spec}")
        if trace := RECORDER.get():
            trace.read(self, self.storage, self.name)
            trace.write(self, tensor(value, self.dtype).node.expand(self.shape))
        else:
            with np.errstate(all="ignore"):
                array = value.node.payload if isinstance(value, Tensor) else as_array(value)
                self.storage.write(
                    np.broadcast_to(array, self.shape).astype(self.dtype, copy=False)
                )

    # As for an array. Otherwise `p -= rate * grad` would only rebind the name.
    __iadd__, __isub__ = _in_place("add"), _in_place("subtract")
    __imul__, __itruediv__ = _in_place("multiply"), _in_place("divide")

    def __setattr__(self, name: str, value: object) -> None:
        # Setting these means something in PyTorch, and would pass here without effect.
        if name in ("data", "grad", "requires_grad"):
            raise hints.missing("Parameter", name)
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy gets storage of its own, in the plain layout.
        return type(self), (self.numpy(), self.name)


def load(own: Mapping[str, Parameter], state: Mapping[str, Any], strict: bool = True) -> None:
    """Sets parameters by name. It checks every name and shape before it changes anything."""
    missing, extra = sorted(own.keys() - state.keys()), sorted(state.keys() - own.keys())
    if missing or (extra and strict):
        raise ArgumentError(f"load_state_dict: missing {missing}, unexpected {extra}")
    arrays = {name: as_array(state[name], p.dtype) for name, p in own.items()}
    for name, array in arrays.items():
        if array.shape != own[name].shape:
            raise ArgumentError(
                f"{name}: expected {own[name].spec}, but found shape {list(array.shape)}"
            )
    for name, array in arrays.items():
        own[name].assign(array)
