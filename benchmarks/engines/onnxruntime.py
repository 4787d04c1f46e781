"""ONNX Runtime on its CPU provider."""

import onnxruntime

from benchmarks.engines import Setup, Step
from benchmarks.onnx_models import increment_model
from benchmarks.workloads import Increment


def increment(workload: Increment, setup: Setup) -> Step:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = setup.threads
    session = onnxruntime.InferenceSession(
        increment_model(workload), options, providers=["CPUExecutionProvider"]
    )
    return Step(lambda x: session.run(["y"], {"x": x})[0], workload.inputs())
