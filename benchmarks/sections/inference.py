"""Model files under `fluid.compile`, ONNX Runtime and OpenVINO: a call, a start, and memory."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from benchmarks.comparison import compare
from benchmarks.engines import CACHED
from benchmarks.measurement import lead
from benchmarks.model_files import INFERENCE, other, published
from benchmarks.options import Options
from benchmarks.process import BenchmarkError
from benchmarks.starts import Starts, cold_and_warm, limit_cells, measurements, show_memory
from benchmarks.tables import MISSING, Row, engine_cells, output, progress, ratio_cells, show
from benchmarks.workloads import Inference


def inference(options: Options) -> None:
    compare("Inference", chosen_models(options), options)


def startup(options: Options) -> None:
    workloads = chosen_models(options)
    cold: dict[str, Starts] = {}
    warm: dict[str, Starts] = {}
    for workload in workloads:
        setups = [each for each in options.setups(workload.kind) if each.threads == options.cores]
        # Saving costs a peer time and memory at a cold start, so it also starts without.
        setups += [replace(each, variant=CACHED) for each in setups if each.engine != "fluid"]
        with progress(f"{workload.name}: cold and warm starts"):
            cold[workload.name], warm[workload.name] = cold_and_warm(workload, setups, options)
    show(
        "Cold compile: new process to first result with an empty cache, s",
        [_cold_row(each, cold[each.name]) for each in workloads if cold[each.name]],
    )
    show(
        "Warm start: new process to first result with a full cache, s",
        [_warm_row(each, warm[each.name]) for each in workloads if warm[each.name]],
    )
    show_memory(cold, warm)


def chosen_models(options: Options) -> list[Inference]:
    if options.models:
        return _available(
            (path.name, partial(other, path, batch))
            for path in options.models
            for batch in options.batches
        )
    rows = (name for name in INFERENCE if name in options.rows)
    return _available((name, partial(published, name, options.model_folders)) for name in rows)


def _available(wanted: Iterable[tuple[str, Callable[[], Inference]]]) -> list[Inference]:
    found = []
    for name, prepare in wanted:
        try:
            with progress(f"{name}: finding the model"):
                found.append(prepare())
        except BenchmarkError as error:
            output.print(f"Left out {name}: {error}", end="\n\n")
    return found


def _cold_row(workload: Inference, starts: Starts) -> Row:
    times = measurements(starts, "to_first_result")
    limit = limit_cells(times, workload.cold_seconds)
    return {"row": workload.name, **engine_cells(times, 1), **limit}


def _warm_row(workload: Inference, starts: Starts) -> Row:
    times = measurements(starts, "to_first_result")
    peer = "onnxruntime" if workload.kind == "onnx" else "openvino"
    ratio = lead(times, peer)
    return {
        "row": workload.name,
        **engine_cells(times, 1),
        "against": peer if ratio else MISSING,
        **ratio_cells(ratio, 1),
    }
