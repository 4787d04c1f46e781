"""What Python takes from a captured array follows changes to it, and nothing else is compared.

Every release of Python has its own bytecode, so these tests are worth running on each.
"""

import collections
import concurrent.futures
import functools
import io
import pdb
import sys
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fluid
from fluid import array_reads, nn
from fluid.jitting import Call, traced
from fluid.traced_sizes import Guards

X = np.ones(3)
Pair = collections.namedtuple("Pair", "a b")
HELPERS = """
def peak(array): return array.max()
def shifted(x, array, scale=1): return x * scale + array[:3]
def forwarded(*args, **kwargs): return shifted(*args, **kwargs)
def fetch(): return a
def each():
    yield a
class Layer(nn.Module):
    def __init__(self): self.table = a
    def forward(self, x): return x + self.table[:3]
    @property
    def same(self): return self.table
class Child(Layer):
    def forward(self, x): return super().forward(x)
layer = Child()
model = nn.Sequential(layer, nn.ReLU())
"""


def function_of(body):
    """It uses `a` and `b` as tensors, and adds what `body` leaves in `y`."""
    a, b, short = np.ones(5000), np.ones((2, 3000)), np.ones(2)
    scope = {"np": np, "fluid": fluid, "nn": nn, "functools": functools, "a": a, "b": b, "i": 1}
    scope |= {"futures": concurrent.futures, "both": [a, b[1]], "pair": Pair(a, b), "short": short}
    scope |= {"named": {"w0": a, "w1": b[1], "inner": {"a": a}}, "shorts": [short]}
    scope |= {"config": types.SimpleNamespace(a=a, b=b), "__name__": "user"}
    lines = [*body.split("\n"), "return x * a[:3] * b[1, :3] * fluid.sum(short) + y"]
    exec(HELPERS + "def f(x):\n" + "".join(f"    {line}\n" for line in lines), scope)
    return scope["f"], (a, b[1], short)


def survives_a_change(body):
    f, arrays = function_of(body)
    premises = traced(f, Call(["x"], (X,), {}), Guards({})).convention.premises
    for array in arrays:
        array[1] += 1
    return all(eval(condition, premises.namespace) for condition in premises.conditions)


READS = [
    "m = a; y = m.max()",
    "m = a; y = m.max(); m = None",
    "m = a; y = x * m[:3] + m.max()",
    "m = a[:10]; y = float(m[i])",
    "m = b.T; y = m[1, 1]",
    "m = b[1]; y = m[i]",
    "m = b[:, :5].reshape(-1); y = m.max()",
    "m = a * 2; y = m.max()",
    "k = (1, 1); y = b[k]",
    "y = b[i][i + 0]",
    "y = b.reshape(-1)[3001]",
    "y = peak(a)",
    "y = peak(array=both[0])",
    "y = fetch().max()",
    "y = layer.same.max()",
    "y = model[0].table.max()",
    "y = nn.Sequential(lambda _: a, np.max)(x)",
    "y = both[1].max()",
    "y = list(model.children())[0].table.max()",
    "y = both[i - 1].max()",
    "y = both[:1][0].max()",
    "s = slice(0, i + 1); y = both[s][0].max()",
    "y = named['inner']['a'].max()",
    "y = named[f'w{i}'].max()",
    "y = named.get('w0').max()",
    "y = list(named.values())[0].max()",
    "y = pair.b.max()",
    "y = getattr(config, 'a').max()",
    "y = vars(config)['a'].max()",
    "y = np.max(both[0])",
    "y = np.concatenate(both).max()",
    "y = np.concatenate([w for w in both]).max()",
    "y = max(map(np.max, both))",
    "y = sum(w.max() for w in both)",
    "y = sum(each()).max()",
    "y = sum(map(lambda _: a, [0])).max()",
    "y = sum([v for v in a[:2]])",
    "y = max(*a[:2])",
    "y = max([*a[:2]])",
    "y = sum(v for v, _ in zip(a, 'ab'))",
    "y = functools.reduce(max, a)",
    "y = a @ a",
    "y = (a if i else b).max()",
    "y = (m := a).max()",
    "y = 2 in a",
    "y = len(f'{a[:2]}'.strip('[1. ]'))",
    "y = 1 if a[1] > 1 else 0",
    "_, y = short",
    "_, *y = short",
    "_, y = a[:2]",
    "_, y = b.reshape(-1)[3000:3002]",
    "for _, y in [both[i - 1][:2]]: pass",
    "y = x + b[:, :6][:, ::2].reshape(-1)[:3]",
    "y = sorted(both, key=lambda w: 0)[0].max()",
    "y = sum([a[:3], x, a[:3]])",
    "m = a; y = locals()['m'].max()",
    "y = globals()['a'].max()",
    "m = a\nclass Settings: peak = m.max()\ny = Settings.peak",
    "for _, y in shorts: pass",
    "y = [v for _, v in shorts]",
    "for k, w in named.items():\n    if k == 'w1': y = w.max()",
    "box = []; box.append(a); y = np.max(box)",
    "y = type(config)(t=a).t.max()",
    "try: y = [0, 1][int(a[1])]\nexcept IndexError: y = 5",
    "with futures.ThreadPoolExecutor(1) as pool: y = pool.submit(lambda: a.max()).result()",
    "".join(f"v{n} = {n}; " for n in range(300)) + "m = a; y = m.max()",
]
PASSES_ON = [
    "y = 0",
    "m = a; y = x + m[:3]",
    "y = a[:3] * x",
    "y = x + np.arange(3)",
    "y = np.add(a[:3], x)",
    "y = fluid.tensor(a).max()",
    "y = fluid.concatenate([a, b[0]]).sum()",
    "y = x[:2] @ b[:, :3] + (b.T[:3] @ x[:2]) + b[i, :3]",
    "y = (x * a.reshape(-1, 1)).sum()",
    "y = len(a) + a.shape[0] + b.ndim + len(both) + (a is None) + ('w0' in named)",
    "y = shifted(x, a) + shifted(x, array=both[0]) + forwarded(x, a, scale=2)",
    "y = x + fetch()[:3]",
    "y = x\nfor each in model: y = each(y) + model[0](x) + len(model.parameters())",
    "y = model(x) + layer(x) + layer.forward(x) + layer.same[:3]",
    "y = x + both[i - 1][:3] + named[f'w{i}'][:3] + named.get('w0')[:3] + pair.a[:3]",
    "y = x + getattr(config, 'a')[:3] + config.b[0, :3]",
    "y = x + (a if both else b[0])[:3]",
    "y = sum(x * w[:3] for w in both) + sum([x * w[:3] for w in both])",
    "for n, (w, v) in enumerate(zip(both, both[::-1], strict=True), 1): y = x * w[:3] + v[:3]",
    "y = x\nfor k, w in named['inner'].items(): y = y * w[:3]",
    "m, n = a, both[1]; m, n = n, m; y = x * m[:3] + n[:3]",
    "y = (lambda: x * a[:3])()",
    "with np.errstate(all='ignore'): y = x * a[:3]",
    "".join(f"v{n} = {n}; " for n in range(300)) + "m = a; y = x * m[:3]",
]


@pytest.mark.parametrize("body", READS, ids=lambda body: body[-60:])
def test_a_change_to_an_array_that_python_read_voids_the_trace(body):
    assert not survives_a_change(body)


@pytest.mark.parametrize("body", PASSES_ON, ids=lambda body: body[-60:])
def test_an_array_that_only_fluid_reads_is_not_compared(body):
    assert survives_a_change(body)


def assert_follows_changes(body):
    f, arrays = function_of(body)
    compiled = fluid.jit(f)
    for value in (2, 3):
        for array in arrays:
            array[1] = value
        assert_allclose(compiled(X), f(fluid.tensor(X)))


@pytest.mark.parametrize("body", ["m = a; y = m.max()", "for w in both: y = w.max()"])
def test_results_follow_changes(body):
    assert_follows_changes(body)
    assert sys.gettrace() is None


def test_an_array_that_is_bound_to_a_function_of_a_library():
    library, table = {"__name__": "library"}, np.ones(5000)
    source = "def scale(table, x): return x * table[:3] * table.max()"
    exec(compile(source, "/site-packages/library.py", "exec"), library)
    f = fluid.jit(nn.Sequential(functools.partial(library["scale"], table)))
    for table[9] in (2, 3):
        assert_allclose(f(X), X * table[9])


def test_the_methods_that_python_writes_for_a_library_are_not_followed(monkeypatch):
    followed, steps = set(), array_reads.steps
    monkeypatch.setattr(
        array_reads, "steps", lambda code: followed.add(code.co_name) or steps(code)
    )
    assert survives_a_change("y = x.reshape(3, 1).astype('int32').sum()")
    assert followed == {"f"}


def test_what_another_thread_assigns_to_a_closure_is_kept(monkeypatch):
    count, assigned, take_in = 0, [], array_reads._Follower._take_in

    def interrupted(*args):
        nonlocal count
        take_in(*args)
        count += 1
        assigned.append(count)

    monkeypatch.setattr(array_reads._Follower, "_take_in", interrupted)
    array_reads.ArrayReads(lambda frame: frame.f_globals is globals()).following(
        lambda: count + count
    )
    assert count == len(assigned) > 1


def test_a_debugger_keeps_its_place():
    entered = []
    sys.settrace(debugger := lambda frame, *_: entered.append(frame.f_code.co_name))
    try:
        assert not survives_a_change("y = peak(a)")
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(None)
    assert "peak" in entered


def test_a_breakpoint_stops_in_the_users_code(monkeypatch):
    shown = io.StringIO()
    commands = io.StringIO("next\np y + 1\ncontinue\n")
    debugger = pdb.Pdb(stdin=commands, stdout=shown, nosigint=True, readrc=False)
    monkeypatch.setattr(sys, "breakpointhook", debugger.set_trace)
    assert not survives_a_change("y = 776\nbreakpoint()\nz = 0\nz = 1")
    assert "777" in shown.getvalue()


@pytest.mark.parametrize(
    "body", ["y = len(str(holder))", "y = len(str([z][0:1]))", "y = 1 if [z] else 0"]
)
def test_an_object_that_raises_when_it_is_looked_at(body):
    assert_follows_changes(
        f"import weakref; holder = [weakref.proxy(set())]\nz = holder[0]\n{body}"
    )


def test_code_that_is_too_long_to_follow(monkeypatch):
    monkeypatch.setattr(array_reads, "MAX_WORK", 1000)
    assert_follows_changes("for _ in range(1000): pass\ny = peak(a)")
