"""A model's nodes, each matched with its converter."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fluid.dialect.spec import Array, DType
from fluid.importers.onnx.table import STATIC_READERS, Converter


@dataclass(frozen=True)
class Step:
    """An input or output that is left out has the name ""."""

    op: str
    # How messages refer to it.
    label: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    converter: Converter
    attributes: Mapping[str, Any]
    version: int
    # An If's converter picks one of these.
    branches: Sequence[Branch] = ()

    def reads(self) -> Iterator[tuple[str, str]]:
        """Each input that is given, with its converter's annotation."""
        return ((name, self.converter.kind(i)) for i, name in enumerate(self.inputs) if name)

    @property
    def static_inputs(self) -> list[str]:
        return [name for name, kind in self.reads() if kind in STATIC_READERS]

    @property
    def sources(self) -> list[str]:
        """The tensors from whose elements it computes."""
        results = [name for branch in self.branches for name in branch.outputs]
        return [name for name, kind in self.reads() if kind != "Spec"] + results


@dataclass(frozen=True)
class Branch:
    steps: list[Step]
    outputs: Sequence[str]

    def walk(self) -> Iterator[Step]:
        for step in self.steps:
            for branch in step.branches:
                yield from branch.walk()
            yield step


@dataclass(frozen=True)
class Graph:
    body: Branch
    inputs: Sequence[str]
    dtypes: Mapping[str, DType]
    constants: Mapping[str, Array]
    # Those of the constants that the file keeps apart from its nodes.
    initializers: Sequence[str]
    # The tensors whose elements decide a shape.
    static: set[str]
    # The weights that are nothing but batch norms' statistics, which training may update.
    statistics: set[str] = field(default_factory=set)
