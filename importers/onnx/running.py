"""Applies a graph's converters, eagerly or in a trace."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from fluid.dialect.definition import Value
from fluid.dialect.ops.scalar import bitwise_and
from fluid.dialect.spec import Array, DType
from fluid.importers.model import Scope, blaming
from fluid.importers.onnx.graph import Branch, Graph, Step
from fluid.importers.onnx.stored import WORKING_DTYPES
from fluid.importers.onnx.table import STATIC_READERS, Node, Statistic
from fluid.importers.operations.folding import Folding, folding


def _narrowed(x: Value, dtype: DType) -> Value:
    """An integer of few bits wraps around as it would in its own type."""
    x = x.astype(WORKING_DTYPES[dtype])
    if dtype.kind not in "iu" or dtype == x.dtype:
        return x
    limits = np.iinfo(dtype)
    if not limits.min:
        return bitwise_and(x, limits.max)
    return bitwise_and(x - limits.min, limits.max - limits.min) + limits.min


class _Run:
    def __init__(self, graph: Graph, scope: Scope, inputs: Mapping[str, Value | Array]) -> None:
        self.graph, self.scope = graph, scope
        self.values = {
            name: Folding.unknown(scope, x) if isinstance(x, Value) else self._known(name, x)
            for name, x in inputs.items()
        }

    def _known(self, name: str, elements: Any) -> Folding:
        return Folding.known(self.scope, elements, WORKING_DTYPES[self.graph.dtypes[name]])

    def value(self, name: str) -> Folding:
        if name not in self.values:
            if name not in self.graph.constants:
                # It is read afresh, since an earlier use may have updated it.
                return Folding.unknown(self.scope, self.scope.weight(name))
            self.values[name] = self._known(name, self.graph.constants[name])
        return self.values[name]

    def _argument(self, name: str, kind: str) -> Any:
        if not name:
            return None
        x = self.value(name)
        if kind == "Statistic":
            return Statistic(x, name if name in self.graph.statistics else None)
        return (
            x.spec if kind == "Spec" else STATIC_READERS[kind](x) if kind in STATIC_READERS else x
        )

    def _apply(self, step: Step) -> None:
        converter, keywords = step.converter, dict(step.attributes)
        arguments = [self._argument(x, converter.kind(i)) for i, x in enumerate(step.inputs)]
        if "node" in converter.parameters:
            dtypes = [self.graph.dtypes.get(name) for name in step.outputs]
            keywords["node"] = Node(self.scope, step.version, dtypes)
        results = converter.function(*arguments, **keywords)
        if step.branches:
            results = self.results(step.branches[results])
        elif converter.outputs == 1:
            results = [results]
        for name, y in zip(step.outputs, results[: len(step.outputs)], strict=True):
            if name:
                y = y if isinstance(y, Value) else self._known(name, y)
                self.values[name] = folding(_narrowed(y, self.graph.dtypes[name]))

    def results(self, branch: Branch) -> list[Folding]:
        for step in branch.steps:
            with blaming(step.label):
                self._apply(step)
        return list(map(self.value, branch.outputs))


def run(graph: Graph, scope: Scope, inputs: Mapping[str, Value | Array]) -> list[Value]:
    return [y.recorded for y in _Run(graph, scope, inputs).results(graph.body)]
