"""CPU time, set against the machine's pace, which can change by half from one second to the next.

That would hide a fifth more or less in the growth of a cost. The yardstick is a loop that stays in
the first-level cache, so what a large program loses in the caches still counts against it.
"""

import signal
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from typing import Self

SECONDS_BETWEEN_LOOPS = 0.01


@dataclass
class Cost:
    seconds: float = 0
    # How often the yardstick could have run instead.
    loops: float = 0

    @classmethod
    def mean(cls, costs: Sequence[Self]) -> Self:
        return cls(*(statistics.mean(part) for part in zip(*map(astuple, costs), strict=True)))


def _loop_seconds() -> float:
    start, table = time.process_time(), {}
    for number in range(1000):
        table[number & 63] = number, str(number)
    return time.process_time() - start


@contextmanager
def measuring() -> Iterator[Cost]:
    """The cost of the block, without that of the loops that interrupt it."""
    cost, start = Cost(), time.process_time()

    def account() -> None:
        nonlocal start
        seconds = time.process_time() - start
        cost.seconds += seconds
        # The first loop may find the caches cold.
        cost.loops += seconds / min(_loop_seconds(), _loop_seconds())
        start = time.process_time()

    def interrupt(*_: object) -> None:
        account()
        signal.setitimer(signal.ITIMER_REAL, SECONDS_BETWEEN_LOOPS)

    handler = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, SECONDS_BETWEEN_LOOPS)
    try:
        yield cost
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        account()
