"""The inlined elementary functions stay within a few units in the last place."""

import numpy as np
import pytest
import torch

import fluid

ALLOWED_ULPS = {"exp": 2, "expm1": 3, "log": 2, "log1p": 3, "tanh": 3, "erf": 3}


def evaluate(x):
    return {name: getattr(fluid, name)(x) for name in ALLOWED_ULPS}


def exact(name, x):
    with np.errstate(all="ignore"):
        if name == "erf":
            return torch.erf(torch.tensor(x, dtype=torch.float64)).numpy()
        return getattr(np, name)(x.astype(np.longdouble if x.dtype == float else float))


def assert_within_ulps(x, results):
    for name, found in results.items():
        wanted = exact(name, x)
        with np.errstate(all="ignore"):
            rounded = wanted.astype(x.dtype)
            errors = np.abs(found - wanted) / np.spacing(np.abs(rounded))
        special = ~np.isfinite(rounded)
        np.testing.assert_array_equal(found[special], rounded[special], err_msg=name)
        # A NaN where a number belongs counts as the worst error.
        worst = np.where(special, 0, errors).argmax()
        assert errors[worst] <= ALLOWED_ULPS[name] or special[worst], f"{name}({x[worst]!r})"


def neighbours(points, dtype, reach):
    """The floats on either side of each point, and of its negative."""
    bits = np.array(points, dtype).view(f"i{np.dtype(dtype).itemsize}")
    near = np.maximum(bits[:, None] + np.arange(-reach, reach + 1, dtype=bits.dtype), 0)
    return np.concatenate([near.view(dtype), -near.view(dtype)], axis=None)


def edges(dtype):
    """Where results overflow, become subnormal or vanish, and where the formulas change."""
    info = np.finfo(dtype)
    limits = np.abs(np.log(np.array([info.max, info.tiny, info.smallest_subnormal, info.eps])))
    return [0, info.tiny, info.eps, np.log(2) / 2, 0.5**0.5, 2**0.5, 1, 4, 10, 20, *limits]


def test_dense_sweep_of_f32():
    # A prime stride meets every exponent with ever different fractions.
    everywhere = np.arange(0, 1 << 32, 4099).astype(np.uint32).view(np.float32)
    curved = np.linspace(-12, 12, 500_001, dtype=np.float32)
    wide = np.linspace(-110, 95, 200_001, dtype=np.float32)
    x = np.concatenate([everywhere, curved, wide, neighbours(edges(np.float32), np.float32, 2000)])
    assert_within_ulps(x, fluid.jit(evaluate)(x))


def test_dense_sweep_of_f64():
    everywhere = np.random.default_rng(0).integers(0, 1 << 64, 50_000, np.uint64).view(float)
    x = np.concatenate([everywhere, np.linspace(-12, 12, 50_001), np.linspace(-750, 712, 20_001)])
    assert_within_ulps(x, fluid.jit(evaluate)(x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_values(jit, dtype):
    largest = np.finfo(dtype).max
    specials = np.array([0.0, -0.0, np.nan, np.inf, -np.inf, largest, -largest], dtype)
    x = np.concatenate([specials, neighbours(edges(dtype), dtype, 2), specials])
    results = jit(evaluate)(x)
    assert_within_ulps(x, results)
    for name in ("tanh", "erf", "expm1", "log1p"):
        assert list(np.signbit(results[name][:2])) == [False, True], f"{name} keeps a zero's sign"
