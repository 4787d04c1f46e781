"""Machines unlike this one: with no C compiler, or with another operating system or Python."""

import importlib.util
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from processes import run

import fluid
from fluid.runtime import native
from fluid.runtime.toolchain import build_library, c_compiler, run_compiler

needs_zig = pytest.mark.skipif(not importlib.util.find_spec("ziglang"), reason="needs the cc extra")

TRAINING = """
    from fluid import nn, optim

    fluid.seed(0)
    model = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 10))
    opt = optim.Adam(model.parameters())

    @fluid.jit(threads=2)
    def step(x, y):
        opt.minimize(loss := nn.cross_entropy(model(fluid.sin(x)), y))
        return loss

    x = np.random.default_rng(0).random((128, 64), "f4")
    print(*(float(step(x, np.arange(128) % 10)) for _ in range(5)))
"""


@needs_zig
def test_the_cc_extra_gives_the_same_bits_and_leaves_only_entries(tmp_path):
    (home := tmp_path / "home").mkdir()
    folder = tmp_path / "a cache"
    alone = {"PATH": "", "CC": "", "HOME": home, "XDG_CACHE_HOME": home, "FLUID_CACHE_DIR": folder}
    assert run(TRAINING, **alone) == run(TRAINING)
    assert not list(home.iterdir())
    assert {path.suffix for path in (folder / "compiled").iterdir()} == {".entry", ".lock"}


@needs_zig
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86's features")
def test_the_cc_extra_uses_only_the_features_that_the_key_names(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "ziglang")
    source = "#ifdef __SSE4_1__\n#error tied to this CPU\n#endif\nint answer;"
    assert build_library([source], [], tmp_path)
    with pytest.raises(fluid.BuildError, match="tied to this CPU"):
        build_library([source], ["-mavx2"], tmp_path)


@needs_zig
def test_the_c_compiles_against_the_headers_of_macos(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "ziglang")
    step = fluid.jit(lambda x: fluid.nn.softmax(fluid.sin(x) @ x.T, -1), threads=2)
    text = str(fluid.trace(step, np.ones((8, 8), "f4")))
    emit = [Path(sys.executable).with_name("fluid-opt"), "--emit=c", "--cpu=neon", "--threads=2"]
    subprocess.run([*emit, "-o", tmp_path / "program.c"], input=text, text=True, check=True)
    here = Path(native.__file__).parent
    flags = ["--target=aarch64-macos", "-Werror", "-c", "-DOBJECT_BYTES=16", "-DTUPLE_BYTES=24"]
    flags.append(f"-I{here.parent / 'codegen' / 'headers'}")
    sources = [here / "launcher.c", here / "limits.c", tmp_path / "program.c"]
    run_compiler(c_compiler(), {f"{s.stem}.o": [*flags, str(s)] for s in sources}, tmp_path)
    assert {path.read_bytes()[:4] for path in tmp_path.glob("*.o")} == {b"\xcf\xfa\xed\xfe"}


def test_it_runs_without_linuxs_affinity():
    script = "del os.sched_getaffinity\nprint(fluid.jit(lambda x: x + 1)(np.float32([1])))"
    assert run(script) == "[2.]"


@pytest.mark.parametrize(
    ("disguise", "message"),
    [("sys.platform = 'win32'", "use it under WSL"), ("sys.implementation.name = 'pypy'", "pypy")],
)
def test_a_system_that_cannot_work_is_told_so(disguise, message):
    script = f"""
        import contextlib
        from fluid.tools import command, opt

        sys.modules["fcntl"] = None
        {disguise}
        with contextlib.redirect_stderr(sys.stdout):
            assert command.main(["cache"]) == 1
        try:
            fluid.jit
        except fluid.dialect.errors.BuildError as error:
            print(error)
    """
    lines = run(script).splitlines()
    assert len(lines) == 2 and all(message in line for line in lines)
