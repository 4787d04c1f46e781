"""Two ranks of one thread each: against PyTorch's DistributedDataParallel, and against one rank."""

import time
from contextlib import ExitStack

from benchmarks.engines import Setup
from benchmarks.measurement import Measurement, best
from benchmarks.options import Options
from benchmarks.process import BenchmarkError
from benchmarks.race import CHECKED_CALLS, SETTLE_SECONDS, check
from benchmarks.ranks import Job
from benchmarks.tables import (
    MICROSECOND,
    MISSING,
    Row,
    progress,
    quantity,
    ratio_cells,
    show,
    show_rounds,
    verdict,
)
from benchmarks.workloads import Training

RANKS = 2
ROWS = ("mlp-mnist", "gpt-mini")
TARGET_RATIO = 2
TARGET_EFFICIENCIES = {"gpt-mini": 0.85}
PEERS = {"torch": ("", "small-buckets"), "torch-compile": ("",)}
# gloo has only TCP, so fluid is also timed without MPICH's shared memory.
OVER_TCP = {"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp"}


def distributed(options: Options) -> None:
    if options.cores < RANKS:
        raise BenchmarkError(f"the distributed section needs {RANKS} cores")
    jobs = {
        "one rank": Job(Setup("fluid", 1), 1, {}),
        "two apart": Job(Setup("fluid", 1, "apart"), RANKS, {}),
        "fluid": Job(Setup("fluid", 1, ranks=RANKS), RANKS, {}),
        "fluid over TCP": Job(Setup("fluid", 1, "tcp", ranks=RANKS), RANKS, OVER_TCP),
    }
    for name in filter(options.engines.__contains__, PEERS):
        setups = (Setup(name, 1, variant, ranks=RANKS) for variant in PEERS[name])
        jobs |= {str(setup): Job(setup, RANKS, {}) for setup in setups}
    with ExitStack() as stack:
        for job in jobs.values():
            stack.enter_context(job)
        workloads = (workload for workload in options.training if workload.name in ROWS)
        rows = [_row(workload, _measure(workload, jobs, options)) for workload in workloads]
    show(
        f"A step on {RANKS} ranks of one thread, each with the row's batch, µs. Efficiency is one "
        "plain rank's time over fluid's. Two apart run at once, but exchange nothing.",
        rows,
    )


def _measure(workload: Training, jobs: dict[str, Job], options: Options) -> dict[str, Measurement]:
    with progress(f"{workload.name}: compiling"):
        for job in jobs.values():
            job.ask("load", workload, job.setup)
        together = (job for job in jobs.values() if job.setup.ranks > 1)
        results = {job.setup: job.ask("first_results", CHECKED_CALLS) for job in together}
        for rank in range(RANKS):
            check(workload, {setup: found[rank] for setup, found in results.items()})
    rounds: dict[str, list[float]] = {name: [] for name in jobs}
    with progress(f"{workload.name}: timing"):
        for _ in range(options.rounds):
            for name, job in jobs.items():
                time.sleep(SETTLE_SECONDS)
                # The ranks must all make the same number of calls.
                calls = max(3, round(options.seconds / _step_seconds(job, 3)))
                rounds[name].append(_step_seconds(job, calls))
    times = {name: Measurement(job.setup, rounds[name]) for name, job in jobs.items()}
    if options.verbose:
        show_rounds(workload.name, list(times.values()))
    return times


def _step_seconds(job: Job, calls: int) -> float:
    return max(job.ask("time_calls", calls)) / calls


def _row(workload: Training, times: dict[str, Measurement]) -> Row:
    ours, peer = times["fluid"], best(times.values(), *PEERS)
    efficiency, wanted = (
        times["one rank"].median / ours.median,
        TARGET_EFFICIENCIES.get(workload.name),
    )
    own = {name: each for name, each in times.items() if each.setup.engine == "fluid"}
    return {
        "row": workload.name,
        "gradient bytes": f"{sum(array.nbytes for array in workload.parameters()):,}",
        **{name: quantity(each, MICROSECOND) for name, each in own.items()},
        "PyTorch": quantity(peer, MICROSECOND),
        "fastest peer": str(peer.setup) if peer else MISSING,
        **ratio_cells(peer and peer.median / ours.median, TARGET_RATIO),
        "efficiency": f"{efficiency:.0%}",
        "its target": f"{wanted:.0%}" if wanted else MISSING,
        "reached": verdict(efficiency >= wanted) if wanted else MISSING,
    }
