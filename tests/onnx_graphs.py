"""Small ONNX files from text, and what ONNX Runtime makes of them."""

import os

import numpy as np
import onnx
from onnx import numpy_helper

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def model_of(text, opset=18, functions="", **initializers):
    """`text` is a graph in ONNX's own syntax, without its name."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]>'
    model = onnx.parser.parse_model(f"{header} main {text} {functions}")
    arrays = initializers.items()
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays)
    return model


def saved(folder, *arguments, **options):
    onnx.save(model_of(*arguments, **options), folder / "model.onnx")
    return folder / "model.onnx"


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def assert_matches_runtime(model, path, *inputs, tolerance=1e-5):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    expected = session.run(None, dict(zip(model.inputs, inputs, strict=True)))
    results = model(*inputs)
    for found, wanted in zip(results if len(expected) > 1 else [results], expected, strict=True):
        assert found.shape == wanted.shape
        np.testing.assert_allclose(np.asarray(found), wanted, tolerance, tolerance)
