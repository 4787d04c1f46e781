"""`fluid.trace`: names, captured tensors, the text that it prints, and its errors."""

import re

import numpy as np
import pytest
from op_cases import FAMILIES

import fluid
from fluid import nn, optim
from fluid.dialect import syntax

X = np.float32([[1, -2, 3], [-4, 5, -6]])


def defined(program):
    """The names of the ops' results, in order."""
    return re.findall(r"^\s*%([\w.]+) = ", str(program), re.MULTILINE)


def line_of(function, offset=0):
    return f"{__file__}:{function.__code__.co_firstlineno + offset}:"


def two_results(x, y):
    total = x + y
    return fluid.exp(total) * y, total


def test_feeds_fetches_and_temporaries_count_separately():
    program = fluid.trace(two_results, X, X)
    assert (program.feeds, program.fetches) == (["feed_0", "feed_1"], ["fetch_0", "fetch_1"])
    assert defined(program) == ["fetch_1", "t_0", "fetch_0"]
    assert not program.persistables


def test_prefixes_are_options():
    program = fluid.trace(two_results, X, X, feed_prefix="in", fetch_prefix="out", tmp_prefix="v")
    assert (program.feeds, defined(program)) == (["in0", "in1"], ["out1", "v0", "out0"])


@pytest.mark.parametrize("prefix", ["n", "", "9", "a b%"])
def test_one_prefix_for_all_still_gives_unique_names(compile_program, prefix):
    prefixes = dict.fromkeys(["feed_prefix", "fetch_prefix", "tmp_prefix"], prefix)
    program = fluid.trace(two_results, X, X, **prefixes)
    assert len({*program.feeds, *defined(program)}) == 5
    _, total = compile_program(str(program))(**dict(zip(program.feeds, (X, 2 * X), strict=True)))
    np.testing.assert_array_equal(total, 3 * X)


def test_the_first_name_wins():
    w = nn.Parameter(X, "w")

    def function(x):
        y = x * w
        return x, y, y, w

    assert fluid.trace(function, X).fetches == ["feed_0", "fetch_0", "fetch_0", "w"]


def test_persistables_keep_their_names_and_others_skip_them():
    a, b = nn.Parameter(X, "feed_0"), nn.Parameter(X, "t_0")
    program = fluid.trace(lambda x: x * a * b, X)
    assert list(program.persistables) == ["feed_0", "t_0"]
    assert (program.feeds, defined(program)) == (["feed_1"], ["t_1", "fetch_0"])


def test_parameters_with_clashing_or_odd_names_stay_apart(compile_program):
    names = ["w", "w", "w_0", "a b", "a/b", '"*/\n']
    parameters = [nn.Parameter(np.float32(10**i), name) for i, name in enumerate(names)]
    program = fluid.trace(lambda: sum(parameters))
    assert list(program.persistables) == ["w", "w_1", *names[2:]]
    assert compile_program(str(program), persistables=program.persistables)() == 111111


def test_a_name_need_not_be_ascii(compile_program):
    program = fluid.trace(lambda: nn.Parameter(X, "größe") * 2)
    np.testing.assert_array_equal(compile_program(str(program), persistables={"größe": X})(), 2 * X)


def test_what_is_read_but_neither_fed_nor_produced_persists(compile_program):
    eager, array, p = fluid.tensor(X) * 2, X.copy(), nn.Parameter(X, "p")
    program = fluid.trace(lambda x: (x + eager + array) * p + eager + array, X)
    assert list(program.persistables) == ["captured_0", "captured_1", "p"]
    compiled = compile_program(program)
    np.testing.assert_array_equal(compiled(X), 4 * X * X + 3 * X)
    array[:] = 1
    p.assign(-1)
    np.testing.assert_array_equal(compiled(X), -X)


def test_a_captured_tensor_has_a_gradient(jit):
    w = fluid.tensor(X)
    np.testing.assert_array_equal(jit(lambda x: fluid.grad((w * w * x).sum(), w))(X), 2 * X * X)


def test_a_captured_masked_array_is_refused():
    masked = np.ma.masked_less(X, 0)
    with pytest.raises(fluid.ArgumentError, match="mask would be ignored"):
        fluid.trace(lambda x: x + masked, X)


def test_a_read_after_an_assignment_sees_it(compile_program):
    p = nn.Parameter(np.float32(1))

    def twice():
        before = fluid.tensor(p)
        p.assign(p * 2)
        p.assign(p + 1)
        return before, p

    program = fluid.trace(twice)
    assert float(p) == 1
    assert (compile_program(program)(), float(p)) == ((1, 3), 3)


def test_a_training_step_survives_as_text(compile_program, tmp_path):
    fluid.seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.GELU(), nn.Linear(4, 2))
    opt, labels = optim.AdamW(model.parameters(), lr=0.1), np.array([1, 0])

    def step(x, y):
        loss = nn.cross_entropy(model(x), y)
        opt.minimize(loss)
        return loss

    program = fluid.trace(step, X, labels)
    (path := tmp_path / "step.mlir").write_text(str(program))
    values = {name: storage.read() for name, storage in program.persistables.items()}
    compiled = compile_program(path, persistables=values)
    for _ in range(5):
        assert compiled(feed_1=labels, feed_0=X) == pytest.approx(float(step(X, labels)), abs=1e-5)


# Constants have tests of their own, below.
@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "constants"])
def test_every_op_prints_and_parses_back(family):
    def apply_all():
        for case in FAMILIES[family]:
            dtype = {"f": np.float32, "i": np.int32, "b": bool}[case.kinds[0]]
            arrays = (np.ones(x, dtype) if isinstance(x, tuple) else x for x in case.operands)
            case([fluid.tensor(x, dtype if x.dtype == float else None) for x in arrays], dtype)

    program = fluid.trace(apply_all)
    assert syntax.parse(str(program)).is_structurally_equivalent(program.module)


FINITE, NOT_FINITE = [1 / 3, -0.0, 1e-42, 2.0**62], [np.nan, np.inf, -np.inf]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("table", [FINITE, NOT_FINITE])
def test_tables_survive_as_text(compile_program, dtype, table):
    text = str(fluid.trace(lambda: fluid.tensor(table, dtype)))
    assert compile_program(text)().tobytes() == np.array(table, dtype).tobytes()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numbers_survive_as_text(compile_program, dtype):
    numbers = FINITE + NOT_FINITE
    text = str(fluid.trace(lambda: fluid.stack([fluid.ones((), dtype) * n for n in numbers])))
    assert compile_program(text)().tobytes() == np.array(numbers, dtype).tobytes()


def test_ops_carry_the_user_s_line_and_column():
    def function(x):
        y = nn.relu(x)
        return np.sum(y)

    main = next(iter(fluid.trace(function, X).module.ops))
    places = [op.location for op in main.body.block.ops][:-1]
    first = function.__code__.co_firstlineno
    assert [(p.filename.data, p.line.data - first, p.column.data) for p in places] == [
        (__file__, 1, 13),
        (__file__, 2, 16),
    ]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.sum() > 0 else -x,
        lambda x: max(x[0, 0], x[0, 1]),
        lambda x: float(x.sum()),
        lambda x: f"{x.sum():.3f}",
        lambda x: range(x.astype(int).sum()),
        lambda x: x.numpy(),
        lambda x: np.asarray(x),
        lambda x: np.median(x),
    ],
)
def test_needing_a_traced_value_names_the_line(function):
    with pytest.raises(fluid.TraceError, match=r"has no value yet|cannot be traced") as caught:
        fluid.trace(function, X)
    assert str(caught.value).startswith(line_of(function))


def test_a_bad_shape_names_the_line_and_the_argument():
    layer = nn.Linear(4, 2)

    def function(pixels):
        return layer(pixels / 255)

    with pytest.raises(fluid.ArgumentError, match=r"argument pixels \(f32\[2, 3\]\)") as caught:
        fluid.trace(function, X)
    assert str(caught.value).startswith(line_of(function, 1))
    # The failed trace has ended.
    assert (fluid.tensor(1) + 1).item() == 2


def test_a_tensor_that_escapes_its_trace_names_the_line():
    escaped = []
    fluid.trace(lambda x: escaped.append(x * 2), X)
    assert repr(escaped[0]) == "Tensor(traced f32[2, 3])"

    def use(x):
        return escaped[0] + x

    for run in (use, lambda x: fluid.trace(use, x)):
        with pytest.raises(fluid.TraceError, match="trace that has ended") as caught:
            run(X)
        assert str(caught.value).startswith(line_of(use, 1))
