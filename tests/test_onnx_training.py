"""An ONNX model as a module that can be fine-tuned."""

import runpy
from pathlib import Path

import numpy as np
from onnx_graphs import floats, saved

import fluid
from fluid import nn

EXAMPLE = Path(__file__).parent.parent / "examples" / "fine_tune.py"


def test_the_example_follows_pytorch():
    labels = np.arange(200) % 10
    images = floats(10, 1, 8, 8)[labels] + floats(200, 1, 8, 8)
    ours, theirs = np.transpose(list(runpy.run_path(EXAMPLE)["losses"](images, labels, 20)))
    np.testing.assert_allclose(ours, theirs, 1e-3)
    assert ours[-1] < ours[0] / 2


def test_which_initializers_are_learned(tmp_path):
    text = """(float[1, 1, 2, 2] x) => (float[] y) {
        twin = Identity(w)
        a = Mul(x, w)  b = Add(a, twin)  c = Div(b, scalar)  d = Add(c, mask)
        y = Resize(d, "", scales) }"""
    constants = {"scalar": np.array(2, "f"), "scales": np.float32([1, 1, 2, 2])}
    model = fluid.load(
        saved(tmp_path, text, w=floats(2), mask=np.float32([0, -np.inf]), **constants)
    )
    learned = {name: not isinstance(x, nn.Buffer) for name, x in model.persistables.items()}
    assert learned == {"w": True, "twin": True, "mask": False}


def test_batch_norm_follows_the_mode(tmp_path):
    text = """(float[N, 2] x) => (float[N, 2] y) {
        y = BatchNormalization<momentum = 0.75, epsilon = 0.0>(x, scale, bias, mean, variance) }"""
    start = {"scale": 1, "bias": 0, "mean": 4, "variance": 4}
    model = fluid.load(saved(tmp_path, text, **{k: np.full(2, n, "f") for k, n in start.items()}))
    x = np.float32([[0, 2], [4, 14]])
    assert model(x).tolist() == [[-2, -1], [0, 5]]
    assert model.state_dict()["mean"].tolist() == [4, 4]
    np.testing.assert_allclose(model.train()(x), [[-1, -1], [1, 1]], 1e-6)
    state = model.state_dict()
    assert (state["mean"].tolist(), state["variance"].tolist()) == ([3.5, 5], [4, 12])


def test_a_batch_norm_that_is_used_twice_is_updated_twice(tmp_path):
    norm = "BatchNormalization<momentum = 0.5>(x, ones, ones, mean, variance)"
    text = f"(float[2, 1] x) => (float[2, 1] y) {{ a = {norm}  b = {norm}  y = Add(a, b) }}"
    start = dict.fromkeys(("ones", "mean", "variance"), np.ones(1, "f"))
    model = fluid.load(saved(tmp_path, text, **start)).train()
    model([[4], [6]])
    assert model.state_dict()["mean"].tolist() == [4]


def test_dropout_follows_the_mode(tmp_path):
    text = "(float[4000] x) => (float[4000] y) { y = Dropout(x, ratio) }"
    fluid.seed(0)
    model, ones = fluid.load(saved(tmp_path, text, ratio=np.array(0.75, "f"))), np.ones(4000)
    assert set(model(ones).tolist()) == {1}
    dropped = model.train()(ones).numpy()
    assert set(dropped) == {0, 4}
    assert abs(dropped.mean() - 1) < 0.1
