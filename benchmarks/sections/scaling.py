"""What fluid's own Python costs: compiling large programs, eager mode, and starting a command."""

import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import fluid
from benchmarks.engines import EAGER, Setup
from benchmarks.measurement import lead
from benchmarks.model_files import published
from benchmarks.options import Options
from benchmarks.pace import Cost
from benchmarks.race import race
from benchmarks.starts import rounds
from benchmarks.tables import (
    MICROSECOND,
    MISSING,
    TIMES,
    Row,
    engine_cells,
    number,
    progress,
    ratio_cells,
    show,
    verdict,
)
from benchmarks.workloads import CALL_COST

FEW_OPS, MANY_OPS, MOST_GROWTH = 1000, 10_000, 12
# Before and after each long run.
SHORT_RUNS = 3
STAGES = ("trace", "ONNX", "Paddle", "fluid-opt", "passes", "emit", "export")
EAGER_ROWS = ("mlp-tiny", "mlp-mnist")
COMMANDS = (
    "fluid --help",
    "fluid cache",
    "fluid info policy.onnx",
    "fluid run policy.onnx --input x.npy",
    "fluid-opt --help",
    "fluid-opt --pass=fc-fuse tiny.mlir",
)


def scaling(options: Options) -> None:
    # Only now, since they need the onnx package.
    from benchmarks.graphs import chain, fan, layers, training

    show(
        f"CPU seconds for {FEW_OPS:,} ops, for {MANY_OPS:,}, and the ratio at an even pace",
        [_growth_row(shape, options) for shape in (chain, fan, layers, training)],
    )
    _eager(options)
    _commands(options)


def _growth_row(shape: Callable[[int], Callable[[Any], Any]], options: Options) -> Row:
    from benchmarks.stages import stage_costs

    def measure(ops: int) -> dict[str, Cost]:
        with progress(f"{shape.__name__}: {ops:,} ops"), TemporaryDirectory() as folder:
            return stage_costs(shape(ops), options.cores, Path(folder))

    measure(FEW_OPS // 10)  # This pays for the imports.
    # A long run takes in the machine's slow spells, which a median of short ones would leave out.
    # So the sizes take turns, and each figure is a mean.
    short, long = [measure(FEW_OPS) for _ in range(SHORT_RUNS)], []
    for _ in rounds(options):
        long.append(measure(MANY_OPS))
        short += [measure(FEW_OPS) for _ in range(SHORT_RUNS)]
    few, many = (
        {stage: Cost.mean([run[stage] for run in runs]) for stage in runs[0]}
        for runs in (short, long)
    )
    growth = {stage: many[stage].loops / few[stage].loops for stage in many}
    cells = {
        s: f"{few[s].seconds:.2f}, {many[s].seconds:.2f}, {growth[s]:.1f}{TIMES}" for s in many
    }
    is_linear = max(growth.values()) <= MOST_GROWTH
    return {
        "shape": shape.__name__,
        **{stage: cells.get(stage, MISSING) for stage in STAGES},
        f"within {MOST_GROWTH}{TIMES}": verdict(is_linear),
    }


def _eager(options: Options) -> None:
    setups = [Setup("fluid", 1, EAGER), Setup("torch", 1)]
    workloads = [CALL_COST, *(each for each in options.training if each.name in EAGER_ROWS)]
    races = race(workloads, [each for each in setups if each.engine in options.engines], options)
    rows = [
        {"row": workload.name, **engine_cells(times, MICROSECOND)}
        | ratio_cells(lead(times, "torch"), None)
        for workload, times in races
    ]
    show("Eager mode on one core, µs", rows)


def _commands(options: Options) -> None:
    policy = published("policy", options.model_folders)
    with TemporaryDirectory() as name:
        folder, (x,) = Path(name), policy.inputs()
        (folder / "policy.onnx").symlink_to(Path(policy.path).absolute())
        (folder / "tiny.mlir").write_text(str(fluid.trace(lambda x: x + 1, x)), "utf-8")
        np.save(folder / "x.npy", x)
        rows = [
            {"command": command, "s": number(_command_seconds(command, folder, options))}
            for command in ("python -c 'import numpy'", *COMMANDS)
        ]
    show("From a command's start to its end, with a full cache", rows)


def _command_seconds(command: str, folder: Path, options: Options) -> float:
    program, *arguments = shlex.split(command)

    def run() -> float:
        start, path = time.perf_counter(), Path(sys.executable).with_name(program)
        subprocess.run([path, *arguments], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start

    with progress(command):
        run()
        return statistics.median(run() for _ in range(options.rounds))
