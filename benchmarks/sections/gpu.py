"""A training step on the GPU, in f32, from NumPy arrays on the host to the loss on the host."""

import subprocess

from benchmarks.engines import PEERS
from benchmarks.measurement import Measurement, best, lead
from benchmarks.options import Options
from benchmarks.race import race
from benchmarks.tables import MICROSECOND, MISSING, Row, engine_cells, output, ratio_cells, show
from benchmarks.workloads import SHRUNK, Training

REHEARSAL = "REHEARSAL on the CPU, with tiny models. The times mean nothing."


def gpu(options: Options) -> None:
    workloads, title = options.training, REHEARSAL
    if options.rehearse:
        output.print(REHEARSAL, end="\n\n")
        workloads = [SHRUNK[workload.name] for workload in workloads]
    else:
        title = f"Training step on {_gpu_name()}, f32, host arrays in and loss out, µs"
    rows = []
    try:
        for workload, times in race(workloads, options.gpu_setups(), options):
            rows.append(_row(workload, times))
    finally:
        # Time on a GPU is scarce, so a failure or an interrupt keeps the rows before it.
        show(title, rows)


def _row(workload: Training, times: list[Measurement]) -> Row:
    ours, theirs = best(times, "fluid"), best(times, *PEERS)
    return {
        "row": workload.name,
        **engine_cells(times, MICROSECOND),
        "fastest peer": str(theirs.setup) if theirs else MISSING,
        "fluid launches": str(ours.stats["launches"]) if ours else MISSING,
        **ratio_cells(lead(times, *PEERS), workload.gpu_target),
    }


def _gpu_name() -> str:
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        names = subprocess.check_output(query, text=True).splitlines()
    except (OSError, subprocess.CalledProcessError):
        names = []
    return " or ".join(dict.fromkeys(names)) or "an unnamed GPU"
