"""Tensors that never change, and the files in which they need no memory until they are read."""

from __future__ import annotations

import functools
import hashlib
import mmap
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BufferedRandom, BufferedReader
from typing import IO, Any, NoReturn
from weakref import WeakValueDictionary

import numpy as np

from fluid.dialect.errors import ArgumentError
from fluid.dialect.spec import Array, DType, Spec, spec_of
from fluid.runtime import cache
from fluid.runtime.cache import from_plain, to_plain
from fluid.runtime.storage import ALIGNMENT, Storage

_PAGE_WORDS, _PAGES_AT_ONCE = 512, 64
_WORTH_EVICTING_BYTES, _EVICTION_SECONDS = 16 << 20, 0.01


def _is_finite(array: Array) -> bool:
    return bool(np.isfinite(array).all())


class Constant(Storage):
    """Nothing writes it, so whatever is computed from it can be kept."""

    def __init__(self, spec: Spec, buffer: Array, panel: int = 0) -> None:
        super().__init__(Spec((0,), spec.dtype))
        self.spec, self.buffer, self.panel = spec, buffer, panel

    @functools.cached_property
    def is_constant(self) -> bool:
        """To the passes, one with an infinity or a NaN is a persistable like any other."""
        return _is_finite(self.on_host())

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.on_host().view(np.uint8).data).hexdigest()

    def shared(self, device: object) -> Constant:
        """An equal one that is already in use on `device`, or else this one."""
        return _known.setdefault((self.digest, self.spec, self.panel, device), self)

    def write(self, array: Array) -> NoReturn:
        raise ArgumentError("a compiled model's weight is constant; use fluid.load to change it")


_known: WeakValueDictionary[object, Constant] = WeakValueDictionary()


def _write_vectors(file: IO[bytes], arrays: Iterable[Array]) -> None:
    """Each starts on a cache line. One more byte follows, since an empty file cannot be mapped."""
    for array in arrays:
        file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        file.write(bytes(-array.nbytes % ALIGNMENT))
    file.write(bytes(1))
    file.flush()


def _map_vectors(file: IO[bytes], vectors: Iterable[tuple[int, DType]]) -> list[Array]:
    """What `_write_vectors` wrote, given the length and type of each."""
    memory, offset, arrays = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), 0, []
    for count, dtype in vectors:
        arrays.append(array := np.ndarray(count, dtype, memory, offset))
        offset += array.nbytes + -array.nbytes % ALIGNMENT
    return arrays


def set_aside(arrays: Sequence[Array]) -> list[Constant]:
    """Copies them to a file without a name, which lasts as long as they do."""
    with cache.cache_folder() as folder, tempfile.TemporaryFile(dir=folder) as file:
        _write_vectors(file, arrays)
        vectors = _map_vectors(file, ((array.size, array.dtype) for array in arrays))
    constants = [Constant(spec_of(a), vector) for a, vector in zip(arrays, vectors, strict=True)]
    for constant, array in zip(constants, arrays, strict=True):
        # Asked later, this would bring the whole file back.
        constant.is_constant = _is_finite(array)
    return constants


def evict(storages: Iterable[Storage]) -> None:
    """Gives back the memory of those that are in a file. They return when they are read."""
    for memory in {id(m): m for s in storages if (m := _mapping(s.buffer))}.values():
        memory.madvise(mmap.MADV_DONTNEED)


@contextmanager
def passing_through(storages: Sequence[Storage]) -> Iterator[None]:
    """For work that reads each of them once. It may be one native call, so a thread evicts them."""
    is_done = threading.Event()

    def keep_evicting() -> None:
        while not is_done.wait(_EVICTION_SECONDS):
            evict(storages)

    if sum(s.spec.nbytes for s in storages if _mapping(s.buffer)) > _WORTH_EVICTING_BYTES:
        # No thread starts once Python is shutting down.
        with suppress(RuntimeError):
            threading.Thread(target=keep_evicting).start()
    try:
        yield
    finally:
        is_done.set()
        evict(storages)


def _mapping(buffer: object) -> mmap.mmap | None:
    base = getattr(buffer, "base", None)
    return base if isinstance(base, mmap.mmap) else None


def remember(constants: Sequence[Constant]) -> object:
    """Keeps them in the cache, in a file named by its contents. Gives what `recall` needs."""
    buffers = [constant.on_host() for constant in constants]
    if sum(buffer.nbytes for buffer in buffers) >= cache.MAX_CONSTANT_BYTES:
        return None
    listed = [(to_plain(c.spec), c.buffer.size, c.panel, c.digest) for c in constants]
    name = hashlib.sha256(repr(listed).encode()).hexdigest() + cache.CONSTANTS_SUFFIX
    with cache.storing(name) as file:
        _write_vectors(file, buffers)
        checksum = _checksum(file)
    evict(constants)
    return name, checksum, listed


def recall(remembered: Any, device: object) -> list[Constant] | None:
    """Maps them, unless their file is absent or damaged."""
    name, checksum, listed = remembered
    specs = [from_plain(spec) for spec, *_ in listed]
    with cache.cache_folder() as folder:
        try:
            with (folder / name).open("rb") as file:
                if _checksum(file) != checksum:
                    return None
                os.utime(file.fileno())
                lengths = zip((n for _, n, *_ in listed), (s.dtype for s in specs), strict=True)
                vectors = _map_vectors(file, lengths)
        except OSError:
            return None
    constants = []
    for spec, vector, (*_, panel, digest) in zip(specs, vectors, listed, strict=True):
        constant = Constant(spec, vector, panel)
        constant.digest = digest
        constants.append(constant.shared(device))
    return constants


def _checksum(file: BufferedRandom | BufferedReader) -> str:
    """Hashes the sum of each page, which finds damage several times faster than hashing it all.

    It reads the file, so that pages which no call needs never count as this process's memory.
    """
    pages, digest = np.empty((_PAGES_AT_ONCE, _PAGE_WORDS), np.uint64), hashlib.sha256()
    flat = pages.reshape(-1).view(np.uint8)
    file.seek(0)
    while count := file.readinto(flat.data):
        flat[count:] = 0
        digest.update(pages.sum(axis=1).tobytes() + count.to_bytes(8))
    return digest.hexdigest()
