"""Where the time of a call goes, as plain data. `str()` makes a table of it."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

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
        return self._waiting(self.kernels)

    def _waiting(self, kernels: Sequence[KernelProfile]) -> float:
        available = self.threads * sum(kernel.seconds for kernel in kernels)
        return 1 - sum(kernel.busy_seconds for kernel in kernels) / available if available else 0

    def _figures(self, kernels: Sequence[KernelProfile]) -> list[str]:
        seconds = sum(kernel.seconds for kernel in kernels)
        if not seconds:
            return ["-"] * len(_FIGURE_HEADINGS)
        flops = sum(kernel.flops for kernel in kernels) / seconds
        traffic = sum(kernel.bytes for kernel in kernels) / seconds
        return [
            f"{seconds / MICRO:,.2f}",
            f"{seconds / self.seconds:.1%}",
            f"{max(self._waiting(kernels), 0):.0%}",
            f"{flops / GIGA:,.1f}",
            f"{flops / self.peak_flops:.0%}",
            f"{traffic / GIGA:,.1f}",
            f"{traffic / self.peak_bandwidth:.0%}",
        ]

    def _kernel_rows(self) -> list[list[str]]:
        return [
            [str(kernel.phase), *self._figures([kernel]), _loops(kernel), ", ".join(kernel.ops)]
            for kernel in self.kernels
        ]

    def _kind_rows(self) -> list[list[str]]:
        kinds: dict[tuple[str, ...], list[KernelProfile]] = {}
        for kernel in self.kernels:
            kinds.setdefault(kernel.ops, []).append(kernel)
        slowest_first = sorted(kinds.values(), key=lambda alike: -sum(k.seconds for k in alike))
        return [
            *([str(len(ks)), *self._figures(ks), ", ".join(ks[0].ops)] for ks in slowest_first),
            [str(len(self.kernels)), *self._figures(self.kernels), "whole call"],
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


def _loops(kernel: KernelProfile) -> str:
    return "x".join(map(str, kernel.extents)) + f", {kernel.runs} strips" * (kernel.runs != 1)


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
