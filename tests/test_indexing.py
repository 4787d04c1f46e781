"""Indexing by arrays, and the other functions that pick, place or combine elements by position."""

import numpy as np
import pytest
import torch
from draws import Draw, by_copying, by_torch, check, drawn, pick, sizes
from numpy.testing import assert_allclose, assert_array_equal

import fluid
from fluid import nn, optim

BLOCK = np.arange(24.0).reshape(2, 3, 4)


def block(rng, least_rank=1):
    return rng.normal(size=sizes(rng, 1, 4, rng.integers(least_rank, 5)))


def positions(rng, length, shape):
    array = rng.integers(-length, length, shape, pick(rng, np.int64, np.int32, np.int16))
    return array.tolist() if array.size and rng.random() < 0.3 else array


def copying(x, function, *settings):
    """NumPy passes its functions on to fluid's, so one expression serves both."""
    return Draw(f"{x.shape} {settings}", function, [x], by_copying(function))


def indexing(rng, masks=False):
    x, items = block(rng), []
    common = pick(rng, (3,), (2, 3), (2, 3), (0,))
    for length in x.shape:
        shape = tuple(pick(rng, n, n, 1) for n in common[rng.integers(len(common) + 1) :])
        start, step = pick(rng, None, 1, -1), pick(rng, None, 2, -1)
        array, number = positions(rng, length, shape), int(rng.integers(-length, length))
        items.append(pick(rng, array, array, number, slice(None), slice(start, None, step)))
    if masks:
        first, last = sorted(rng.choice(x.ndim + 1, 2, replace=False))
        items[first:last] = [rng.random(x.shape[first:last]) < 0.5]
    elif rng.random() < 0.5:
        first, last = sorted(rng.integers(x.ndim + 1, size=2))
        items[first:last] = [...]
    for _ in range(rng.integers(3)):
        items.insert(rng.integers(len(items) + 1), None)
    try:
        x[*items]
    except IndexError:
        with pytest.raises(fluid.IndexRangeError):
            fluid.tensor(x)[*items]
        return None
    return copying(x, lambda x: x[*items], items)


def masking(rng):
    return indexing(rng, masks=True)


def taking(rng):
    x = block(rng)
    axis = int(rng.integers(-x.ndim, x.ndim))
    if rng.random() < 0.5:
        axis = pick(rng, axis, axis, None)
        shape = sizes(rng, 1, 3, rng.integers(3))
        index = positions(rng, x.size if axis is None else x.shape[axis], shape)
        return copying(x, lambda x: np.take(x, index, axis), index, axis)
    shape = [pick(rng, n, 1) if n > 1 else pick(rng, 1, 3) for n in x.shape]
    shape[axis] = rng.integers(1, 6)
    index = np.asarray(positions(rng, x.shape[axis], shape))
    return copying(x, lambda x: np.take_along_axis(x, index, axis), index, axis)


def arranging(rng):
    x = block(rng)
    axis, k = int(rng.integers(x.ndim)), int(rng.integers(-3, 4))
    mode = pick(rng, "constant", "edge", "reflect", "symmetric", "wrap")
    widths = pick(rng, 1, (2, 0), rng.integers(0, 7 - x.ndim, (x.ndim, 2)).tolist())
    function, *settings = pick(
        rng,
        (np.pad, widths, mode),
        (np.pad, widths, mode),
        (np.tile, pick(rng, 2, sizes(rng, 0, 3, rng.integers(1, 5)))),
        (np.repeat, pick(rng, 0, 2, 3), pick(rng, axis, None)),
        (np.repeat, sizes(rng, 0, 3, x.shape[axis]), axis),
        (pick(rng, np.tril, np.triu), k),
    )
    return copying(x, lambda x: function(x, *settings), function.__name__, *settings)


def scattering(rng):
    x = block(rng)
    axis, name = int(rng.integers(x.ndim)), pick(rng, "scatter_add", "index_add")
    shape = [pick(rng, n, n, 1) if name == "scatter_add" else n for n in x.shape]
    shape[axis] = rng.integers(1, 7)
    index = rng.integers(x.shape[axis], size=shape if name == "scatter_add" else shape[axis])
    return Draw(
        f"{name} {x.shape} {axis} {index}",
        lambda x, updates: getattr(fluid, name)(x, axis, index, updates),
        [x, rng.normal(size=shape)],
        by_torch(lambda x, updates: getattr(torch, name)(x, axis, torch.tensor(index), updates)),
    )


def summing(rng):
    x = rng.normal(size=sizes(rng, 1, 11, rng.integers(1, 3)))
    axis = int(rng.integers(-x.ndim, x.ndim))
    oracle = by_torch(lambda x: x.cumsum(axis))
    return Draw(f"cumsum {x.shape} {axis}", lambda x: np.cumsum(x, axis), [x], oracle)


def contracting(rng):
    lengths = dict(zip("abcdE", sizes(rng, 1, 4, 5), strict=True))
    terms = ["".join(rng.choice(list(lengths), rng.integers(4))) for _ in range(rng.integers(1, 4))]
    batches = [pick(rng, None, None, (), (3,), (2, 1)) for _ in terms]
    arrays = [
        rng.normal(size=(*(batch or ()), *map(lengths.get, term)))
        for batch, term in zip(batches, terms, strict=True)
    ]
    used = rng.permutation(sorted(set("".join(terms))))
    output = "".join(used[: rng.integers(len(used) + 1)])
    text = ",".join("..." * (b is not None) + t for b, t in zip(batches, terms, strict=True))
    text += pick(rng, "", f"->...{output}", f" -> {output}...", f"->{output}")
    oracle = by_torch(lambda *tensors: torch.einsum(text, *tensors))
    return Draw(text, lambda *tensors: np.einsum(text, *tensors), arrays, oracle)


def looking_up(rng):
    table = rng.normal(size=sizes(rng, 1, 5, 2))
    tokens = rng.integers(len(table), size=sizes(rng, 1, 4, rng.integers(3)))
    padding = pick(rng, None, 0, -1)
    oracle = by_torch(lambda w: torch.nn.functional.embedding(torch.tensor(tokens), w, padding))
    return Draw(f"{tokens} {padding}", lambda w: nn.embedding(tokens, w, padding), [table], oracle)


FAMILIES = [indexing, taking, arranging, scattering, summing, contracting, looking_up]


@pytest.mark.parametrize("family", [*FAMILIES, masking])
def test_eager(family):
    check(drawn(family, 400 if family is indexing else 100))


def test_compiled(jit):
    check([draw for family in [indexing, *FAMILIES] for draw in drawn(family, 2, seed=1)], jit)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, bool])
def test_results_have_numpy_s_types(dtype):
    x = (BLOCK % 3).astype(dtype)
    for function in [
        lambda x: x[[1, 0], :, range(2)],
        lambda x: x[[]],
        lambda x: x[x > 0],
        lambda x: x.argmax(),
        lambda x: x.argmin(keepdims=True),
        lambda x: np.argmax(x, -2, keepdims=True),
        lambda x: x[0, 0, 0].argmax(),
        lambda x: x.cumsum(),
        lambda x: np.tril(x),
        lambda x: np.pad(x, 1),
        lambda x: np.pad(x, 1, constant_values=2.5),
        lambda x: np.einsum("ijk,ilk", x, x),
        lambda x: np.einsum("ijk->j", x),
    ]:
        found = function(fluid.tensor(x))
        assert isinstance(found, fluid.Tensor)
        assert_array_equal(found.numpy(), function(x), strict=True)


def test_run_time_scalars(jit):
    def function(x, row, fill):
        return fluid.pad(x[row] << 2 >> 1, 1, constant_values=fill)

    compiled, x = jit(function), np.arange(6).reshape(3, 2)
    assert compiled(x, np.int64(-1), 7.0).tolist() == [7, 8, 10, 7]
    assert compiled(x, np.int64(1), 9.0).tolist() == [9, 4, 6, 9]


def test_long_running_sums_hold_their_precision():
    x = np.full(100_003, 0.1, np.float32)
    assert_allclose(fluid.cumsum(x), x.cumsum(dtype=float), rtol=1e-6)


def test_every_index_is_checked(jit):
    total = fluid.Parameter(0.0)

    def step(x, rows, columns, taken, along, added, scattered, labels):
        x = fluid.tensor(x)
        parts = [
            x[rows, columns],
            x.take(taken, 0),
            fluid.take_along_axis(x, along[:, None], 0),
            fluid.index_add(x, 0, added, x[:1]),
            fluid.scatter_add(x, 0, scattered[:, None], x),
            nn.one_hot(labels, 3),
        ]
        total.assign(total + sum(part.sum() for part in parts))

    x, names = (
        np.ones((3, 3)),
        ["rows", "columns", "taken", "along", "added", "scattered", "labels"],
    )
    compiled, good = jit(step), dict.fromkeys(names, np.array([2]))
    for name in names:
        # 2^32 would pass for 0 once narrowed.
        for bad in (3, -4 if name in names[:4] else -1, 1 << 32, -(1 << 63)):
            arguments = good | {name: np.array([bad])}
            with pytest.raises(fluid.IndexRangeError, match=rf"argument {name}: .*3\).* {bad}"):
                compiled(x, **arguments)
            with pytest.raises(fluid.IndexRangeError, match=rf"3\).* {bad}"):
                step(x, **arguments)
    assert total.item() == 0
    compiled(x, **good)
    assert total.item() == 1 + 3 + 3 + 12 + 10 + 1


def test_an_embedding_trains_as_pytorch_s_does(jit):
    ours, theirs = nn.Embedding(5, 3, padding_idx=-2), torch.nn.Embedding(5, 3, padding_idx=-2)
    assert not ours.weight.numpy()[3].any()
    ours.weight.assign(theirs.weight.detach().numpy())
    opt, other = optim.SGD(ours.parameters(), lr=0.1), torch.optim.SGD(theirs.parameters(), lr=0.1)
    step = jit(lambda tokens: opt.minimize(((ours(tokens) - 1) ** 2).sum()))
    for tokens in np.random.default_rng(0).integers(5, size=(3, 2, 4)):
        step(tokens)
        other.zero_grad()
        ((theirs(torch.tensor(tokens)) - 1) ** 2).sum().backward()
        other.step()
    assert_allclose(ours.weight, theirs.weight.detach(), rtol=1e-5)


def test_embeddings_start_as_standard_normal():
    fluid.seed(0)
    weight = nn.Embedding(100, 100).weight.numpy()
    assert (weight.mean(), weight.std()) == pytest.approx((0, 1), abs=0.03)


def test_one_hot():
    labels = np.array([[0, 2], [1, 2]], np.int32)
    assert_array_equal(nn.one_hot(labels).numpy(), np.eye(3, dtype=int)[labels], strict=True)
    assert nn.one_hot(labels, 5).shape == (2, 2, 5)
    with pytest.raises(fluid.ArgumentError, match="give num_classes"):
        fluid.trace(nn.one_hot, labels)


def test_a_trace_refuses_masks():
    for function in (lambda x: x[x > 0], lambda x: x[BLOCK > 0]):
        with pytest.raises(fluid.TraceError, match=r"test_indexing\.py.*mask.*fluid\.where"):
            fluid.trace(function, BLOCK)


def test_indexing_an_array_with_a_traced_tensor_says_what_to_do():
    for table in (BLOCK, [1, 2]):
        for index in (np.array([1]), np.array(1)):
            with pytest.raises(fluid.TraceError, match=r"wrap that in fluid\.tensor"):
                fluid.trace(lambda index, table=table: table[index], index)
    assert_array_equal(fluid.jit(lambda i: fluid.tensor(BLOCK)[i])(np.array([1])), BLOCK[[1]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x[True], "a lone bool"),
        (lambda x: x[1.0], "but found float"),
        (lambda x: x[np.ones(2)], "must be integers"),
        (lambda x: x[[0, 1], [0, 1, 2]], "do not broadcast"),
        (lambda x: x[np.ones(3, bool)], "does not match"),
        (lambda x: x[:0][[0]], "which is empty"),
        (lambda x: x[:0].argmax(), "no elements"),
        (lambda x: x.repeat([1, 2], 1), "one count or 3"),
        (lambda x: fluid.tile(x, -1), "negative"),
        (lambda x: fluid.pad(x, -1), "none is negative"),
        (lambda x: fluid.pad(x, 1, "mean"), "mode is one of"),
        (lambda x: fluid.pad(x[:0], 1, "edge"), "nothing to copy"),
        (lambda x: fluid.scatter_add(x, 0, [0], x), "must have the rank"),
        (lambda x: fluid.index_add(x, 0, [0], x), "not one slice"),
        (lambda x: fluid.einsum("ij->i", x), "does not name the axes"),
        (lambda x: fluid.einsum("iij", x), "diagonal of 2 by 3"),
        (lambda x: fluid.einsum("ijk,jik", x, x), "'j' has sizes 3 and 2"),
        (lambda x: fluid.einsum("ijk->l", x), "has a new one"),
        (lambda x: fluid.einsum("ijk,k", x), "takes 2 operands"),
        (lambda x: fluid.einsum("i.k", x), "expected subscripts"),
        (lambda x: nn.embedding(x, x[0]), "tokens must be integers"),
        (lambda x: nn.Embedding(3, 2, padding_idx=3), "not among 3 rows"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(fluid.ArgumentError, match=message):
        call(fluid.tensor(BLOCK))
