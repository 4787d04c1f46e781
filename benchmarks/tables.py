"""Markdown tables on standard output, to paste into the docs; progress on standard error."""

import math
from collections.abc import Mapping, Sequence

from rich import box
from rich.console import Console
from rich.status import Status
from rich.table import Table

from benchmarks.engines import ENGINES
from benchmarks.measurement import Measurement, best

MICROSECOND = 1e-6
MISSING = "-"
TIMES = "\N{MULTIPLICATION SIGN}"

# Wider than any table: a wrapped row is no longer Markdown.
output = Console(width=400, highlight=False, markup=False)
diagnostics = Console(stderr=True)

Row = dict[str, str]


def progress(message: str) -> Status:
    # Drawn about once, since a spinner would take cycles from the engine being timed.
    return diagnostics.status(message, refresh_per_second=0.2)


def show(title: str, rows: Sequence[Mapping[str, str]]) -> None:
    """Print rows of cells by heading, without the columns that have nothing in them."""
    if not rows:
        return
    headings = [name for name in rows[0] if any(row[name] != MISSING for row in rows)]
    table = Table(box=box.MARKDOWN, safe_box=False)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="right" if index else "left")
    for row in rows:
        table.add_row(*(row[heading] for heading in headings))
    output.print(title)
    output.print(table)


def number(value: float | None) -> str:
    """At least three significant digits."""
    if value is None:
        return MISSING
    decimals = max(0, 2 - math.floor(math.log10(value))) if value else 0
    return f"{value:,.{decimals}f}"


def quantity(measurement: Measurement | None, unit: float) -> str:
    if measurement is None:
        return MISSING
    median = number(measurement.median / unit)
    return f"{median} ±{measurement.spread:.0%}" if len(measurement.rounds) > 1 else median


def engine_cells(measurements: list[Measurement], unit: float) -> Row:
    """Each engine at its best."""
    return {name: quantity(best(measurements, name), unit) for name in ENGINES}


def ratio_cells(ratio: float | None, target: float | None) -> Row:
    return {
        "ratio": MISSING if ratio is None else f"{ratio:.2f}{TIMES}",
        "target": MISSING if target is None else f"{target:g}{TIMES}",
        "met": MISSING if ratio is None or target is None else verdict(ratio >= target),
    }


def verdict(met: bool) -> str:
    return "yes" if met else "NO"


def show_rounds(name: str, measurements: list[Measurement]) -> None:
    rows = [
        {
            "setup": str(each.setup),
            "median": quantity(each, MICROSECOND),
            "rounds": " ".join(number(seconds / MICROSECOND) for seconds in each.rounds),
        }
        for each in measurements
    ]
    show(f"{name}: every setup, µs", rows)
