"""Tensors whose value changes: weights, and the state of optimizers."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from fluid import hints
from fluid.arrays import as_array
from fluid.dialect.errors import ArgumentError
from fluid.interrupts import complete
from fluid.recorder import RECORDER
from fluid.runtime.storage import Storage
from fluid.tape import Node, Step
from fluid.tensors import Tensor, TensorLike, apply_ufunc, tensor
from fluid.watched import Watched

_counters: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)


def unique_name(prefix: str) -> str:
    return f"{prefix}_{next(_counters[prefix])}"


def _in_place(name: str) -> Callable[[Parameter, TensorLike], Parameter]:
    def method(self: Parameter, other: TensorLike) -> Parameter:
        self.assign(apply_ufunc(name, self, other))
        return self

    return method


class _Switch(Watched):
    """A flag that a trace which reads it depends on."""

    def __init__(self, is_on: bool) -> None:
        self.is_on = is_on

    def __bool__(self) -> bool:
        self._take_part()
        return self.is_on


class Parameter(Tensor):
    """A variable. Eager code and every compiled function see its current value."""

    # Shared by the parameters that a jitted function last read without updating them. An eager
    # loss that reaches none of them was most likely computed from that function's results.
    forward_pass: object = None

    def __init__(
        self, data: TensorLike | Storage, name: str | None = None, *, requires_grad: bool = True
    ) -> None:
        if not isinstance(name, str | None):
            raise ArgumentError(f"a name is a string, not {name!r}; pass requires_grad by keyword")
        self.storage = data if isinstance(data, Storage) else Storage.holding(as_array(data))
        self.spec = self.storage.spec.checked()
        self.name = name or unique_name("param")
        self._learns = _Switch(bool(requires_grad)) if self._can_learn() else None

    def _can_learn(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def requires_grad(self) -> bool:
        """While false, the parameter is a constant to gradients, and optimizers leave it alone."""
        return bool(self._learns)

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        if self._learns is not None:
            self._learns.is_on = bool(value)
        elif value:
            raise ArgumentError(f"{self.name} cannot have a gradient: only float Parameters do")

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    @property
    def node(self) -> Node:
        if trace := RECORDER.get():
            traced: Node = trace.read(self, self.storage, self.name)
            # Not `stop_gradient`, which would hide a weight from the passes that pack it.
            return traced if self.requires_grad else Node(Step([traced.payload], [traced.spec]))
        return Node.leaf(self.storage.read(), source=self if self.requires_grad else None)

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
                whole = array if shape else np.broadcast_to(array, self.shape)
                self.storage.write(whole.astype(self.dtype, copy=False))

    # As for an array. Otherwise `p -= rate * grad` would only rebind the name.
    __iadd__, __isub__ = _in_place("add"), _in_place("subtract")
    __imul__, __itruediv__ = _in_place("multiply"), _in_place("divide")

    def __setattr__(self, name: str, value: object) -> None:
        # Setting these means something in PyTorch, and would pass here without effect.
        if name in ("data", "grad"):
            raise hints.missing("Parameter", name)
        super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy gets storage of its own, in the plain layout.
        copy = functools.partial(type(self), requires_grad=self.requires_grad)
        return copy, (self.numpy(), self.name)


class Buffer(Parameter):
    """State that is not learned. A module saves it, if `persistent`, but lists it apart."""

    def __init__(
        self, data: TensorLike, name: str | None = None, *, persistent: bool = True
    ) -> None:
        super().__init__(data, name or unique_name("buffer"))
        self.persistent = persistent

    def _can_learn(self) -> bool:
        return False

    _is_computed = False

    def assign(self, value: TensorLike) -> None:
        super().assign(value)
        if not RECORDER.get():
            self._is_computed = isinstance(value, Tensor)

    @property
    def has_changed(self) -> bool:
        """Whether a forward pass has set it: in this trace, or eagerly since `forget_change`."""
        return id(self) in trace.assigned if (trace := RECORDER.get()) else self._is_computed

    def forget_change(self) -> None:
        if not RECORDER.get():
            self._is_computed = False

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), persistent=self.persistent), (self.numpy(), self.name)


def assign_all(changes: Sequence[tuple[Parameter, TensorLike]]) -> None:
    """All or none, even under Ctrl-C. No new value may be one of the variables."""

    def assign() -> None:
        for variable, value in changes:
            variable.assign(value)

    complete(assign)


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
    assign_all([(own[name], array) for name, array in arrays.items()])
