"""Kernels that go by squares, blocks of rows or blocks of columns, at sizes that leave edges."""

import numpy as np
import pytest

import fluid
from fluid import nn
from fluid.dialect.cpus import CPUS

SHAPES = [(37, 1111), (8, 9), (129, 130), (1, 17), (50, 3)]


def walks(x, y, counts, rows):
    x, y, counts = map(fluid.tensor, (x, y, counts))
    both = x + y.T
    table = fluid.tensor(x[:1].repeat(7, axis=0))
    return (
        *(both, both.T * 2, counts.T, (x > 0).T, x.T.astype("f8") + y),
        *(nn.softmax(x, 1), nn.softmax(x, 0), (x * x).sum(0), x.max(0) - x.min(0), counts.sum(0)),
        fluid.grad((nn.embedding(rows, table) * x).sum(), [table])[0],
        *(x.cumsum(0), x.cumsum(1), counts.cumsum(1), fluid.grad((x.cumsum(1) * x).sum(), [x])[0]),
        *(x[:, ::-1] + 1, counts[:, ::2], (x > 0)[:, ::2], y.astype("f8")[::-1].cumsum(0)),
    )


@pytest.mark.parametrize("cpu", [cpu.name for cpu in CPUS if cpu.runs_here])
def test_against_numpy(cpu, monkeypatch):
    monkeypatch.setenv("FLUID_CPU", cpu)
    rng, compiled = np.random.default_rng(0), fluid.jit(walks)
    for shape in SHAPES:
        x, y = rng.standard_normal(shape, "f4"), rng.standard_normal(shape[::-1], "f4")
        counts, rows = rng.integers(99, size=shape), rng.integers(7, size=len(x))
        wide, powers = x.astype(float), np.exp(x.astype(float))
        expected = (
            *(x + y.T, (x.T + y) * 2, counts.T, (x > 0).T, wide.T + y),
            *(powers / powers.sum(axis, keepdims=True) for axis in (1, 0)),
            *((wide * wide).sum(0), np.ptp(x, 0), counts.sum(0), np.eye(7)[rows].T @ wide),
            *(wide.cumsum(0), wide.cumsum(1), counts.cumsum(1), wide.sum(1, keepdims=True) + wide),
            *(x[:, ::-1] + 1, counts[:, ::2], (x > 0)[:, ::2], y[::-1].cumsum(0, float)),
        )
        for found, wanted in zip(compiled(x, y, counts, rows), expected, strict=True):
            np.testing.assert_allclose(found, wanted, 1e-5, 1e-5)


def test_many_rows_into_a_large_table(jit):
    def gradient(rows, g):
        table = fluid.zeros((5000, 20))
        return fluid.grad((nn.embedding(rows, table) * g).sum(), [table])[0]

    rng, compiled = np.random.default_rng(0), jit(gradient)
    for count in 2000, 1500, 7:
        rows, g = rng.zipf(1.5, count) % 5000, rng.random((count, 20), "f4")
        np.add.at(expected := np.zeros((5000, 20)), rows, g)
        np.testing.assert_allclose(compiled(rows, g), expected, 1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_long_reductions_of_narrow_rows(jit, dtype):
    x = np.random.default_rng(0).uniform(-99, 99, (90, 500, 3)).astype(dtype)
    total, largest = jit(lambda x: (x.sum(1), x.max(1)))(x)
    np.testing.assert_allclose(total, x.sum(1, float), 1e-6)
    np.testing.assert_array_equal(largest, x.max(1))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_few_rows_by_a_transposed_matrix_have_the_bits_of_many(dtype):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((40, 531), dtype), rng.standard_normal((67, 531), dtype)
    many, *few = fluid.jit(lambda x, w: [x[:rows] @ w.T for rows in (40, 1, 3)])(x, w)
    np.testing.assert_allclose(many, x.astype(float) @ w.T, 1e-5, 1e-4)
    for found in few:
        np.testing.assert_array_equal(found, many[: len(found)])


@pytest.mark.parametrize(("rows", "length"), [(8192, 3), (4098, 2), (4097, 7), (5005, 5)])
def test_maps_over_many_short_rows(rows, length):
    rng = np.random.default_rng(0)
    x, b = rng.standard_normal((rows, length), "f4"), rng.standard_normal(length + 1, "f4")
    state = fluid.Parameter(x)

    def maps(library, x, b):
        y = (x - b[1:]) * b[0]
        return y, library.where(b[:-1] > 0, y, 2), x + library.arange(length), y[1:] * b[1:]

    @fluid.jit
    def step(x, b):
        state.assign(state * b[1:])
        return maps(fluid, x, b)

    for found, wanted in zip(step(x, b), maps(np, x, b), strict=True):
        np.testing.assert_array_equal(found, wanted)
    np.testing.assert_array_equal(state.numpy(), x * b[1:])
