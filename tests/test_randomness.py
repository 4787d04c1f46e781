"""Random draws are well mixed, rightly distributed, and the same eagerly and on every target."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fluid
from fluid import nn, random
from fluid.dialect.ops import hashing
from fluid.randomness import STATE

COUNT = 1 << 18
# A sound generator strays this many standard deviations once in two million tries.
DEVIATIONS = 5


@pytest.fixture(autouse=True)
def seeded():
    fluid.seed(0)


def words(key, draw, count=COUNT):
    state = fluid.tensor([key, draw]).node
    return fluid.Tensor(hashing.random_bits(state, shape=(count,))).numpy().view(np.uint32)


def assert_frequencies(samples, probabilities):
    """A chi-squared test, which counts that are too even fail as well."""
    expected, freedom = np.multiply(probabilities, samples.size), len(probabilities) - 1
    found = (
        (np.bincount(samples.ravel(), minlength=len(expected)) - expected) ** 2 / expected
    ).sum()
    spread = 2 / (9 * freedom)
    assert abs((found / freedom) ** (1 / 3) - 1 + spread) < DEVIATIONS * math.sqrt(spread)


def assert_independent(a, b):
    """Each byte of one word against each of the other, and each bit of their difference."""
    for first in range(0, 32, 8):
        for second in range(0, 32, 8):
            pairs = (a >> first & 63) << 6 | b >> second + 2 & 63
            assert_frequencies(pairs, np.full(1 << 12, 2.0**-12))
    flips = np.unpackbits((a ^ b).view(np.uint8)).reshape(-1, 32).mean(0)
    assert abs(flips - 0.5).max() < DEVIATIONS * 0.5 / math.sqrt(len(a))


@pytest.mark.parametrize("distance", [1, 2, 16, 256, 1 << 16])
def test_neighbours_are_independent(distance):
    x = words(0, 0, 2 * COUNT).reshape(-1, 2, distance)
    assert_independent(x[:, 0].ravel(), x[:, 1].ravel())


@pytest.mark.parametrize("other", [(0, 1), (1, 0), (0, 1 << 32), (1 << 32, 0), (-1 << 63, 0)])
def test_draws_and_keys_are_independent(other):
    assert_independent(words(0, 0), words(*other))


def test_values_repeat_as_often_as_chance_has_it():
    count = 1 << 20
    expected = count**2 / 2**33
    repeats = np.sum(np.diff(np.sort(words(0, 0, count))) == 0)
    assert abs(repeats - expected) < DEVIATIONS * math.sqrt(expected)


def test_a_draw_too_long_for_32_bit_positions_starts_like_any_other(monkeypatch):
    short = words(1, 2, 19)
    monkeypatch.setattr(hashing, "position_dtype", lambda size: np.dtype(np.int64))
    assert_array_equal(words(1, 2, 19), short)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_have_their_distributions(dtype):
    flat, bell = random.uniform(-1, 3, COUNT, dtype), random.normal(2, 3, COUNT, dtype)
    assert flat.dtype == bell.dtype == dtype
    for fractions in ((flat + 1) / 4, (1 + fluid.erf((bell.astype(float) - 2) / 18**0.5)) / 2):
        assert_frequencies((fractions.numpy() * 1024).astype(int), np.full(1024, 1 / 1024))
    assert (flat.numpy().astype(np.float32) == flat.numpy()).all() == (dtype is np.float32)


def test_whole_numbers_have_their_distributions():
    assert_frequencies(random.integers(-3, 4, COUNT).numpy() + 3, np.full(7, 1 / 7))
    large = random.integers(3 << 40, size=COUNT).numpy()
    assert_frequencies(large >> 36, np.full(48, 1 / 48))
    assert_frequencies(large & 255, np.full(256, 1 / 256))
    assert_frequencies(random.bernoulli(0.3, COUNT, int).numpy(), [0.7, 0.3])
    chances = np.array([[0.1, 0.5], [0.2, 0.49], [0.7, 0.01]])
    logits = np.float32([*np.log(chances) + 1000, [-np.inf] * 2])
    classes = random.categorical(logits, axis=0, size=(COUNT // 8, 2)).numpy()
    for column in range(2):
        assert_frequencies(classes[:, column], chances[:, column])


def test_shapes_and_types():
    column = np.zeros((3, 1))
    for x, spec in [
        (random.uniform(), "f32[]"),
        (random.uniform(column, np.ones(2)), "f64[3, 2]"),
        (random.normal(size=(0, 2)), "f32[0, 2]"),
        (random.integers(np.array([1, 5]), dtype=np.int32), "i32[2]"),
        (random.bernoulli(column), "f64[3, 1]"),
        (random.categorical(column), "i64[3]"),
    ]:
        assert str(x.spec) == spec
    assert random.bernoulli([0.0, 1.0], (99, 2)).sum(0).tolist() == [0, 99]


def test_gradients_reach_the_location_and_scale():
    loc, scale = fluid.tensor(1.0), fluid.tensor(2.0)
    x = random.normal(loc, scale, 5)
    assert_allclose(fluid.grad(x.sum(), [loc, scale]), [5, float((x - 1).sum()) / 2])


def test_compiled_draws_equal_eager_ones(jit):
    def draw(p):
        exact = [
            random.uniform(-1, p, (3, 7)).T,
            random.uniform(size=5, dtype=np.float64),
            random.integers(-5, 1 << 40, 19),
            random.bernoulli(p, 19),
            random.categorical([0.0, 1.0, -1.0], size=9),
        ]
        return exact, random.normal(size=19)

    expected, end = [draw(p) for p in (0.3, 0.6)], STATE.numpy()
    fluid.seed(0)
    compiled = jit(draw)
    for p, (exact, bell) in zip((0.3, 0.6), expected, strict=True):
        found = compiled(p)
        for ours, theirs in zip(found[0], exact, strict=True):
            assert_array_equal(ours, theirs.numpy(), strict=True)
        assert_allclose(found[1], bell, atol=1e-5)
    assert_array_equal(STATE, end)


def test_the_state_is_all_there_is_to_save():
    saved, first = STATE.numpy(), random.uniform(size=9)
    fluid.trace(random.uniform)
    assert STATE.numpy()[1] == saved[1] + 1
    STATE.assign(saved)
    assert_array_equal(random.uniform(size=9), first)
    fluid.seed(1)
    assert not (random.uniform(size=9) == first).any()


def test_threads_get_different_draws():
    with ThreadPoolExecutor(4) as pool:
        draws = set(pool.map(lambda _: random.uniform(size=4).numpy().tobytes(), range(100)))
    assert len(draws) == 100


def test_dropout():
    x = np.ones((8, 128, 4, 4), np.float32)
    for layer in (nn.Dropout(0.25), nn.Dropout2d(0.25)):
        y = layer(x).numpy()
        assert set(y.ravel()) == {0, np.float32(4 / 3)}
        assert y.mean() == pytest.approx(1, abs=0.08)
        assert (y == y[..., :1, :1]).all() == isinstance(layer, nn.Dropout2d)
        assert_array_equal(layer.eval()(x), x)
    assert_array_equal(nn.dropout(x, 0), x)
    y = nn.dropout(x := fluid.tensor(x), 1)
    assert not y.any()
    assert not fluid.grad(y.sum(), x).any()


def test_dropout_follows_its_mode_and_probability():
    layer, x = nn.Dropout(), np.ones(64, np.float32)
    compiled = fluid.jit(lambda x, p: (layer(x), nn.dropout(x, p)))
    assert [y.max() for y in compiled(x, 0.75)] == [2, 4]
    layer.p = 0.75
    assert [y.max() for y in compiled(x, 1.0)] == [4, 0]
    layer.eval()
    assert_array_equal(compiled(x, 0.0), [x, x])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: random.uniform(size=-1), "negative dimension"),
        (lambda: random.uniform(size=2.5), "size is a whole number"),
        (lambda: random.uniform(np.zeros((3, 2)), size=2), "exceed the size"),
        (lambda: random.uniform(dtype=int), "float32 or float64"),
        (lambda: random.normal(0, -1), "is negative"),
        (lambda: random.integers(3, 3), "must be positive"),
        (lambda: random.integers(1 << 40, dtype=np.int32), "must suit int32"),
        (lambda: random.integers(2.5), "must be integers"),
        (lambda: random.bernoulli(1.5), "between 0 and 1"),
        (lambda: random.categorical(np.ones((2, 0))), "no classes"),
        (lambda: nn.Dropout(-0.1), "between 0 and 1"),
        (lambda: fluid.trace(lambda: fluid.seed(1)), "only while tracing"),
    ],
)
def test_a_mistake_is_explained_and_draws_nothing(call, message):
    before = STATE.numpy()
    with pytest.raises(fluid.FluidError, match=message):
        call()
    assert_array_equal(STATE, before)
