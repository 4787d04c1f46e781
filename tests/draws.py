"""Calls with settings drawn at random, checked for their values and gradients."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.testing import assert_allclose

import fluid


class Draw(NamedTuple):
    """`oracle(arrays)` gives the result, then the gradient of `weights` times it for each array."""

    label: str
    function: Callable
    arrays: list
    oracle: Callable


def with_gradients(function, arrays):
    tensors = list(map(fluid.tensor, arrays))
    y = function(*tensors)
    return [y, *fluid.grad((y * fluid.tensor(weights(y.shape), y.dtype)).sum(), tensors)]


def weights(shape):
    return np.cos(np.arange(np.prod(shape, dtype=int))).reshape(shape)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def sizes(rng, low, high, count):
    return tuple(rng.integers(low, high + 1, count).tolist())


def by_torch(function):
    def oracle(arrays):
        tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]
        y = function(*tensors)
        grads = torch.autograd.grad(y, tensors, torch.tensor(weights(tuple(y.shape))))
        return [x.detach().numpy() for x in (y, *grads)]

    return oracle


def by_copying(function):
    """For a NumPy function whose every element is a copy of one of the operand's, or is 0."""

    def oracle(arrays):
        (x,) = arrays
        sources = np.asarray(function(np.arange(1, x.size + 1).reshape(x.shape)))
        grad = np.bincount(sources.ravel(), weights(sources.shape).ravel(), x.size + 1)
        return [np.asarray(function(x)), grad[1:].reshape(x.shape)]

    return oracle


def drawn(family, count, seed=0):
    """A family gives None for settings that mean nothing."""
    rng, draws = np.random.default_rng(seed), []
    while len(draws) < count:
        draws += filter(None, [family(rng)])
    return draws


def check(draws, jit=None):
    """Eagerly in f64, or else in f32 and all in one compiled function."""
    functions = [draw.function for draw in draws]

    def run_all(operands):
        return list(map(with_gradients, functions, operands))

    dtype, tolerance = (np.float32, 2e-5) if jit else (np.float64, 1e-11)
    operands = [[x.astype(dtype) for x in draw.arrays] for draw in draws]
    results = (jit(run_all) if jit else run_all)(operands)
    for draw, arrays, found in zip(draws, operands, results, strict=True):
        for ours, theirs in zip(map(np.asarray, found), draw.oracle(arrays), strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, dtype), draw.label
            assert_allclose(ours, theirs, tolerance, tolerance, err_msg=draw.label)
