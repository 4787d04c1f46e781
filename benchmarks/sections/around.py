"""What surrounds the step: the cost of a call, compiling, starting and memory."""

import time
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory

from benchmarks.engines import ENGINES, PEERS, Setup
from benchmarks.measurement import Measurement, best, lead
from benchmarks.options import Options
from benchmarks.process import Worker
from benchmarks.race import CHECKED_CALLS, check, race
from benchmarks.tables import (
    MICROSECOND,
    MISSING,
    Row,
    engine_cells,
    progress,
    ratio_cells,
    show,
    verdict,
)
from benchmarks.workloads import CALL_COST, Array, Training

COLD_TARGET = 3  # against torch.compile
WARM_TARGET = 2  # against JAX
ARENA_SLACK = 1.1
# Every round starts a process for each engine and row, which takes seconds.
MAX_ROUNDS = 3
MEBIBYTE = 2**20


@dataclass(frozen=True)
class Start:
    """What one new process measured."""

    first_call: float
    to_first_result: float
    results: Array
    peak_bytes: int
    stats: dict[str, int]


Starts = dict[Setup, list[Start]]


def around(options: Options) -> None:
    _call_cost(options)
    cold: dict[str, Starts] = {}
    warm: dict[str, Starts] = {}
    for workload in options.training:
        with progress(f"{workload.name}: cold and warm starts"):
            cold[workload.name], warm[workload.name] = _measure_starts(workload, options)
    show(
        "Cold compile: the first call with an empty cache, s. The ratio is to torch-compile.",
        [_cold_row(each, cold[each.name]) for each in options.training if cold[each.name]],
    )
    show(
        "Warm start: new process to first result with a full cache, s. The ratio is to JAX.",
        [_warm_row(name, starts) for name, starts in warm.items() if starts],
    )
    show(
        "Arena, bytes",
        [
            _arena_row(name, runs[0].stats)
            for name, starts in cold.items()
            for setup, runs in starts.items()
            if setup.engine == "fluid"
        ],
    )
    show(
        "Peak process memory, MiB. The ratio is to the leanest peer.",
        [
            _memory_row(f"{name}, {label}", starts[name])
            for name in cold
            for label, starts in (("cold", cold), ("warm", warm))
            if starts[name]
        ],
    )


def _call_cost(options: Options) -> None:
    workloads = [CALL_COST] if CALL_COST.name in options.rows else []
    rows = [
        {
            "row": workload.name,
            **engine_cells(times, MICROSECOND),
            **ratio_cells(lead(times, *PEERS), workload.target),
        }
        for workload, times in race(workloads, options.setups(CALL_COST.kind), options)
    ]
    show(f"One call of `x + 1` on {CALL_COST.size} floats, µs", rows)


def _measure_starts(workload: Training, options: Options) -> tuple[Starts, Starts]:
    cold: Starts = {}
    warm: Starts = {}
    setups = [setup for setup in options.setups(workload.kind) if setup.threads == options.cores]
    slow = [setup for setup in setups if ENGINES[setup.engine].package == "torch"]
    for _ in range(min(options.rounds, MAX_ROUNDS)):
        for setup in (setup for setup in setups if setup not in slow):
            with TemporaryDirectory() as cache:
                cold.setdefault(setup, []).append(_start(workload, setup, cache))
                warm.setdefault(setup, []).append(_start(workload, setup, cache))
    # A cold torch.compile takes tens of seconds, so PyTorch starts only once. It drops its
    # variant, which buys faster calls with a longer compile.
    for setup in (replace(setup, variant="") for setup in slow):
        with TemporaryDirectory() as cache:
            cold[setup] = [_start(workload, setup, cache)]
    for starts in (cold, warm):
        check(workload, {setup: runs[0].results for setup, runs in starts.items()})
    return cold, warm


def _start(workload: Training, setup: Setup, cache: str) -> Start:
    begin = time.perf_counter()
    with Worker(setup, cache) as worker:
        return Start(
            first_call=worker.ask("load", workload, setup),
            to_first_result=time.perf_counter() - begin,
            results=worker.ask("first_results", CHECKED_CALLS),
            peak_bytes=worker.ask("peak_bytes"),
            stats=worker.ask("stats"),
        )


def _measurements(starts: Starts, field: str) -> list[Measurement]:
    return [
        Measurement(setup, [getattr(run, field) for run in runs]) for setup, runs in starts.items()
    ]


def _cold_row(workload: Training, starts: Starts) -> Row:
    # An engine with no cache compiles nothing.
    compiled = {each: runs for each, runs in starts.items() if ENGINES[each.engine].cache_variable}
    times = _measurements(compiled, "first_call")
    ours = best(times, "fluid")
    return {
        "row": workload.name,
        **engine_cells(times, 1),
        "at most": f"{workload.cold_seconds}",
        "within": verdict(ours.median <= workload.cold_seconds) if ours else MISSING,
        **ratio_cells(lead(times, "torch-compile"), COLD_TARGET),
    }


def _warm_row(name: str, starts: Starts) -> Row:
    times = _measurements(starts, "to_first_result")
    return {"row": name, **engine_cells(times, 1), **ratio_cells(lead(times, "jax"), WARM_TARGET)}


def _arena_row(name: str, stats: dict[str, int]) -> Row:
    arena, live = stats["arena_bytes"], stats["peak_live_bytes"]
    return {
        "row": name,
        "arena": f"{arena:,}",
        "peak live": f"{live:,}",
        "scratch": f"{stats['scratch_bytes']:,}",
        "arena / live": f"{arena / live:.3f}" if live else MISSING,
        "at most": f"{ARENA_SLACK}",
        "met": verdict(arena <= ARENA_SLACK * live),
    }


def _memory_row(name: str, starts: Starts) -> Row:
    peaks = _measurements(starts, "peak_bytes")
    return {"row": name, **engine_cells(peaks, MEBIBYTE), **ratio_cells(lead(peaks, *PEERS), 1)}
