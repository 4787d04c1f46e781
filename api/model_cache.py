"""What a later process needs to run a model file without importing it.

One cache entry for each path has the digests of the model's files, its inputs and outputs, and a
record of each variant. A record names the entry with its code, and the file with its constants.
"""

from __future__ import annotations

import json
import mmap
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fluid import model_copies
from fluid.dialect.errors import BuildError, FileError
from fluid.dialect.sizes import parse_dim, substitute
from fluid.dialect.spec import Spec
from fluid.importers.contents import is_unchanged
from fluid.importers.files import read_with_contents
from fluid.importers.model import Model, Port
from fluid.naming import Pattern, Shapes
from fluid.options import Options
from fluid.premises import Premises
from fluid.runtime import cache
from fluid.runtime.cache import from_plain, to_plain
from fluid.runtime.constants import Constant, recall, remember
from fluid.runtime.executable import Executable, OnDevice, feed_spec
from fluid.runtime.storage import Storage
from fluid.variant import Convention, Leaf, Variant, outline_of

if TYPE_CHECKING:
    from xdsl.dialects.func import FuncOp

MAX_RECORDS = 32

Ports = Mapping[str, Port]


def _plain_ports(ports: Ports) -> object:
    return {name: (port.shape, port.dtype.name, port.is_static) for name, port in ports.items()}


def _ports(plain: Any) -> Ports:
    return {
        name: Port(shape if shape is None else tuple(shape), np.dtype(dtype), is_static)
        for name, (shape, dtype, is_static) in plain.items()
    }


class _Restored:
    """Code and constants from the cache. `retrace` gives the variant that they came from."""

    def __init__(
        self, executable: Executable, storages: Sequence[Storage], retrace: Callable[[], Variant]
    ) -> None:
        self._executable, self._storages, self._retrace = executable, storages, retrace

    def load(self) -> tuple[Executable, Mapping[int, Storage]]:
        numbers = (slot.members[0][0] for slot in self._executable.slots)
        return self._executable, dict(zip(numbers, self._storages, strict=True))

    def planned(self) -> FuncOp:
        return self._retrace().planned()


class ModelCache:
    def __init__(self, graph: Path, contents: Mapping[str, str], inputs: Ports, outputs: Ports):
        self._key, self.contents, self.inputs, self.outputs = _key(graph), contents, inputs, outputs
        self._graph = graph
        self._copy: mmap.mmap | None = None
        self._records: list[Any] = []
        # For each record in use, its latest variant.
        self._restored: dict[int, Variant] = {}

    @staticmethod
    def open(graph: Path) -> ModelCache | None:
        """What is known of the model, if its files are as they were."""
        entry = cache.lookup(_key(graph))
        if entry is None or not is_unchanged((known := entry.description)["contents"]):
            return None
        ports = _ports(known["inputs"]), _ports(known["outputs"])
        opened = ModelCache(graph, known["contents"], *ports)
        # Code for fixed sizes is a little faster.
        opened._records = sorted(known["records"], key=lambda record: record["is_named"])
        opened._copy = model_copies.held(opened.contents)
        return opened if opened._copy else None

    def model(self) -> Model:
        """As it was when this was opened."""
        with suppress(FileError):
            model, contents = read_with_contents(self._graph)
            if contents == self.contents:
                return model
        with model_copies.unpacked(self._copy) as folder, suppress(FileError):
            model, contents = read_with_contents(folder / self._graph.name)
            if contents and _digests(contents, folder) == _digests(
                self.contents, self._graph.parent
            ):
                return model
        raise FileError(
            f"{self._graph}: the model has changed since fluid.compile, and its copy in the cache "
            "is damaged; compile it again"
        )

    def restore(
        self,
        kind: object,
        shapes: Shapes,
        options: Options,
        retrace: Callable[[Pattern], Variant],
    ) -> Variant | None:
        """`kind` is all that tells calls apart, other than their shapes."""
        key = _record_key(kind, options)
        for index, record in enumerate(self._records):
            if record["key"] != key:
                continue
            dims = tuple(from_plain(spec).shape for _, spec, _ in record["feeds"])
            sizes = Pattern(dims, {}, {}).match(shapes)
            conditions = map(parse_dim, record["conditions"])
            if sizes is None or any(substitute(dim, sizes) < 0 for dim in conditions):
                continue
            pattern = Pattern(dims, sizes, record["typical"])
            known = self._restored.get(index) or _variant(record, pattern, options, retrace)
            if known and (variant := known.resized(sizes)):
                self._restored[index] = variant
                return variant
        return None

    def record(self, kind: object, variant: Variant, options: Options) -> None:
        """Keeps it, unless it has state that changes, or a type that NumPy alone cannot name."""
        # Another package's rules may have changed by the next start, so they must run again.
        if not options.added_passes:
            # A full disk, or a file that has changed, costs only the next start some time.
            with suppress(BuildError, OSError):
                self._record(kind, variant, options)

    def _record(self, kind: object, variant: Variant, options: Options) -> None:
        executable = variant.binding.executable
        storages = [variant.storages[slot.members[0][0]] for slot in executable.slots]
        constants = [storage for storage in storages if isinstance(storage, Constant)]
        kinds = {port.dtype.kind for port in (*self.inputs.values(), *self.outputs.values())}
        if len(constants) < len(storages) or "V" in kinds:
            return
        if not model_copies.keep(self._graph, self.contents) or not (kept := remember(constants)):
            return
        feeds = [
            (label, to_plain(feed_spec(feed)), isinstance(feed, OnDevice))
            for label, feed in variant.feeds.items()
            if feed
        ]
        record = {
            "key": _record_key(kind, options),
            "code": executable.key,
            "constants": kept,
            "feeds": feeds,
            "fetches": list(map(to_plain, variant.results)),
            "is_named": bool(variant.sizes),
            "typical": dict(variant.convention.typical),
            "conditions": list(map(str, variant.convention.conditions)),
        }
        self._store(json.loads(json.dumps(record)))

    def _store(self, record: Any) -> None:
        # Another process may have added records meanwhile.
        entry = cache.lookup(self._key)
        is_alike = entry and entry.description["contents"] == self.contents
        others = entry.description["records"] if entry and is_alike else []
        description = {
            "contents": self.contents,
            "inputs": _plain_ports(self.inputs),
            "outputs": _plain_ports(self.outputs),
            "records": [record, *(other for other in others if other != record)][:MAX_RECORDS],
        }
        cache.store(self._key, cache.Entry(description, b""))


def _digests(contents: Mapping[str, str], folder: Path) -> list[str]:
    return [digest for path, digest in contents.items() if Path(path) != folder]


def _key(graph: Path) -> str:
    return cache.cache_key([], "model", str(graph))


def _record_key(kind: object, options: Options) -> str:
    return cache.cache_key(options.target.compiler(), kind, options)


def _variant(
    record: Any, pattern: Pattern, options: Options, retrace: Callable[[Pattern], Variant]
) -> Variant | None:
    """None if a part of it has been pruned or damaged."""
    if (entry := cache.lookup(record["code"])) is None:
        return None
    executable = options.load(record["code"], lambda: entry)
    if executable.workspace_bytes(pattern.values) < 0:
        return None
    if (constants := recall(record["constants"], executable.device)) is None:
        return None
    feeds: dict[str, Leaf] = {
        label: OnDevice(from_plain(spec)) if is_on_device else from_plain(spec)
        for label, spec, is_on_device in record["feeds"]
    }
    fetches: list[Spec] = list(map(from_plain, record["fetches"]))
    convention = Convention(feeds, outline_of(fetches), fetches, Premises())
    code = _Restored(executable, constants, lambda: retrace(pattern))
    return Variant(code, convention, pattern.values)
