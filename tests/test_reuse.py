"""Nothing is traced, compiled or moved again without need."""

import logging
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fluid
from fluid import building, jitting, native_function, nn, optim

X = np.array([1, -2, 3], np.float32)
LOG = []


@pytest.fixture
def counts(monkeypatch):
    """How often anything was traced, and how many different programs were asked for."""
    counts = types.SimpleNamespace(traces=0, programs=set())
    trace, key = jitting.Call.trace, building.cache_key

    def counted_trace(*args):
        counts.traces += 1
        return trace(*args)

    def noted_key(*parts):
        counts.programs.add(key(*parts))
        return key(*parts)

    monkeypatch.setattr(jitting.Call, "trace", counted_trace)
    monkeypatch.setattr(building, "cache_key", noted_key)
    return counts


def test_run_time_values(jit, counts):
    p, captured = nn.Parameter(X), X.copy()
    opt = optim.Momentum([p], momentum=0.0)
    step = jit(lambda weight: opt.minimize((p * captured).sum() * weight))
    expected = X.copy()
    for value in (1.0, 2.0, 3.0):
        opt.lr = captured[0] = value
        opt.param_groups[0]["momentum"] = 0.0
        step(value)
        expected -= value * value * captured
    assert_array_equal(p.numpy(), expected)
    assert counts.traces == 1


def test_changes_that_the_function_never_reads(jit, counts):
    class Agent:
        def __init__(self):
            self.model = nn.Linear(3, 1)
            self.model.history = []
            self.opt = optim.SGD(self.model.parameters())
            self.state = self.steps = 0

        @jit
        def learn(self, x):
            self.opt.minimize(self.model(x).sum())

    agent = Agent()
    for index in range(4):
        agent.learn(X)
        agent.state, agent.steps, agent.model.epoch = X + index, index, index
        agent.model.history.append(index)
        agent.model.latest = fluid.tensor(X)
        nn.Linear(2, 2).eval()
    assert counts.traces == 1


def test_getattr_does_not_watch_the_insides_of_libraries(jit, counts):
    log, config = logging.getLogger(__name__), types.SimpleNamespace()
    f = jit(lambda x: log.debug("tracing") or x * getattr(config, "factor", 2))
    for index in range(3):
        logging.getLogger(f"{__name__}.{index}")
        assert_array_equal(f(X), X * 2)
    assert counts.traces == 1


def test_going_back_to_earlier_shapes_modes_and_values(jit, counts):
    model, shape = nn.Identity(), None
    f = jit(lambda x: model(x).reshape(shape) * (2 if model.training else 3))
    for turn in range(6):
        x, shape = X[: 2 + turn % 2], (-1, turn // 6 + 1)
        model.train(turn % 2 == 0)
        assert_array_equal(f(x).ravel(), x * (2 + turn % 2))
    assert counts.traces == 2


def test_a_function_that_counts_its_own_traces(jit):
    count = 0
    LOG.clear()

    @jit
    def f(x):
        nonlocal count
        count += 1
        LOG.append(x.shape)
        return x * 2

    for size in (2, 3, 2, 3):
        assert_array_equal(f(X[:size]), X[:size] * 2)
    assert (count, LOG) == (2, [(2,), (3,)])


def test_a_module_that_keeps_an_activation(jit, counts):
    class Keeping(nn.Module):
        def forward(self, x):
            self.hidden = x + x
            return self.hidden

    f = jit(Keeping())
    for size in (2, 3, 2, 3):
        assert_array_equal(f(X[:size]), X[:size] * 2)
    # Each shape is traced twice, to see that the next call would not read what was kept.
    assert counts.traces == 4


def test_like_models_share_code_but_not_weights(jit, counts):
    models = [nn.Linear(3, 2), nn.Linear(3, 2)]
    functions = [jit(model) for model in models]
    for model, f in 2 * list(zip(models, functions, strict=True)):
        assert_allclose(f(X), model(X).numpy(), rtol=1e-5, atol=1e-6)
    assert len(counts.programs) == 1


def test_the_least_recently_used_signature_is_dropped(jit, counts, monkeypatch):
    monkeypatch.setattr(native_function, "MAX_SIGNATURES", 2)
    f = jit(lambda x, label: x * 2)
    for label in "abacab":
        assert_array_equal(f(X, label), X * 2)
    assert (counts.traces, len(counts.programs)) == (4, 1)


def training(model, opt):
    def step(x):
        loss = (model(x) ** 2).mean()
        opt.minimize(loss)
        return loss

    return step


def clipped_training_and_evaluation(model):
    return training(model, optim.Adam(model.parameters(), 0.01, clip_norm=0.5)), model


def folded_and_clipped_training(model):
    folded = optim.Momentum(model.parameters(), 0.01)
    clipped = optim.Momentum(model.parameters(), 0.01, clip_norm=0.5)
    return training(model, folded), training(model, clipped)


def overlapping_groups(model):
    groups = model.parameters()[:3], model.parameters()[1:]
    return [training(model, optim.SGD(group, 0.01, clip_norm=0.5)) for group in groups]


def training_and_a_flat_view(model):
    step = training(model, optim.SGD(model.parameters(), 0.01))
    return step, lambda x: model[0].weight.flatten()[::3]


@pytest.mark.parametrize(
    "make",
    [
        clipped_training_and_evaluation,
        folded_and_clipped_training,
        overlapping_groups,
        training_and_a_flat_view,
    ],
)
def test_functions_that_want_different_layouts_settle(jit, counts, make):
    def new_model():
        fluid.seed(0)
        return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3))

    model, x = new_model(), np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)
    pairs = list(zip(map(jit, make(model)), make(new_model()), strict=True))
    buffers = []
    for _ in range(7):
        for compiled, eager in pairs:
            assert_allclose(compiled(x), eager(x).numpy(), rtol=1e-4, atol=1e-6)
        buffers.append([p.storage.buffer for p in model.parameters()])
    assert list(map(id, buffers[3])) == list(map(id, buffers[-1]))
    assert counts.traces == 2
    assert len(counts.programs) <= 6
