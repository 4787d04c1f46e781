"""How generated code wants its persistables laid out, and moving their storage to suit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

from fluid.dialect.spec import KEEP_LAYOUT, KEEP_PLACE, DType
from fluid.runtime.storage import Buffer, Storage

# A storage that has moved this often is wanted in different ways by programs that take turns.
SETTLING_MOVES = 2

# By the numbers that slots give them.
Storages: TypeAlias = Mapping[int, Storage]


class Slot(NamedTuple):
    """One state pointer of the entry: a persistable, or several in one buffer."""

    # Each one's number and offset.
    members: list[tuple[int, int]]
    size: int
    panel: int

    def is_met(self, storages: Storages, device: object) -> bool:
        first = storages[self.members[0][0]]
        if first.buffer.device != device:
            return False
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

    def meet(
        self, storages: Storages, device: object, allocate: Callable[[int, DType], Buffer]
    ) -> bool:
        """Moves the storages to suit, unless one has settled otherwise."""
        members = [(storages[number], offset) for number, offset in self.members]
        is_group = len(members) > 1 or (not self.panel and self.size != members[0][0].spec.size)
        for storage, _ in members:
            if storage.moves >= SETTLING_MOVES and storage.buffer.device == device:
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
