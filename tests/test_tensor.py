"""Tensors behave as NumPy's arrays do: operators, promotion, indexing, methods and functions."""

import copy
import itertools
import operator
import pickle

import numpy as np
import pytest

import fluid
from fluid import nn

DTYPES = [np.float32, np.float64, np.int32, np.int64, np.bool_]
OPERATORS = [
    getattr(operator, name)
    for names in ("add sub mul truediv floordiv mod pow", "and_ or_ xor", "lt le gt ge eq ne")
    for name in names.split()
]
BLOCK = np.random.default_rng(0).normal(size=(3, 4, 5)).astype(np.float32)


def assert_same(found, expected, note=""):
    found, expected = np.asarray(found), np.asarray(expected)
    # Where NumPy picks a narrow type, fluid has only the next wider one.
    widened = {"int8": np.int32, "float16": np.float64}.get(expected.dtype.name, expected.dtype)
    assert (found.shape, found.dtype) == (expected.shape, widened), note
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6, err_msg=str(note))


def assert_like_numpy(jit, expressions, *arrays):
    """Each expression takes a namespace and the operands, and runs on NumPy and on fluid."""

    def evaluate(*operands):
        return [expression(fluid, *map(fluid.tensor, operands)) for expression in expressions]

    for run in (evaluate, jit(evaluate)):
        for expression, found in zip(expressions, run(*arrays), strict=True):
            assert_same(found, expression(np, *arrays), expression.__code__.co_firstlineno)


@pytest.mark.parametrize("op", [*OPERATORS, operator.matmul], ids=lambda op: op.__name__)
def test_operators_promote_as_in_numpy(op):
    arrays = [np.array([1, 2, 5], dtype) for dtype in DTYPES]
    others = arrays if op is operator.matmul else [*arrays, 3, 2.5, True, np.float64(2), [1, 2, 3]]
    for x, y in itertools.product(arrays, others):
        as_tensor = fluid.tensor(y) if isinstance(y, np.ndarray) else y
        for order in (1, -1):
            try:
                expected = op(*(x, y)[::order])
            except TypeError:
                with pytest.raises(fluid.ArgumentError):
                    op(*(fluid.tensor(x), y)[::order])
                continue
            for partner in (y, as_tensor):
                found = op(*(fluid.tensor(x), partner)[::order])
                assert isinstance(found, fluid.Tensor)
                assert_same(found, expected, (x, y, order))


def test_unary_operators():
    for op, dtype in itertools.product([operator.neg, abs, operator.invert], DTYPES):
        x = np.array([-2, 0, 3]).astype(dtype)
        try:
            expected = op(x)
        except TypeError:
            with pytest.raises(fluid.ArgumentError):
                op(fluid.tensor(x))
        else:
            assert_same(op(fluid.tensor(x)), expected)


def test_mixed_types_compile(jit):
    expressions = [
        lambda xp, f, i: f * i,
        lambda xp, f, i: f * 2.5 + True,
        lambda xp, f, i: i / 2,
        lambda xp, f, i: i // 2 + i % -2,
        lambda xp, f, i: 2**f,
        lambda xp, f, i: (f > 0) + (i > 0),
        lambda xp, f, i: (f > 0) * f,
        lambda xp, f, i: ~(f > 0) & (i != 0),
        lambda xp, f, i: xp.where(i, f, 0),
        lambda xp, f, i: xp.where(f > 0, 1, 0.5),
        lambda xp, f, i: xp.maximum(i, 0.5),
        lambda xp, f, i: xp.exp(i),
        lambda xp, f, i: xp.concatenate([f, i]),
        lambda xp, f, i: (f > 0).mean(),
        lambda xp, f, i: (f > 0).sum() + i.sum(),
        lambda xp, f, i: (f > 0).max(),
        lambda xp, f, i: (f > 0).clip(False, True),
        lambda xp, f, i: i.clip(-1, 1.5),
        lambda xp, f, i: i.var(),
        lambda xp, f, i: f.astype(int),
    ]
    assert_like_numpy(jit, expressions, np.float32([-1.5, 0, 2.5]), np.int32([-3, 0, 7]))


def test_a_float_argument_promotes_as_it_does_eagerly(jit):
    def scaled(x, c):
        x = fluid.tensor(x)
        return x * c, x * -c, x * (1 - abs(c) / 2), x * fluid.tensor(c), x * fluid.exp(c)

    for found, expected in zip(jit(scaled)(BLOCK[0], 0.1), scaled(BLOCK[0], 0.1), strict=True):
        assert_same(found, expected)


def test_methods_and_functions(jit):
    expressions = [
        lambda xp, x: x.sum(),
        lambda xp, x: x.sum(axis=(0, -1), keepdims=True),
        lambda xp, x: x.sum(axis=()),
        lambda xp, x: x.mean(1),
        lambda xp, x: x.prod(0),
        lambda xp, x: xp.max(x, axis=-1) - xp.min(x, 2),
        lambda xp, x: x.var(axis=0, ddof=1),
        lambda xp, x: x.std(keepdims=True),
        lambda xp, x: (x > 1).any(0) ^ (x < 1).all(0),
        lambda xp, x: x.reshape(-1, 5),
        lambda xp, x: xp.reshape(x.T, (6, 10)),
        lambda xp, x: x[:0].reshape(4, 0, 7),
        lambda xp, x: x.mT.flatten(),
        lambda xp, x: x.transpose(0, -1, 1),
        lambda xp, x: xp.transpose(x, axes=[2, 0, 1]),
        lambda xp, x: x.transpose(None),
        lambda xp, x: xp.swapaxes(x, 0, 1),
        lambda xp, x: xp.expand_dims(x, (0, -1)).squeeze(0),
        lambda xp, x: x[:1, :1].squeeze(),
        lambda xp, x: xp.flip(x, (0, 2)),
        lambda xp, x: xp.stack([x[0], x[2]], axis=-1),
        lambda xp, x: xp.concatenate([x[0], x[1, 1]], axis=None),
        lambda xp, x: xp.split(x, 2, axis=1)[1],
        lambda xp, x: xp.split(x, [1, -1], -1)[1],
        lambda xp, x: xp.broadcast_to(x[0, 0], (2, 5)),
        lambda xp, x: x.clip(max=0.5) + xp.clip(x, x[0], None),
        lambda xp, x: xp.round(x * 3) + xp.floor(x) + xp.sign(x),
        lambda xp, x: xp.zeros_like(x) + xp.ones_like(x, int),
        lambda xp, x: xp.full((2, 3), x[0, 0, 0], np.float32),
        lambda xp, x: xp.arange(5),
        lambda xp, x: xp.arange(5, step=2),
        lambda xp, x: xp.arange(7, -3, -3),
        lambda xp, x: xp.arange(3, 1),
        lambda xp, x: xp.arange(0, 1, 0.3, dtype=np.float64),
        lambda xp, x: sum(row for row in x),
    ]
    assert_like_numpy(jit, expressions, BLOCK)


def test_numpy_s_own_functions_are_traced(jit):
    expressions = [
        lambda xp, x: np.exp(x) + np.maximum(x, 0) - np.abs(x),
        lambda xp, x: np.ones((2, 4), np.float32) @ x,
        lambda xp, x: np.sum(x) + np.mean(x, axis=0) * np.std(x, ddof=1),
        lambda xp, x: np.where(x > 0, x, np.clip(x, -1, 0)),
        lambda xp, x: np.concatenate([x, BLOCK], axis=1),
        lambda xp, x: np.stack(np.split(np.reshape(x, (6, 10)), 2)),
        lambda xp, x: np.transpose(x) / np.shape(x)[0],
    ]
    assert_like_numpy(jit, expressions, BLOCK)


def test_numpy_s_other_functions_read_the_elements():
    x = fluid.tensor([3.0, 1.0, 2.0])
    assert (np.argmin(x), np.median(x), np.sum(x, dtype=int)) == (1, 2, 6)
    assert np.allclose(np.hypot(x, x), np.vstack([x, x])[0] * 2**0.5)
    with pytest.raises(ValueError, match="read-only"):
        np.add(x, 1, out=x)


INDICES = [
    *(1, -1, np.int32(2), None, ..., ()),
    *np.s_[1:, :-1, ::2, ::-1, 5:0:-2, 2:1, -99:99, -99::-1, 1:2:-1, 1:2:9],
    *(np.s_[1, 2, -3], np.s_[..., 1], np.s_[:, None, ::-3, None], np.s_[None, 0, ..., 3:0:-2]),
]


def test_indexing(jit):
    assert_like_numpy(jit, [lambda xp, x, index=index: x[index] for index in INDICES], BLOCK)


def test_every_slice_and_its_gradient():
    x, bounds = np.arange(1.0, 6), [None, -7, -5, -2, 0, 1, 4, 5, 7]
    for cut in itertools.starmap(slice, itertools.product(bounds, bounds, [None, 2, -1, -3])):
        tensor, expected = fluid.tensor(x), np.zeros(5)
        expected[cut] = 2 * x[cut]
        assert_same(tensor[cut], x[cut], cut)
        assert_same(fluid.grad((tensor[cut] ** 2).sum(), tensor), expected, cut)


@pytest.mark.parametrize("index", [3, -4, (0, 0, 0, 0), (..., ...)])
def test_an_index_out_of_range(index):
    with pytest.raises(fluid.IndexRangeError):
        fluid.tensor(BLOCK)[index]


@pytest.mark.parametrize(
    ("given", "kept"),
    [("u1", "i4"), ("i2", "i4"), ("u4", "i8"), ("u8", "i8"), ("f2", "f4"), (">f8", "f8")],
)
def test_other_element_types_are_widened(given, kept):
    assert_same(fluid.tensor(np.array([1, 200], given)), np.array([1, 200], kept))


@pytest.mark.parametrize(
    "data", ["abc", [1j], [[1], [1, 2]], None, np.array([1 << 63], "u8"), np.ma.masked_less([1], 2)]
)
def test_data_that_would_change_is_refused(data):
    with pytest.raises(fluid.ArgumentError):
        fluid.tensor(data)


def test_nested_lists_of_tensors_keep_their_gradients():
    x = fluid.tensor(3.0)
    matrix = fluid.tensor([[x, 1], [0, x * x]])
    assert (matrix.tolist(), float(fluid.grad(matrix.sum(), x))) == ([[3, 1], [0, 9]], 7)


def test_a_tensor_never_changes():
    array, p = np.ones(2), nn.Parameter(np.ones(2))
    tensors = [fluid.tensor(array), fluid.tensor(p), +p, p.detach(), p[:]]
    array[:] = 5
    p.assign(5)
    for x in tensors:
        x.numpy()[:] = 5
        alias = x
        alias += 1
        assert x.tolist() == [1, 1]


def test_copies_hold_the_elements():
    x = fluid.exp(fluid.tensor(BLOCK))
    for copied in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert_same(copied, np.exp(BLOCK))


def test_python_conversions():
    x = fluid.tensor([[1.5, 2.0]], np.float32)
    assert (x.shape, x.ndim, x.size, len(x), float(x[0, 0]), int(x[0, 1])) == (
        (1, 2),
        2,
        2,
        1,
        1.5,
        2,
    )
    assert (f"{x.sum():.2f}", "abc"[fluid.tensor(1)], bool(x.sum() > 3)) == ("3.50", "b", True)
    assert repr(x) == "Tensor([[1.5 2. ]], float32)"
    assert x.sum() == pytest.approx(3.5)
    assert x not in (None, "x", object())
    with pytest.raises(ValueError, match="ambiguous"):
        bool(x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: fluid.Tensor([1.0]), r"fluid\.tensor\(data\)"),
        (lambda x: x.reshape(7, -1), r"cannot reshape \[3, 4, 5\] to \[7, -1\]"),
        (lambda x: x + x.T, "do not broadcast"),
        (lambda x: x.sum(3), "axis 3 is out of range"),
        (lambda x: x.transpose(0, 1), "not an order of the axes"),
        (lambda x: x.squeeze(0), "does not have size 1"),
        (lambda x: x.astype(np.float16), "not float16"),
        (lambda x: fluid.split(x, 2), "no 2 equal parts"),
        (lambda x: fluid.full(2, 1 << 40, np.int32), "does not fit in i32"),
        (lambda x: fluid.arange(0, 1, 0), "in steps of 0"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(fluid.ArgumentError, match=message):
        call(fluid.tensor(BLOCK))


def test_missing_names_come_with_a_hint():
    x = fluid.tensor(BLOCK)
    for owner, name, hint in [
        (x, "view", "use `reshape`"),
        (x, "argsort", "not supported yet"),
        (fluid, "cat", "concatenate"),
        (nn, "Conv3d", "not supported yet"),
    ]:
        with pytest.raises(AttributeError, match=hint):
            getattr(owner, name)


@pytest.mark.parametrize("namespace", [fluid, nn], ids=["fluid", "nn"])
def test_namespaces_show_only_public_names(namespace):
    assert sorted(namespace.__all__) == dir(namespace)
    assert all(hasattr(namespace, name) for name in namespace.__all__)
    helpers = {"np", "Any", "annotations", "promote", "tape", "Value", "math", "F32", "layers"}
    assert not helpers & set(dir(namespace))


@pytest.mark.parametrize(
    "function",
    [
        lambda p: np.dot(p, p),
        np.linalg.norm,
        lambda p: np.sum(p * p, dtype="f4"),
        lambda p: np.linalg.eigh(p * p[:, None]).eigenvalues[1],
    ],
)
def test_no_gradient_is_lost_in_a_function_of_numpy(function):
    array = np.float32([3, 4])
    p = fluid.Parameter(array)
    assert float(function(p)) == pytest.approx(function(array))
    with pytest.raises(fluid.ArgumentError, match=r"NumPy's \w+ .*has no gradient"):
        fluid.grad(p.sum() + function(p), p)
    assert fluid.grad(p.sum() + function(p).detach(), p).tolist() == [1, 1]
    with pytest.raises(fluid.TraceError, match=r"NumPy's \w+ .*cannot be traced"):
        fluid.trace(function, array)


def test_an_eager_step_through_a_jitted_forward_pass_is_refused():
    body, head, x = fluid.nn.Linear(3, 2), fluid.nn.Linear(2, 1), np.ones((2, 3))
    opt, forward = fluid.optim.SGD([*body.parameters(), *head.parameters()]), fluid.jit(body)
    with pytest.raises(fluid.ArgumentError, match="jit the whole step"):
        opt.minimize(head(forward(x)).sum())
    before = head.bias.item()
    opt.minimize(head(body(x)).sum())
    body.requires_grad_(False)
    opt.minimize(head(forward(x)).sum())
    assert head.bias.item() == pytest.approx(before - 4 * opt.lr, abs=1e-6)


def test_branching_on_a_float_argument_says_what_to_do():
    with pytest.raises(fluid.TraceError, match=r"float argument.*functools\.partial"):
        fluid.trace(lambda x, c: x if c > 0 else -x, np.ones(2), 0.5)
