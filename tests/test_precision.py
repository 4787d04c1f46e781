"""`precision="bf16"` rounds the factors of products, and nothing else."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal

import fluid
from fluid import nn, optim
from fluid.dialect.cpus import host_cpu
from fluid.dialect.ops.linear import matmul
from fluid.dialect.ops.pairs import pack_bf16

needs_bf16 = pytest.mark.skipif(not host_cpu(True).uses_bf16, reason="needs AVX-512 with bf16")


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def rounded(array):
    return torch.tensor(array).bfloat16().double()


@needs_bf16
@pytest.mark.parametrize("depth", [1, 64, 601])
def test_products(depth):
    x, w = normal(7, depth), normal(depth, 70)
    function = fluid.jit(lambda x, w, xt, wt: (x @ w, xt.T @ wt.T), precision="bf16")
    for found in function(x, w, x.T, w.T):
        assert_allclose(found, rounded(x) @ rounded(w), 1e-5, 1e-4)


@needs_bf16
def test_convolutions():
    x, w = normal(2, 17, 6, 9), normal(24, 17, 3, 3)
    found = fluid.jit(lambda x, w: nn.conv2d(x, w, padding=1), precision="bf16")(x, w)
    assert_allclose(found, F.conv2d(rounded(x), rounded(w), padding=1), 1e-5, 1e-4)


@needs_bf16
def test_infinities_and_nan_stay_in_their_rows():
    x = np.ones((3, 32), np.float32)
    x[0, 3], x[1, 20] = np.inf, np.nan
    found = fluid.jit(lambda x, w: x @ w, precision="bf16")(x, np.ones((32, 16), np.float32))
    assert_array_equal(found[:, 0], [np.inf, np.nan, 32])


def test_training_keeps_f32_weights():
    def train(precision):
        fluid.seed(0)
        model = nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Linear(32, 16))
        opt = optim.SGD(model.parameters(), 0.5)

        @fluid.jit(precision=precision)
        def step(x):
            opt.minimize(loss := nn.mse_loss(model(x), x[:, :16]))
            return loss

        return [step(normal(24 + n % 3, 20)) for n in range(30)], model[0].weight.numpy()

    (losses, weight), (expected, _) = train("bf16"), train("f32")
    assert_allclose(losses, expected, 0.02)
    assert losses[-1] < losses[0] / 2
    assert (weight != rounded(weight).numpy()).mean() > 0.99


def test_the_ops_mean_what_the_instructions_do():
    x, w = normal(2, 3, 5), normal(2, 5, 4)
    left, right = (pack_bf16(*(fluid.tensor(half).node for half in each)) for each in (x, w))
    found = fluid.Tensor(matmul(left, right, pairs=True)).numpy()
    assert_allclose(found, (rounded(x) @ rounded(w)).sum(0), 1e-5, 1e-6)
