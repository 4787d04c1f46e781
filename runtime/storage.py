"""Where persistables live. Eager code and every compiled function share one record for each."""

from __future__ import annotations

import copy
import os
import threading
from typing import Any, Protocol, TypeAlias

import numpy as np

from fluid.dialect.errors import OutOfMemoryError
from fluid.dialect.spec import KEEP_LAYOUT, KEEP_PLACE, Array, DType, Spec, spec_of

ALIGNMENT = 64

# Held for each native call and each change of state. Calls share workspaces, state and the pool.
LOCK = threading.RLock()
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)

# Replaced whenever something that compiled functions may rely on changes, so that a call needs only
# one comparison to know that nothing did.
EPOCH = [object()]


def invalidate() -> None:
    # A call that has checked its assumptions must not lose this change, nor be upset by it.
    with LOCK:
        EPOCH[0] = object()


def allocate(count: int, dtype: DType) -> Array:
    """Zeros that start on a cache line."""
    try:
        raw = np.zeros(count * dtype.itemsize + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise OutOfMemoryError(f"cannot allocate {count * dtype.itemsize:,} bytes") from None
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + count * dtype.itemsize].view(dtype)


class Remote(Protocol):
    """A vector in a device's memory."""

    @property
    def device(self) -> object: ...
    @property
    def size(self) -> int: ...
    @property
    def address(self) -> Any: ...
    @property
    def is_lost(self) -> bool: ...
    def __getitem__(self, part: slice) -> Remote: ...
    def download(self) -> Array: ...
    def upload(self, array: Array) -> None: ...


Buffer: TypeAlias = Array | Remote


class Storage:
    """A tensor that fluid owns: its buffer, in the device, layout and place last asked for."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.buffer: Buffer = allocate(spec.size, spec.dtype)
        # Columns in each panel; 0 is row-major.
        self.panel = 0
        # The coalesced buffer that holds it, and its offset there.
        self.group: Buffer | None = None
        self.offset = 0
        self.moves = 0
        self.keeps: frozenset[str] = frozenset()

    @property
    def is_constant(self) -> bool:
        return False

    @staticmethod
    def holding(array: Array) -> Storage:
        storage = Storage(spec_of(array))
        storage.write(array)
        return storage

    def _pieces(self, buffer: Array, logical: Array) -> list[tuple[Array, Array]]:
        """Matching views of the buffer and of the tensor."""
        if not self.panel:
            return [(buffer.reshape(logical.shape), logical)]
        panels = buffer.reshape(-1, len(logical), self.panel)
        strips = np.split(logical, range(self.panel, logical.shape[1], self.panel), axis=1)
        return [(p[:, : strip.shape[1]], strip) for p, strip in zip(panels, strips, strict=True)]

    def read(self) -> Array:
        """A copy, since compiled code writes the buffer in place."""
        with LOCK:
            if not isinstance(self.buffer, np.ndarray):
                return self.buffer.download().reshape(self.spec.fixed_shape)
            array = np.empty(self.spec.fixed_shape, self.spec.dtype)
            for stored, logical in self._pieces(self.buffer, array):
                logical[...] = stored
            return array

    def on_host(self) -> Array:
        """Its buffer, or a copy of one that is on a device."""
        return self.buffer if isinstance(self.buffer, np.ndarray) else self.buffer.download()

    def write(self, array: Array) -> None:
        with LOCK:
            if isinstance(self.buffer, np.ndarray):
                for stored, logical in self._pieces(self.buffer, array):
                    stored[...] = logical
            elif self.buffer.is_lost:
                self._settle(array, allocate(self.spec.size, self.spec.dtype), 0, None, 0)
            else:
                self.buffer.upload(array)

    def move(
        self, buffer: Buffer, panel: int = 0, group: Buffer | None = None, offset: int = 0
    ) -> None:
        self._settle(self.read(), buffer, panel, group, offset)

    def _settle(
        self, array: Array, buffer: Buffer, panel: int, group: Buffer | None, offset: int
    ) -> None:
        moved = copy.copy(self)
        moved.buffer, moved.panel, moved.group, moved.offset = buffer, panel, group, offset
        moved.moves += buffer.device == self.buffer.device
        # Even a constant may move.
        Storage.write(moved, array)
        invalidate()
        # All at once, so that an interrupt cannot leave it half moved.
        vars(self).update(vars(moved))


class Borrowed(Storage):
    """The caller's own array, which is read afresh on each call and never written."""

    def __init__(self, array: Array, dtype: DType) -> None:
        self.array = array
        is_direct = array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned
        super().__init__(Spec((0,) if is_direct else array.shape, dtype))
        self.spec = Spec(array.shape, dtype)
        self.buffer = array if is_direct else self.buffer
        self.keeps = frozenset([KEEP_LAYOUT, KEEP_PLACE])

    def read(self) -> Array:
        return np.array(self.array, self.spec.dtype)

    def refresh(self) -> None:
        if self.buffer is not self.array:
            self.write(self.array)
