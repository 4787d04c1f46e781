"""Writing an export's files, at no risk to the others in its folder."""

from __future__ import annotations

import os
import warnings
import zlib
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from fluid.archive import replacing
from fluid.dialect.errors import FileError
from fluid.exporting.memory import TAG


def stamped(text: str) -> bytes:
    """With a first line that tells a later export whose file it is, and whether it was edited."""
    return _stamp(body := text.encode()) + body


def _stamp(body: bytes) -> bytes:
    return b"// Exported by fluid (%08x).\n" % zlib.crc32(body)


def _is_users(path: Path) -> bool:
    """Whether there is something at this path that an export did not leave as it is."""
    if not path.is_file():
        return os.path.lexists(path)
    with path.open("rb") as file:
        first = file.readline(len(_stamp(b"")))
        return not first.startswith(TAG) and first != _stamp(file.read())


def write_files(
    folder: Path, files: Mapping[str, bytes], example: str, others: Iterable[str]
) -> None:
    """No file is replaced until all are written. The example is the user's once it is edited.

    `others` are what other options would write. A build could take an old one, so they go.
    """
    paths = {folder / name: data for name, data in files.items()}
    try:
        if _is_users(folder / example):
            warnings.warn(f"kept {folder / example}, which has been edited", stacklevel=3)
            del paths[folder / example]
        if users := next(filter(_is_users, paths), None):
            reason = "it exists, and is not from an export or has been edited"
            raise FileError(f"{users}: {reason}; move it, or use another name or folder")
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as pending:
            for path, data in paths.items():
                file = pending.enter_context(replacing(path.resolve()))
                file.write(data)
                file.flush()
        for path in (folder / name for name in others if name not in files):
            if not _is_users(path):
                path.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"{folder}: cannot write: {error.strerror or error}") from error
