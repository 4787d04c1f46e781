"""A loaded program, and its binding to the storage of its persistables."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fluid.dialect.spec import KEEP_LAYOUT, KEEP_PLACE, Array, Spec
from fluid.runtime.cache import Entry
from fluid.runtime.native import ffi, launcher, load
from fluid.runtime.storage import Storage, allocate

# A storage that has moved this often is wanted in different ways by programs that take turns.
SETTLING_MOVES = 2


class Stats(NamedTuple):
    kernels: int
    phases: int
    arena_bytes: int
    peak_live_bytes: int
    # Of each thread, for packed operands.
    scratch_bytes: int


class Slot(NamedTuple):
    """One state pointer of the entry: a persistable, or several in one buffer."""

    # Each one's number and offset.
    members: list[tuple[int, int]]
    size: int
    panel: int

    def is_met(self, storages: Sequence[Storage]) -> bool:
        first = storages[self.members[0][0]]
        if len(self.members) == 1 and self.size in (first.spec.size, first.buffer.size):
            return first.panel == self.panel
        return (
            first.group is not None
            and first.group.size == self.size
            and all(
                storages[number].group is first.group and storages[number].offset == offset
                for number, offset in self.members
            )
        )

    def meet(self, storages: Sequence[Storage]) -> bool:
        """Moves the storages to suit, unless one has settled otherwise."""
        members = [(storages[number], offset) for number, offset in self.members]
        is_group = len(members) > 1 or (not self.panel and self.size != members[0][0].spec.size)
        for storage, _ in members:
            if storage.moves >= SETTLING_MOVES:
                storage.keeps |= {KEEP_LAYOUT if storage.panel != self.panel else KEEP_PLACE}
        forbidden = KEEP_LAYOUT if self.panel else KEEP_PLACE if is_group else ""
        if any(forbidden in storage.keeps for storage, _ in members):
            return False
        buffer = allocate(self.size, members[0][0].spec.dtype)
        for storage, offset in members:
            if is_group:
                storage.move(buffer[offset : offset + storage.spec.size], 0, buffer, offset)
            else:
                storage.move(buffer, self.panel)
        return True


class Executable:
    def __init__(self, entry: Entry, threads: int) -> None:
        self.library, self.threads = load(entry.library), threads
        # cffi would keep every library mapped for good.
        weakref.finalize(self, ffi().dlclose, self.library).atexit = False
        self.source: str = entry.description["source"]
        self.stats = Stats(*entry.description["stats"])
        self.slots = [Slot(*slot) for slot in entry.description["slots"]]
        # Each check's message, and the number of the feed that it is about.
        self.checks: list[tuple[str, int | None]] = entry.description["checks"]
        size = self.stats.arena_bytes + threads * self.stats.scratch_bytes
        self.workspace = allocate(size, np.dtype(np.uint8))

    def arrange(self, storages: Sequence[Storage]) -> bool:
        """Lays the storages out as the code expects. False means that it must be compiled anew."""
        return all(slot.is_met(storages) or slot.meet(storages) for slot in self.slots)


class Binding:
    """All that the launcher needs for a call. A feed without a spec is a Python float."""

    def __init__(
        self, executable: Executable, feeds: Sequence[Spec | None], fetches: Sequence[Spec]
    ) -> None:
        self.executable, new = executable, ffi().new
        arguments = [
            (id(np.ndarray), id(spec.dtype.type), len(spec.shape), spec.shape)
            if spec
            else (id(float),)
            for spec in (*feeds, *fetches)
        ]
        self._arguments = new("fluid_argument[]", arguments)
        self._pointers = new("void *[]", len(arguments))
        self._state = new("void *[]", len(executable.slots))
        self._buffers: list[Array] = []
        entry = ffi().cast("void *", executable.library.fluid_main)
        counts = len(feeds), len(fetches), executable.threads
        workspace = _address(executable.workspace)
        self.call = new(
            "fluid_call *",
            (entry, *counts, self._arguments, self._pointers, self._state, workspace),
        )
        self.launch = launcher().fluid_launch

    def point_at(self, storages: Sequence[Storage]) -> None:
        buffers = [storages[slot.members[0][0]].buffer for slot in self.executable.slots]
        if list(map(id, buffers)) != list(map(id, self._buffers)):
            self._state[0 : len(buffers)] = list(map(_address, buffers))
            self._buffers = buffers


def _address(array: Array) -> Any:
    return ffi().cast("void *", array.ctypes.data)
