"""A `Program` from MLIR text or from a file."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from fluid import archive, randomness
from fluid.arrays import as_array
from fluid.dialect import syntax
from fluid.dialect.attributes import value_spec
from fluid.dialect.errors import ArgumentError, ProgramError, about
from fluid.dialect.signature import Signature, entry_function
from fluid.dialect.spec import Spec, spec_of
from fluid.parameter import Parameter
from fluid.runtime.storage import Storage
from fluid.tracer import ROLES, Program, role_of


def given_persistables(persistables: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(persistables, Mapping | None):
        found = type(persistables).__name__
        raise ArgumentError(f"persistables must be a dict from names to values, not a {found}")
    return dict(persistables or {})


def read_program(source: archive.PathLike, persistables: Mapping[str, Any] | None) -> Program:
    """`persistables` are the values that text lacks, or that replace a saved program's."""
    values = given_persistables(persistables)
    if not isinstance(source, str | os.PathLike):
        raise ArgumentError(
            f"expected MLIR text, a path or a Program, not a {type(source).__name__}"
        )
    name = os.fspath(source)
    if isinstance(source, str) and "{" in source and not os.path.isfile(source):
        return _bound(syntax.parse(source.removeprefix("\ufeff")), values)
    if name.endswith((".fluid", ".safetensors")) or archive.is_archive(source):
        return _saved_program(name, values)
    return _bound(syntax.parse(syntax.read(Path(source)), name), values)


def _saved_program(path: str, replacements: Mapping[str, Any]) -> Program:
    with archive.reading(path, "program") as (contents, tensors):
        try:
            module = syntax.parse(contents["mlir"], "its MLIR")
        except ProgramError as error:
            raise ArgumentError(
                "the program may need a newer fluid, or an op from a module that is not imported: "
                f"{error}"
            ) from None
        roles, values = contents["roles"], {}
        for p in Signature(entry_function(module)).persistables:
            name, spec = f"persistable.{p.name}", value_spec(p.value)
            if roles[p.name] not in ROLES:
                raise ArgumentError(f"tensor {name!r} has the unknown role {roles[p.name]!r}")
            if roles[p.name] != "random_state" and name not in tensors:
                raise ArgumentError(f"the file has no tensor {name!r}")
            if name in tensors and (found := spec_of(tensors[name])) != spec:
                raise ArgumentError(f"tensor {name!r}: expected {spec}, but found {found}")
            values[p.name] = randomness.STATE if roles[p.name] == "random_state" else tensors[name]
    program = _bound(module, {**values, **replacements})
    program.roles |= {name: roles[name] for name in values if name not in replacements}
    return program


def _bound(module: ModuleOp, values: Mapping[str, Any]) -> Program:
    signature = Signature(entry_function(module))
    is_laid_out = any(p.members or p.panel for p in signature.persistables)
    for op in signature.block.ops:
        if is_laid_out or op.dialect_name() == "kernel":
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
    roles = {name: role_of(values[name]) for name in storages}
    return Program(module, feeds, fetches, storages, roles)


def _storage(name: str, spec: Spec, values: Mapping[str, Any]) -> Storage:
    if name not in values:
        raise ArgumentError(
            f"persistable {name!r} needs a value: pass persistables={{{name!r}: array}}"
        )
    value = values[name].storage if isinstance(values[name], Parameter) else values[name]
    with about(f"persistable {name!r}"):
        is_shared = isinstance(value, Storage)
        storage: Storage = value if is_shared else Storage.holding(as_array(value, spec.dtype))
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
