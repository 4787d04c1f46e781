"""Exported code, built and run on its own, gives the JIT's results."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from exports import PROGRAMS, STRICT, require, run, sh
from numpy.testing import assert_allclose, assert_array_equal
from onnx_graphs import floats, model_of, saved

import fluid
from fluid import nn, optim
from fluid.dialect.cpus import cpu_named
from fluid.dialect.sizes import bounds, parse_dim, substitute
from fluid.tools import command

X, Y = floats(32, 64), np.arange(32) % 10
BATCHED = {"shapes": {"x": ("batch", 64), "y": ("batch",)}, "max_sizes": {"batch": 299}}
QEMU = {"compiler": "aarch64-linux-gnu-gcc -static -pthread", "emulator": "qemu-aarch64"}
OCR = Path(os.environ.get("FLUID_TEST_MODELS", "no folder"), "ppocr_v2_cls")


def digits(kind=optim.Momentum, dropout=0.0, **options):
    """The model and the step of examples/digits.py."""
    fluid.seed(0)
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Dropout(dropout), nn.Linear(128, 10))
    optimizer = kind(model.parameters(), lr=0.05, **options)

    def step(x, y):
        loss = nn.cross_entropy(model(x), y)
        optimizer.minimize(loss)
        return loss

    return step


def values(step, *examples):
    return [storage.read() for storage in fluid.trace(step, *examples).persistables.values()]


def check_training(exported, make, inputs=(X, Y), tolerance=0.0, jit=fluid.jit, **how):
    """Three steps in C leave what three of the JIT do, in a fresh model."""
    (loss,) = run(exported, inputs, steps=3, **how)
    step = jit(make())
    assert_allclose(loss, [step(*inputs) for _ in range(3)][-1], tolerance)
    expected, fresh = values(step, *inputs), make()
    fluid.load_state(exported.files[0].with_name("state.safetensors"), fluid.trace(fresh, *inputs))
    for found, wanted in zip(values(fresh, *inputs), expected, strict=True):
        assert_allclose(found, wanted, 0, tolerance)


@pytest.mark.parametrize(
    ("cpu", "compiler", "threads"),
    [("portable", "gcc", 1), ("avx2", "clang", 1), ("avx512", "gcc", 2), ("native", "clang", 3)],
)
def test_training_gives_the_bits_of_the_jit(tmp_path, monkeypatch, cpu, compiler, threads):
    if cpu != "native":
        monkeypatch.setenv("FLUID_CPU", family := cpu.replace("portable", "plain"))
        if not cpu_named(family).runs_here:
            pytest.skip(f"this machine has no {cpu}")

    def make():
        # Packed weights, coalesced moments and a random state.
        return digits(optim.Adam, dropout=0.2, clip_norm=1.0)

    inputs = floats(200, 64), np.arange(200) % 10
    exported = fluid.export(fluid.trace(make(), *inputs), tmp_path, cpu=cpu, threads=threads)
    assert ("pthread" in (tmp_path / "model.c").read_text()) == (threads > 1)
    check_training(exported, make, inputs, compiler=compiler + " -pthread" * (threads > 1))


def test_training_on_aarch64(tmp_path):
    require("qemu-aarch64")
    exported = fluid.export(digits(), tmp_path, examples=(X, Y), cpu="neon", threads=2)
    check_training(exported, digits, tolerance=1e-5, **QEMU)


def test_training_on_a_cortex_m(tmp_path):
    require("qemu-system-arm")
    compiler = "arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard --specs=rdimon.specs"
    compiler += f" -Wl,--section-start=.vectors=0 '{PROGRAMS / 'cortex_m.c'}'"
    emulator = "qemu-system-arm -M mps2-an386 -nic none -display none -semihosting -kernel"
    exported = fluid.export(digits(), tmp_path, examples=(X, Y))
    check_training(exported, digits, tolerance=1e-5, compiler=compiler, emulator=emulator)


def test_idle_threads_and_pointless_comparisons_give_no_warning(tmp_path):
    exported = fluid.export(lambda y: (y < y) + -y, tmp_path, examples=[Y], threads=2)
    assert_array_equal(run(exported, [Y], compiler="gcc -pthread")[0], -Y)


def test_the_trainer_is_small_and_needs_no_heap_or_globals(tmp_path):
    exported = fluid.export(digits(), tmp_path, "digits", examples=(X, Y))
    sh(tmp_path, f"gcc {STRICT} -c digits.c")
    assert max((tmp_path / f"digits.{suffix}").stat().st_size for suffix in "co") < 100_000
    symbols = [line.split()[-2:] for line in sh(tmp_path, "nm digits.o").splitlines()]
    assert {kind for kind, _ in symbols} <= set("TtrU")
    assert all(name.startswith("digits_") for kind, name in symbols if kind == "T")
    assert all(re.match("mem|strcmp|_", name) for kind, name in symbols if kind == "U")
    sh(tmp_path, exported.command)
    losses = [float(line.split()[-1]) for line in sh(tmp_path, "./digits out").splitlines()]
    assert losses[-1] < losses[0] / 2
    tensors = safetensors.numpy.load_file(tmp_path / "out").values()
    assert sum(tensor.shape == (64, 128) for tensor in tensors) == 2


def test_run_time_sizes_stay_in_their_buffers(tmp_path):
    step = fluid.jit(digits())
    with pytest.raises(fluid.ArgumentError, match="arguments are unknown"):
        fluid.export(step, tmp_path)

    def make():
        fluid.jit(step := digits())(X, Y)
        return step

    step(X, Y)
    exported = fluid.export(step, tmp_path, cpu="native", threads=2, **BATCHED)
    compiler = "gcc -O1 -pthread -fsanitize=address"
    inputs = floats(299, 64), np.arange(299) % 10
    check_training(exported, make, inputs, sizes={"batch": 299}, compiler=compiler)


def test_what_the_trace_assumed_of_a_size_is_checked(tmp_path):
    def f(x, scale):
        return {"rows": x[2:] * scale if x.shape[0] > 4 else x, "mode": "unused"}

    sized = {"shapes": {"x": ("t", 3)}, "max_sizes": {"t": 9}}
    exported = fluid.export(f, tmp_path, examples=(X[:6, :3], 2.0), **sized)
    assert list(exported.outputs) == ["result['rows']"]
    assert_array_equal(run(exported, [X[:5, :3], 3.0], {"t": 5})[0], X[2:5, :3] * 3)
    assert "a size is not among" in run(exported, [X[:4, :3], 3.0], {"t": 4}, status=1)


@pytest.mark.parametrize(
    "text", ["N - 4*floordiv(N, 4)", "max(3 - N, 0)*M - min(N, M)", "floordiv(7 - 2*N, M)"]
)
def test_bounds_hold_for_every_size(text):
    dim = parse_dim(text)
    found = [substitute(dim, {"N": n, "M": m}) for n in range(1, 10) for m in range(1, 6)]
    low, high = bounds(dim, {"N": (1, 9), "M": (1, 5)})
    assert low <= min(found) and max(found) <= high < 20


def test_two_models_and_two_instances_from_cpp(tmp_path):
    """The program asserts each status, and runs under the thread sanitizer."""
    w1, w2 = (fluid.Parameter(floats(*s) / 8, f"w{n}") for n, s in [(1, (64, 70)), (2, (70, 10))])
    optimizer = optim.Momentum([w1, w2], lr=0.1)

    def predict(x):
        return nn.relu(x @ w1) @ w2

    def step(x, y):
        optimizer.minimize(loss := nn.cross_entropy(predict(x), y))
        return loss

    sized = {"shapes": {"x": ("rows", 64), "y": ("rows",)}, "max_sizes": {"rows": 256}}
    fluid.export(step, tmp_path, "train", examples=(X, Y), threads=3, weights="file", **sized)
    fluid.export(predict, tmp_path, "predict", examples=(X[:1],), writable=True)
    flags = f"{STRICT} -O1 -fsanitize=thread -pthread -I."
    sh(tmp_path, f"gcc {flags} -c train.c predict.c predict_weights.c")
    sh(tmp_path, f"g++ -std=c++17 {flags}", PROGRAMS / "two_models.cc", *tmp_path.glob("*.o"))
    message, scores = sh(tmp_path, "./a.out").splitlines()
    assert message == "input y: labels must lie in [0, 10)"
    x, y = (
        fluid.tensor(np.float32(np.arange(256 * 64) % 7 / 8).reshape(256, 64)),
        np.arange(256) % 3,
    )
    for _ in range(6):
        step(x, y)
    optimizer.lr = 0.5
    step(x[:3], y[:3])
    assert_allclose(np.float32(scores.split()), predict(x[:1]).numpy()[0], atol=1e-4)


def test_training_on_the_emulated_gpu(tmp_path, emulator):
    exported = fluid.export(digits(), tmp_path, examples=(X, Y), target="cuda", **BATCHED)
    how = {"compiler": f"'{os.environ['NVCC']}'", "sizes": {"batch": 32}}
    check_training(exported, digits, tolerance=1e-5, **how)
    assert run(exported, [X, Y + 1], status=1, **how) == "input y: labels must lie in [0, 10)"
    sh(tmp_path, exported.command.replace("-arch=native", "-arch=sm_80"))


def test_cublas_is_used_only_if_asked_for(tmp_path, emulator):
    x, how = floats(512, 512), {"examples": [floats(512, 512)], "target": "cuda"}
    assert "cublas" not in fluid.export(lambda x: x @ x, tmp_path, **how).command
    exported = fluid.export(lambda x: x @ x, tmp_path, cublas=True, **how)
    assert "-lcublas" in exported.command
    assert_allclose(run(exported, [x], compiler=f"'{os.environ['NVCC']}'")[0], x @ x, atol=1e-3)


@pytest.mark.skipif(not OCR.exists(), reason="FLUID_TEST_MODELS has no ppocr_v2_cls")
@pytest.mark.parametrize("cpu", ["native", "neon"])
def test_a_published_model(tmp_path, cpu):
    x = floats(1, 3, 48, 192)
    exported = fluid.export(OCR, tmp_path, examples=[x], cpu=cpu)
    (scores,) = run(exported, [x], **QEMU if cpu == "neon" else {})
    assert_allclose(scores, fluid.compile(OCR)(x), 0, 1e-5 * (cpu == "neon"))


@pytest.fixture
def model_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = """(float[N, 8] x, int64[2] shape) => (float[?, ?] y) {
        scaled = Mul(w, w)
        product = MatMul(x, scaled)
        y = Reshape(product, shape)
    }"""
    np.save("shape.npy", [-1, 10])
    return saved(tmp_path, graph, w=floats(8, 20))


def test_the_command(model_file, capsys):
    arguments = ["export", str(model_file), "-o", "a b/c", "--name", "2nd-try", "--weights=file"]
    assert command.main(arguments) == 1
    assert "input shape decides a shape" in capsys.readouterr().err
    assert command.main([*arguments, "--input", "shape=shape.npy", "--max", "N=4"]) == 0
    printed = dict(line.split(None, 1) for line in capsys.readouterr().out.splitlines())
    assert (printed["input"], printed["output"]) == ("x: f32[N, 8]", "y: f32[2*N, 10]")
    sh("a b/c", printed["build"], *STRICT.split())
    expected = (np.arange(1, 9) / 32) @ floats(8, 20)[:, 0] ** 2
    assert_allclose(float(sh("a b/c", "./model_2nd_try").split()[-1]), expected, 1e-6)
    assert "not of this model" in sh("a b/c", "./model_2nd_try model_2nd_try.c", status=1)


@pytest.mark.parametrize("size", ["p2o.DynamicDimension.0", "batch size"])
def test_a_models_own_name_for_a_size(tmp_path, size):
    model = model_of("(float[N, 2] x) => (float[?, 2] y) { y = Neg(x) }")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = size
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    exported, x = fluid.export(tmp_path / "m.onnx", tmp_path, max_sizes={size: 4}), floats(3, 2)
    assert np.array_equal(*run(exported, [x], {str(exported.inputs["x"].shape[0]): 3}), -x)


def test_names_stay_text(tmp_path):
    hostile = '*/ "\\\n#error ??/\n%s é\\'
    total = fluid.Parameter(np.zeros(2, np.float32), hostile)

    def f(**feeds):
        total.assign(total + sum(feeds.values()))
        return {hostile: total + 0, "int": total * 2, "INT": total > 0}

    examples = dict.fromkeys([hostile, "class", "é", "Class"], np.float32([1, -2]))
    exported = fluid.export(f, tmp_path, "../f", examples=examples)
    sh(tmp_path, f"{exported.command} -std=c11 {STRICT}")
    assert f"{f'result[{hostile!r}]'} starts with 0.125\n" in sh(tmp_path, "./f state")
    fluid.load_state(tmp_path / "state", fluid.trace(lambda: total + 0))
    assert total.numpy().tolist() == [0.625, 1.25]


def test_the_users_files_are_safe(tmp_path, monkeypatch):
    def contents():
        return {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    def export(scale, name="model"):
        fluid.export(lambda x: x * scale, tmp_path, name, examples=[X])

    export(1)
    (tmp_path / "mine.h").write_text("int mine;")
    with (tmp_path / "model_main.c").open("a") as example:
        example.write("// mine")
    before = contents()
    with pytest.raises(fluid.FileError, match=r"mine\.h: it exists, and is not from an export"):
        export(2, "mine")
    with monkeypatch.context() as patch, pytest.raises(fluid.FileError, match="No space"):
        patch.setattr(os, "fsync", lambda _: os.write(os.open("/dev/full", os.O_WRONLY), b"x"))
        with pytest.warns(match="kept"):
            export(2)
    assert contents() == before
    with pytest.warns(match=r"kept .*model_main\.c, which has been edited"):
        export(2)
    assert contents()["model_main.c"] == before["model_main.c"]
    assert contents()["model.c"] != before["model.c"]
    (tmp_path / "model.c").write_bytes(edited := contents()["model.c"] + b"// mine")
    with pytest.raises(fluid.FileError, match=r"model\.c: .* edited"), pytest.warns(match="kept"):
        export(3)
    assert contents()["model.c"] == edited


def test_no_old_weights_or_code_are_left_for_a_build_to_take(tmp_path):
    for options in ({}, {"weights": "file"}, {"target": "cuda"}, {}):
        files = fluid.export(nn.Linear(64, 1), tmp_path, examples=[X], **options).files
        assert set(tmp_path.iterdir()) == set(files)


def test_a_name_that_the_templates_use(tmp_path):
    sh(tmp_path, fluid.export(lambda x: x + 1, tmp_path, "check", examples=[X]).command)


def test_tensors_of_one_shape_are_not_swapped(tmp_path):
    a, b = fluid.Parameter(np.float32(1)), fluid.Parameter(np.float32(2))
    run(fluid.export(lambda: a - b, tmp_path, examples=()), [])
    with pytest.raises(fluid.FileError, match="in another order"):
        fluid.load_state(tmp_path / "state.safetensors", fluid.trace(lambda: b - a))


def test_a_state_that_does_not_fit_changes_nothing(tmp_path):
    run(fluid.export(digits(), tmp_path, examples=(X, Y)), [X, Y])
    path, step = tmp_path / "state.safetensors", fluid.jit(digits())
    step(X, Y)
    data, before = path.read_bytes(), values(step, X, Y)
    for damaged, message in [(data[:-9], "truncated"), (data[:-9] + b"!" * 9, "checksum")]:
        (tmp_path / "damaged").write_bytes(damaged)
        with pytest.raises(fluid.FileError, match=message):
            fluid.load_state(tmp_path / "damaged", step)
    with pytest.raises(fluid.FileError, match="a function with 9 persistables, but this one has 5"):
        fluid.load_state(path, fluid.trace(digits(optim.SGD), X, Y))
    with pytest.raises(fluid.FileError, match=r"open it with fluid\.load_state"):
        fluid.load_checkpoint(path, nn.Linear(1, 1))
    assert all(map(np.array_equal, values(step, X, Y), before))


def test_python_state_cannot_be_exported(tmp_path):
    class Counting(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x * self.calls

    with pytest.raises(fluid.TraceError, match="changes a Python value"):
        fluid.export(counting := Counting(), tmp_path, examples=[X])
    assert counting.calls == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cpu": "sse"}, "cpu must be one of portable, native"),
        ({"target": "cuda", "threads": 2}, "no choice of CPU or threads"),
        ({"precision": "bf16"}, "bf16 needs the cpu avx512"),
        ({"name": "é"}, "needs an ASCII letter or digit"),
        ({"weights": "disk"}, "'embedded' or 'file'"),
        ({"shapes": {"z": [1]}}, "there is no input 'z'; the inputs are x"),
        ({"shapes": {"x": ["n", 64]}}, "the size n needs a maximum"),
        ({"max_sizes": {"n": 4}}, "no input has the size n"),
        ({"shapes": {"x": ["n", 64]}, "max_sizes": {"n": 0}}, "must be from 1"),
        ({"shapes": {"x": ["n", 64]}, "max_sizes": {"n": 4}}, "n cannot be a run-time size"),
        ({"shapes": {"x": [32, "n"]}, "max_sizes": {"n": 64}}, "must hold for every n"),
    ],
)
def test_bad_options_write_nothing(tmp_path, options, message):
    with pytest.raises(fluid.ArgumentError, match=re.escape(message)):
        fluid.export(lambda x: x / len(x) + X[0], tmp_path / "out", examples=[X], **options)
    assert not (tmp_path / "out").exists()


def test_a_maximum_that_no_memory_could_hold(tmp_path):
    sizes = {"shapes": {"x": ["n", 64]}, "max_sizes": {"n": 2**31 - 1}}
    with pytest.raises(fluid.ArgumentError, match=r"f32\[n, n\] is over the limit"):
        fluid.export(lambda x: (x @ x.T).sum(), tmp_path, examples=[X], **sizes)
