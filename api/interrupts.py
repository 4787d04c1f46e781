"""Changes of state that Ctrl-C must not leave half made."""

from __future__ import annotations

from collections.abc import Callable


def complete(change: Callable[[], object]) -> None:
    """An interrupt waits until the change is made. Making it twice must be harmless."""
    try:
        change()
    except (KeyboardInterrupt, SystemExit):
        complete(change)
        raise
