"""Every op, on every type that it accepts, gives the right values both eagerly and compiled."""

import numpy as np
import pytest
from op_cases import CASES, FAMILIES
from op_cases.case import LENGTH, Case

import fluid
from fluid import nn
from fluid.dialect.definition import DEFINITIONS

DTYPES = [np.dtype(name) for name in ("float32", "float64", "int32", "int64", "bool")]
OWN_TYPE = ("wide_sum", "cast", "constant", "random_bits", "arg_max", "arg_min")
WHOLE = [0, 1, -1, 2, -2, 3, -3, 6, 7, -7, 30, -30]


def awkward_values(dtype):
    if dtype.kind == "f":
        return np.array([*WHOLE, np.nan, np.inf, -np.inf, -0.0, 0.5, -0.5, 2.5], dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([*WHOLE, low, low + 1, high, high - 1, 1 << 16, 64, -65], dtype)


def filled(operand, dtype, rng, is_awkward):
    if not isinstance(operand, tuple):
        return operand.astype(dtype) if operand.dtype.kind == "f" else operand
    if dtype.kind == "b":
        return np.asarray(rng.random(operand) < rng.choice([0.1, 0.5, 0.9]))
    values = rng.normal(size=operand) if dtype.kind == "f" else rng.integers(-9, 9, operand)
    values = np.asarray(values, dtype)
    if not is_awkward:
        return values
    if values.size == LENGTH:
        return rng.permutation(awkward_values(dtype)).reshape(operand)
    return np.where(rng.random(operand) < 0.1, rng.choice(awkward_values(dtype), operand), values)


def assert_right(case, dtype, operands, results):
    with np.errstate(all="ignore"):
        expected = case.oracle(*(x.astype(float) if x.dtype.kind == "f" else x for x in operands))
        expected = [
            np.asarray(x) for x in (expected if isinstance(expected, tuple) else [expected])
        ]
        for found, wanted in zip(map(np.asarray, results), expected, strict=True):
            keeps_type = case.name in OWN_TYPE or wanted.dtype == bool
            wanted = wanted if keeps_type else wanted.astype(dtype)
            assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), str(case)
            if case.name == "cast" and wanted.dtype.kind == "i":
                # No integer stands for NaN or infinity.
                found, wanted = (x[np.isfinite(operands[0])] for x in (found, wanted))
            if found.dtype.kind == "f":
                tolerance = 5e-6 if found.dtype == np.float32 else 1e-12
                np.testing.assert_allclose(found, wanted, tolerance, tolerance, err_msg=str(case))
            else:
                np.testing.assert_array_equal(found, wanted, err_msg=str(case))


def test_no_op_is_missed():
    # That one is for one type on one CPU, and is tested with `precision="bf16"`.
    assert {case.name for case in CASES} == set(DEFINITIONS) - {"pack_bf16"}


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@pytest.mark.parametrize(
    ("family", "dtype"),
    [
        pytest.param(family, dtype, id=f"{family}-{dtype}")
        for family, cases in FAMILIES.items()
        for dtype in DTYPES
        if any(dtype.kind in case.kinds for case in cases)
    ],
)
def test_values(jit, family, dtype):
    cases = [case for case in FAMILIES[family] if dtype.kind in case.kinds]

    def apply_all(operands):
        pairs = zip(cases, operands, strict=True)
        return [case(list(map(fluid.tensor, arrays)), dtype) for case, arrays in pairs]

    compiled, rng = jit(apply_all), np.random.default_rng(0)
    for is_awkward in (False, True, True):
        operands = [[filled(x, dtype, rng, is_awkward) for x in case.operands] for case in cases]
        for run in (apply_all, compiled):
            for each, arrays, results in zip(cases, operands, run(operands), strict=True):
                assert_right(each, dtype, arrays, results)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_ops_refuse_the_types_that_are_not_tested(dtype):
    tested = {case.name for case in CASES if dtype.kind in case.kinds}
    rng, accepted = np.random.default_rng(0), set()
    for each in (case for case in CASES if case.name not in tested):
        try:
            each([fluid.tensor(filled(x, dtype, rng, False)) for x in each.operands], dtype)
            accepted.add(each.name)
        except fluid.ArgumentError:
            pass
    assert not accepted


def apply(name, *operands, **settings):
    return Case(name, "", (), None, settings)(list(map(fluid.tensor, operands)), None)


@pytest.mark.parametrize(
    ("name", "shapes", "settings", "message"),
    [
        ("elementwise_add", [(2, 3, 4), (4, 1)], {}, "do not broadcast"),
        ("elementwise_add", [(2, 3), (3, 1)], {"axis": 1}, "does not line"),
        ("elementwise_add", [(2, 3, 4), (3,)], {"axis": -2}, "does not line"),
        ("elementwise_add", [(2, 3, 4), (4, 2)], {"axis": 2}, "does not line"),
        ("mul", [(2, 3), (3, 4)], {"x_num_col_dims": 2}, "x_num_col_dims = 2"),
        ("matmul", [(2, 3), (4, 2)], {}, "3 is not 4"),
        ("fc", [(3, 3), (3, 3), (3, 1)], {}, r"\[N\] or \[1, N\] bias"),
        ("fc", [(3, 3), (3, 3), (3,)], {"activation_type": "swirl"}, "'swirl' is not one of"),
        ("reshape", [(6,)], {"shape": (2, 0)}, "cannot reshape"),
        ("reshape", [(6,)], {"shape": (-1, -1)}, "cannot reshape"),
        ("reduce_max", [(0, 3)], {"dim": (0,)}, "no elements"),
        ("reduce_sum", [(2, 3)], {"dim": (1, -1)}, "repeat an axis"),
        ("softmax", [(2, 3)], {"axis": 2}, "axis 2 is out of range"),
        ("sgd", [(3,), (3,), (3,)], {}, "must be one number"),
        ("sgd", [(3,), (1,), ()], {}, "does not match the parameter"),
        ("momentum", [(3,), (3,), (3,), ()], {}, "missing a required.*'mu'"),
    ],
)
def test_bad_applications_are_explained(name, shapes, settings, message):
    with pytest.raises(fluid.ArgumentError, match=f"^{name}: .*{message}"):
        apply(name, *map(np.ones, shapes), **settings)


def test_integers_do_not_truncate_a_fractional_setting():
    with pytest.raises(fluid.ArgumentError, match=r"0\.5 does not fit in i64"):
        apply("scale", np.arange(3), scale=0.5)


def test_a_lone_exponent_is_like_any_other(jit):
    def root(x):
        return fluid.tensor(x) ** 0.5

    for run in (root, jit(root)):
        np.testing.assert_array_equal(run(np.array([-np.inf, -1, 4])), [np.inf, np.nan, 2])


def test_remainders_and_floored_quotients_give_zero_numpy_s_sign(jit):
    def both(x, y):
        return fluid.remainder(x, y), fluid.floor_divide(x, y)

    x, y = np.float32([[-4], [-1], [-0.0], [0], [1], [4]]), np.float32([2, -2, np.inf, -np.inf])
    for run in (both, jit(both)):
        for found, wanted in zip(run(x, y), np.divmod(x, y)[::-1], strict=True):
            assert np.asarray(found).tobytes() == wanted.tobytes()


def test_cross_entropy_is_never_clamped(jit):
    def loss(logits, labels):
        return apply("softmax_with_cross_entropy", logits, labels)[1]

    logits = np.float32([[0, -200], [1000, 1000], [-np.inf, 0], [-np.inf, 0]])
    for run in (loss, jit(loss)):
        found = run(logits, np.array([1, 0, 1, 0]))
        np.testing.assert_allclose(found, [[200], [np.log(2)], [0], [np.inf]], rtol=1e-6)


def test_masked_softmax(jit):
    rows = np.float32([[-np.inf, -np.inf], [-np.inf, 0], [1000, 1000]])
    for run in (nn.softmax, jit(nn.softmax)):
        np.testing.assert_array_equal(run(rows), [[np.nan, np.nan], [0, 1], [0.5, 0.5]])


def test_padding_leaves_coalesced_tensors_alone(jit):
    def flat(x, y):
        return apply("coalesce_tensor", x, y, align=4)[0]

    for run in (flat, jit(flat)):
        found = np.asarray(run(np.array([1.0, 2, 3]), np.array([[4.0], [5]])))
        assert (found.shape, list(found[:3]), list(found[4:6])) == ((8,), [1, 2, 3], [4, 5])


def drifting(*shape):
    """Nearly equal terms, whose rounding errors add up instead of cancelling."""
    return np.float32(0.1 + 1e-4 * np.random.default_rng(0).random(shape))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((3_000_001,), [0]),
        ((3, 1_000_003), [1, None]),
        ((1_000_003, 3), [0]),
        ((17, 40_009, 2), [1, (1, 2), (0, 1)]),
        ((100_003, 3, 5), [(0, 2)]),
        ((7_001, 17), [0]),
    ],
)
def test_long_sums_hold_their_precision(shape, axes):
    def sums(x):
        return [(fluid.sum(x, axis), fluid.mean(x, axis)) for axis in axes]

    x = drifting(*shape)
    for run in (sums, fluid.jit(sums)):
        for axis, (total, mean) in zip(axes, run(x), strict=True):
            np.testing.assert_allclose(total, x.sum(axis, np.float64), rtol=1e-5)
            np.testing.assert_allclose(mean, x.mean(axis, np.float64), rtol=1e-5)


@pytest.mark.parametrize("depth", [1_000, 4_000, 100_003])
def test_deep_products_hold_their_precision(depth):
    def products(x, y):
        x, y = fluid.tensor(x), fluid.tensor(y)
        return x @ y, x[0] @ y, x @ y[:, 0], x[0] @ y[:, 0], y.T @ y

    # Constant factors are the worst case: every addition rounds the same way.
    x, y = np.full((7, depth), 0.1, np.float32), np.ones((depth, 19), np.float32)
    y[:, 1:] = drifting(depth, 18)
    expected = products(x.astype(float), y.astype(float))
    for run in (products, fluid.jit(products)):
        for found, wanted in zip(run(x, y), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-5)
