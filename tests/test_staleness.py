"""Nothing goes stale: a call sees every change to the Python state that its function reads."""

import collections
import dataclasses
import functools
import sys
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fluid
from fluid import nn, optim

X = np.array([1, -2, 3], np.float32)
SCALE = 2


def scaled(x):
    return x * SCALE


def set_scale(monkeypatch, value):
    monkeypatch.setitem(globals(), "SCALE", value)


class Scale(nn.Module):
    def __init__(self, factor):
        self.factor = factor

    def forward(self, x):
        return x * self.factor


class GloballyScaled(nn.Module):
    def forward(self, x):
        return x * SCALE


class Derived(GloballyScaled):
    def forward(self, x):
        return super().forward(x) + 0


class Pair(collections.namedtuple("Pair", "a b")):
    def apply(self, x):
        return x * SCALE


class Computed:
    @property
    def factor(self):
        return SCALE


class Sequence:
    def append(self, x):
        return x * SCALE


SEQUENCE = Sequence()


def anonymous(function):
    return lambda x: function(x)


def with_default(x, helper=scaled):
    return helper(x)


def calling(holder):
    return lambda x: holder.apply(x)


ROUTES_TO_A_GLOBAL = {
    "directly": scaled,
    "helper": lambda x: scaled(x),
    "comprehension": lambda x: sum([part * SCALE for part in [x]]),
    "decorator": anonymous(scaled),
    "default argument": with_default,
    "partial": functools.partial(with_default, helper=scaled),
    "module": GloballyScaled(),
    "super": Derived(),
    "function in a Sequential": nn.Sequential(scaled),
    "method in a Sequential": nn.Sequential(Pair(0, 0).apply),
    "method of a named tuple": calling(Pair(0, 0)),
    "property": lambda x: x * Computed().factor,
    "method called append": lambda x: SEQUENCE.append(x),
    "nested jit": anonymous(fluid.jit(scaled)),
    "jit in a Sequential": nn.Sequential(fluid.jit(scaled)),
}


@pytest.mark.parametrize("route", ROUTES_TO_A_GLOBAL)
def test_rebinding_a_global(jit, monkeypatch, route):
    f = jit(ROUTES_TO_A_GLOBAL[route])
    for value in (2, 3, 2):
        set_scale(monkeypatch, value)
        assert_array_equal(f(X), X * value)


def test_rebinding_a_helper(jit, monkeypatch):
    f = jit(lambda x: scaled(x))
    assert_array_equal(f(X), X * 2)
    monkeypatch.setitem(globals(), "scaled", lambda x: x * 3)
    assert_array_equal(f(X), X * 3)


def test_deleting_a_global(jit, monkeypatch):
    f = jit(scaled)
    f(X)
    monkeypatch.delitem(globals(), "SCALE")
    with pytest.raises(NameError):
        f(X)


def test_rebinding_a_closure_name(jit):
    factor = 2

    def helper(x):
        return x * factor

    f = jit(lambda x: helper(x))
    assert_array_equal(f(X), X * 2)
    factor = 3
    assert_array_equal(f(X), X * 3)


def test_equal_numbers_are_told_apart(jit, monkeypatch):
    f, ones = jit(scaled), np.ones(3, np.int32)
    for value in (0, 0.0, -0.0):
        set_scale(monkeypatch, value)
        assert f(ones).dtype == (ones * value).dtype
        assert f(ones).tobytes() == (ones * value).tobytes()


@dataclasses.dataclass
class Config:
    factor: int = 2


@dataclasses.dataclass(slots=True)
class SlottedConfig:
    factor: int = 2


class AttributeDict(dict):
    __getattr__, __setattr__ = dict.get, dict.__setitem__


@pytest.mark.parametrize(
    "make",
    [Config, SlottedConfig, types.SimpleNamespace, AttributeDict, lambda: type("Settings", (), {})],
)
@pytest.mark.parametrize("passed", [False, True], ids=["captured", "passed"])
def test_config_object(jit, make, passed):
    config = make()
    f = jit(lambda x: x * config.factor)
    g = jit(lambda x, given: x * given.factor)
    for config.factor in (2, 3, 2):
        assert_array_equal(g(X, config) if passed else f(X), X * config.factor)


def test_attribute_that_was_absent(jit):
    config = types.SimpleNamespace()
    f = jit(lambda x: x * getattr(config, "factor", 2))
    assert_array_equal(f(X), X * 2)
    config.factor = 3
    assert_array_equal(f(X), X * 3)


def test_settings_in_an_imported_file(jit, tmp_path, monkeypatch):
    (tmp_path / "user_settings.py").write_text("FACTOR = 2")
    monkeypatch.syspath_prepend(tmp_path)

    @jit
    def f(x):
        from user_settings import FACTOR

        return x * FACTOR

    assert_array_equal(f(X), X * 2)
    sys.modules["user_settings"].FACTOR = 3
    assert_array_equal(f(X), X * 3)
    del sys.modules["user_settings"]


@pytest.mark.parametrize(
    "container",
    [[2], {0: 2}, collections.deque([2]), collections.UserDict({0: 2})],
    ids=lambda container: type(container).__name__,
)
def test_item_of_a_nested_container(jit, container):
    settings = {"model": ([container],)}
    f = jit(lambda x: x * settings["model"][0][0][0])
    for container[0] in (2, 3):
        assert_array_equal(f(X), X * container[0])


def test_growing_a_list_of_layers(jit):
    class Stack(nn.Module):
        def __init__(self):
            self.layers = []

        def forward(self, x):
            return functools.reduce(lambda x, layer: layer(x), self.layers, x)

    f = jit(model := Stack())
    assert_array_equal(f(X), X)
    model.layers.append(Scale(2))
    assert_array_equal(f(X), X * 2)
    model.layers[0].factor = 3
    assert_array_equal(f(X), X * 3)


def test_replacing_a_layer_or_a_parameter(jit):
    model = nn.Sequential(nn.Linear(3, 2), nn.ReLU())
    f = jit(model)
    for change in (
        lambda: model.__setitem__(0, nn.Linear(3, 2)),
        lambda: setattr(model[0], "bias", nn.Parameter(np.float32([50, 60]))),
        lambda: model.append(Scale(2)),
        lambda: model.load_state_dict({k: v * 2 for k, v in model.state_dict().items()}),
    ):
        before = f(X)
        change()
        assert_allclose(f(X), model(X).numpy(), rtol=1e-5, atol=1e-6)
    assert_allclose(f(X), before * 2, rtol=1e-5)


def test_setting_of_a_stock_layer(jit):
    f = jit(nn.Sequential(layer := nn.LeakyReLU(0.5)))
    assert_array_equal(f(X), [1, -1, 3])
    layer.negative_slope = 0.25
    assert_array_equal(f(X), [1, -0.5, 3])


def test_replacing_a_method(jit, monkeypatch):
    f = jit(model := Scale(2))
    assert_array_equal(f(X), X * 2)
    monkeypatch.setattr(Scale, "forward", lambda self, x: x * 3)
    assert_array_equal(f(X), X * 3)
    model.forward = scaled
    assert_array_equal(f(X), X * 2)


def test_jitted_method_of_two_instances(jit):
    class Agent:
        def __init__(self, factor):
            self.factor = factor

        @jit
        def act(self, x):
            return x * self.factor

    a, b = Agent(2), Agent(3)
    assert_array_equal([a.act(X), b.act(X), a.act(x=X)], [X * 2, X * 3, X * 2])
    a.factor = 3
    assert_array_equal(a.act(X), X * 3)


@pytest.mark.parametrize(
    "array",
    [np.ones(3, np.float32), np.ones(6, np.float32)[::2], np.ones(3, np.float16)],
    ids=["plain", "strided", "half"],
)
def test_captured_array_changed_in_place(jit, array):
    f = jit(lambda x: x * array)
    for array[1] in (1, 5, 7):
        assert_array_equal(f(X), X * array)


@pytest.mark.parametrize("size", [3, 5000])
@pytest.mark.parametrize(
    "reading",
    [
        lambda a: lambda x: x * a[:3] + a.max(),
        lambda a: lambda x: x * a[:3] + np.max(a),
        lambda a: lambda x: x * a[:3] + float(a[1]),
        lambda a: lambda x: x * a[1],
        lambda a: lambda x: x * (a * 2)[:3],
    ],
    ids=["method", "function", "float", "element", "array"],
)
def test_what_numpy_computed_from_a_captured_array(jit, reading, size):
    array = np.ones(size, np.float32)
    f = jit(plain := reading(array))
    for array[1] in (2, 3):
        assert_array_equal(f(X), plain(X))


def test_rebinding_a_captured_array_or_tensor(jit):
    captured = None
    f = jit(lambda x: x * captured)
    for captured in (X + 1, X + 2, fluid.tensor(X), fluid.tensor(X + 3), nn.Parameter(X)):
        assert_array_equal(f(X), X * np.asarray(captured))


def test_optimizer_settings(jit):
    def run(wrap):
        p = nn.Parameter(X)
        opt = optim.Momentum([p], lr=0.1, momentum=0.5)
        step = wrap(lambda: opt.minimize((p * p).sum()))
        for change in (
            lambda: setattr(opt, "lr", 0.01),
            lambda: opt.param_groups[0].update(momentum=0.9, nesterov=True),
            lambda: setattr(opt, "clip_value", 0.5),
            lambda: opt.state[p]["velocity"].assign(0),
        ):
            step()
            change()
        step()
        return p.numpy()

    assert_allclose(run(jit), run(lambda step: step), rtol=1e-5)


def test_adding_a_parameter_group(jit):
    a, b = nn.Parameter(X), nn.Parameter(X)
    opt = optim.SGD([a], lr=1.0)
    step = jit(lambda: opt.minimize((a + b).sum()))
    step()
    opt.add_param_group({"params": [b], "lr": 0.5})
    step()
    assert_array_equal([a.numpy(), b.numpy()], [X - 2, X - 0.5])


def test_keyword_and_plain_arguments(jit):
    f = jit(lambda x, y=1, *, negate=False: -(x - y) if negate else x - y)
    assert_array_equal(f(X), X - 1)
    assert_array_equal(f(X, 2), X - 2)
    assert_array_equal(f(X, True), X - 1)
    assert_array_equal(f(y=X, x=X * 3), X * 2)
    assert_array_equal(f(x=X, y=X * 3), X * -2)
    assert_array_equal(f(X, negate=True), 1 - X)
    with pytest.raises(TypeError, match="multiple values"):
        f(X, x=X)


@pytest.mark.parametrize("mapping", [dict, collections.OrderedDict])
def test_nested_arguments_and_results(jit, mapping):
    f = jit(lambda batch: mapping(gap=Pair(batch["a"] - batch["b"][0], None), n=len(batch["b"])))
    for batch in (mapping(a=X * 3, b=[X]), mapping(b=[X, X], a=X * 3)):
        result = f(batch)
        assert type(result) is mapping and result["n"] == len(batch["b"])
        assert_array_equal(result["gap"].a, X * 2)
    with pytest.raises(fluid.ArgumentError, match=r"argument batch\['a'\]"):
        f(batch=mapping(a=X.astype(complex), b=[X]))


def test_tensors_that_cannot_be_returned(jit):
    with pytest.raises(fluid.TraceError, match="inside a Config"):
        jit(lambda x: Config(x + 1))(X)
    with pytest.raises(fluid.TraceError, match="inside a generator"):
        jit(lambda x: (x + i for i in range(2)))(X)


def test_branching_on_a_traced_value_names_the_line(jit):
    def f(x):
        return x if x.sum() > 0 else -x

    with pytest.raises(fluid.TraceError, match=rf"staleness\.py:{f.__code__.co_firstlineno + 1}:"):
        jit(f)(X)


def test_state_kept_in_a_plain_tensor_is_refused(jit):
    model = Scale(fluid.tensor(X))

    def grow():
        model.factor = model.factor * 2

    with pytest.raises(fluid.TraceError, match=r"Scale\.factor.*Parameter"):
        jit(grow)()


def test_state_carried_in_an_attribute_is_an_error():
    class Running(nn.Module):
        total = None

        def forward(self, x):
            self.total = x if self.total is None else self.total + x
            return self.total

    with pytest.raises(fluid.TraceError, match=r"Parameter\.assign"):
        fluid.jit(Running())(np.ones(3, np.float32))


def test_a_captured_torch_tensor_is_read_afresh():
    offsets = pytest.importorskip("torch").zeros(3)
    shift = fluid.jit(lambda x: x + offsets)
    assert shift(np.ones(3, np.float32)).tolist() == [1, 1, 1]
    offsets.add_(2)
    assert shift(np.ones(3, np.float32)).tolist() == [3, 3, 3]


def test_a_mode_that_is_read_and_then_set(jit):
    class Modal(nn.Module):
        def forward(self, x):
            return x * (2 if self.training else 3)

    model = Modal()

    def evaluate(x):
        y = model(x)
        model.train()
        return y

    f = jit(evaluate)
    for _ in range(2):
        model.eval()
        fluid.trace(evaluate, X)
        assert not model.training
        assert_array_equal([f(X), f(X), f(X)], [X * 3, X * 2, X * 2])


def test_a_number_that_each_call_changes(jit):
    model = Scale(1.0)

    @jit
    def anneal(x):
        y = model(x)
        model.factor *= 0.5
        return y

    assert_array_equal([anneal(X) for _ in range(3)], [X, X / 2, X / 4])
    assert model.factor == 0.125


def test_a_counter_that_changes_nothing_costs_no_further_trace(jit):
    class Counting(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return nn.LeakyReLU(0.5)(x)

    f = jit(model := Counting())
    assert_array_equal([f(X) for _ in range(3)], [[1, -1, 3]] * 3)
    assert model.calls == 1


def test_settings_as_attributes_of_the_optimizer(jit):
    p = nn.Parameter(X)
    opt = optim.AdamW([p], lr=0.5, weight_decay=1.0)
    step = jit(lambda: opt.minimize(p.sum() * 0))
    step()
    opt.weight_decay = 0.0
    step()
    assert_array_equal(p.numpy(), X / 2)
    assert not hasattr(opt, "momentum")
    with pytest.raises(fluid.ArgumentError, match="momentum"):
        opt.momentum = 0.5


def test_a_number_that_a_helper_takes_from_a_large_array():
    table, data, traces = np.ones(10_000), np.ones((10_000, 2)), []

    def peak(array):
        return float(array.max())

    @fluid.jit
    def f(x):
        traces.append(x)
        return x * peak(table) + (len(data) + data.shape[1])

    assert_array_equal(f(X), X + 10_002)
    table[7] = 3
    assert_array_equal(f(X), 3 * X + 10_002)
    # An array that is only measured is not worth comparing.
    data[0] = 5
    f(X)
    assert len(traces) == 2
