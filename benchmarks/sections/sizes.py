"""A step that was compiled for named sizes, beside the same step compiled for fixed ones."""

import statistics

from benchmarks.engines import NAMED_SIZES, Setup
from benchmarks.options import Options
from benchmarks.race import race
from benchmarks.starts import rounds, start
from benchmarks.tables import MICROSECOND, TIMES, number, progress, quantity, show, verdict
from benchmarks.workloads import OTHER_SIZES, resized

SLOWDOWN = 1.15
NEW_SHAPE_SECONDS = 5e-3
MILLISECOND = 1e-3


def sizes(options: Options) -> None:
    if "fluid" not in options.engines:
        return
    setups = [Setup("fluid", options.cores, variant) for variant in ("", NAMED_SIZES)]
    chosen = [each for row in options.training if row.name in OTHER_SIZES for each in resized(row)]
    rows = []
    for workload, (fixed, named) in race(chosen, setups, options):
        # In the race, the other setup was compiling meanwhile.
        with progress(f"{workload.name}: first calls"):
            firsts = [start(workload, named.setup, None).first_call for _ in rounds(options)]
        first = statistics.median(firsts)
        rows.append(
            {
                "row": workload.name,
                "fixed, µs": quantity(fixed, MICROSECOND),
                "named, µs": quantity(named, MICROSECOND),
                "named / fixed": f"{named.median / fixed.median:.2f}{TIMES}",
                f"within {SLOWDOWN}{TIMES}": verdict(named.median <= SLOWDOWN * fixed.median),
                "first call, ms": number(first / MILLISECOND),
                "less a step, ms": number(max(first - named.median, 0) / MILLISECOND),
                f"under {NEW_SHAPE_SECONDS / MILLISECOND:g} ms": verdict(
                    first - named.median < NEW_SHAPE_SECONDS
                ),
            }
        )
    show("Named sizes: a step after two other shapes, and its first call at the new one", rows)
