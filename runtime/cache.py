"""The disk cache. An entry is one file: a checksum, a line of JSON, and a shared library."""

from __future__ import annotations

import fcntl
import functools
import hashlib
import importlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BufferedRandom
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fluid.dialect.errors import BuildError
from fluid.dialect.sizes import parse_dim
from fluid.dialect.spec import Spec
from fluid.runtime.toolchain import compiler_identity

MAX_BYTES = 512 << 20
# Models' constants are bounded apart, so that one large model does not push out all the code.
MAX_CONSTANT_BYTES = 4 << 30
CONSTANTS_SUFFIX = ".constants.entry"
ABANDONED_SECONDS = 24 * 3600
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_COMPILER_PACKAGES = ("", ".dialect", ".transforms", ".codegen", ".runtime", ".importers")


class Entry(NamedTuple):
    description: Any
    library: bytes


def to_plain(spec: Spec) -> object:
    """For an entry's description."""
    return list(map(str, spec.shape)), spec.dtype.name


def from_plain(plain: Any) -> Spec:
    dims, dtype = plain
    return Spec(tuple(map(parse_dim, dims)), np.dtype(dtype))


@contextmanager
def cache_folder() -> Iterator[Path]:
    """The private folder. Any failure to use it is an error that says how to move it."""
    if not (root := os.environ.get("FLUID_CACHE_DIR")):
        from platformdirs import user_cache_dir

        root = user_cache_dir("fluid")
    folder = Path(os.path.expanduser(root)).absolute() / "compiled"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
        # Whoever can write here can run code in this process.
        if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
            raise PermissionError("another user can write to it")
        yield folder
    except OSError as error:
        raise BuildError(
            f"cannot use the cache folder {folder}: {error}. "
            "Set FLUID_CACHE_DIR to a private folder that allows writing and executing."
        ) from None


@functools.cache
def _own_source() -> str:
    """Every start reads it all, and pathlib would make that three times as slow."""
    digest = hashlib.sha256()
    for package in _COMPILER_PACKAGES:
        for folder, below, names in os.walk(importlib.import_module(f"fluid{package}").__path__[0]):
            below[:] = sorted(name for name in below if package and name != "__pycache__")
            for name in sorted(name for name in names if name.endswith((".py", ".h", ".c", ".cu"))):
                with open(f"{folder}/{name}", "rb", buffering=0) as file:
                    digest.update(file.read())
    return digest.hexdigest()


def cache_key(compiler: Sequence[str], *parts: object) -> str:
    """Covers `parts`, fluid's own source, NumPy (which folds constants) and the compiler."""
    everything = (
        parts,
        _own_source(),
        np.__version__,
        os.uname().machine,
        compiler_identity(compiler),
    )
    return hashlib.sha256(repr(everything).encode()).hexdigest()


def _read(path: Path) -> Entry | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    if hashlib.sha256(path.name.encode() + content).digest() != checksum:
        return None
    with suppress(OSError):
        os.utime(path)
    description, _, library = content.partition(b"\n")
    return Entry(json.loads(description), library)


def prune(folder: Path) -> None:
    """Drops the entries that were used longest ago, and what killed compiles left behind."""
    entries = []
    for item in os.scandir(folder):
        with suppress(FileNotFoundError):
            status = item.stat()
            if item.name.endswith(".entry"):
                entries.append((status.st_mtime, status.st_size, item.path))
            elif item.is_dir() and status.st_mtime < time.time() - ABANDONED_SECONDS:
                shutil.rmtree(item.path, ignore_errors=True)
    room = {False: MAX_BYTES, True: MAX_CONSTANT_BYTES}
    for _, size, path in sorted(entries, reverse=True):
        room[kind := path.endswith(CONSTANTS_SUFFIX)] -= size
        if room[kind] < 0:
            Path(path).unlink(missing_ok=True)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The system releases this lock when its holder dies. It only saves building an entry twice."""
    with path.open("ab") as file:
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def scratch_folder(folder: Path) -> tempfile.TemporaryDirectory[str]:
    # NFS keeps a folder for as long as a library that was in it stays loaded.
    return tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True)


def lookup(key: str) -> Entry | None:
    """The entry under `key`, unless it is absent or damaged."""
    with cache_folder() as folder:
        return _read(folder / f"{key}.entry")


@contextmanager
def storing(name: str) -> Iterator[BufferedRandom]:
    """A file that takes this name in the cache once it is whole."""
    with cache_folder() as folder, scratch_folder(folder) as scratch:
        with (fresh := Path(scratch, "entry")).open("w+b") as file:
            yield file
        fresh.chmod(0o600)
        fresh.replace(folder / name)
        prune(folder)


def store(key: str, entry: Entry) -> None:
    content = json.dumps(entry.description).encode() + b"\n" + entry.library
    with storing(name := f"{key}.entry") as file:
        file.write(hashlib.sha256(name.encode() + content).digest() + content)


def cached(key: str, build: Callable[[Path], Entry]) -> Entry:
    """The entry under `key`. If it is absent or damaged, `build` makes it in a scratch folder."""
    with cache_folder() as folder:
        path = folder / f"{key}.entry"
        if entry := _read(path):
            return entry
        with _locked(folder / f"{key[:2]}.lock"), scratch_folder(folder) as scratch:
            if entry := _read(path):
                return entry
            entry = build(Path(scratch))
            store(key, entry)
        return Entry(json.loads(json.dumps(entry.description)), entry.library)
