"""What ops take for granted about named sizes, such as that a window fits in its image.

A condition is a size that must not be negative. Code for named sizes runs only where all hold.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from fluid.dialect.sizes import Dim, Size, surely

# No tensor is large enough to use this up.
_NEVER_REACHED = 1 << 60

_assumed: ContextVar[dict[Size, None] | None] = ContextVar("assumed", default=None)


def assume(dim: Dim) -> bool:
    """Whether `dim` may be at least 0. If that depends on named sizes, it becomes a condition."""
    if not isinstance(dim, Size) or surely(dim) or surely(-dim - 1):
        return surely(dim)
    if (assumed := _assumed.get()) is not None and dict(dim.terms).get((), 0) < _NEVER_REACHED:
        assumed[dim] = None
    return True


@contextmanager
def assuming() -> Iterator[dict[Size, None]]:
    """Collects the conditions of the type rules that run meanwhile."""
    token = _assumed.set(assumed := dict[Size, None]())
    try:
        yield assumed
    finally:
        _assumed.reset(token)
