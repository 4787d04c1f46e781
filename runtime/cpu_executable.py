"""A program loaded for the CPU, and how its launcher is called."""

from __future__ import annotations

from collections.abc import Sequence

from fluid.dialect.spec import DType, Spec
from fluid.runtime.cache import Entry
from fluid.runtime.executable import Binding, Executable, Feed, Sizes, expected_arguments
from fluid.runtime.native import ffi, launcher
from fluid.runtime.storage import Buffer, allocate


class CpuExecutable(Executable):
    def __init__(self, entry: Entry, threads: int) -> None:
        super().__init__(entry, ffi())
        self.threads = threads if entry.description["is_split"] else 1

    def allocate(self, count: int, dtype: DType) -> Buffer:
        return allocate(count, dtype)

    def bind(self, feeds: Sequence[Feed], fetches: Sequence[Spec], sizes: Sizes) -> Binding:
        return CpuBinding(self, feeds, fetches, sizes)


class CpuBinding(Binding):
    def __init__(
        self,
        executable: CpuExecutable,
        feeds: Sequence[Feed],
        fetches: Sequence[Spec],
        sizes: Sizes,
    ) -> None:
        super().__init__(executable, ffi(), sizes)
        self._arguments = ffi().new("fluid_argument[]", expected_arguments(feeds, fetches))
        self._pointers = ffi().new("void *[]", len(self._arguments))
        entry = ffi().cast("void *", executable.library.fluid_main)
        counts = len(feeds), len(fetches), executable.threads
        arrays = self._arguments, self._pointers, self.state, ffi().NULL, self._sizes
        self.call = ffi().new("fluid_call *", (entry, *counts, *arrays))
        self.launch = launcher().fluid_launch
        if ranks := executable.ranks:
            self.connect(ranks)
