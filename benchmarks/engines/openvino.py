"""OpenVINO with static shapes, in f32 unless asked: on some CPUs its default is bf16."""

import os
from functools import cache, partial
from pathlib import Path

import numpy as np
import openvino

from benchmarks.engines import CACHED, PEER_CACHE, Setup, Step
from benchmarks.workloads import Increment, Inference


def _config(setup: Setup, precision: str = "f32") -> dict[str, object]:
    return {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": setup.threads,
    }


@cache
def _mapped(path: Path) -> openvino.Tensor:
    """Kept for good, since an imported model goes on reading its weights from there."""
    return openvino.Tensor(np.memmap(path, np.uint8, mode="c"), shared_memory=True)


def _compiled(core: openvino.Core, workload: Inference, setup: Setup) -> openvino.CompiledModel:
    # Its own cache would read the file first, to reshape it. An exported model skips that too.
    exported = Path(os.environ[PEER_CACHE], "model.blob") if setup.variant == CACHED else None
    config = _config(setup, workload.precision)
    if exported and exported.exists():
        return core.import_model(_mapped(exported), "CPU", config)
    model = core.read_model(workload.path)
    model.reshape({name: list(shape) for name, (shape, _) in workload.ports.items()})
    compiled = core.compile_model(model, "CPU", config)
    if exported:
        exported.write_bytes(compiled.export_model().getbuffer())
    return compiled


def infer(workload: Inference, setup: Setup) -> Step:
    request = _compiled(openvino.Core(), workload, setup).create_infer_request()
    feeds = dict(zip(workload.ports, workload.inputs(), strict=True))
    return Step(
        partial(request.infer, share_inputs=True, share_outputs=True),
        (feeds,),
        outputs=lambda result: result.to_tuple(),
    )


def increment(workload: Increment, setup: Setup) -> Step:
    # Only now, since a start on a model file would not load the onnx package.
    from benchmarks.onnx_models import increment_model

    core = openvino.Core()
    model = core.compile_model(core.read_model(increment_model(workload)), "CPU", _config(setup))
    request = model.create_infer_request()
    return Step(lambda x: request.infer(x, share_inputs=True)[0], workload.inputs())
