"""Faults that other compilers have shipped in what a program computes, one test for each kind.

Those of the cache are in test_cache.py, and those of threads and processes in test_runtime.py.
"""

import itertools
import mmap

import numpy as np
import pytest
from conftest import CUDA_RUNS
from numpy.testing import assert_allclose, assert_array_equal

import fluid
from fluid import nn, optim

EITHER_WAY = pytest.mark.parametrize("passes", [None, ()], ids=["optimized", "plain"])


def whole(*shape, seed=0):
    """Small whole numbers, whose sums and products are exact."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(np.float32)


def all_state(opt):
    variables = [*opt.state, *(s for state in opt.state.values() for s in state.values())]
    return [variable.numpy().tobytes() for variable in variables]


def classifier():
    model = nn.Sequential(nn.Linear(4, 5), nn.ReLU(), nn.Linear(5, 3))
    opt = optim.Adam(model.parameters(), lr=0.1)

    def step(x, labels):
        loss = nn.cross_entropy(model(x), labels)
        opt.minimize(loss)
        return loss

    return opt, step


@pytest.mark.parametrize("shape", [(3, 1), (1, 3), (3,)])
def test_bias_matched_by_length(jit, shape):
    x, w, bias = whole(3, 3), whole(3, 3, seed=1), np.float32([1, 2, 3]).reshape(shape)
    assert_array_equal(jit(lambda x, w, b: x @ w + b)(x, w, bias), x @ w + bias)


@EITHER_WAY
@pytest.mark.parametrize(("axis", "shape"), [(1, (1, 4, 1)), (-1, (1, 1, 4))])
def test_fluids_axis(compile_program, passes, axis, shape):
    text = f"""
    func.func @main(%x: tensor<2x4x3xf32>, %w: tensor<3x4xf32>, %b: tensor<4xf32>)
        -> tensor<2x4x4xf32> {{
      %0 = "fluid.mul"(%x, %w) <{{x_num_col_dims = 2 : i64}}>
          : (tensor<2x4x3xf32>, tensor<3x4xf32>) -> tensor<2x4x4xf32>
      %1 = "fluid.elementwise_add"(%0, %b) <{{axis = {axis} : i64}}>
          : (tensor<2x4x4xf32>, tensor<4xf32>) -> tensor<2x4x4xf32>
      func.return %1 : tensor<2x4x4xf32>
    }}"""
    x, w, b = whole(2, 4, 3), whole(3, 4), np.float32([1, 2, 3, 4])
    assert_array_equal(compile_program(text, passes=passes)(x, w, b), x @ w + b.reshape(shape))


def test_shared_weight_re_laid_out(jit):
    x, w, b = whole(3, 5), whole(5, 5, seed=1), whole(5)
    weight = nn.Parameter(w)

    def f(x):
        hidden = nn.linear(x, weight, b)
        return hidden, nn.linear(hidden, weight, b), x @ weight.T

    assert_array_equal(jit(f)(x), [x @ w + b, (x @ w + b) @ w + b, x @ w.T])
    assert_array_equal(weight.numpy(), w)


def test_fetched_value_fused_away(jit):
    def f(x, w, b):
        product = x @ w
        biased = product + b
        return product, biased, nn.relu(biased)

    x, w, b = whole(3, 4), whole(4, 5), whole(5)
    assert_array_equal(jit(f)(x, w, b), [x @ w, x @ w + b, np.maximum(x @ w + b, 0)])


def test_groups_merged(jit):
    a, b = nn.Parameter(np.ones(3, np.float32)), nn.Parameter(np.ones(3, np.float32))
    opt = optim.Momentum([{"params": [a], "lr": 0.1}, {"params": [b], "lr": 0.001}])
    jit(lambda: opt.minimize((a + b).sum()))()
    assert_allclose([a.numpy(), b.numpy()], [[0.9] * 3, [0.999] * 3], rtol=1e-6)


def test_one_step_counter_for_all(jit):
    torch = pytest.importorskip("torch")
    start = np.float32([1, -2, 3])
    losses = [lambda a, b: (a * a * b).sum(), lambda a, b: (a * a).sum()]
    ours = [nn.Parameter(start), nn.Parameter(start)]
    theirs = [torch.tensor(start, requires_grad=True) for _ in ours]
    opt, reference = optim.Adam(ours, lr=0.1), torch.optim.Adam(theirs, lr=0.1)
    steps = [jit(lambda loss=loss: opt.minimize(loss(*ours))) for loss in losses]
    for which in (0, 1, 1, 0, 1, 0, 0):
        steps[which]()
        reference.zero_grad()
        losses[which](*theirs).backward()
        reference.step()
        for p, expected in zip(ours, theirs, strict=True):
            assert_allclose(p.numpy(), expected.detach(), rtol=1e-5)
            assert_allclose(opt.state[p]["moment1"], reference.state[expected]["exp_avg"], 1e-5)


def test_fetch_overwritten(jit):
    def f(x, y):
        a, b = abs(x), abs(y)
        return (a - b) ** 2, a, b

    x, y = whole(37), whole(37, seed=1)
    assert_array_equal(jit(f)(x, y), f(x, y))
    assert_array_equal([x, y], [whole(37), whole(37, seed=1)])


def test_result_buffer_reused(jit):
    f, x = jit(lambda x: x + 1), whole(5)
    kept = [*(f(x + i) for i in range(5)), f(f(x))]
    assert_array_equal(kept, [x + i for i in (1, 2, 3, 4, 5, 2)])
    assert not any(itertools.starmap(np.shares_memory, itertools.combinations([x, *kept], 2)))


def test_result_is_never_an_input_a_parameter_or_another_result(jit):
    x, captured, p = whole(5), whole(5), nn.Parameter(whole(5))
    results = jit(lambda x: (x, x, x.reshape(5), captured, p))(x)
    for result in results:
        assert_array_equal(result, whole(5))
        result[:] = 99
    assert_array_equal([x, captured, p.numpy()], [whole(5)] * 3)


@pytest.mark.parametrize(
    ("shape", "reorder"), [((1001,), lambda a: a[::-1]), ((19, 19), lambda a: a.T)]
)
def test_inplace_over_a_reordered_read(jit, shape, reorder):
    start = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    a = nn.Parameter(start)
    jit(lambda: a.assign(reorder(a)))()
    assert_array_equal(a.numpy(), reorder(start))


def test_stale_scalar(jit):
    traces = []

    @jit
    def f(x, c):
        traces.append(1)
        return fluid.minimum(x, c)

    assert [f(np.float32([9]), c).item() for c in (1.0, 2.0, 3.0)] == [1, 2, 3]
    assert len(traces) == 1


def test_frozen_mode(jit):
    class Centring(nn.Module):
        def __init__(self):
            self.weight, self.running = nn.Parameter(np.float32(1)), nn.Parameter(np.float32(0))

        def forward(self, x):
            if self.training:
                self.running.assign((self.running + x.mean()) / 2)
            return (x - (x.mean() if self.training else self.running)) * self.weight

    model, x = Centring(), np.float32([6, 10])
    f = jit(model)
    assert (f(x).tolist(), model.running.item()) == ([-2, 2], 4)
    model.eval().weight.assign(2)
    assert (f(x).tolist(), model.running.item()) == ([4, 12], 4)
    model.train()
    assert (f(x).tolist(), model.running.item()) == ([-4, 4], 6)


def test_frozen_mode_of_batch_norm(jit):
    norm, x = nn.BatchNorm1d(1, momentum=0.5, eps=0), np.float32([[6], [10]])
    f = jit(norm)
    assert (f(x).ravel().tolist(), norm.running_mean.item()) == ([-1, 1], 4)
    norm.eval().weight.assign(2)
    assert_allclose(f(x), 2 * (x - 4) / np.sqrt(4.5), rtol=1e-6)
    assert (norm.running_mean.item(), norm.running_var.item()) == (4, 4.5)
    norm.train()
    assert (f(x).ravel().tolist(), norm.running_mean.item()) == ([-2, 2], 6)


@pytest.mark.parametrize("size", [len, lambda x: x.shape[0]], ids=["len", "shape"])
def test_frozen_shape(jit, size):
    f = jit(lambda x: x.sum() / size(x))
    assert [f(np.full((batch, 2), 3, np.float32)) for batch in (8, 3, 5)] == pytest.approx([6] * 3)


def test_tracing_steps_the_model(compile_program):
    opt, step = classifier()
    before = all_state(opt)
    compile_program(fluid.trace(step, whole(2, 4), np.array([0, 2])))
    assert all_state(opt) == before


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nan_swallowed(jit, dtype):
    # One program for each length would take a minute, so each takes a run of lengths.
    def f(xs):
        return [(nn.relu(x), fluid.maximum(0, x), x.clip(-1, 1), x.max()) for x in xs]

    lengths = range(1, 34) if dtype is np.float32 else (1, 7, 9, 17)
    compiled = jit(f)
    for position in range(max(lengths)):
        xs = [np.where(np.arange(n) == position, np.nan, whole(n)).astype(dtype) for n in lengths]
        for x, results in zip(xs, compiled(xs), strict=True):
            expected = np.maximum(x, 0), np.maximum(0, x), x.clip(-1, 1), x.max()
            for result, wanted in zip(results, expected, strict=True):
                assert_array_equal(result, wanted)


def test_host_mode_changed(jit):
    tiny = np.full(20, 1e-38, np.float32)
    before = (tiny * 0.01).view(np.uint32)
    result = jit(lambda x: x * 0.01)(tiny)
    assert before.all()
    assert_array_equal([(tiny * 0.01).view(np.uint32), result.view(np.uint32)], [before] * 2)


def test_masked_softmax(jit):
    rows = np.float32([[-np.inf, -np.inf], [-np.inf, 0], [1000, 1000]])
    assert_array_equal(jit(nn.softmax)(rows), [[np.nan, np.nan], [0, 1], [0.5, 0.5]])
    q, values = np.zeros((3, 2), np.float32), np.eye(2, dtype=np.float32)
    assert_array_equal(jit(nn.attention)(q, values, values, rows), [[0, 0], [0, 1], [0.5, 0.5]])


@EITHER_WAY
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_literals(jit, compile_program, passes, dtype):
    values = [1 / 3, np.nan, np.inf, -np.inf, 0.0, -0.0, float(np.finfo(dtype).smallest_subnormal)]

    def f(x):
        table = fluid.tensor([dtype(value) for value in values])
        return fluid.stack([fluid.where(x > 0, value, x) for value in values]), table

    x = np.ones((), dtype)
    from_text = compile_program(str(fluid.trace(f, x)), passes=passes)
    for result in (*jit(f, passes=passes)(x), *from_text(x)):
        assert result.tobytes() == np.array(values, dtype).tobytes()


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_division(jit, dtype):
    least = np.iinfo(dtype).min
    a, b = np.array([(-7, 2), (7, -2), (least, -1), (7, 0), (-7, 0), (0, 0), (least, 0)], dtype).T

    def f(a, b):
        return a // b, a % b, a // -1, a % -1, a // 0, a % 0

    with np.errstate(all="ignore"):
        assert_array_equal(jit(f)(a, b), f(a, b))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_imported_integer_division_keeps_its_own_rounding(compile_program, tmp_path, dtype):
    pytest.importorskip("onnx")
    from onnx_graphs import saved

    text = """(T[6] a, T[6] b) => (T[6] q, T[6] r, T[6] s) {
        q = Div(a, b)  r = Mod(a, b)  s = Mod<fmod = 1>(a, b) }"""
    least = np.iinfo(dtype).min
    a, b = np.array([(-7, 2), (7, -2), (least, -1), (7, 0), (0, 0), (least, 0)], dtype).T
    quotients, floored, truncated = compile_program(saved(tmp_path, text.replace("T", dtype)))(a, b)
    # ONNX gives a zero divisor no meaning, so for those it is enough that the call returns.
    assert quotients[:3].tolist() == [-3, -3, least]
    assert (floored[:3].tolist(), truncated[:3].tolist()) == ([1, -1, 0], [-1, 1, 0])


# A device takes a copy of all 2 GB, so once is enough.
@pytest.mark.parametrize("target", ["cpu", CUDA_RUNS[0]], indirect=True)
def test_32_bit_offsets(jit):
    rows, columns = 2**21 + 1, 2**10
    # Private pages that were never written take no memory.
    pages = mmap.mmap(-1, rows * columns, mmap.MAP_PRIVATE)
    x = np.frombuffer(pages, bool).reshape(rows, columns)
    x[-1, 5] = True
    f = jit(lambda x, row: (x[-1], x[row], x[::2048, 5], x[::2048].any(axis=1)))
    last, picked, sampled, found = f(x, np.array(rows - 1, np.int32))
    assert_array_equal([last, picked], [x[-1]] * 2)
    assert (np.flatnonzero(sampled), np.flatnonzero(found)) == ([2**10], [2**10])


@pytest.mark.parametrize("label", [3, -1, 2**32])
def test_index_out_of_range(jit, label):
    opt, step = classifier()
    step = jit(step)
    step(whole(2, 4), np.array([0, 2]))
    before = all_state(opt)
    with pytest.raises(fluid.IndexRangeError, match=r"argument labels: .*\[0, 3\)"):
        step(whole(2, 4), np.array([0, label]))
    assert all_state(opt) == before
    assert np.isfinite(step(whole(2, 4), np.array([0, 2])))


@pytest.mark.parametrize("token", [5, -1])
def test_token_out_of_range(jit, token):
    model = nn.Sequential(nn.Embedding(5, 4), nn.Dropout())
    opt = optim.Adam(model.parameters())
    step = jit(lambda tokens: opt.minimize(model(tokens).sum()))
    step(np.array([0, 4]))
    before = all_state(opt), fluid.randomness.STATE.tolist()
    with pytest.raises(fluid.IndexRangeError, match=r"argument tokens: .*\[0, 5\)"):
        step(np.array([0, token]))
    assert (all_state(opt), fluid.randomness.STATE.tolist()) == before


@EITHER_WAY
def test_frozen_randomness(jit, passes):
    def masks(x):
        x = fluid.tensor(x)
        first, second = nn.dropout(x), nn.dropout(x)
        return first, second, fluid.grad((first + 3 * second).sum(), x)

    compiled, x, runs = jit(masks, passes=passes), np.ones(67, np.float32), []
    for run in (compiled, compiled, masks):
        fluid.seed(1)
        runs.append(np.array([run(x) for _ in range(3)]))
    first, second, grad = runs[0].swapaxes(0, 1)
    assert len({mask.tobytes() for mask in (*first, *second)}) == 6
    assert_array_equal(grad, first + 3 * second)
    assert_array_equal(runs[1:], [runs[0]] * 2)


def test_computed_index_out_of_range_after_an_assignment(jit):
    calls = nn.Parameter(np.float32(0))

    @jit
    def f(logits, labels):
        calls.assign(calls + 1)
        return nn.cross_entropy(logits, labels + calls.astype(np.int64))

    assert f(np.zeros((2, 3), np.float32), np.array([0, 1])) == pytest.approx(np.log(3))
    with pytest.raises(fluid.IndexRangeError):
        f(np.zeros((2, 3), np.float32), np.array([0, 1]))
    assert calls.item() == 1


def test_strides_ignored(jit, tmp_path):
    x, w = whole(6, 6), whole(6, 3)
    x.tofile(tmp_path / "x")
    f = jit(lambda x: x @ w)
    for view in (
        x,
        x.T,
        x[::-1],
        whole(12, 6)[::2],
        np.memmap(tmp_path / "x", np.float32, "r", shape=(6, 6)),
        whole(37)[1:].reshape(6, 6),
        np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(6, 6),
        np.broadcast_to(x[0], (6, 6)),
        x.astype(x.dtype.newbyteorder()),
    ):
        assert_array_equal(f(view), np.array(view) @ w)


def test_bytes_reinterpreted(jit, compile_program):
    model, x = nn.Linear(4, 2), whole(3, 4)
    for f in (jit(model), compile_program(fluid.trace(model, x))):
        for dtype in (np.float32, np.float64, np.int32):
            result = f(x.astype(dtype))
            assert result.dtype == np.float32
            assert_allclose(result, model(x).numpy(), rtol=1e-5, atol=1e-6)
        with pytest.raises(fluid.ArgumentError, match=r"argument (x|feed_0)"):
            f(x.reshape(3, 4, 1))


def test_bytes_reinterpreted_by_a_model_file(compile_program, tmp_path):
    pytest.importorskip("onnx")
    from onnx_graphs import saved

    x, w = whole(3, 4), whole(4, 2)
    path = saved(tmp_path, "(float[N, 4] x) => (float[N, 2] y) { y = MatMul(x, w) }", w=w)
    for model in (compile_program(path), fluid.load(path)):
        assert_array_equal(np.asarray(model(x.astype(np.float64))), x @ w, strict=True)
        with pytest.raises(fluid.ArgumentError, match="argument x"):
            model(x.reshape(3, 4, 1))


def test_sign_of_a_tie_between_zeros(jit):
    a, b = np.float32([0.0, -0.0] * 10), np.float32([-0.0, 0.0] * 10)
    for found in jit(lambda a, b: (fluid.maximum(a, b), fluid.minimum(a, b)))(a, b):
        assert found.tobytes() == b.tobytes()
