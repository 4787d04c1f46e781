"""What is found out about a graph before it runs: what it needs, and whether fluid can run it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from fluid.dialect.errors import FileError
from fluid.dialect.spec import Spec
from fluid.importers.paddle.graph import Graph, Node, dtype_of
from fluid.importers.paddle.table import NEW, Converter, Tensors, converter_for

_NARROW_INTEGERS = ("uint8", "int8", "int16")
# Narrow integers are held in 32 bits. These ops cannot tell, since they only move elements.
_MOVES = {NEW[kind] for kind in ("assign", "concat", "reshape", "slice", "transpose", "unsqueeze")}


def _names(node: Node, side: str) -> list[str]:
    return [name for names in getattr(node, side).values() for name in names]


@dataclass(frozen=True)
class Checked:
    graph: Graph

    def converter(self, node: Node) -> Converter | None:
        return converter_for(node.kind, self.graph.is_pir)

    def _made(self, node: Node) -> set[str]:
        converter = self.converter(node)
        return {n for names in converter.outputs(node) for n in names} if converter else set()

    @cached_property
    def weights(self) -> list[str]:
        """The variables that are read before anything has set them."""
        graph = self.graph
        needed: dict[str, None] = {}
        defined = set(graph.inputs.values())
        for node in graph.nodes:
            needed |= {name: None for name in _names(node, "inputs") if name not in defined}
            defined.update(_names(node, "outputs"))
        return [*needed | {name: None for name in graph.outputs.values() if name not in defined}]

    @cached_property
    def statistics(self) -> set[str]:
        """The running means and variances of batch norms."""
        norms = [node for node in self.graph.nodes if self.converter(node) is NEW["batch_norm"]]
        sources = map(NEW["batch_norm"].sources, norms)
        return {each[name].names[0] for each in sources for name in ("mean", "variance")}

    @cached_property
    def deciders(self) -> dict[str, Node]:
        """The variables whose elements decide a shape, each with a node whose shape that is."""
        found: dict[str, Node] = {}
        for node in reversed(self.graph.nodes):
            if (converter := self.converter(node)) is None:
                continue
            sources = converter.sources(node)
            # A name may be set more than once, and only its last value is needed so far.
            decided = [found.pop(name) for name in self._made(node) if name in found]
            for parameter in converter.parameters:
                source = sources.get(parameter.name)
                passes_on = decided and parameter.annotation is not Spec
                if isinstance(source, Tensors) and (parameter.decides_shape or passes_on):
                    found |= dict.fromkeys(source.names, decided[0] if passes_on else node)
        return found

    def _objections(self) -> Iterator[tuple[Node, str]]:
        graph = self.graph
        read = {*graph.outputs.values(), *(n for x in graph.nodes for n in _names(x, "inputs"))}
        for node in graph.nodes:
            if (converter := self.converter(node)) is None:
                yield node, ""
                continue
            yield from ((node, each) for each in converter.objections(node, graph.is_pir))
            made = self._made(node)
            for slot, names in node.outputs.items():
                if any(n in read and n not in made and n not in self._state for n in names):
                    yield node, f"with its result {slot} in use"
            if not made.isdisjoint(self._state):
                yield node, "that changes a weight"
            for element in {graph.variables[n].element for n in made if n in graph.variables}:
                is_narrow = element in _NARROW_INTEGERS and converter not in _MOVES
                if dtype_of(element) is None or is_narrow:
                    yield node, f"on {element}"
        for name in graph.inputs.values():
            # A few numbers can specialise the program, but an image cannot.
            if name in self.deciders and len(graph.variables[name].dims) > 1:
                yield self.deciders[name], "with a shape that depends on the data"

    @cached_property
    def _state(self) -> set[str]:
        return set(self.weights)

    def refuse_unsupported(self) -> None:
        graph = self.graph
        places: defaultdict[str, list[str]] = defaultdict(list)
        for node, objection in self._objections():
            places[f"{node.kind} {objection}".strip()].append(node.place)
        for kind in graph.nested:
            if converter_for(kind, graph.is_pir) is None:
                places[kind].append("a nested block")
        if places:
            lines = [
                f"\n  {what}: {at[0]}" + (f", and {len(at) - 1} more" if at[1:] else "")
                for what, at in places.items()
            ]
            raise FileError(f"fluid does not support these ops:{''.join(lines)}")

    def check_boundary(self) -> None:
        graph = self.graph
        if not graph.outputs:
            raise FileError("the graph has no outputs; save it as an inference model")
        for name in (*graph.inputs.values(), *graph.outputs.values(), *self.weights):
            if name not in graph.variables:
                raise FileError(f"the graph is corrupt: {name!r} is not declared as a dense tensor")
            if dtype_of(element := graph.variables[name].element) is None:
                raise FileError(f"{name!r} holds {element}, which fluid does not support")
        if unset := [name for name in self.weights if not graph.variables[name].is_saved]:
            raise FileError(f"the graph is corrupt: nothing gives {unset[0]!r} a value")
