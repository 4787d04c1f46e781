"""The `fluid` command, and `fluid-opt` on model files."""

import io
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from paddle_files import Program, X, Y, save_layer
from processes import run

import fluid
from fluid.tools import command, opt


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_layer(Path("layer/__model__"))
    p = Program()
    a, b = p.feed("a", [-1, -1]), p.feed("b=c", [1], "int64")
    y = p.op("elementwise_sub", X=a, Y=p.op("cast", X=b, out_dtype=5))
    p.save(Path("pair/__model__"), p.op("relu", {"Out": p.declare("file")}, X=y), b)
    np.save("x.npy", X)
    np.save("one.npy", [1])


@pytest.fixture
def sh(capfd):
    """Gives what a command line printed: on stdout, or on stderr if it is to fail."""

    def call(line, status=0):
        program, *arguments = line.split()
        found = {"fluid": command, "fluid-opt": opt}[program].main(arguments)
        printed = capfd.readouterr()
        assert found == status, printed.err
        return printed.err if status else printed.out

    return call


def test_run_shows_small_outputs_and_summarises_large_ones(sh):
    assert sh("fluid run layer --input x=x.npy") == "y: f32[2, 2]\n  [[4.5 1. ]\n   [8.5 2. ]]\n"
    np.save("many.npy", np.tile(X, (20, 1)))
    assert sh("fluid run layer -i many.npy") == "y: f32[40, 2]\n  min 1, mean 4, max 8.5\n"


@pytest.mark.parametrize(
    "inputs",
    [
        "-i x.npy -i one.npy",
        "-i one.npy -i a=x.npy",
        "-i b=c=one.npy -i a=named.npz",
        "-i named.npz",
        "-i ordered.npz",
        "-i prefixed.npz",
    ],
)
def test_ways_to_give_inputs(sh, inputs):
    np.savez_compressed("named.npz", **{"b=c": [1], "a": X, "labels": [0]})
    np.savez("prefixed.npz", **{"in:b=c": [1], "in:a": np.asfortranarray(X, ">f8")})
    np.savez("ordered.npz", X, [1])
    sh(f"fluid run pair {inputs} --output out.npz")
    saved = {name: array.tolist() for name, array in np.load("out.npz").items()}
    assert saved == {"file": [[0, 1, 2], [0, 0, 3]], "b=c": [1]}


def test_fluids_own_programs_run_too(sh):
    program = fluid.trace(fluid.load("layer"), X)
    program.save("layer.fluid")
    sh("fluid run layer.fluid -i x.npy -o y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), Y)
    assert re.search(r"(?s)feed_0: f32\[2, 3\].* 8 numbers.* 1 mul", sh("fluid info layer.fluid"))


def test_info(sh):
    assert sh("fluid info layer").splitlines() == [
        "input    x: f32[?, 3]",
        "output   y: f32[?, 2]",
        "weights  8 numbers in 2 tensors, 32 B",
        "ops      3 of 3 kinds",
        "              1 mul",
        "              1 elementwise_add",
        "              1 relu",
    ]


def test_a_name_cannot_steer_the_terminal(sh):
    p = Program()
    p.save(Path("odd/__model__"), p.feed("x\x1b[2J", [1]))
    assert r"x\x1b[2J: f32[1]" in sh("fluid info odd")


@pytest.mark.parametrize(
    ("options", "shape"), [("", "1, 64"), ("--shape a=5,2", "5, 2"), ("-i x.npy", "2, 3")]
)
def test_bench(sh, options, shape):
    printed = sh(f"fluid bench pair --seconds 0 --threads 1 {options}")
    assert f"a: f32[{shape}]" in printed
    assert re.search(r"per call +median [\d.]+ [um]?s, .* \(5 calls\)", printed)


def test_bench_profiles(sh):
    printed = sh("fluid bench layer --shape 37,3 --seconds 0 --threads 1 --profile")
    assert re.search(r"(?m)^ +0 +[\d.]+ +100.0% .* 37x2x3 +fc$", printed)
    assert re.search(r"limits +[\d,]+ GFLOP/s", printed)


def test_cache(sh, monkeypatch, tmp_path):
    monkeypatch.setenv("FLUID_CACHE_DIR", str(tmp_path / "cache"))
    assert sh("fluid cache") == f"{tmp_path}/cache/compiled: 0 entries, 0 B\n"
    sh("fluid bench layer --shape 37,3 --seconds 0")
    count = len(list(tmp_path.glob("cache/compiled/*.entry")))
    assert count and f": {count} entr" in sh("fluid cache")
    assert f": removed {count} entr" in sh("fluid cache clear")
    assert not list(tmp_path.glob("cache/compiled/*.entry"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fluid info absent.onnx", "absent.onnx: No such file"),
        ("fluid info absent", "absent: .*No such file"),
        ("fluid info net.pdparams", "holds only weights"),
        ("fluid info det_infer.tar", "unpack this archive"),
        ("fluid run layer", r"needs x \(f32\[\?, 3\]\): pass --input x=FILE.npy"),
        ("fluid run layer -i z=x.npy", "no input 'z'; its inputs are x"),
        ("fluid run layer -i absent.npy", "absent.npy: No such file"),
        ("fluid run layer -i one.npy", r"argument x: expected f32\[\?, 3\], but found f32\[1\]"),
        ("fluid run layer -i x.npy -i x.npy", "already given"),
        ("fluid run layer -i x=x.npy -i x=x.npy", "given twice"),
        ("fluid run layer -i layer/__model__", "not a NumPy file"),
        ("fluid run layer -i cut.npy", "cut.npy: the file is truncated"),
        ("fluid run layer -i cut.npz", "cut.npz: the file is truncated"),
        ("fluid run layer -i objects.npy", "Python objects"),
        ("fluid run layer -i other.npz", "expected arrays named x, but found p, q"),
        ("fluid run layer -i x.npy -o y.txt", "saved as .npz or .npy"),
        ("fluid run layer -i x.npy -o absent/y.npy", "absent/y.npy: cannot write: No such file"),
        ("fluid run pair -i x.npy -i one.npy -o y.npy", "has 2 outputs"),
        ("fluid run layer -i x.npy --target tpu", "tpu"),
        ("fluid bench layer --shape x=-1,3", "expected whole numbers"),
        ("fluid bench layer --shape 99999999999999999,3", "over the limit"),
        ("fluid bench layer --profile --target cuda", "only the cpu target can be profiled"),
        ("fluid-opt layer --shape 2,4", r"argument x: expected f32\[\?, 3\]"),
    ],
)
def test_bad_input_gets_one_line(sh, line, message):
    np.savez("other.npz", p=X, q=X)
    np.save("objects.npy", [{}])
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-4])
    Path("cut.npz").write_bytes(Path("other.npz").read_bytes()[:-40])
    (printed,) = sh(line, status=1).splitlines()
    assert re.search(message, printed)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_shows_only_on_a_terminal(monkeypatch, is_terminal):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setenv("TERM", "xterm")
    assert command.main(["run", "layer", "-i", "x.npy"]) == 0
    assert "Compiling layer" in stderr.getvalue() if is_terminal else not stderr.getvalue()


def test_the_cache_command_does_not_load_the_compiler():
    script = "from fluid.tools.command import main; main(['cache']); print('xdsl' in sys.modules)"
    assert run(script).endswith("False")


def test_fluid_opt_reads_a_model(sh):
    assert "fluid.mul(" in sh("fluid-opt layer")
    fused = sh("fluid-opt --pass=fc-fuse layer/__model__ --shape 7,3")
    assert 'activation_type = "relu"} : tensor<7x2xf32>' in fused and "fluid.mul(" not in fused
    assert "int fluid_main(" in sh("fluid-opt --emit=c layer")
