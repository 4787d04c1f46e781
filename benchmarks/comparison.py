"""The table of a call's time under each engine, beside the floor that the FMA peak sets."""

from collections.abc import Sequence
from itertools import chain, groupby

from benchmarks.engines import PEERS
from benchmarks.measurement import Measurement, best, lead
from benchmarks.operations import Operation
from benchmarks.options import Options
from benchmarks.race import race
from benchmarks.tables import MICROSECOND, MISSING, engine_cells, number, ratio_cells, show
from benchmarks.workloads import Inference, Training
from fluid.runtime.limits import peak_flops

Timed = Training | Inference | Operation


def compare(title: str, workloads: Sequence[Timed], options: Options) -> None:
    peak = peak_flops(options.cores)
    rows = []
    kinds = groupby(workloads, lambda workload: workload.kind)
    races = (race(list(alike), options.setups(kind), options) for kind, alike in kinds)
    for workload, times in chain.from_iterable(races):
        ours, theirs = best(times, "fluid"), best(times, *PEERS)
        rows.append(
            {
                "row": workload.name,
                **engine_cells(times, MICROSECOND),
                "floor": number(workload.flops and workload.flops / peak / MICROSECOND),
                "fastest peer": str(theirs.setup) if theirs else MISSING,
                "peer GFLOP/s": _gigaflops(workload, theirs),
                "fluid GFLOP/s": _gigaflops(workload, ours),
                **ratio_cells(lead(times, *PEERS), workload.target),
            }
        )
    show(f"{title}, µs. The floor is at the measured FMA peak of {peak / 1e9:.0f} GFLOP/s.", rows)


def _gigaflops(workload: Timed, time: Measurement | None) -> str:
    return number(workload.flops / time.median / 1e9) if time and workload.flops else MISSING
