"""OpenVINO with static shapes, in f32: on some CPUs its default is bf16."""

import openvino

from benchmarks.engines import Setup, Step
from benchmarks.onnx_models import increment_model
from benchmarks.workloads import Increment


def increment(workload: Increment, setup: Setup) -> Step:
    core = openvino.Core()
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": setup.threads,
    }
    model = core.compile_model(core.read_model(increment_model(workload)), "CPU", config)
    request = model.create_infer_request()
    return Step(lambda x: request.infer(x, share_inputs=True)[0], workload.inputs())
