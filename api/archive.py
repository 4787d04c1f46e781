"""The safetensors file that holds a checkpoint or a program. `docs/saving.md` describes it."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import numpy as np

from fluid.dialect.errors import ArgumentError, FileError, reporting
from fluid.dialect.spec import Array, Spec
from fluid.importers.model import MISFITS

PathLike: TypeAlias = str | os.PathLike[str]

# Raise one when an earlier release would misread what this one writes, and keep reading the old.
VERSIONS = {"checkpoint": 1, "program": 1, "state": 1}
_READERS = {
    "checkpoint": "fluid.load_checkpoint",
    "program": "fluid.load or fluid.compile",
    "state": "fluid.load_state",
}
_KEY = "fluid"
# A safetensors file opens with the length of its JSON header, in this many bytes.
_LENGTH_BYTES = 8


class Archive(NamedTuple):
    contents: Any
    tensors: dict[str, Array]


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"expected a path, not a {type(path).__name__}")
    return Path(path)


def is_archive(path: PathLike) -> bool:
    """Whatever its suffix: a header's length ends in zero bytes, which no text has in a row."""
    # Looking into a pipe would consume it.
    if not os.path.isfile(path := as_path(path)):
        return False
    with suppress(OSError), open(path, "rb") as file:
        return b"\0\0\0\0{" in file.read(_LENGTH_BYTES + 1)
    return False


def _checksum(array: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)


def _text_checksum(contents: Any) -> int:
    return zlib.crc32(json.dumps(contents).encode())


def write(path: PathLike, kind: str, contents: Any, tensors: Mapping[str, Array]) -> None:
    from safetensors.numpy import save

    checksums = {
        "contents": _text_checksum(contents),
        "tensors": {name: _checksum(array) for name, array in tensors.items()},
    }
    notes = {"format": kind, "version": VERSIONS[kind], "contents": contents, "crc32": checksums}
    # The library copies an array's memory without regard to its strides.
    dense = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    # One key, since the library lists several in a different order each time.
    replace_file(path, save(dense, {_KEY: json.dumps(notes)}))


def replace_file(path: PathLike, data: bytes) -> None:
    try:
        # Through a link, not over it.
        with replacing(Path(os.path.realpath(as_path(path)))) as file:
            file.write(data)
    except OSError as error:
        raise FileError(f"{path}: cannot write: {error.strerror or error}") from error


def header(kind: str, contents: Any, specs: Mapping[str, Spec]) -> bytes:
    """For a file whose tensors other code will append, in this order. The library sorts them."""
    notes = {"format": kind, "version": VERSIONS[kind], "contents": contents}
    entries: dict[str, object] = {"__metadata__": {_KEY: json.dumps(notes)}}
    end = 0
    for name, (shape, dtype) in specs.items():
        code = "BOOL" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.itemsize}"
        offsets = [end, end := end + specs[name].nbytes]
        entries[name] = {"dtype": code, "shape": shape, "data_offsets": offsets}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text


def _remove_abandoned(files: Iterable[Path]) -> None:
    """What killed writers left. A living one holds a lock from before its first byte."""
    for path in files:
        with suppress(OSError), open(path, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if file.read(1):
                path.unlink()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """After a crash or a power cut, `path` is whole: either the old file or the new one."""
    if path.exists() and not path.is_file():
        raise OSError("it is a folder" if path.is_dir() else "it is not a regular file")
    # Not `tempfile`, whose files only their owner may read.
    prefix = f".fluid-{zlib.crc32(os.fsencode(path.name)):08x}-"
    _remove_abandoned(path.parent.glob(f"{prefix}*.tmp"))
    fresh = path.with_name(f"{prefix}{os.urandom(8).hex()}.tmp")
    try:
        with open(fresh, "xb") as file:
            with suppress(OSError):
                shutil.copymode(path, fresh)
            with suppress(OSError):  # Some network file systems have no locks.
                fcntl.flock(file, fcntl.LOCK_EX)
            yield file
            file.flush()
            os.fsync(file.fileno())
            fresh.replace(path)
    finally:
        fresh.unlink(missing_ok=True)
    # This makes the new name last too. Some file systems cannot sync a folder.
    with suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextmanager
def reading(path: PathLike, kind: str) -> Iterator[Archive]:
    """The checked file. What the block finds wrong with it is reported under the file's name."""
    resolved = as_path(path)
    try:
        with reporting(path):
            yield _read(resolved, kind)
    except MISFITS as error:
        raise FileError(f"{path}: the {kind}'s description is malformed: {error!r}") from error


def _read(path: Path, kind: str) -> Archive:
    from safetensors import SafetensorError
    from safetensors.numpy import load

    # In one piece, so that a save from another process cannot come between header and tensors.
    with path.open("rb") as file:
        _check_opening(file.peek())
        data = file.read()
    notes = _notes(_header(data), kind)
    try:
        tensors = load(data)
    except SafetensorError as error:
        raise FileError(f"the file is damaged: {error}") from None
    if checksums := notes.get("crc32"):
        if _text_checksum(notes["contents"]) != checksums["contents"]:
            raise FileError("the file's description is damaged: its checksum differs")
        for name, expected in checksums["tensors"].items():
            if name in tensors and _checksum(tensors[name]) != expected:
                raise FileError(f"tensor {name!r} is damaged: its checksum differs")
    return Archive(notes["contents"], tensors)


def _check_opening(data: bytes) -> None:
    if data.startswith(b"version https://git-lfs"):
        raise FileError("this is a Git LFS pointer; fetch the file with `git lfs pull`")
    if len(data) > _LENGTH_BYTES and data[_LENGTH_BYTES] != ord("{"):
        raise FileError("this is not a safetensors file")


def _header(data: bytes) -> dict[str, Any]:
    """The library neither gives the metadata of bytes, nor says where a file was cut short."""
    start = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")
    if len(data) < start:
        raise FileError(f"the file is truncated: it ends in its header, after {len(data):,} bytes")
    try:
        header: dict[str, Any] = json.loads(data[_LENGTH_BYTES:start])
    except ValueError as error:
        raise FileError(f"the file's header is damaged: {error}") from None
    ends = {
        n: start + entry["data_offsets"][1] for n, entry in header.items() if n != "__metadata__"
    }
    if cut := [(end, name) for name, end in ends.items() if end > len(data)]:
        raise FileError(
            f"the file is truncated in tensor {min(cut)[1]!r}: "
            f"it has {len(data):,} of {max(cut)[0]:,} bytes"
        )
    return header


def _notes(header: Mapping[str, Any], kind: str) -> Any:
    if _KEY not in (metadata := header.get("__metadata__") or {}):
        raise FileError(
            f"this safetensors file is not a fluid {kind}; load plain weights with "
            "`model.load_state_dict(safetensors.numpy.load_file(path))`"
        )
    notes = json.loads(metadata[_KEY])
    if (found := notes["format"]) != kind:
        reader = _READERS.get(found, "a newer release of fluid")
        raise FileError(f"this is a {found}, not a {kind}; open it with {reader}")
    if notes["version"] > VERSIONS[kind]:
        raise FileError(
            f"this {kind} has format version {notes['version']}, and this release of fluid reads "
            f"up to version {VERSIONS[kind]}; upgrade fluid"
        )
    return notes
