"""Tiny stand-ins for the files that the docs' examples name, with the same inputs."""

import numpy as np
import onnx
from onnx_graphs import floats, model_of
from paddle_files import Program, pir_op, pir_parameter, save_pir


def _paddle_layer(graph, image):
    p = Program()
    rows = p.op("reduce_mean", X=p.feed("x", image), dim=[2, 3])
    y = p.op("mul", X=rows, Y=p.weight("w", floats(image[1], 2)), x_num_col_dims=1)
    p.save(graph, p.op("elementwise_add", X=y, Y=p.weight("b", floats(2)), axis=1))


def write(folder):
    graph = "(float[N, 3, 48, 192] x) => (float[N, 3, 48, 192] y) { y = Relu(x) }"
    onnx.save(model_of(graph), folder / "model.onnx")
    graph = "(int64[batch_size, sequence_length] ids) => (float[?, ?, 4] y) { y = Gather(w, ids) }"
    onnx.save(model_of(graph, w=floats(9, 4)), folder / "minilm.onnx")
    _paddle_layer(folder / "ppocr_v4_rec" / "__model__", [-1, 3, 48, -1])
    _paddle_layer(folder / "ppocr_v4_det" / "__model__", [-1, 3, -1, -1])
    _paddle_layer(folder / "digits_mlp" / "__model__", [-1, 1, 28, 28])
    ops = [
        pir_parameter("linear_0.w_0", 1, [3, 2]),
        pir_op("1.data", [], 2, [-1, 3], name="x"),
        pir_op("1.matmul", [2, 1], 3, [-1, 2]),
        pir_op("1.fetch", [3], 4, [-1, 2], name="y", col=0),
    ]
    save_pir(folder / "resnet18.json", ops, {"linear_0.w_0": floats(3, 2)})
    np.save(folder / "a.npy", floats(1, 3, 48, 192))
    np.save(folder / "lines.npy", floats(1, 3, 48, 320))
