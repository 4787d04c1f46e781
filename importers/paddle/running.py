"""Applies a graph's ops in a scope."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.spec import Array
from fluid.importers.model import Scope, blaming
from fluid.importers.operations.folding import Folding, folding
from fluid.importers.paddle.graph import Graph, Node
from fluid.importers.paddle.table import Context, converter_for


@dataclass(frozen=True)
class Runner:
    graph: Graph
    weights: tuple[str, ...]
    # Saved tensors that decide a shape, and so cannot change.
    constants: Mapping[str, Array]

    def __call__(self, scope: Scope, inputs: Mapping[str, Value | Array]) -> list[Value]:
        given: dict[str, Value | Array] = {name: scope.weight(name) for name in self.weights}
        given |= {**self.constants, **{self.graph.inputs[name]: x for name, x in inputs.items()}}
        values = {
            name: Folding.unknown(scope, x)
            if isinstance(x, Value)
            else Folding.known(scope, x, x.dtype)
            for name, x in given.items()
        }
        for node in self.graph.nodes:
            with blaming(node):
                self._apply(node, scope, values)
        return [values[name].recorded for name in self.graph.outputs.values()]

    def _apply(self, node: Node, scope: Scope, values: dict[str, Folding]) -> None:
        converter, variables = converter_for(node.kind, self.graph.is_pir), self.graph.variables
        assert converter is not None
        context = Context(scope, node, converter.sources(node), variables, values)
        slots = zip(converter.outputs(node), converter.apply(context), strict=True)
        for names, tensors in slots:
            if names and len(names) != len(tensors):
                raise ArgumentError(f"it gives {len(tensors)} tensors, not {len(names)}")
            for name, tensor in zip(names, tensors, strict=False):
                # Before 2.5, Paddle had no tensors of rank 0.
                if not tensor.rank and name in variables and len(variables[name].dims) == 1:
                    tensor = tensor.reshape((1,))
                values[name] = folding(tensor)
