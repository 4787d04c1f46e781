"""Tensors whose value changes: weights, and the state of optimizers."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from fluid.arrays import as_array
from fluid.dialect.errors import ArgumentError
from fluid.runtime.storage import Storage
from fluid.tape import RECORDER, Node
from fluid.tensors import Tensor, TensorLike, tensor

_counters: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)


def unique_name(prefix: str) -> str:
    return f"{prefix}_{next(_counters[prefix])}"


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

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy gets storage of its own, in the plain layout.
        return type(self), (self.numpy(), self.name)
