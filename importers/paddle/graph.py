"""What a Paddle graph file says, in the same terms for both of its formats."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fluid.dialect.spec import DType
from fluid.importers.model import Port

# The names of the variables in each slot. A ProgramDesc names its slots, and PIR numbers them.
Slots: TypeAlias = Mapping[str | int, tuple[str, ...]]

# By their numbers in a ProgramDesc and in a tensor record.
ELEMENTS = {
    0: "bool", 1: "int16", 2: "int32", 3: "int64", 4: "float16", 5: "float32", 6: "float64",
    20: "uint8", 21: "int8", 22: "bfloat16", 23: "complex64", 24: "complex128",
}  # fmt: skip


def dtype_of(element: str) -> DType | None:
    """None for a type that fluid cannot compute with. NumPy lacks bfloat16, so that is widened."""
    if element not in ELEMENTS.values() or element.startswith("complex"):
        return None
    return np.dtype("float32" if element == "bfloat16" else element)


class Variable(NamedTuple):
    """A dense tensor as it is declared. An unknown dimension is negative."""

    element: str
    dims: tuple[int, ...]
    is_saved: bool = False
    # Only PIR records these.
    is_frozen: bool = False
    is_buffer: bool = False

    def __str__(self) -> str:
        return f"{self.element}{list(self.dims)}"

    def port(self, is_static: bool = False) -> Port:
        shape = tuple(None if dim < 0 else dim for dim in self.dims)
        return Port(shape, np.dtype(dtype_of(self.element)), is_static)


@dataclass(frozen=True, eq=False)
class Node:
    kind: str
    # Where to find it: its first result, or its place in the file and its layer.
    place: str
    inputs: Slots
    outputs: Slots
    attributes: Mapping[str, Any]

    def __str__(self) -> str:
        return f"{self.kind} ({self.place})"


@dataclass
class Graph:
    is_pir: bool
    variables: dict[str, Variable] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    # For the name of each input and output, its variable.
    inputs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    # The kinds of the ops inside loops and branches.
    nested: list[str] = field(default_factory=list)

    def fetch(self, outputs: Iterable[tuple[int, str, str]]) -> None:
        """Takes each output's position, name and variable. A variable may be fetched twice."""
        for _, name, variable in sorted(outputs):
            while name in self.outputs:
                name += "_"
            self.outputs[name] = variable
