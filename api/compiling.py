"""`fluid.compile`: a program that already exists, as text, a file or a trace."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from fluid.arrays import as_array, as_feed
from fluid.assumptions import Assumptions
from fluid.building import Options
from fluid.dialect import syntax
from fluid.dialect.attributes import value_spec
from fluid.dialect.errors import ArgumentError, TraceError
from fluid.dialect.signature import Signature, entry_function
from fluid.dialect.sizes import Size
from fluid.dialect.spec import Array, Spec
from fluid.native_function import NativeFunction
from fluid.parameter import Parameter
from fluid.runtime.storage import LOCK, Storage
from fluid.tape import RECORDER
from fluid.tracer import Program
from fluid.variant import Leaf, Variant


def _storage(name: str, spec: Spec, values: Mapping[str, Any]) -> Storage:
    if name not in values:
        raise ArgumentError(
            f"persistable {name!r} needs a value: pass persistables={{{name!r}: array}}"
        )
    value = values[name].storage if isinstance(values[name], Parameter) else values[name]
    try:
        is_shared = isinstance(value, Storage)
        storage: Storage = value if is_shared else Storage.holding(as_array(value, spec.dtype))
    except ArgumentError as error:
        raise ArgumentError(f"persistable {name!r}: {error}") from None
    if storage.spec != spec:
        raise ArgumentError(f"persistable {name!r}: expected {spec}, but found {storage.spec}")
    return storage


def _names(values: Sequence[SSAValue], prefix: str) -> list[str]:
    """A value without a name goes by its position, unless another has taken that name."""
    names = [value.name_hint or "" for value in values]
    for index in [index for index, name in enumerate(names) if not name]:
        name = f"{prefix}{index}"
        while name in names:
            name += "_"
        names[index] = name
    return names


def _read_program(source: str | os.PathLike[str], values: Mapping[str, Any]) -> Program:
    if isinstance(source, str) and "{" in source and not os.path.isfile(source):
        module = syntax.parse(source.removeprefix("\ufeff"))
    else:
        module = syntax.parse(syntax.read(Path(source)), os.fspath(source))
    signature = Signature(entry_function(module))
    for op in signature.block.ops:
        if op.dialect_name() == "kernel" or any(
            p.members or p.panel for p in signature.persistables
        ):
            with syntax.blaming(op):
                raise ArgumentError("this program is already lowered; compile its fluid form")
    storages = {
        p.name: _storage(p.name, value_spec(p.value), values) for p in signature.persistables
    }
    if unknown := values.keys() - storages.keys():
        raise ArgumentError(f"the program has no persistable {min(unknown)!r}")
    if len(set(map(id, storages.values()))) < len(storages):
        raise ArgumentError("one Parameter is given for two persistables")
    feeds, fetches = _names(signature.feeds, "arg"), _names(signature.fetches, "result")
    return Program(module, feeds, fetches, storages)


class Compiled(NativeFunction):
    """Call it with its feeds, by position or name. It gives an array, or a tuple of several."""

    def __init__(self, program: Program, options: Options) -> None:
        super().__init__(options)
        self.program = program
        feeds = Signature(entry_function(program.module)).feeds
        self._specs = dict(zip(program.feeds, map(value_spec, feeds), strict=True))
        if not any(isinstance(dim, Size) for spec in self._specs.values() for dim in spec.shape):
            with LOCK:
                self._latest = self._variant(dict(self._specs), {})
            self._variants[tuple(self._specs.values())] = [self._latest]

    @property
    def persistables(self) -> dict[str, Array]:
        """A copy of each persistable's current value."""
        return {name: storage.read() for name, storage in self.program.persistables.items()}

    def _dispatch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if RECORDER.get():
            raise TraceError("a compiled program cannot be called from traced code")
        given = dict(zip(self._specs, args, strict=False))
        if (
            len(args) + len(kwargs) != len(self._specs)
            or (given | kwargs).keys() != self._specs.keys()
        ):
            found = ", ".join([f"{len(args)} by position", *kwargs])
            raise ArgumentError(
                f"expected the arguments ({', '.join(self._specs)}), but got {found}"
            )
        sizes: dict[str, int] = {}
        feeds = {name: self._convert(name, (given | kwargs)[name], sizes) for name in self._specs}
        for name, (_, _, actual) in feeds.items():
            spec = self._specs[name]
            if actual.shape != tuple(
                d.substitute(sizes) if isinstance(d, Size) else d for d in spec.shape
            ):
                raise ArgumentError(f"argument {name}: expected {spec}, but found {actual}")
        leaves = {name: leaf for name, (_, leaf, _) in feeds.items()}
        values = [value for value, _, _ in feeds.values()]
        return self._call_variant(
            tuple(leaves.values()), values, lambda: self._variant(leaves, sizes), True
        )

    def _convert(self, name: str, data: Any, sizes: dict[str, int]) -> tuple[Any, Leaf, Spec]:
        spec = self._specs[name]
        try:
            value, leaf = as_feed(data, self.options.target.is_gpu, spec.dtype)
        except ArgumentError as error:
            raise ArgumentError(f"argument {name}: {error}") from None
        found = leaf if isinstance(leaf, Spec) else leaf.spec
        if len(found.shape) != len(spec.shape):
            raise ArgumentError(f"argument {name}: expected {spec}, but found {found}")
        for dim, actual in zip(spec.shape, found.fixed_shape, strict=True):
            if isinstance(dim, Size) and str(dim).isidentifier():
                sizes.setdefault(str(dim), actual)
        return value, leaf, found

    def _variant(self, feeds: dict[str, Leaf], sizes: dict[str, int]) -> Variant:
        program = self.program
        if sizes:
            from fluid.transforms.specialize import specialize

            function = entry_function(program.module).clone()
            specialize(function, sizes)
            program = replace(program, module=ModuleOp([function]))
        fetches = list(map(value_spec, Signature(entry_function(program.module)).fetches))
        outline = (
            None if len(fetches) == 1 else (tuple, tuple((i, None) for i in range(len(fetches))))
        )
        return Variant(program, self.options, feeds, (outline, fetches), Assumptions([], []))


def compile(
    source: Program | str | os.PathLike[str],
    target: str = "cpu",
    threads: int | None = None,
    precision: str = "f32",
    passes: Sequence[str] | None = None,
    persistables: Mapping[str, Any] | None = None,
) -> Compiled:
    """Compiles MLIR text, an `.mlir` file or a traced `Program`.

    Text holds no weights: `persistables` gives each an array to copy, or a Parameter to share.
    """
    options = Options.checked(target, threads, precision, passes)
    if not isinstance(persistables, Mapping | None):
        found = type(persistables).__name__
        raise ArgumentError(f"persistables must be a dict from names to values, not a {found}")
    if isinstance(source, Program):
        if persistables:
            raise ArgumentError("a traced Program already has its persistables")
        return Compiled(source, options)
    if not isinstance(source, str | os.PathLike):
        raise ArgumentError(
            f"expected MLIR text, a path or a Program, not a {type(source).__name__}"
        )
    return Compiled(_read_program(source, persistables or {}), options)
