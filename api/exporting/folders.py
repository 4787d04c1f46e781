"""Writing an export's files, at no risk to the others in its folder."""

from __future__ import annotations

import os
import warnings
import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from fluid.archive import replacing
from fluid.dialect.errors import FileError
from fluid.exporting.memory import TAG

_STAMP = b"// Exported by fluid"


def stamped(text: str) -> bytes:
    """With a first line that tells a later export whose file it is, and whether it was edited."""
    return _stamp(body := text.encode()) + body


def _stamp(body: bytes) -> bytes:
    return _STAMP + b" (%08x).\n" % zlib.crc32(body)


def _is_edited(path: Path) -> bool:
    first, newline, body = path.read_bytes().partition(b"\n")
    return first + newline != _stamp(body)


def _is_foreign(path: Path) -> bool:
    if not path.is_file():
        return os.path.lexists(path)
    with path.open("rb") as file:
        return not file.read(len(_STAMP)).startswith((_STAMP, TAG))


def write_files(folder: Path, files: Mapping[str, bytes], example: str) -> None:
    """No file is replaced until all are written. The example is the user's once it is edited."""
    paths = {folder / name: data for name, data in files.items()}
    try:
        if (folder / example).is_file() and _is_edited(folder / example):
            warnings.warn(f"kept {folder / example}, which has been edited", stacklevel=3)
            del paths[folder / example]
        if foreign := next(filter(_is_foreign, paths), None):
            raise FileError("it exists, and is not from an export; use another name or folder")
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as pending:
            for path, data in paths.items():
                file = pending.enter_context(replacing(path.resolve()))
                file.write(data)
                file.flush()
    except FileError as error:
        raise FileError(f"{foreign}: {error}") from None
    except OSError as error:
        raise FileError(f"{folder}: cannot write: {error.strerror or error}") from error
