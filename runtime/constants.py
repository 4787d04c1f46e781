"""Tensors that never change, and the files in which they need no memory until they are read."""

from __future__ import annotations

import functools
import hashlib
import mmap
import tempfile
from collections.abc import Iterable, Sequence
from typing import IO, NoReturn
from weakref import WeakValueDictionary

import numpy as np

from fluid.dialect.errors import ArgumentError
from fluid.dialect.spec import Array, DType, Spec, spec_of
from fluid.runtime.cache import cache_folder
from fluid.runtime.storage import ALIGNMENT, Storage


class Constant(Storage):
    """Nothing writes it, so whatever is computed from it can be kept."""

    def __init__(self, spec: Spec, buffer: Array, panel: int = 0) -> None:
        super().__init__(Spec((0,), spec.dtype))
        self.spec, self.buffer, self.panel = spec, buffer, panel

    @functools.cached_property
    def is_constant(self) -> bool:
        """To the passes, one with an infinity or a NaN is a persistable like any other."""
        return bool(np.isfinite(self.on_host()).all())

    def write(self, array: Array) -> NoReturn:
        raise ArgumentError("a compiled model's weight is constant; use fluid.load to change it")


def write_vectors(file: IO[bytes], arrays: Iterable[Array]) -> None:
    """Each starts on a cache line. One more byte follows, since an empty file cannot be mapped."""
    for array in arrays:
        file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        file.write(bytes(-array.nbytes % ALIGNMENT))
    file.write(bytes(1))
    file.flush()


def map_vectors(file: IO[bytes], vectors: Iterable[tuple[int, DType]]) -> list[Array]:
    """What `write_vectors` wrote, given the length and type of each."""
    memory, offset, arrays = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), 0, []
    for count, dtype in vectors:
        arrays.append(array := np.ndarray(count, dtype, memory, offset))
        offset += array.nbytes + -array.nbytes % ALIGNMENT
    return arrays


def set_aside(arrays: Sequence[Array]) -> list[Constant]:
    """Copies them to a file without a name, which lasts as long as they do."""
    with cache_folder() as folder, tempfile.TemporaryFile(dir=folder) as file:
        write_vectors(file, arrays)
        vectors = map_vectors(file, ((array.size, array.dtype) for array in arrays))
    return [Constant(spec_of(a), vector) for a, vector in zip(arrays, vectors, strict=True)]


def evict(storages: Iterable[Storage]) -> None:
    """Gives back the memory of those that are in a file. They return when they are read."""
    for memory in {id(m): m for s in storages if (m := _mapping(s.buffer))}.values():
        memory.madvise(mmap.MADV_DONTNEED)


def _mapping(buffer: object) -> mmap.mmap | None:
    base = getattr(buffer, "base", None)
    return base if isinstance(base, mmap.mmap) else None


def digest(buffer: Array) -> str:
    return hashlib.sha256(buffer.view(np.uint8).data).hexdigest()


_known: WeakValueDictionary[object, Constant] = WeakValueDictionary()


def shared(constant: Constant, contents: str, device: object) -> Constant:
    """An equal one that is already in use on `device`, or else this one.

    `contents` is the digest of its buffer.
    """
    return _known.setdefault((contents, constant.spec, constant.panel, device), constant)
