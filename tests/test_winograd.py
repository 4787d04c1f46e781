"""3x3 convolutions with constant filters, against the direct sum in f64."""

import numpy as np
import pytest
import torch
from test_constants import compiled, draw

from fluid.dialect.ops.activations import relu
from fluid.dialect.ops.convolutions import conv2d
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
    ("channels", "paddings"), [((20, 52), (1, 1, 1, 1)), ((136, 132), (0, 2, 1, 0))]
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
