"""New processes: how long each takes to its first result, and how much memory it needs."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from tempfile import TemporaryDirectory

from benchmarks.engines import PEERS, Setup
from benchmarks.measurement import Measurement, best, lead
from benchmarks.options import Options
from benchmarks.process import Worker
from benchmarks.race import CHECKED_CALLS, check
from benchmarks.tables import MISSING, Row, engine_cells, ratio_cells, show, verdict
from benchmarks.workloads import Array, Workload

# Every round starts a process for each engine and row, which takes seconds.
MAX_ROUNDS = 3
MEBIBYTE = 2**20


@dataclass(frozen=True)
class Start:
    """What one new process measured."""

    first_call: float
    to_first_result: float
    results: list[Array]
    peak_bytes: int
    stats: dict[str, int]


Starts = dict[Setup, list[Start]]


def rounds(options: Options) -> range:
    return range(min(options.rounds, MAX_ROUNDS))


def start(workload: Workload, setup: Setup, cache: str | None) -> Start:
    begin = time.perf_counter()
    with Worker(setup, cache) as worker:
        return Start(
            first_call=worker.ask("load", workload, setup),
            to_first_result=time.perf_counter() - begin,
            results=worker.ask("first_results", CHECKED_CALLS),
            peak_bytes=worker.ask("peak_bytes"),
            stats=worker.ask("stats"),
        )


def cold_and_warm(
    workload: Workload, setups: Sequence[Setup], options: Options, once: Sequence[Setup] = ()
) -> tuple[Starts, Starts]:
    """Starts with an empty cache, and then with what that left. `once` start only cold, once."""
    cold: Starts = {}
    warm: Starts = {}
    for _ in rounds(options):
        for setup in setups:
            with TemporaryDirectory() as cache:
                cold.setdefault(setup, []).append(start(workload, setup, cache))
                warm.setdefault(setup, []).append(start(workload, setup, cache))
    for setup in once:
        with TemporaryDirectory() as cache:
            cold[setup] = [start(workload, setup, cache)]
    for starts in (cold, warm):
        check(workload, {setup: runs[0].results for setup, runs in starts.items()})
    return cold, warm


def measurements(starts: Starts, field: str) -> list[Measurement]:
    return [
        Measurement(setup, [getattr(run, field) for run in runs]) for setup, runs in starts.items()
    ]


def limit_cells(times: list[Measurement], seconds: float) -> Row:
    ours = best(times, "fluid")
    return {
        "at most": f"{seconds}",
        "within": verdict(ours.median <= seconds) if ours else MISSING,
    }


def show_memory(cold: dict[str, Starts], warm: dict[str, Starts]) -> None:
    rows = [
        {"row": f"{name}, {label}", **engine_cells(peaks, MEBIBYTE)}
        | ratio_cells(lead(peaks, *PEERS), 1)
        for name in cold
        for label, starts in (("cold", cold), ("warm", warm))
        if (peaks := measurements(starts[name], "peak_bytes"))
    ]
    show("Peak process memory, MiB. The ratio is to the leanest peer.", rows)
