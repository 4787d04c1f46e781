"""This process's place among the ranks, and sums over them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from fluid.dialect.errors import TraceError
from fluid.dialect.ops import collectives
from fluid.recorder import RECORDER
from fluid.runtime.world import World, world
from fluid.tensors import Tensor, TensorLike, tensor

_is_alone = ContextVar("is_alone", default=False)


@contextmanager
def alone() -> Iterator[None]:
    """For tracing code that is to run outside the job, where a sum has only its own term."""
    token = _is_alone.set(True)
    try:
        yield
    finally:
        _is_alone.reset(token)


def rank() -> int:
    """This process's number, from 0."""
    return ranks.rank if not _is_alone.get() and (ranks := world()) else 0


def size() -> int:
    """The number of ranks."""
    return ranks.size if not _is_alone.get() and (ranks := world()) else 1


def outside_traces(name: str) -> World | None:
    """The other ranks, for something that only eager code can do with them."""
    if RECORDER.get():
        raise TraceError(f"{name} would happen only while tracing; call it outside the function")
    return world()


def barrier() -> None:
    """Waits until every rank has called it."""
    if ranks := outside_traces("barrier"):
        ranks.agree("barrier")


def all_reduce(x: TensorLike) -> Tensor:
    """The sum of `x` over the ranks, on each of them. It works in jitted code too."""
    return Tensor(collectives.all_reduce(tensor(x).node))
