"""Changes of state that Ctrl-C must not leave half made."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

Target = TypeVar("Target")
New = TypeVar("New")


def change_all(
    change: Callable[[Target, New], object], pairs: Sequence[tuple[Target, New]]
) -> None:
    """An interrupt waits until all are made. Making one twice must be harmless."""
    try:
        for pair in pairs:
            change(*pair)
    except (KeyboardInterrupt, SystemExit):
        change_all(change, pairs)
        raise
