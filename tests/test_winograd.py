"""3x3 convolutions with constant filters, against the direct sum in f64."""

import numpy as np
import pytest
import torch
from test_constants import F32, compiled, draw

from fluid.compiled_model import CompiledModel
from fluid.dialect.ops.activations import relu
from fluid.dialect.ops.convolutions import conv2d
from fluid.importers.model import Model, Port, Weight
from fluid.options import Options
from fluid.transforms.winograd import matrices


def direct(x, filter, paddings):
    top, bottom, left, right = paddings
    x = torch.nn.functional.pad(torch.tensor(x).double(), (left, right, top, bottom))
    return torch.conv2d(x, torch.tensor(filter).double()).numpy()


def convolving(filter, paddings):
    def function(x, w):
        # The model's input has four channels.
        x = x.reshape((x.shape[0], 1, 4, *x.shape[2:]))
        x = x.expand((x.shape[0], filter.shape[1] // 4, *x.shape[2:]))
        y = conv2d(x.reshape((x.shape[0], -1, *x.shape[3:])), w["filter"], paddings=paddings)
        return y, relu(y)

    model = compiled(function, {"filter": filter})
    return model, lambda x: direct(np.tile(x, (1, filter.shape[1] // 4, 1, 1)), filter, paddings)


@pytest.mark.parametrize("side", [2, 4])
def test_the_transforms_give_a_correlation(side):
    to_image, to_filter, to_result = matrices(side)
    x, w = draw(side + 2).astype(float), draw(3, 1).astype(float)
    found = to_result @ ((to_image @ x) * (to_filter @ w))
    np.testing.assert_allclose(found, np.correlate(x, w), atol=1e-12)


@pytest.mark.parametrize(
    ("channels", "paddings"), [((20, 52), (1, 1, 1, 1)), ((136, 132), (0, 1, 1, 0))]
)
def test_any_image_size_stays_close(channels, paddings):
    model, expected = convolving(draw((*channels, 3, 3), 1), paddings)
    for shape in [(1, 4, 9, 14), (2, 4, 8, 5), (3, 4, 3, 3), (1, 4, 21, 6)]:
        wanted = expected(x := draw(shape))
        y, positive = model(x)
        np.testing.assert_allclose(y, wanted, atol=1e-5 * abs(wanted).max())
        np.testing.assert_array_equal(positive, np.maximum(y, 0))
    assert "only_if" in str(model.last_run.planned())


@pytest.mark.parametrize("odd", [np.inf, np.nan, 3e38, 1e9, 1e5])
def test_an_extreme_pixel_spoils_only_its_neighbours(odd):
    filter = abs(draw((16, 48, 3, 3), 1)) / 100
    model, expected = convolving(filter, (1, 1, 1, 1))
    for row, column in [(0, 0), (3, 4), (5, 2), (10, 9)]:
        x = draw((1, 4, 11, 10))
        x[0, 1, row, column] = odd
        np.testing.assert_allclose(model(x)[0], expected(x), 1e-4, 1e-4)


def convolution(filter, paddings):
    def run(scope, given):
        return [conv2d(given["x"], scope.weight("filter"), paddings=paddings)]

    x, y = Port((None, filter.shape[1], None, None), F32), Port(None, F32)
    model = Model({"x": x}, {"y": y}, {"filter": Weight(filter)}, {}, run)
    return CompiledModel.of_model(model, Options.checked("cpu", None, "f32", None))


def assert_each_result_is_close(y, x, filter, paddings, tolerance):
    """Beside the sizes of its own terms, which is what bounds the direct sum's error too."""
    error = abs(y - direct(x, filter, paddings))
    assert np.all(error <= tolerance * direct(abs(x), abs(filter), paddings))


@pytest.mark.parametrize("huge", ["input", "filter"])
def test_a_huge_channel_hides_no_extreme_pixel_in_another(huge):
    filter, x, paddings = draw((16, 48, 3, 3), 1), draw((1, 48, 12, 12)), (1, 1, 1, 1)
    filter[0], filter[:, 0] = 0, 0
    filter[0, 0], x[0, 0] = (1, 1e7) if huge == "input" else (1e7, 1)
    x[0, 5, 4, 4] = 1e7
    assert_each_result_is_close(convolution(filter, paddings)(x), x, filter, paddings, 1e-6)


@pytest.mark.parametrize("others", [0, 1e-6])
def test_a_filter_that_is_nearly_all_in_one_tap(others):
    filter, x, paddings = draw((16, 48, 3, 3), 1), draw((1, 48, 12, 12)), (1, 1, 1, 1)
    filter *= np.where(np.arange(9) == 4, 1, others).reshape(3, 3)
    x[..., 1:3, 1:3] *= 1e7
    assert_each_result_is_close(convolution(filter, paddings)(x), x, filter, paddings, 1e-6)


@pytest.mark.parametrize("density", [1, 0.5, 0.1])
def test_ordinary_activations_keep_the_fast_path(density):
    filter, paddings = draw((16, 48, 3, 3), 1), (1, 1, 1, 1)
    x = abs(draw((1, 48, 29, 30))) * (np.random.default_rng(1).random((48, 29, 30)) < density)
    # Only the direct sum is exact for whole numbers.
    filter, x = np.round(filter * 8), np.round(x * 8)
    y, wanted = convolution(filter, paddings)(x), direct(x, filter, paddings)
    assert 0 < abs(y - wanted).max() < 1e-5 * abs(wanted).max()


@pytest.mark.parametrize("seed", range(3))
def test_random_shapes_and_scales(seed):
    random = np.random.default_rng(seed)

    def scales(*shape, digits):
        return (10 ** random.uniform(-digits, digits, shape)).astype(np.float32)

    low, high = [(48, 100), (132, 170)][seed % 2]
    outputs, inputs = random.integers(low, high, 2)
    filter = draw((outputs, inputs, 3, 3), seed) * scales(outputs, 1, 1, 1, digits=6)
    filter *= random.random((outputs, inputs, 1, 1)) < [1, 0.2, 0.2][seed]
    paddings = tuple(random.integers(2, size=4).tolist())
    convolve = convolution(filter, paddings)
    for trial in range(40):
        batch, height, width = random.integers([1, 3, 3], [3, 14, 14])
        x = draw((batch, inputs, height, width), trial) * scales(digits=10)
        x = np.maximum(x, 0) if trial % 2 else x
        x *= scales(inputs, 1, 1, digits=random.choice([0, 4]))
        # A pixel, a patch or an edge stands out, in one channel or in all.
        channels = random.choice([slice(None), random.integers(inputs)])
        top, left, side = *random.integers([height, width]), random.choice([1, 2, 20])
        x[:, channels, top : top + side, left : left + side] *= scales(digits=8)
        assert_each_result_is_close(convolve(x), x, filter, paddings, 2e-4)
