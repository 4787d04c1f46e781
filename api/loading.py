"""`fluid.load`: a program as a module, whose ops run again like those of any other."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from fluid import archive, randomness, tape
from fluid.arrays import as_array
from fluid.dialect.errors import ArgumentError
from fluid.dialect.operation import FluidOp
from fluid.dialect.signature import Signature, entry_function
from fluid.dialect.spec import DType
from fluid.dialect.syntax import parse
from fluid.feeds import Feeds
from fluid.nn.module import Module
from fluid.parameter import Buffer, Parameter
from fluid.reading import read_program
from fluid.tensors import Tensor, TensorLike, tensor
from fluid.tracer import Program


class _Graph(Feeds):
    """A program without its storage. Copies go by text, since a copied op would be another op."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _parsed, (str(self.program), self.program.feeds, self.program.fetches)


def _parsed(text: str, feeds: list[str], fetches: list[str]) -> _Graph:
    return _Graph(Program(parse(text), feeds, fetches, {}, {}))


def _converted(name: str, data: TensorLike, dtype: DType) -> Tensor:
    """As for `fluid.compile`, no whole number may change."""
    try:
        is_safe = isinstance(data, Tensor | np.ndarray) and np.can_cast(data.dtype, dtype)
        if is_safe or dtype.kind == "f":
            return tensor(data, dtype)
        if isinstance(data, Tensor) and tape.RECORDER.get():
            raise ArgumentError(f"expected {dtype} data, but found {data.spec}; use astype")
        return tensor(as_array(data, dtype))
    except ArgumentError as error:
        raise ArgumentError(f"argument {name}: {error}") from None


class Loaded(Module):
    """Call it with its feeds, by position or name. It gives a tensor, or a tuple of several."""

    def __init__(self, program: Program) -> None:
        frozen = partial(Parameter, requires_grad=False)
        kinds: dict[str, Any] = {"parameter": Parameter, "frozen": frozen, "buffer": Buffer}
        self.persistables = {
            name: kinds[program.roles[name]](storage.read(), name)
            for name, storage in program.persistables.items()
            if program.roles[name] != "random_state"
        }
        self._feeds = _Graph(replace(program, persistables={}))

    def _own(self) -> Iterator[tuple[str, Module | Parameter]]:
        return ((name.removeprefix("persistables."), member) for name, member in super()._own())

    def forward(self, /, *args: TensorLike, **kwargs: TensorLike) -> Tensor | tuple[Tensor, ...]:
        feeds = self._feeds
        given = {
            name: _converted(name, data, feeds.specs[name].dtype)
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


def load(path: archive.PathLike) -> Loaded:
    """A saved program as a module, which can be called, trained and wrapped like any other."""
    return Loaded(read_program(archive.as_path(path), None))
