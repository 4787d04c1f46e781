"""Which files an importer has read, and a digest of each, by which the cache knows a model."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from fluid.dialect.errors import FileError, reporting
from fluid.importers.formats import PADDLE

_LFS_POINTER = b"version https://git-lfs"
_contents: ContextVar[dict[str, str] | None] = ContextVar("contents", default=None)


def _digest(path: Path) -> str:
    """Of a file's bytes, or of the names in a folder that could sway Paddle's choice of weights."""
    try:
        if path.is_dir():
            swaying = (*PADDLE.suffixes, "params", "__params__")
            return repr(sorted(name for name in os.listdir(path) if name.endswith(swaying)))
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


def is_unchanged(contents: Mapping[str, str]) -> bool:
    return all(_digest(Path(path)) == digest for path, digest in contents.items())


def check_present(path: Path) -> None:
    """Fails for a file that is missing, or that stands in for one that was never fetched.

    An importer calls this for every file before it reads it, and that is how the cache knows them.
    """
    if (contents := _contents.get()) is not None and str(path.absolute()) not in contents:
        contents[str(path.absolute())] = _digest(path)
    with reporting(path), path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise FileError("this is a Git LFS pointer; fetch the file with `git lfs pull`")


@contextmanager
def noting(*paths: Path) -> Iterator[dict[str, str]]:
    """Gives the digests of `paths`, and adds that of each file that the block reads."""
    contents = {str(path): _digest(path) for path in paths}
    token = _contents.set(contents)
    try:
        yield contents
    finally:
        _contents.reset(token)
