"""From a program to a loaded executable, by way of the cache."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, SSAValue

from fluid.dialect.attributes import (
    READERS,
    noted_dim,
    noted_int,
    noted_str,
    to_attribute,
    value_spec,
)
from fluid.dialect.cpus import host_cpu
from fluid.dialect.kernel import CheckOp, KernelOp, StartExchangeOp
from fluid.dialect.signature import Signature, cloned, entry_function, functions
from fluid.options import Options
from fluid.runtime.cache import Entry, cache_key, cached, to_plain
from fluid.runtime.executable import Executable
from fluid.runtime.precomputing import with_constants
from fluid.runtime.slots import Slot, Storages
from fluid.runtime.storage import Storage
from fluid.targets import CpuTarget, Target
from fluid.tracer import Program


def _fingerprint(program: Program) -> str:
    """Covers what the function computes, but no name, so that like models share their code."""
    signature = Signature(entry_function(program.module))
    numbers: dict[SSAValue, int] = {}
    texts: dict[Attribute, str] = {}

    def text(attribute: Attribute) -> str:
        return texts.get(attribute) or texts.setdefault(attribute, str(attribute))

    def number(value: SSAValue) -> int:
        return numbers.setdefault(value, len(numbers))

    facts: list[object] = [[(number(x), value_spec(x)) for x in signature.feeds]]
    for p, storage in zip(signature.persistables, program.persistables.values(), strict=True):
        facts.append((number(p.value), storage.spec, sorted(storage.keeps), storage.is_constant))
        facts.append(p.update and number(p.update))
    for op in signature.block.ops:
        notes = [(name, text(note)) for name, note in (op.properties | op.attributes).items()]
        results = [(number(result), value_spec(result)) for result in op.results]
        facts.append((op.name, list(map(number, op.operands)), notes, results))
    facts.append(list(map(number, signature.fetches)))
    facts.append([(name, text(note)) for name, note in signature.function.attributes.items()])
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _entry(function: FuncOp, numbers: Mapping[str, int], target: Target, folder: Path) -> Entry:
    """Builds a planned function. `numbers` has each persistable's place among the storages."""
    source, library = target.build(function, folder)
    ops = list(function.body.block.ops)
    kernels = [op for op in ops if isinstance(op, KernelOp)]
    library_calls = sum("library" in op.attributes for op in kernels)
    generated = {noted_int(op, "phase") for op in ops if "team" in op.attributes}
    stats = {
        "launches": len(generated) + library_calls,
        "kernels": len(kernels),
        "phases": len({noted_int(op, "phase") for op in kernels}),
        "peak_live_bytes": str(noted_dim(function, "fluid.peak_live_bytes")),
        "scratch_bytes": str(noted_dim(function, "fluid.scratch_bytes")),
    }
    slots = [
        Slot(
            [(numbers[name], at) for name, at in (p.members or {p.name: 0}).items()],
            value_spec(p.value).size,
            p.panel,
        )
        for p in Signature(function).persistables
    ]
    checks = [
        (noted_str(op, "message"), noted_int(op, "subject") if "subject" in op.attributes else None)
        for op in ops
        if isinstance(op, CheckOp)
    ]
    description = {"source": source, "stats": stats, "slots": slots, "checks": checks}
    description["exchanges"] = [
        noted_str(op, "label") for op in ops if isinstance(op, StartExchangeOp)
    ]
    is_split = any("split" in op.attributes for op in kernels)
    return Entry({**description, "is_split": is_split}, library)


def _names(function: FuncOp, note: str) -> tuple[str, ...]:
    listed = function.attributes[note]
    return READERS["tuple[str, ...]"](listed) if listed != to_attribute([]) else ()


def compiled_entry(
    function: FuncOp, storages: Mapping[str, Storage], target: Target, folder: Path
) -> Entry:
    parent = function.parent_op()
    assert isinstance(parent, ModuleOp)
    once = next((other for other in functions(parent) if other is not function), None)
    derived = _names(once, "fluid.gives") if once else ()
    numbers = {name: number for number, name in enumerate(storages)}
    numbers |= {name: len(storages) + number for number, name in enumerate(derived)}
    entry = _entry(function, numbers, target, folder)
    if once:
        built = _entry(once, {}, CpuTarget(host_cpu(), 1), folder)
        entry.description["precomputation"] = {
            "description": built.description,
            "library": base64.b64encode(built.library).decode(),
            "takes": [numbers[name] for name in _names(once, "fluid.takes")],
            "gives": [to_plain(value_spec(value)) for value in Signature(once).fetches],
        }
    return entry


@dataclass(frozen=True)
class Build:
    """The code of a program that is at hand."""

    program: Program
    options: Options
    # What each storage kept when the code was last loaded. It may have settled further since.
    _keeps: dict[str, frozenset[str]] = field(default_factory=dict, init=False)

    def load(self) -> tuple[Executable, Storages]:
        target, storages = self.options.target, self.program.persistables
        self._keeps.update({name: storage.keeps for name, storage in storages.items()})
        key = cache_key(target.compiler(), _fingerprint(self.program), self.options)

        def entry() -> Entry:
            with target.meanwhile():
                return cached(
                    key, lambda folder: compiled_entry(self.planned(), storages, target, folder)
                )

        executable = self.options.load(key, entry)
        return executable, with_constants(executable, list(storages.values()))

    def planned(self) -> FuncOp:
        """A copy of the entry function after every pass, in a module of its own."""
        # A warm start never loads the passes.
        from fluid.transforms.history import run_passes
        from fluid.transforms.pipeline import pipeline

        function = cloned(entry_function(self.program.module))
        signature = Signature(function)
        for persistable in signature.persistables:
            storage = self.program.persistables[persistable.name]
            persistable.keeps = tuple(sorted(self._keeps.get(persistable.name, storage.keeps)))
            persistable.is_constant = storage.is_constant
        signature.write()
        self.options.target.machine().mark(function)
        run_passes(pipeline(self.options.passes), function)
        return function
