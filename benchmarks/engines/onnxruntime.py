"""ONNX Runtime on its CPU provider."""

import os
from functools import partial
from pathlib import Path

import onnxruntime

from benchmarks.engines import CACHED, PEER_CACHE, Setup, Step
from benchmarks.workloads import Increment, Inference

ERRORS_ONLY = 3


def _session(model: str | bytes, setup: Setup) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = setup.threads
    options.log_severity_level = ERRORS_ONLY
    if setup.variant == CACHED:
        # Its way to start quickly is to save the optimized graph, and to load that as it is.
        optimized = Path(os.environ[PEER_CACHE], "optimized.onnx")
        if optimized.exists():
            model = str(optimized)
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        else:
            options.optimized_model_filepath = str(optimized)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def infer(workload: Inference, setup: Setup) -> Step:
    session = _session(workload.path, setup)
    feeds = dict(zip(workload.ports, workload.inputs(), strict=True))
    names = [output.name for output in session.get_outputs()]
    return Step(partial(session.run, names), (feeds,), outputs=list)


def increment(workload: Increment, setup: Setup) -> Step:
    # Only now, since a start on a model file would not load the onnx package.
    from benchmarks.onnx_models import increment_model

    session = _session(increment_model(workload), setup)
    return Step(lambda x: session.run(["y"], {"x": x})[0], workload.inputs())
