"""A loaded program, and its binding to the arguments of a call, on any device."""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from fluid.dialect.sizes import parse_dim, substitute
from fluid.dialect.spec import DType, Spec
from fluid.runtime.cache import Entry
from fluid.runtime.native import load
from fluid.runtime.slots import Slot, Storages
from fluid.runtime.storage import Buffer, invalidate

if TYPE_CHECKING:
    from cffi import FFI

    from fluid.runtime.world import Host, World

# The value of each named size.
Sizes: TypeAlias = Mapping[str, int]

BYTES = np.dtype(np.uint8)


def in_order(sizes: Sizes) -> list[int]:
    return [sizes[name] for name in sorted(sizes)]


class Stats(NamedTuple):
    kernels: int
    phases: int
    arena_bytes: int
    peak_live_bytes: int
    # Of each thread, for packed operands.
    scratch_bytes: int
    # On a GPU, of generated code and of library calls.
    launches: int


class OnDevice(NamedTuple):
    """A feed that is already on the GPU."""

    spec: Spec


def feed_spec(feed: Spec | OnDevice) -> Spec:
    return feed.spec if isinstance(feed, OnDevice) else feed


# None is a Python float.
Feed: TypeAlias = Spec | OnDevice | None


def expected_arguments(feeds: Sequence[Feed], fetches: Sequence[Spec]) -> list[tuple[Any, ...]]:
    """The fields of a `fluid_argument` for each."""
    return [
        (id(np.ndarray), id(each.dtype.type), len(each.shape), each.shape)
        if isinstance(each, Spec)
        else (id(float),)
        for each in (*feeds, *fetches)
    ]


class Executable(ABC):
    # What the `device` of its buffers is.
    device: object = "cpu"
    threads = 1
    # Of its cache entry.
    key = ""

    def __init__(self, entry: Entry, declared: FFI) -> None:
        self.library = load(entry.library, declared)
        # cffi would keep every library mapped for good.
        weakref.finalize(self, declared.dlclose, self.library).atexit = False
        self.source: str = entry.description["source"]
        self._stats: dict[str, Any] = entry.description["stats"]
        self.slots = [Slot(*slot) for slot in entry.description["slots"]]
        # Each check's message, and the number of the feed that it is about.
        self.checks: list[tuple[str, int | None]] = entry.description["checks"]
        # The function that derives constants from other constants, if there is one.
        self.precomputation = entry.description.get("precomputation")
        # The label of each sum over ranks.
        self.exchanges: list[str] = entry.description["exchanges"]
        # One serves all values of the named sizes.
        self.workspace = self.allocate(0, BYTES)

    @abstractmethod
    def allocate(self, count: int, dtype: DType) -> Buffer: ...

    @abstractmethod
    def bind(self, feeds: Sequence[Feed], fetches: Sequence[Spec], sizes: Sizes) -> Binding: ...

    @property
    def ranks(self) -> World | None:
        """The ranks that it exchanges with, if any."""
        if not self.exchanges:
            return None
        from fluid.runtime.world import world

        return world()

    def workspace_bytes(self, sizes: Sizes) -> int:
        """Negative if the code does not hold for these sizes."""
        return int(self.library.fluid_workspace_bytes(in_order(sizes), self.threads))

    def reserve(self, sizes: Sizes) -> None:
        if (needed := self.workspace_bytes(sizes)) > (old := self.workspace.size):
            if old:
                # Bindings point at the old one until they are prepared again.
                invalidate()
                self.workspace = self.allocate(0, BYTES)
            self.workspace = self.allocate(max(needed, old + old // 4), BYTES)

    def stats(self, sizes: Sizes) -> Stats:
        known: dict[str, Any] = self._stats | {
            name: substitute(parse_dim(self._stats[name]), sizes)
            for name in ("peak_live_bytes", "scratch_bytes")
        }
        return Stats(arena_bytes=self.library.fluid_workspace_bytes(in_order(sizes), 0), **known)

    def arrange(self, storages: Storages) -> bool:
        """Lays the storages out as the code expects. False means that it must be compiled anew."""
        return all(
            s.is_met(storages, self.device) or s.meet(storages, self.device, self.allocate)
            for s in self.slots
        )


class Binding:
    """All that a launcher needs: `launch(call, id(values))` runs the program."""

    launch: Any
    call: Any
    host: Host | None = None

    def __init__(self, executable: Executable, declared: FFI, sizes: Sizes) -> None:
        self.executable, self._declared, self.sizes = executable, declared, sizes
        self.state = declared.new("void *[]", len(executable.slots))
        self._sizes = declared.new("int64_t[]", in_order(sizes))
        self._buffers: list[Buffer] | None = None

    def connect(self, ranks: World, blocks: bool = False) -> None:
        from fluid.runtime.world import Host

        self.host = Host(ranks, self.executable.exchanges, blocks)
        self.call.host = self._declared.cast("void *", self.host.address)

    def point_at(self, storages: Storages) -> None:
        self.executable.reserve(self.sizes)
        buffers = [storages[slot.members[0][0]].buffer for slot in self.executable.slots]
        workspace = self.address(self.executable.workspace)
        is_same = self._buffers is not None and [*map(id, buffers)] == [*map(id, self._buffers)]
        if not is_same or workspace != self.call.workspace:
            self._buffers = None
            self.state[0 : len(buffers)] = list(map(self.address, buffers))
            self.call.workspace = workspace
            self.addresses_changed()
            self._buffers = buffers

    def address(self, buffer: Buffer) -> Any:
        return self._declared.cast(
            "void *", buffer.ctypes.data if isinstance(buffer, np.ndarray) else buffer.address
        )

    def addresses_changed(self) -> None:
        """The CPU's launcher reads them on each call."""

    def point_at_arrays(self, values: Sequence[Any]) -> None:
        """For the feeds and results that are on a device."""

    def raise_if_device_failed(self, status: int) -> None:
        """On the CPU, a status is always the number of a check."""
