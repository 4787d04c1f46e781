"""A copy of a model's files in the cache.

A model that started warm has not read its weights. If new shapes need them after the files have
changed or gone, they come from here.
"""

from __future__ import annotations

import hashlib
import mmap
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fluid.importers.contents import is_unchanged
from fluid.runtime import cache

_BUFFER_BYTES = 1 << 20


def _name(contents: Mapping[str, str]) -> str:
    return hashlib.sha256(repr(contents).encode()).hexdigest() + cache.CONSTANTS_SUFFIX


def keep(graph: Path, contents: Mapping[str, str]) -> bool:
    """Whether there is now a copy. It must leave room for the constants that are made from it."""
    import tarfile

    files = list(filter(Path.is_file, map(Path, contents)))
    if 2 * sum(file.stat().st_size for file in files) >= cache.MAX_CONSTANT_BYTES:
        return False
    if held(contents):
        return True
    with cache.storing(_name(contents)) as copy:
        options: Any = {"dereference": True, "copybufsize": _BUFFER_BYTES}
        with tarfile.open(fileobj=copy, mode="w", **options) as archive:
            for file in files:
                archive.add(file, file.relative_to(graph.parent))
        if not is_unchanged(contents):
            raise OSError(f"{graph} changed while it was copied")
    return True


def held(contents: Mapping[str, str]) -> mmap.mmap | None:
    """Mapped but unread, it costs no memory, and lasts even if the cache is cleared."""
    with cache.cache_folder() as folder:
        try:
            with (folder / _name(contents)).open("rb") as file:
                os.utime(file.fileno())
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (OSError, ValueError):
            return None


@contextmanager
def unpacked(copy: Any) -> Iterator[Path]:
    """A folder with as many of the files as are whole. The caller checks their digests."""
    import tarfile

    copy.seek(0)
    with cache.cache_folder() as folder, cache.scratch_folder(folder) as scratch:
        with suppress(tarfile.TarError, ValueError), tarfile.open(fileobj=copy, mode="r:") as files:
            # The cache is trusted with code. Early 3.11 has no keyword for this.
            files.extraction_filter = lambda member, _: member
            files.extractall(scratch)
        copy.madvise(mmap.MADV_DONTNEED)
        yield Path(scratch)
