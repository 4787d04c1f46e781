"""Once a size has changed, its other values need no compile, and give the same bits."""

import gc
import math
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fluid
from fluid import nn, optim


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def numbers(limit, *shape):
    return np.random.default_rng(shape).integers(limit, size=shape)


def with_gradients(function, *layers):
    def run(x, *rest):
        y = function(x, *rest)
        tensors = [x] * (x.dtype.kind == "f") + [p for m in layers for p in m.parameters()]
        return [y, *fluid.grad(fluid.tanh(y).sum(), tensors)]

    return run


def mlp():
    model = nn.Sequential(nn.Linear(9, 70), nn.BatchNorm1d(70).eval(), nn.GELU(), nn.Linear(70, 5))
    loss = with_gradients(lambda x, y: nn.cross_entropy(model(x), y), model)
    return loss, [(normal(n, 9), numbers(5, n)) for n in (8, 3, 1, 17, 300, 8200)]


def cnn():
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1),
        nn.GroupNorm(2, 8),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.Conv2d(8, 8, 3, padding=1, groups=8),
        nn.ConvTranspose2d(8, 4, 3, 2),
        nn.AvgPool2d(3, 2, 1),
        nn.AdaptiveAvgPool2d(1),
    )
    shapes = [(2, 8, 8), (3, 10, 13), (1, 2, 3), (9, 33, 31), (1, 7, 600)]
    return with_gradients(model, model), [(normal(n, 3, h, w),) for n, h, w in shapes]


def transformer():
    tokens, places, norm = nn.Embedding(11, 8), nn.Embedding(200, 8), nn.LayerNorm(8)
    qkv, head = nn.Linear(8, 24), nn.Linear(8, 11)

    def loss(text, labels):
        batch, length = text.shape
        assert length <= 200
        x = tokens(text) + places(fluid.arange(length)) * places.weight[:length]
        q, k, v = qkv(norm(x)).reshape(batch, length, 3, 2, -1).transpose(2, 0, 3, 1, 4)
        y = nn.attention(q, k, v, causal=True).swapaxes(1, 2).reshape(x.shape)
        return nn.cross_entropy(head(x + y).reshape(batch * length, -1), labels)

    shapes = [(2, 5), (3, 7), (1, 2), (4, 64), (7, 150)]
    calls = [(numbers(11, b, t), numbers(11, b * t)) for b, t in shapes]
    return with_gradients(loss, tokens, places, norm, qkv, head), calls


def rearranging():
    def function(x, order):
        joined = fluid.concatenate([x[1:], x[::-2], fluid.zeros((x.shape[0] // 2, 3)), x[-1:]])
        outer = fluid.tril(fluid.einsum("ik,jk->ij", x, x)).max(axis=1) + x.argmax(0).sum()
        picked = fluid.pad(x[order], ((1, 2), (0, 0))).var(axis=0)
        picked += fluid.pad(x, ((0, 1), (0, 0)), "edge").cumsum(0).mean(0)
        return joined * picked + outer.sum() / x.shape[0] / 100

    return with_gradients(function), [(normal(n, 3), numbers(n, n + 2)) for n in (4, 7, 5, 40)]


def down_and_up():
    """Its sides must be multiples of 4."""

    def function(x):
        return x + nn.interpolate(nn.max_pool2d(x, 4), scale_factor=4)

    return with_gradients(function), [(normal(1, 2, h, w),) for h, w in ((8, 8), (16, 32), (4, 12))]


@pytest.mark.parametrize("case", [mlp, cnn, transformer, rearranging, down_and_up])
def test_two_compiles_serve_every_size(jit, target, case):
    fluid.seed(0)
    function, calls = case()
    compiled, sources = jit(function), set()
    # The emulator is slow.
    for call in calls if target == "cpu" else calls[:4]:
        found = compiled(*call)
        sources.add(compiled.source)
        for array, expected in zip(found, function(*map(fluid.tensor, call)), strict=True):
            scale = np.abs(expected.numpy()).max()
            assert_allclose(array, expected.numpy(), 0, 1e-4 * scale + 1e-6, strict=True)
    assert len(sources) == 2
    for call in calls[2:] if target == "cpu" else calls[3:4]:
        for array, expected in zip(compiled(*call), jit(function)(*call), strict=True):
            assert_array_equal(array, expected)


def test_an_einsum_takes_the_order_that_its_actual_shapes_ask_for():
    def chain(x, y, z):
        return fluid.einsum("ij,jk,kl->il", x, y, z)

    compiled, sources = fluid.jit(chain), set()
    y, z = normal(20, 30), normal(30, 9)
    # The first product has 30 * rows results, and the second 180.
    for rows in (50, 3, 4, 6, 7, 40, 2):
        found = compiled(x := normal(rows, 20), y, z)
        sources.add(compiled.source)
        assert_array_equal(found, fluid.jit(chain)(x, y, z))
    assert len(sources) == 3


@pytest.mark.parametrize(
    "multiply",
    [lambda x, y: x @ y.T, lambda x, y: (x @ y.T).T, lambda x, y: fluid.einsum("ik,jk", x, y)],
    ids=["plain", "transposed", "einsum"],
)
def test_a_product_with_one_column_has_the_bits_of_a_fixed_shape(multiply):
    compiled, sources, x = fluid.jit(multiply), set(), normal(50, 300)
    for columns in (60, 5, 1, 2, 1):
        found = compiled(x, y := normal(columns, 300))
        sources.add(compiled.source)
        assert_array_equal(found, fluid.jit(multiply)(x, y))
    assert len(sources) == 3


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x: (x.sum(0), x.sum(1), x.sum()), [(100, 1), (300, 3), (2, 70_000), (70_001, 2)]),
        (lambda x: (x.cumsum(1), x @ x[0]), [(300, 3)]),
    ],
    ids=["sums", "scan"],
)
def test_sums_of_f64_have_the_bits_of_a_fixed_shape(jit, function, shapes):
    compiled, random = jit(function), np.random.default_rng(0)
    compiled(np.ones((40, 50)))
    compiled(np.ones((41, 52)))
    for shape in shapes:
        x = random.standard_normal(shape) + 1
        for found, expected in zip(compiled(x), jit(function)(x), strict=True):
            assert_array_equal(found, expected)


def test_a_sum_of_f64_is_rounded_once(jit):
    x = np.random.default_rng(0).standard_normal(200_001)
    total = jit(lambda x: x.sum())
    assert total(x) == math.fsum(x)
    x[7] = np.inf
    assert total(x) == np.inf


def test_training_and_dropout_go_on_across_sizes():
    def train(wrap):
        fluid.seed(0)
        model = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(), nn.Linear(6, 1))
        opt = optim.Adam(model.parameters(), 0.01, eps=0.01)

        @wrap
        def step(x):
            opt.minimize(loss := nn.mse_loss(model(x), x[:, :1]))
            return loss

        losses = [float(step(normal(n, 4))) for n in (8, 5, 9, 8, 2, 30)]
        return step, [losses, *model.state_dict().values()]

    (step, found), (_, expected) = train(fluid.jit), train(lambda function: function)
    for array, wanted in zip(found, expected, strict=True):
        assert_allclose(array, wanted, 1e-3, 1e-5)
    assert "size_n0" in step.source
    with pytest.raises(fluid.ArgumentError, match="more than one value"):
        step(normal(1, 4))


@pytest.mark.parametrize(
    ("function", "compiles"),
    [
        (lambda x: x.sum() / x.shape[0], 2),
        (lambda x: x * 2 if x.shape[0] > 4 else x, 3),
        (lambda x: x * 2 if x.shape[0] == 5 else x, 3),
        (lambda x: x[:6].sum(), 3),
        (lambda x: x.squeeze() * isinstance(x.shape[0], int), 3),
        (lambda x: x.sum() / len(x), 6),
        (lambda x: x / math.sqrt(x.shape[0]), 6),
        (lambda x: x * {3: 2}.get(x.shape[0], 1), 6),
        (lambda x: x + np.arange(x.shape[0]), 6),
        (lambda x: sum(x[i] for i in range(x.shape[0])), 6),
        (lambda x: (x.sum(), x.shape[0]), 6),
        (lambda x: x * len(f"{x.shape}"), 6),
    ],
)
def test_python_sees_the_right_size(function, compiles):
    compiled, sources = fluid.jit(function), set()
    for size in (8, 3, 5, 1, 9, 4):
        x = np.arange(size, dtype=np.float32)
        assert_allclose(compiled(x), function(x), 1e-6)
        sources.add(compiled.source)
    assert len(sources) == compiles


def test_sizes_that_were_equal_may_part():
    compiled = fluid.jit(lambda x, y: x[:, None] * y)
    for rows, columns in [(2, 2), (3, 3), (3, 5), (1, 4), (0, 4), (6, 6)]:
        x, y = normal(rows), normal(columns)
        assert_array_equal(compiled(x, y), np.outer(x, y), strict=True)


def test_mistakes_are_reported_in_numbers(jit):
    compiled = jit(lambda x, order, y: x[order] + y)
    for size in (2, 3):
        compiled(normal(size), numbers(size, size), normal(size))
    with pytest.raises(fluid.IndexRangeError, match=r"argument order: .* \[-4, 4\)"):
        compiled(normal(4), np.arange(4) + 1, normal(4))
    with pytest.raises(fluid.ArgumentError, match=r"\[4\] and \[5\] do not broadcast"):
        compiled(normal(4), np.arange(4), normal(5))


def test_named_sizes_in_text(compile_program):
    text = """
    func.func @main(%x: tensor<?x?xf32, ["N", "T"]>) -> tensor<?xf32, ["N"]> {
      %y = fluid.slice(%x) {axes = [1], starts = [0], ends = [3]} : tensor<?x3xf32, ["N"]>
      %z = fluid.reduce_sum(%y) {dim = [1]} : tensor<?xf32, ["N"]>
      return %z : tensor<?xf32, ["N"]>
    }"""
    compiled, sources = compile_program(text), []
    for shape in [(2, 4), (3, 5), (1, 3), (40, 9), (2, 2)]:
        assert_allclose(compiled(x := normal(*shape)), x[:, :3].sum(1), 1e-5)
        sources.append(compiled.source)
    assert sources[1] == sources[2] == sources[3] != sources[4]


def test_memory_is_bounded_over_many_shapes():
    compiled = fluid.jit(lambda x: fluid.tanh(x @ x.T).sum(0))
    shapes = [(rows, columns) for rows in range(101, 1, -1) for columns in range(1, 101)]

    def run(some):
        for shape in some:
            compiled(np.ones(shape, np.float32))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    run(shapes[:8000])
    source = compiled.source
    tracemalloc.start()
    try:
        assert -run(shapes[8000:8500]) + run(shapes[8500:]) < 100_000
    finally:
        tracemalloc.stop()
    assert compiled.source is source


def test_a_part_of_a_join_that_has_other_readers():
    def f(x):
        n = abs(fluid.tensor(x.shape[0], np.float32))
        return x / (n * n), fluid.stack([n, x.sum()])

    compiled = fluid.jit(f)
    for rows in (2, 3):
        scaled, joined = compiled(np.ones(rows, np.float32))
        np.testing.assert_allclose([*scaled, *joined], [*[rows**-2] * rows, rows, rows], 1e-6)
