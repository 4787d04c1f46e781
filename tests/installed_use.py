"""What install_check.py runs in the new environment. Results are compared with NumPy's."""

import subprocess
import sys
from pathlib import Path

import numpy as np

import fluid
from fluid import nn, optim

random = np.random.default_rng(0)
X, WEIGHT = (random.normal(size=shape).astype("f4") for shape in ((256, 64), (64, 48)))


def training():
    weight, y = fluid.Parameter(WEIGHT), np.ones((256, 48), "f4")
    opt = optim.SGD([weight], lr=0.5)

    @fluid.jit
    def step(x, y):
        opt.minimize(loss := nn.mse_loss(x @ weight, y))
        return loss

    expected = WEIGHT.astype("f8")
    for _ in range(5):
        error = X @ expected - y
        np.testing.assert_allclose(step(X, y), np.mean(error**2), rtol=1e-5)
        expected -= 0.5 * 2 * X.T @ error / error.size
    np.testing.assert_allclose(weight.numpy(), expected, atol=1e-5)


def model():
    import onnx

    graph = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        layer (float[N, 64] x) => (float[N, 48] y) { product = MatMul(x, w)  y = Tanh(product) }
    """)
    graph.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    onnx.save(graph, "layer.onnx")
    np.save("x.npy", X)
    command = Path(sys.executable).with_name("fluid")
    subprocess.run([command, "run", "layer.onnx", "-i", "x.npy", "-o", "y.npy"], check=True)
    for found in np.load("y.npy"), fluid.compile("layer.onnx")(X):
        np.testing.assert_allclose(found, np.tanh(X.astype("f8") @ WEIGHT), atol=1e-4)
    subprocess.run([command, "export", "layer.onnx", "-i", "x.npy", "-o", "c"], check=True)
    assert Path("c/model.c").exists()


if __name__ == "__main__":
    assert Path(fluid.__file__).is_relative_to(sys.prefix), fluid.__file__
    {"training": training, "model": model}[sys.argv[1]]()
    print(f"The {sys.argv[1]} check passed on Python {sys.version.split()[0]}.")
