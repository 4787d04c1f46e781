"""Model files in bf16, under fluid and OpenVINO: the time, and the error that it costs."""

from dataclasses import replace

from benchmarks.engines import Setup
from benchmarks.measurement import lead
from benchmarks.options import Options
from benchmarks.process import Worker
from benchmarks.race import race
from benchmarks.sections.inference import chosen_models
from benchmarks.tables import MICROSECOND, engine_cells, progress, ratio_cells, show
from benchmarks.workloads import Inference

ROWS, ENGINES = ("minilm-128", "resnet50"), ("fluid", "openvino")


def bf16(options: Options) -> None:
    options = replace(
        options,
        rows=[name for name in options.rows if name in ROWS],
        engines=[name for name in options.engines if name in ENGINES],
    )
    workloads = [replace(each, precision="bf16") for each in chosen_models(options)]
    rows = []
    for workload, times in race(workloads, options.setups("onnx"), options):
        with progress(f"{workload.name}: errors"):
            setups = (Setup(name, options.cores) for name in options.engines)
            errors = {f"{each.engine} error": f"{_error(workload, each):.1e}" for each in setups}
        ratio = ratio_cells(lead(times, "openvino"), 1)
        rows.append({"row": workload.name, **engine_cells(times, MICROSECOND), **ratio, **errors})
    show("bf16 inference, µs. An error is against f32, over the largest output.", rows)


def _error(workload: Inference, setup: Setup) -> float:
    results = []
    with Worker(setup) as worker:
        for each in (workload, replace(workload, precision="f32")):
            worker.ask("load", each, setup)
            results.append(worker.ask("first_results", 1))
    return max(abs(x - exact).max() / abs(exact).max() for x, exact in zip(*results, strict=True))
