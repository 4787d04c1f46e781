"""Another package's ops and rules: the one in docs/extending.md, and ones that change."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_graphs import model_of
from processes import run

import fluid
from fluid.dialect.definition import DEFINITIONS, primitive
from fluid.dialect.ops.activations import relu
from fluid.dialect.ops.scalar import abs_
from fluid.extending import Rule, add_pass, apply, composite, elementwise, variables
from fluid.extensions import ADDED_PASSES

PAGE = (Path(__file__).parent.parent / "docs" / "extending.md").read_text()
DOCUMENTED = dict(re.findall(r"(?s)```(\w+)\n(.*?)```", PAGE))
X = np.float32([3, -1])
(x,) = variables("x")


@pytest.fixture(autouse=True)
def leaves_nothing_added():
    before = dict(DEFINITIONS)
    yield
    DEFINITIONS.clear()
    DEFINITIONS.update(before)
    ADDED_PASSES.clear()


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The documented package, laid out as pip would install it."""
    project = tomllib.loads(DOCUMENTED["toml"])["project"]
    ((group, entries),) = project["entry-points"].items()
    (info := tmp_path / "squash-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: squash\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[{group}]\nsquash = {entries['squash']}\n")
    (tmp_path / "squash.py").write_text(DOCUMENTED["python"])
    (tmp_path / "model.mlir").write_text(DOCUMENTED["mlir"])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    return tmp_path


def command(line):
    return subprocess.run(line.split(), capture_output=True, text=True)


@pytest.mark.parametrize("line", DOCUMENTED["sh"].splitlines())
def test_the_documented_commands_apply_the_rule(site, line):
    done = command(line)
    assert "%y = fluid.softsign(%x)" in done.stdout, done.stderr


def test_emitted_and_compiled_code_has_the_op_that_the_rule_found(site):
    assert "softsign" in command("fluid-opt --emit=c model.mlir").stdout
    script = """
        import squash
        for f in fluid.compile("model.mlir"), fluid.jit(lambda x: x / (abs(x) + 1)):
            print(f(np.float32([3, -1])).tolist(), "softsign" in f.source)
    """
    assert run(script).splitlines() == ["[0.75, -0.5] True"] * 2


@pytest.mark.parametrize("line", ["fluid-opt model.mlir", "fluid info model.mlir"])
def test_a_broken_extension_is_named(site, line):
    (site / "squash.py").write_text("import absent_module")
    done = command(line)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "error: cannot import the extension squash: ModuleNotFoundError" in done.stderr


def test_an_op_runs_eagerly_differentiates_and_compiles(jit):
    @composite
    def moments(x, *, axes: tuple[int, ...] = (0,), scale: float = 1.0):
        return x * scale, x * x * len(axes)

    def gradient(x):
        x = fluid.tensor(x)
        first, second = apply(moments, x, axes=(0, 1), scale=5.0)
        return fluid.grad((first + second).sum(), [x])[0]

    assert gradient(X).numpy().tolist() == jit(gradient)(X).tolist() == (5 + 4 * X).tolist()


def test_an_op_serves_named_sizes():
    @composite
    def halves(x):
        return x.reshape((x.shape[0], 2, 2)) / 2

    halved = fluid.jit(lambda x: apply(halves, x))
    for rows in (2, 3, 5):
        assert np.array_equal(halved(np.ones((rows, 4), "f4")), np.full((rows, 2, 2), 0.5))


def test_the_cache_follows_what_an_op_reads():
    @elementwise
    def scaled(x):
        return x * factor

    alive = []
    for factor in (2, 3):
        alive.append(fluid.jit(lambda x: apply(scaled, x)))
        assert alive[-1](X).tolist() == (X * factor).tolist()


def test_the_cache_follows_what_a_rule_reads_and_whether_it_is_on():
    add_pass("spoil", [Rule("spoil", relu(x), lambda x: x + offset)])
    for offset in (10, 20):
        assert fluid.jit(fluid.nn.relu)(X).tolist() == (X + offset).tolist()
    assert fluid.jit(fluid.nn.relu, passes=["spoil"])(X).tolist() == [23, 19]
    assert fluid.jit(fluid.nn.relu, passes=fluid.OPTIONAL_PASSES)(X).tolist() == [3, 0]


def test_a_cached_model_file_follows_a_rule_too(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(model_of("(float[2] x) => (float[2] y) { y = Relu(x) }"), path)
    assert fluid.compile(path)(X).tolist() == [3, 0]
    add_pass("spoil", [Rule("spoil", relu(x), lambda x: x + offset)])
    for offset in (10, 20):
        assert fluid.compile(path)(X).tolist() == (X + offset).tolist()
    assert fluid.compile(path, passes=fluid.OPTIONAL_PASSES)(X).tolist() == [3, 0]


def test_a_rule_cannot_change_a_type():
    add_pass("spoil", [Rule("spoil", relu(x), lambda x: x.reshape((1, 2)))])
    with pytest.raises(fluid.FluidError, match=r"a rewrite of fluid\.relu changed"):
        fluid.jit(fluid.nn.relu)(X)


def test_a_rule_leaves_the_callers_program_alone():
    program = fluid.trace(fluid.nn.relu, X)
    before = str(program)
    add_pass("spoil", [Rule("spoil", relu(x), lambda x: -x)])
    assert fluid.compile(program)(X).tolist() == [-3, 1]
    assert str(program) == before


@pytest.mark.parametrize("name", ["fc-fuse", "plan", "canonicalize", "my pass", ""])
def test_a_pass_needs_a_free_and_plain_name(name):
    with pytest.raises(fluid.ArgumentError, match="add_pass"):
        add_pass(name, [])


def test_mistakes_are_refused():
    with pytest.raises(fluid.ArgumentError, match="list of Rules"):
        add_pass("mine", [abs_])
    with pytest.raises(fluid.ArgumentError, match="takes an op"):
        apply(np.abs, X)
    with pytest.raises(fluid.ArgumentError, match="both define an op called relu"):

        @elementwise
        def relu(x):
            return x

    @elementwise
    def vague(x, *, amount=1):
        return x + amount

    with pytest.raises(fluid.FluidError, match="vague: amount: its definition must annotate"):
        fluid.jit(lambda x: apply(vague, x, amount=2))(X)

    @primitive
    def opaque(x):
        return x

    with pytest.raises(fluid.FluidError, match="opaque: only a composite"):
        fluid.jit(lambda x: apply(opaque, x))(X)
