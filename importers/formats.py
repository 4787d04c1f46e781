"""The formats of model files, told apart by name or by their first bytes."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_HEAD_BYTES = 32


class Format(NamedTuple):
    # Also the name of its importer's package, and of the extra that installs what that needs.
    name: str
    suffixes: tuple[str, ...]
    # How its graph begins, for a file whose name says nothing.
    opening: bytes


# A Paddle program opens with a block numbered 0, and an ONNX model with its version.
PADDLE = Format("paddle", (".json", ".pdmodel", "__model__"), rb"\n[\x80-\xff]*.\x08\x00\x10")
ONNX = Format("onnx", (".onnx",), rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a][^\0]")


def head(path: Path) -> bytes:
    # Looking into a pipe would consume it.
    if os.path.isfile(path):
        with suppress(OSError), path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    return b""


def format_of(path: Path) -> Format | None:
    named = (each for each in (PADDLE, ONNX) if path.name.lower().endswith(each.suffixes))
    alike = (each for each in (PADDLE, ONNX) if re.match(each.opening, head(path), re.DOTALL))
    return next(named, None) or next(alike, None)
