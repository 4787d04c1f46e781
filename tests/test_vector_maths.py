"""The inlined elementary functions stay within a few units in the last place."""

import numpy as np
import pytest
import torch

import fluid
from fluid.dialect.cpus import CPUS

ALLOWED_ULPS = {"exp": 2, "expm1": 3, "log": 2, "log1p": 3, "tanh": 3, "erf": 3, "sin": 3, "cos": 3}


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
    return [
        0,
        info.tiny,
        info.eps,
        np.log(2) / 2,
        0.5**0.5,
        2**0.5,
        1,
        4,
        6,
        10,
        20,
        2**20,
        *limits,
    ]


@pytest.fixture(params=[cpu.name for cpu in CPUS if cpu.runs_here])
def each_cpu(request, monkeypatch):
    monkeypatch.setenv("FLUID_CPU", request.param)


def test_dense_sweep_of_f32(each_cpu):
    # A prime stride meets every exponent with ever different fractions.
    everywhere = np.arange(0, 1 << 32, 4099).astype(np.uint32).view(np.float32)
    curved = np.linspace(-12, 12, 500_001, dtype=np.float32)
    wide = np.linspace(-110, 95, 200_001, dtype=np.float32)
    x = np.concatenate([everywhere, curved, wide, neighbours(edges(np.float32), np.float32, 2000)])
    assert_within_ulps(x, fluid.jit(evaluate)(x))


def test_dense_sweep_of_f64(each_cpu):
    everywhere = np.random.default_rng(0).integers(0, 1 << 64, 50_000, np.uint64).view(float)
    turns = neighbours(np.arange(1, 600_000, 97) * (np.pi / 2), float, 1)
    curved, wide = np.linspace(-12, 12, 200_001), np.linspace(-750, 712, 20_001)
    x = np.concatenate([everywhere, curved, wide, turns, neighbours(edges(float), float, 500)])
    assert_within_ulps(x, fluid.jit(evaluate)(x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_values(jit, dtype):
    largest = np.finfo(dtype).max
    specials = np.array([0.0, -0.0, np.nan, np.inf, -np.inf, largest, -largest], dtype)
    x = np.concatenate([specials, neighbours(edges(dtype), dtype, 2), specials])
    results = jit(evaluate)(x)
    assert_within_ulps(x, results)
    for name in ("tanh", "erf", "sin", "expm1", "log1p"):
        assert list(np.signbit(results[name][:2])) == [False, True], f"{name} keeps a zero's sign"


def pairs(dtype):
    """Ordinary operands of any size, whole ones, and every pair of special ones."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    special = [0, info.smallest_subnormal, 0.1, 0.5, 1, 2, 3, 2**22 + 1, 2**53, info.max, np.inf]
    special = [*special, *np.negative(special), -0.0, np.nan]
    grids = np.meshgrid(special, special), np.meshgrid(np.arange(-40, 41), np.arange(-9, 34))
    drawn = [
        [np.exp(rng.normal(0, spread, 40_000)), rng.normal(0, reach, 40_000)]
        for spread, reach in ((1, 2), (20, 1), (0.2, 30), (0.001, 5000), (8, 20))
    ]
    multiples = [rng.integers(1, 999, 9999) * (unit := rng.random(9999).astype(dtype)), unit]
    parts = zip(*grids, *drawn, multiples, strict=True)
    return [np.concatenate(part, axis=None).astype(dtype) for part in parts]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_and_remainders(each_cpu, dtype):
    x, y = pairs(dtype)
    power, remainder = fluid.jit(lambda x, y: (x**y, fluid.fmod(x, y)))(x, y)
    with np.errstate(all="ignore"):
        wanted = x.astype(np.longdouble) ** y.astype(np.longdouble)
        rounded, exact_remainder = wanted.astype(dtype), np.fmod(x, y)
        errors = np.abs(power - wanted) / np.spacing(np.abs(rounded))
    is_exact = ~np.isfinite(rounded) | (rounded == wanted) & (y == np.rint(y))
    assert np.nanmax(np.where(is_exact, 0, errors)) < 1
    for found, expected in (power[is_exact], rounded[is_exact]), (remainder, exact_remainder):
        np.testing.assert_array_equal(found, expected)
        assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()
    assert not np.isnan(power[~is_exact]).any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_that_become_products_and_roots(dtype):
    exponents, x = (1, 2, 3, 4, 0.5, -0.5, -1, -2, -3), pairs(dtype)[0]
    compiled = fluid.jit(lambda x: [x**n for n in exponents])
    for found, n in zip(compiled(x), exponents, strict=True):
        with np.errstate(all="ignore"):
            wanted = (x.astype(np.longdouble) ** np.full(x.shape, n, np.longdouble)).astype(dtype)
        np.testing.assert_allclose(found, wanted, 3 * np.finfo(dtype).eps, np.finfo(dtype).tiny)
        assert (np.signbit(found) == np.signbit(wanted))[~np.isnan(wanted)].all()
    assert "pow_" not in compiled.source
