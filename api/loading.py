"""`fluid.load`: a program as a module, whose ops run again like those of any other."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from xdsl.ir import SSAValue

from fluid import archive, randomness, tape
from fluid.compiling import model_graph
from fluid.dialect.operation import FluidOp
from fluid.dialect.signature import Signature, entry_function
from fluid.dialect.syntax import parse
from fluid.feeds import Feeds
from fluid.imported import Imported, converted, variable
from fluid.importers.files import read_model
from fluid.nn.module import Module
from fluid.parameter import Parameter
from fluid.reading import read_program
from fluid.tensors import Tensor, TensorLike
from fluid.tracer import Program


class _Graph(Feeds):
    """A program without its storage. Copies go by text, since a copied op would be another op."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _parsed, (str(self.program), self.program.feeds, self.program.fetches)


def _parsed(text: str, feeds: list[str], fetches: list[str]) -> _Graph:
    return _Graph(Program(parse(text), feeds, fetches, {}, {}))


class Loaded(Module):
    """Call it with its feeds, by position or name. It gives a tensor, or a tuple of several."""

    def __init__(self, program: Program) -> None:
        self.persistables = {
            name: variable(storage.read(), name, program.roles[name])
            for name, storage in program.persistables.items()
            if program.roles[name] != "random_state"
        }
        self._feeds = _Graph(replace(program, persistables={}))

    def _own(self) -> Iterator[tuple[str, Module | Parameter]]:
        return ((name.removeprefix("persistables."), member) for name, member in super()._own())

    def forward(self, /, *args: TensorLike, **kwargs: TensorLike) -> Tensor | tuple[Tensor, ...]:
        feeds = self._feeds
        given = {
            name: converted(name, data, feeds.specs[name].dtype)
            for name, data in feeds.named(args, kwargs).items()
        }
        program = feeds.specialized(feeds.sizes({name: x.spec for name, x in given.items()}))
        signature = Signature(entry_function(program.module))
        variables = {
            p.value: self.persistables.get(p.name, randomness.STATE) for p in signature.persistables
        }
        inputs = dict(zip(signature.feeds, given.values(), strict=True)) | variables
        nodes: dict[SSAValue, tape.Node] = {value: x.node for value, x in inputs.items()}
        for op in signature.block.ops:
            if isinstance(op, FluidOp):
                results = tape.apply(
                    op.definition, [nodes[x] for x in op.operands], op.given_settings
                )
                nodes.update(zip(op.results, results, strict=True))
        for value, update in signature.updated.items():
            variables[value].assign(Tensor(nodes[update]))
        fetches = tuple(Tensor(nodes[value]) for value in signature.fetches)
        return fetches[0] if len(fetches) == 1 else fetches


def load(path: archive.PathLike) -> Loaded | Imported:
    """A saved program, or an ONNX or Paddle model, as a module to call, train or wrap."""
    if graph := model_graph(path):
        return Imported(read_model(graph))
    return Loaded(read_program(archive.as_path(path), None))
