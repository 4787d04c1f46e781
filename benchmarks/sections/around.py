"""What surrounds the step: the cost of a call, compiling, starting and memory."""

from dataclasses import replace

from benchmarks.engines import ENGINES, PEERS
from benchmarks.measurement import lead
from benchmarks.options import Options
from benchmarks.race import race
from benchmarks.starts import Starts, cold_and_warm, limit_cells, measurements, show_memory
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
from benchmarks.workloads import CALL_COST, Training

COLD_TARGET = 3  # against torch.compile
WARM_TARGET = 2  # against JAX
ARENA_SLACK = 1.1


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
    show_memory(cold, warm)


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
    setups = [setup for setup in options.setups(workload.kind) if setup.threads == options.cores]
    slow = [setup for setup in setups if ENGINES[setup.engine].package == "torch"]
    # A cold torch.compile takes tens of seconds, so PyTorch starts only once. It drops its
    # variant, which buys faster calls with a longer compile.
    once = list(dict.fromkeys(replace(setup, variant="") for setup in slow))
    return cold_and_warm(workload, [each for each in setups if each not in slow], options, once)


def _cold_row(workload: Training, starts: Starts) -> Row:
    # An engine with no cache compiles nothing.
    compiled = {each: runs for each, runs in starts.items() if ENGINES[each.engine].cache_variable}
    times = measurements(compiled, "first_call")
    return {
        "row": workload.name,
        **engine_cells(times, 1),
        **limit_cells(times, workload.cold_seconds),
        **ratio_cells(lead(times, "torch-compile"), COLD_TARGET),
    }


def _warm_row(name: str, starts: Starts) -> Row:
    times = measurements(starts, "to_first_result")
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
