"""One quantity measured over several rounds. Less is always better."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field

from benchmarks.engines import Setup


@dataclass(frozen=True)
class Measurement:
    setup: Setup
    rounds: list[float]
    stats: dict[str, int] = field(default_factory=dict)

    @property
    def median(self) -> float:
        return statistics.median(self.rounds)

    @property
    def spread(self) -> float:
        """Half the range, as a share of the median."""
        return (max(self.rounds) - min(self.rounds)) / 2 / self.median


def best(measurements: Iterable[Measurement], *engines: str) -> Measurement | None:
    """The lowest median that any of these engines reached."""
    candidates = (each for each in measurements if each.setup.engine in engines)
    return min(candidates, key=lambda each: each.median, default=None)


def lead(measurements: list[Measurement], *peers: str) -> float | None:
    """The best of these peers divided by fluid, if both were measured."""
    ours, theirs = best(measurements, "fluid"), best(measurements, *peers)
    return theirs.median / ours.median if ours and theirs else None
