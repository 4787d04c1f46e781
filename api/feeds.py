"""Matching a call's arguments to the feeds of a program that already exists."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from fluid import ports
from fluid.dialect.attributes import value_spec
from fluid.dialect.errors import ArgumentError
from fluid.dialect.signature import Signature, cloned, entry_function
from fluid.dialect.sizes import Dim, Size, substitute
from fluid.dialect.spec import Spec
from fluid.tracer import Program


class Feeds:
    def __init__(self, program: Program) -> None:
        self.program = program
        values = Signature(entry_function(program.module)).feeds
        self.specs = dict(zip(program.feeds, map(value_spec, values), strict=True))

    def named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments, in the order of the feeds."""
        return dict(zip(self.specs, ports.named(self.specs, args, kwargs), strict=True))

    def sizes(self, found: Mapping[str, Spec]) -> dict[str, Dim]:
        """Checks the arguments' shapes, and gives the value that they imply for each named size."""

        def mismatch(name: str) -> ArgumentError:
            spec = self.specs[name]
            return ArgumentError(f"argument {name}: expected {spec}, but found {found[name]}")

        sizes: dict[str, Dim] = {}
        for name, spec in self.specs.items():
            if len(found[name].shape) != len(spec.shape):
                raise mismatch(name)
            for dim, actual in zip(spec.shape, found[name].shape, strict=True):
                if isinstance(dim, Size) and str(dim).isidentifier():
                    sizes.setdefault(str(dim), actual)
        for name, spec in self.specs.items():
            expected = tuple(substitute(dim, sizes) for dim in spec.shape)
            if found[name].shape != expected:
                raise mismatch(name)
        return sizes

    def specialized(self, sizes: Mapping[str, Dim]) -> Program:
        if not sizes:
            return self.program
        from fluid.transforms.specialize import specialize

        function = cloned(entry_function(self.program.module))
        specialize(function, sizes)
        return replace(self.program, module=ModuleOp([function]))
