"""Meanings that do more than call NumPy, against plain float64 arithmetic."""

import math

import numpy as np
import pytest

import fluid
from fluid.dialect.ops.linear import contract


def test_erf_is_within_an_ulp_in_f32():
    rng = np.random.default_rng(0)
    sizes = np.concatenate([rng.uniform(0, 5, 50_000), 10 ** rng.uniform(-45, 38, 20_000)])
    x = np.concatenate([sizes, -sizes, [4, np.inf, -np.inf]]).astype(np.float32)
    exact = np.array([math.erf(n) for n in x.tolist()])
    found = fluid.erf(x).numpy()
    assert found.dtype == np.float32
    assert (abs(found - exact) <= 0.7 * np.spacing(abs(found)).astype(float)).all()


def test_erf_keeps_nan_and_the_sign_of_zero():
    nan, zero, negative = (fluid.erf(np.float32(x)).item() for x in (np.nan, 0.0, -0.0))
    assert math.isnan(nan)
    assert (str(zero), str(negative)) == ("0.0", "-0.0")


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_a_contraction_is_a_sum_of_products_whatever_the_shapes_and_strides(dtype):
    rng = np.random.default_rng(1)

    def factor(shape):
        shape, order = (
            np.where(rng.random(len(shape)) < 0.35, 1, shape),
            rng.permutation(len(shape)),
        )
        return rng.integers(-4, 5, shape[order]).astype(dtype).transpose(np.argsort(order))

    for _ in range(400):
        shape = rng.choice([0, 1, 2, 3, 4], rng.integers(1, 6), p=[0.04, 0.06, 0.3, 0.3, 0.3])
        dim = tuple(rng.permutation(len(shape))[: rng.integers(len(shape) + 1)].tolist())
        x, y = factor(shape), factor(shape)
        (found,) = contract.evaluate([x, y], {"dim": dim})
        np.testing.assert_array_equal(found, (x * y).sum(dim, dtype), strict=True)


@pytest.mark.parametrize("shapes", [[(2, 1 << 19)] * 2, [(2, 1 << 19), (2, 1)]])
def test_a_long_contraction_does_not_drift(shapes):
    x, y = (np.full(shape, 0.1, np.float32) for shape in shapes)
    (found,) = contract.evaluate([x, y], {"dim": (1,)})
    np.testing.assert_allclose(found, (x.astype(float) * y).sum(1), 1e-6)


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("name", ["sum", "prod", "max", "min"])
def test_reductions_along_short_axes(name, keepdims):
    x = np.random.default_rng(2).uniform(1, 2, (20, 2, 30, 3)).astype(np.float32)
    x[3, 1, 4, 2] = np.nan
    for axis in (1, 3, (1, 3)):
        found = getattr(fluid.tensor(x), name)(axis, keepdims=keepdims).numpy()
        expected = getattr(x.astype(float), name)(axis, keepdims=keepdims).astype(np.float32)
        np.testing.assert_allclose(found, expected, 1e-6, strict=True)
