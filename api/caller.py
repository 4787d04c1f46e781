"""Where in the user's code the current call into fluid was made."""

from __future__ import annotations

import functools
import itertools
import sys
from types import CodeType, FrameType
from typing import NamedTuple

from fluid.bytecode import package_of


class Place(NamedTuple):
    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


@functools.lru_cache(maxsize=4096)
def _position(code: CodeType, instruction: int) -> tuple[int, int]:
    line, _, column, _ = next(itertools.islice(code.co_positions(), instruction // 2, None))
    return line or 0, (column or 0) + 1


def user_line() -> Place:
    """The innermost caller outside fluid, and outside NumPy, which passes some calls on."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and package_of(frame) in ("fluid", "numpy"):
        frame = frame.f_back
    return Place(frame.f_code.co_filename, *_position(frame.f_code, frame.f_lasti))
