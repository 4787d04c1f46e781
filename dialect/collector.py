"""Keeping Python's cycle collector out of the way while modules load and IR is made."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_is_paused = False


def _resume() -> None:
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.enable()


# A child of fork lacks the thread that would end the pause.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Both are many small objects that last, which the collector would search again and again."""
    global _is_paused
    if not gc.isenabled():
        yield
        return
    try:
        _is_paused = True
        gc.disable()
        yield
    finally:
        _resume()
