"""Where the time of a call goes, as plain data. `str()` makes a table of it."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

GIGA, MICRO = 1e9, 1e-6
_FIGURE_HEADINGS = ("us", "share", "waiting", "GFLOP/s", "of peak", "GB/s", "of memory")
_TEXT_HEADINGS = ("ops", "extents")


@dataclass(frozen=True)
class KernelProfile:
    phase: int
    # The ops that it was fused from.
    ops: tuple[str, ...]
    # Its loops. A kernel that works in strips runs them once for each.
    extents: tuple[int, ...]
    runs: int
    flops: int
    bytes: int
    # Its part of its phase's time on the clock, and the sum of what each thread spent inside it.
    seconds: float
    busy_seconds: float


class Figures(NamedTuple):
    """Rates are for a second. Shares are of the call, of the threads' time, and of the limits."""

    seconds: float = 0
    share: float = 0
    waiting: float = 0
    flops: float = 0
    of_peak: float = 0
    bandwidth: float = 0
    of_memory: float = 0

    def cells(self) -> list[str]:
        if not self.seconds:
            return ["-"] * len(self)
        return [
            f"{self.seconds / MICRO:,.2f}",
            f"{self.share:.1%}",
            f"{self.waiting:.0%}",
            f"{self.flops / GIGA:,.1f}",
            f"{self.of_peak:.0%}",
            f"{self.bandwidth / GIGA:,.1f}",
            f"{self.of_memory:.0%}",
        ]


@dataclass(frozen=True)
class Profile:
    """The kernels are in the order in which they run. The limits are for this many threads."""

    kernels: tuple[KernelProfile, ...]
    threads: int
    calls: int
    peak_flops: float
    peak_bandwidth: float

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    @property
    def waiting(self) -> float:
        """The share of the threads' time that they spend outside any kernel."""
        return self.figures(self.kernels).waiting

    def figures(self, kernels: Sequence[KernelProfile]) -> Figures:
        """Of some of its kernels together."""
        if not (seconds := sum(kernel.seconds for kernel in kernels)):
            return Figures()
        busy = sum(kernel.busy_seconds for kernel in kernels) / (self.threads * seconds)
        flops = sum(kernel.flops for kernel in kernels) / seconds
        traffic = sum(kernel.bytes for kernel in kernels) / seconds
        rates = flops, flops / self.peak_flops, traffic, traffic / self.peak_bandwidth
        return Figures(seconds, seconds / self.seconds, max(1 - busy, 0), *rates)

    def kinds(self) -> list[list[KernelProfile]]:
        """The kernels that hold the same ops, slowest first."""
        kinds: dict[tuple[str, ...], list[KernelProfile]] = {}
        for kernel in self.kernels:
            kinds.setdefault(kernel.ops, []).append(kernel)
        return sorted(kinds.values(), key=lambda alike: -sum(k.seconds for k in alike))

    def _kernel_rows(self) -> list[list[str]]:
        return [
            [str(k.phase), *self.figures([k]).cells(), loops(k.extents, k.runs), ", ".join(k.ops)]
            for k in self.kernels
        ]

    def _kind_rows(self) -> list[list[str]]:
        named = [(alike, ", ".join(alike[0].ops)) for alike in self.kinds()]
        return [
            [str(len(kernels)), *self.figures(kernels).cells(), name]
            for kernels, name in (*named, (self.kernels, "whole call"))
        ]

    def __str__(self) -> str:
        return "\n".join(
            [
                _table(("phase", *_FIGURE_HEADINGS, "extents", "ops"), self._kernel_rows()),
                _table(("kernels", *_FIGURE_HEADINGS, "ops"), self._kind_rows()),
                f"threads  {self.threads}, waiting for {self.waiting:.1%} of the call",
                f"limits   {self.peak_flops / GIGA:,.0f} GFLOP/s of multiply-adds, "
                f"{self.peak_bandwidth / GIGA:,.1f} GB/s from memory",
            ]
        )


def loops(extents: Sequence[int], runs: int) -> str:
    return "x".join(map(str, extents)) + f", {runs} strips" * (runs != 1)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="left" if heading in _TEXT_HEADINGS else "right")
    for row in rows:
        table.add_row(*row)
    # Wider than any table, so that a kernel is one line, for `sort` and `grep`.
    text = io.StringIO()
    Console(file=text, width=1000, markup=False, emoji=False, color_system=None).print(table)
    return "".join(f"{line.rstrip()}\n" for line in text.getvalue().splitlines())
