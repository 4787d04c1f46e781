"""The method: load, check the engines against each other, then time them in turn."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import combinations
from typing import TypeVar

import numpy as np

from benchmarks.engines import Setup
from benchmarks.measurement import Measurement
from benchmarks.operations import Operation
from benchmarks.options import Options
from benchmarks.process import BenchmarkError, Worker
from benchmarks.tables import progress, show_rounds
from benchmarks.workloads import Array, Inference, Workload

CHECKED_CALLS = 4
# Idle thread pools spin before they sleep, and would take a core from the next engine.
SETTLE_SECONDS = 0.03
# Between two engines' outputs, as a share of the largest element.
INFERENCE_TOLERANCES = {"f32": 5e-4, "bf16": 0.1}

W = TypeVar("W", bound=Workload)


def race(
    workloads: Sequence[W], setups: Sequence[Setup], options: Options
) -> Iterator[tuple[W, list[Measurement]]]:
    """Each workload with the seconds that a call takes under each setup."""
    if not workloads or not setups:
        return
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(setup, keeps_heap=True)) for setup in setups]
        for workload in workloads:
            with progress(f"{workload.name}: compiling"):
                _load(workload, workers)
            with progress(f"{workload.name}: timing"):
                measurements = _time(workload, workers, options)
            if options.verbose:
                show_rounds(workload.name, measurements)
            yield workload, measurements


def _load(workload: Workload, workers: list[Worker]) -> None:
    # Nothing is being timed yet, so the engines may compile side by side.
    for worker in workers:
        worker.send("load", workload, worker.setup)
    for worker in workers:
        worker.receive()
    check(workload, {each.setup: each.ask("first_results", CHECKED_CALLS) for each in workers})


def check(workload: Workload, results: dict[Setup, list[Array]]) -> None:
    """Raise unless the setups agree on their first results."""
    for (one, ones), (other, others) in combinations(results.items(), 2):
        if len(ones) != len(others) or not all(map(partial(_agree, workload), ones, others)):
            raise BenchmarkError(f"{workload.name}: {one} gives {ones}, but {other} gives {others}")


def _agree(workload: Workload, results: Array, expected: Array) -> bool:
    expected = expected.astype(np.float64)
    if isinstance(workload, Operation):
        # A gradient that is 0 in truth is left with the rounding errors of its terms.
        tolerance = INFERENCE_TOLERANCES["f32"] * abs(expected).max(initial=1)
    elif isinstance(workload, Inference):
        tolerance = INFERENCE_TOLERANCES[workload.precision] * abs(expected).max(initial=0)
    else:
        # A share of how far training has moved the loss. A share of the loss itself would let a
        # wrong update through.
        tolerance = 1e-5 * (1 + abs(expected)) + 0.02 * abs(expected - expected[0])
    return results.shape == expected.shape and bool(np.all(abs(results - expected) <= tolerance))


def _time(workload: Workload, workers: list[Worker], options: Options) -> list[Measurement]:
    rounds: dict[Worker, list[float]] = {worker: [] for worker in workers}
    for _ in range(options.rounds):
        for worker in workers:
            time.sleep(SETTLE_SECONDS)
            rounds[worker].append(worker.ask("time", options.seconds))
    for worker in workers:
        if not worker.ask("is_finite"):
            raise BenchmarkError(f"{workload.name}: {worker.setup} did not stay finite")
    return [Measurement(worker.setup, rounds[worker], worker.ask("stats")) for worker in workers]
