"""Faults that `python -m tests.random_programs` found, each cut down to a small case."""

import numpy as np
from numpy.testing import assert_allclose
from random_programs.drafts import op

import fluid
from fluid import nn


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_as_eager(jit, function, *arrays, **options):
    expected = function(*map(fluid.tensor, arrays))
    assert_allclose(jit(function, **options)(*arrays), expected, 1e-4, 1e-4, strict=True)


def test_an_epilogue_that_moves_only_between_chained_rows(jit):
    def scaled(x, w, scale):
        return x[:, :5] @ w * scale

    assert_as_eager(jit, scaled, normal(3, 7, 16), normal(16, 9), normal(3, 1, 1))


def test_borders_of_an_axis_whose_taps_run_on_into_the_next(jit):
    """The padded image is four wide, so two taps that are two apart span a whole row."""

    def enlarged(x, w):
        return nn.conv_transpose2d(x, w, None, (3, 1), (1, 1), dilation=(2, 2))

    assert_as_eager(jit, enlarged, normal(2, 3, 2, 2), normal(3, 1, 3, 2))


def test_a_transposed_convolution_of_no_channels(jit):
    def enlarged(x, w):
        return nn.conv_transpose2d(x, w, stride=2)

    found = jit(enlarged)(normal(2, 0, 3, 3), normal(0, 4, 2, 2))
    assert_allclose(found, np.zeros((2, 4, 6, 6), np.float32), strict=True)


def test_running_sums_of_repeated_elements(jit):
    assert_as_eager(jit, lambda x: op("repeat", x, repeats=(2, 0, 3)).cumsum(), normal(3))
