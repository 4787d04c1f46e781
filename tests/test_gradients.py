"""Every gradient rule, and the gradient of every rule, agrees with float64 finite differences."""

from functools import partial

import numpy as np
import pytest
import torch
from op_cases import CASES, FAMILIES

import fluid
from fluid import nn
from fluid.dialect.definition import DEFINITIONS

STEP = 1e-6
# These need positive operands, or else grow or jump too fast for a finite difference.
NEAR_ONE = {"log", "log1p", "sqrt", "rsqrt", "elementwise_pow", "elementwise_mod", "reduce_prod"}


def operands_of(case, rng):
    def filled(operand):
        if not isinstance(operand, tuple):
            # Away from 0, where the square root of Adam's second moment has no derivative.
            return operand + 0.01 if operand.dtype.kind == "f" else operand
        if case.name in NEAR_ONE or not case.settings.get("use_softmax", True):
            return rng.uniform(0.2, 2, operand)
        # Wide enough for an activation to reach all its pieces.
        return np.asarray(rng.normal(size=operand) * (4 if len(case.operands) == 1 else 1))

    return [filled(operand) for operand in case.operands]


def is_differentiable(case):
    if "f" not in case.kinds or not case.operands or case.name == "stop_gradient":
        return False
    results = case(list(map(fluid.tensor, operands_of(case, np.random.default_rng(0)))), float)
    return results[0].dtype == np.float64


DIFFERENTIABLE = list(filter(is_differentiable, CASES))


def floats(tensors):
    return [x for x in tensors if x.dtype.kind == "f"]


def weighted(tensors):
    """A scalar to which each element contributes differently, and not linearly."""
    terms = (
        (fluid.sin(x * 0.01) * 100 * np.cos(np.arange(x.size)).reshape(x.shape)).sum()
        for x in tensors
    )
    return sum(terms, fluid.tensor(0.0))


def assert_matches_differences(function, arrays, rng):
    """Compares slopes along a random direction in each float operand."""
    tensors = list(map(fluid.tensor, arrays))
    for index, x in enumerate(tensors):
        if x.dtype.kind != "f":
            continue
        grad, direction = fluid.grad(function(tensors), x), rng.normal(size=x.shape)
        ahead, behind = (
            float(function([*tensors[:index], x + step * direction, *tensors[index + 1 :]]))
            for step in (STEP, -STEP)
        )
        assert (grad.shape, grad.dtype) == (x.shape, x.dtype)
        slope = float((grad * direction).sum())
        assert slope == pytest.approx((ahead - behind) / (2 * STEP), rel=2e-5, abs=2e-6), index


def scalar_of(case, used, order, tensors):
    """A function of the op's results or, for order 2, of that function's gradients."""
    # The mean of nothing is NaN.
    loss = weighted(y for y in case(tensors, float)[used] if fluid.isfinite(y).all())
    return loss if order == 1 else weighted(fluid.grad(loss, floats(tensors)))


def test_no_differentiable_op_is_missed():
    to_bools = {"equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"}
    to_bools |= {"isnan", "isinf", "isfinite", "reduce_any", "reduce_all"}
    on_bits = {name for name in DEFINITIONS if name.startswith(("logical_", "bitwise_"))}
    constants = {"fill_constant", "constant", "iota", "empty", "stop_gradient"}
    to_integers = {"arg_max", "arg_min", "random_bits", "pack_bf16"}
    expected = set(DEFINITIONS) - to_bools - to_integers - on_bits - constants
    assert {case.name for case in DIFFERENTIABLE} == expected


@pytest.mark.parametrize("name", sorted({case.name for case in DIFFERENTIABLE}))
@pytest.mark.parametrize("order", [1, 2])
def test_finite_differences(name, order):
    rng = np.random.default_rng(0)
    for case in (case for case in DIFFERENTIABLE if case.name == name):
        arrays = operands_of(case, rng)
        # A rule may take a short cut when only one result is used: a norm's first, a loss's last.
        has_several = len(case(list(map(fluid.tensor, arrays)), float)) > 1
        for used in [slice(None), slice(1), slice(-1, None)][: 3 if has_several else 1]:
            assert_matches_differences(partial(scalar_of, case, used, order), arrays, rng)


@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "constants"])
def test_compiled_gradients_equal_eager_ones(jit, family):
    # One case of each op keeps the compile short.
    chosen = (case for case in FAMILIES[family][::-1] if is_differentiable(case))
    cases = list({case.name: case for case in chosen}.values())

    def all_gradients(operands):
        grads = []
        for case, arrays in zip(cases, operands, strict=True):
            tensors = list(map(fluid.tensor, arrays))
            loss = sum((y * y).sum() for y in case(tensors, float))
            grads.append(fluid.grad(loss, floats(tensors)))
        return grads

    operands = [operands_of(case, np.random.default_rng(0)) for case in cases]
    results = zip(cases, jit(all_gradients)(operands), all_gradients(operands), strict=True)
    for case, compiled, eager in results:
        for found, wanted in zip(compiled, eager, strict=True):
            np.testing.assert_allclose(found, wanted, 1e-9, 1e-9, err_msg=str(case))


@pytest.mark.parametrize(
    ("ours", "theirs", "points"),
    [
        (nn.relu, torch.relu, [0, np.nan]),
        (nn.relu6, torch.nn.functional.relu6, [0, 6]),
        (nn.leaky_relu, torch.nn.functional.leaky_relu, [0]),
        (nn.elu, torch.nn.functional.elu, [0, 1000, -1000]),
        (nn.softplus, torch.nn.functional.softplus, [0, 1000, -1000]),
        (nn.sigmoid, torch.sigmoid, [1000, -1000]),
        (nn.silu, torch.nn.functional.silu, [1000, -1000]),
        (nn.gelu, torch.nn.functional.gelu, [1000, -1000]),
        (nn.hardtanh, torch.nn.functional.hardtanh, [-1, 1, 0, 2]),
        (nn.selu, torch.nn.functional.selu, [0, 1000, -1000]),
        (nn.mish, torch.nn.functional.mish, [0, 1000, -1000]),
        (nn.logsigmoid, torch.nn.functional.logsigmoid, [0, 1000, -1000]),
        (abs, abs, [0]),
        (fluid.sqrt, torch.sqrt, [0]),
        (lambda x: x.clip(0, 1), lambda x: x.clip(0, 1), [0, 1, -1, 2]),
        (lambda x: x**0 + x**2, lambda x: x**0 + x**2, [0, -1]),
        (lambda x: 0**x, lambda x: 0**x, [0, 1]),
        (lambda x: fluid.maximum(x, 1), lambda x: torch.maximum(x, torch.tensor(1)), [0, 1]),
        (fluid.max, torch.amax, [3, 1, 3]),
        (fluid.prod, torch.prod, [0, 2, 3]),
        (fluid.prod, torch.prod, [0, 2, 0]),
    ],
)
def test_kinks_ties_and_extremes_are_as_in_pytorch(ours, theirs, points):
    x, reference = fluid.tensor(points, float), torch.tensor(points, dtype=float).requires_grad_()
    theirs(reference).sum().backward()
    np.testing.assert_allclose(fluid.grad(ours(x).sum(), x), reference.grad, atol=1e-12)


@pytest.mark.parametrize("points", [[0.0, 2, 3], [0.0, 2, 0], [0.0, 0, 0]])
def test_second_derivative_of_a_product_with_zeros(points):
    def slopes(tensors):
        return weighted(fluid.grad(tensors[0].prod(), tensors))

    assert_matches_differences(slopes, [np.array(points)], np.random.default_rng(0))


def test_an_impossible_class_leaves_the_gradient_finite():
    p = fluid.tensor([[0.0, 0.25, 0.75]])
    _, loss = DEFINITIONS["softmax_with_cross_entropy"].results(
        p.node, fluid.tensor([1]).node, use_softmax=False
    )
    assert fluid.grad(fluid.Tensor(loss), p).tolist() == [[0, -4, 0]]


def test_third_derivative(jit):
    def third(x):
        x = fluid.tensor(x)
        y = fluid.exp(2 * x) + x**4
        for _ in range(3):
            y = fluid.grad(y.sum(), x)
        return y

    x = np.array([-1.0, 0, 0.5])
    for run in (third, jit(third)):
        np.testing.assert_allclose(run(x), 8 * np.exp(2 * x) + 24 * x)


def test_one_tensor_as_both_operands_of_a_composite():
    x = fluid.tensor([3.0])
    (y,) = DEFINITIONS["sgd"].results(x.node, x.node, x.node)
    assert fluid.grad(fluid.Tensor(y), x).tolist() == [1 - 2 * 3]


def test_detached_and_unused_tensors_get_zeros():
    x, unused = fluid.tensor([2.0, 3.0]), fluid.tensor([[1.0]])
    loss = (x * x.detach() + fluid.stop_gradient(x) + x.astype(int)).sum()
    assert [g.tolist() for g in fluid.grad(loss, [x, unused])] == [[2, 3], [[0]]]
    assert fluid.gradients(loss, [unused]) == [None]


def test_intermediate_results_have_gradients():
    x = fluid.tensor([1.0, 2.0])
    y = 3 * x
    assert [g.tolist() for g in fluid.grad((y * y).sum(), [y, x])] == [[6, 12], [18, 36]]


def test_a_gradient_has_its_tensor_s_type():
    x = fluid.tensor([1.0, 2.0], np.float32)
    grad = fluid.grad((x * np.array([3.0, 4.0])).sum(), x)
    assert (grad.dtype, grad.tolist()) == (np.float32, [3, 4])


def test_a_long_chain_needs_no_recursion():
    y = x = fluid.tensor(1.0)
    for _ in range(3000):
        y = y + x
    assert float(fluid.grad(y, x)) == 3001


def test_bad_requests_are_explained():
    x = fluid.tensor([1.0, 2.0])
    with pytest.raises(fluid.ArgumentError, match=r"one float, but it is f64\[2\]"):
        fluid.grad(x * x, x)
    for wrong in (np.ones(2), fluid.tensor([1, 2])):
        with pytest.raises(fluid.ArgumentError, match="with respect to float tensors"):
            fluid.grad(x.sum(), wrong)
