"""Stand-ins for named sizes, by which passes rank alternatives. No result depends on them."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from fluid.dialect.sizes import Dim, Size, fixed, substitute

DEFAULT_TYPICAL = 64
# Code for named sizes is tuned for the largest seen, and for no less than this.
LEAST_TYPICAL = 32
_HUGE = 1 << 24
# Passes make up sizes of their own, under names that start like this.
RESERVED = "fluid_"

_typical: ContextVar[tuple[tuple[str, int], ...]] = ContextVar("typical", default=())
# Set by a tracer that knows its call's sizes, and can trace again for those that rank otherwise.
EXACT_RANKING: ContextVar[Callable[[Sequence[Dim]], int] | None] = ContextVar("exact", default=None)


def strip_number(axis: int) -> Size:
    """Which strip a kernel is at. Estimates are for the first."""
    return Size.named(f"{RESERVED}strip{axis}")


def derived_size(number: int) -> Size:
    """Stands for an entry of a function's `fluid.derived`, which later entries may use."""
    return Size.named(f"{RESERVED}derived{number}")


@functools.lru_cache(maxsize=1 << 14)
def _at(dim: Dim, values: tuple[tuple[str, int], ...], default: int) -> int:
    names = dim.names if not isinstance(dim, int) else ()
    sizes = defaultdict(lambda: default, values)
    return fixed(substitute(dim, {n: 1 if n.startswith(RESERVED) else sizes[n] for n in names}))


def typical(dim: Dim) -> int:
    """An extent's value for the sizes that the function is tuned for."""
    return dim if isinstance(dim, int) else max(_at(dim, _typical.get(), DEFAULT_TYPICAL), 1)


def eventual(dim: Dim) -> int:
    """Its value for very large sizes, which shows a stride's sign and its rank among others."""
    return dim if isinstance(dim, int) else _at(dim, (), _HUGE)


def cheapest(costs: Sequence[Dim]) -> int:
    """The position of the first least, for a choice that decides the order of a sum."""
    if exact := EXACT_RANKING.get():
        return exact(costs)
    return min(range(len(costs)), key=lambda index: typical(costs[index]))


@contextmanager
def tuning_for(sizes: Mapping[str, int]) -> Iterator[None]:
    token = _typical.set(tuple(sizes.items()))
    try:
        yield
    finally:
        _typical.reset(token)
