"""From a program to a loaded executable, by way of the cache."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakValueDictionary

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, SSAValue

from fluid.dialect.attributes import noted_dim, noted_int, noted_str, value_spec
from fluid.dialect.errors import ArgumentError
from fluid.dialect.kernel import CheckOp, KernelOp
from fluid.dialect.signature import Signature, entry_function
from fluid.dialect.syntax import context
from fluid.runtime.cache import Entry, cache_key, cached
from fluid.runtime.executable import Executable, Slot
from fluid.targets import Target, target_named
from fluid.tracer import Program
from fluid.transforms.optional import OPTIONAL_PASSES


@dataclass(frozen=True)
class Options:
    target: Target
    passes: tuple[str, ...]

    @staticmethod
    def checked(
        target: str, threads: int | None, precision: str, passes: Sequence[str] | None
    ) -> Options:
        listed = [passes] if isinstance(passes, str) else passes
        chosen = tuple(OPTIONAL_PASSES if listed is None else listed)
        if unknown := [name for name in chosen if name not in OPTIONAL_PASSES]:
            raise ArgumentError(
                f"{unknown[0]!r} is not one of the optional passes: {', '.join(OPTIONAL_PASSES)}"
            )
        return Options(target_named(target, threads, precision), chosen)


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
        facts.append(
            (number(p.value), storage.spec, sorted(storage.keeps), p.update and number(p.update))
        )
    for op in signature.block.ops:
        notes = [(name, text(note)) for name, note in (op.properties | op.attributes).items()]
        results = [(number(result), value_spec(result)) for result in op.results]
        facts.append((op.name, list(map(number, op.operands)), notes, results))
    facts.append(list(map(number, signature.fetches)))
    facts.append([(name, text(note)) for name, note in signature.function.attributes.items()])
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _compile(
    module: ModuleOp, keeps: Mapping[str, frozenset[str]], options: Options, folder: Path
) -> Entry:
    # A warm start never loads the passes.
    from fluid.transforms.pipeline import pipeline

    function = entry_function(module).clone()
    module, ctx, signature = ModuleOp([function]), context(), Signature(function)
    for persistable in signature.persistables:
        persistable.keeps = tuple(sorted(keeps[persistable.name]))
    signature.write()
    options.target.machine().mark(function)
    for each in pipeline(options.passes):
        each.apply(ctx, module)
    source, library = options.target.build(function, folder)

    ops, numbers = list(function.body.block.ops), {name: n for n, name in enumerate(keeps)}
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
    is_split = any("split" in op.attributes for op in kernels)
    return Entry({**description, "is_split": is_split}, library)


_loaded: WeakValueDictionary[str, Executable] = WeakValueDictionary()


def build(program: Program, options: Options) -> Executable:
    key = cache_key(options.target.compiler(), _fingerprint(program), options)
    if (executable := _loaded.get(key)) is None:
        keeps = {name: storage.keeps for name, storage in program.persistables.items()}
        with options.target.meanwhile():
            entry = cached(key, lambda folder: _compile(program.module, keeps, options, folder))
        executable = _loaded[key] = options.target.load(entry)
    return executable
