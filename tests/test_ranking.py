"""TopK on short axes, where it counts, and on long ones, where it merges, against NumPy's sort."""

import numpy as np
import pytest
from onnx_graphs import saved

import fluid
from fluid.importers.operations.ranking import MOST_COUNTED


def top_k(folder, k, largest, element="float"):
    text = f"""({element}[2, N, 2] x) => ({element}[2, K, 2] y, int64[2, K, 2] places) {{
        y, places = TopK<axis = 1, largest = {largest}>(x, k) }}"""
    return saved(folder, text, k=np.array([k]))


def check(model, length, k, largest, dtype=np.float32):
    """Ties are many, and some equal what the axis is padded with."""
    is_float = np.dtype(dtype).kind == "f"
    odd = [np.nan, np.inf, -np.inf] if is_float else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    choices = np.array([*odd, *range(-200, 200)], dtype)
    x = np.random.default_rng(length).choice(choices, (2, length, 2))
    grades = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    expected = np.argsort(-grades if largest else grades, 1, kind="stable")[:, :k]
    y, places = model(x)
    np.testing.assert_array_equal(places, expected)
    np.testing.assert_array_equal(y, np.take_along_axis(x, expected, 1))


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(("element", "dtype"), [("float", np.float32), ("int64", np.int64)])
@pytest.mark.parametrize(
    ("length", "k"), [(90, 90), (2500, 0), (4096, 1), (2500, 37), (2100, 2100)]
)
def test_eagerly(tmp_path, length, k, largest, element, dtype):
    check(fluid.load(top_k(tmp_path, k, largest, element)), length, k, largest, dtype)


def test_compiled_as_the_axis_grows(tmp_path):
    model = fluid.compile(top_k(tmp_path, 3, 1))
    for length in (5, 9, MOST_COUNTED, 40_000):
        check(model, length, 3, 1)
