"""What the rules did: each one's hits, and why it declined near matches."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from xdsl.ir import Operation

from fluid.dialect.syntax import place


class Decline(NamedTuple):
    op: Operation
    # The op's, when the rule met it. Later passes may erase the op.
    place: str
    reason: str


class Statistics:
    def __init__(self) -> None:
        self.hits: Counter[str] = Counter()
        self.declines: defaultdict[str, list[Decline]] = defaultdict(list)

    def __str__(self) -> str:
        lines = []
        for rule in {**self.hits, **self.declines}:
            declines = self.declines.get(rule, [])
            lines.append(f"{rule}: {self.hits[rule]} applied, {len(declines)} declined")
            lines += [f"  {where}: {reason}" for _, where, reason in declines]
        return "\n".join(lines) or "no rule matched"


_current: ContextVar[Statistics | None] = ContextVar("statistics", default=None)


@contextmanager
def collecting() -> Iterator[Statistics]:
    statistics = Statistics()
    token = _current.set(statistics)
    try:
        yield statistics
    finally:
        _current.reset(token)


def hit(rule: str) -> None:
    if statistics := _current.get():
        statistics.hits[rule] += 1


def decline(rule: str, op: Operation, reason: str) -> None:
    if statistics := _current.get():
        statistics.declines[rule].append(Decline(op, place(op), reason))
