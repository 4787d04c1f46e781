"""The disk cache cannot be wrong, and says what to do when it or the compiler is unusable."""

import gc
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from processes import PATIENCE, finish, run, start

import fluid
from fluid.dialect.cpus import host_cpu
from fluid.runtime import cache
from fluid.runtime.toolchain import c_compiler

SCRIPT = "print(fluid.jit(lambda x: x * 3 + 1)(np.float32([1, 2])))"


def call(offset=1, **options):
    """Looks the program up on disk, since no earlier function is alive to share its code."""
    gc.collect()
    result = fluid.jit(lambda x: x * 3 + offset, **options)(np.float32([1, 2]))
    assert result.tolist() == [3 + offset, 6 + offset]


def entries(folder):
    """The programs, without the launcher, which has no description."""
    return [path for path in folder.glob("*.entry") if b'"source"' in path.read_bytes()]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FLUID_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "compiled"


class Compiler:
    """The C compiler, behind a script that counts programs and can be made to hang."""

    def __init__(self, folder):
        self.path, self.log, self.hang = (folder / name for name in ("my cc", "log", "hang"))
        self.log.touch()
        self.path.write_text(
            f'#!/bin/sh\ncase "$*" in *fp-contract*)\n  echo >> "{self.log}"\n'
            f'  if [ -e "{self.hang}" ]; then sleep {PATIENCE}; fi\nesac\n'
            f'exec {shlex.join(c_compiler())} "$@"\n'
        )
        self.path.chmod(0o755)

    @property
    def programs(self):
        return len(self.log.read_text())


@pytest.fixture
def compiler(folder, tmp_path, monkeypatch):
    compiler = Compiler(tmp_path)
    monkeypatch.setenv("CC", str(compiler.path))
    return compiler


def test_a_warm_start_loads_no_pass_and_runs_no_compiler(compiler):
    script = (
        f"{SCRIPT}\nprint(*(m for m in sys.modules if 'fluid.transforms.' in m or 'gen.' in m))"
    )
    assert "fluid.transforms.pipeline" in run(script, PYTHONHASHSEED=1)
    assert run(script, PYTHONHASHSEED=2).splitlines() == ["[4. 7.]", "fluid.transforms.optional"]
    assert compiler.programs == 1


def test_cache_race(compiler):
    assert [finish(each) for each in [start(SCRIPT) for _ in range(8)]] == ["[4. 7.]"] * 8
    assert compiler.programs == 1


def test_cache_race_with_a_compile_killed_midway(compiler):
    compiler.hang.touch()
    with start(SCRIPT) as victim:
        try:
            while not compiler.programs and victim.poll() is None:
                time.sleep(0.01)
            compiler.hang.unlink()
            # Its compiler lives on, and must not keep the lock.
            victim.kill()
            call()
        finally:
            os.killpg(victim.pid, signal.SIGKILL)
    assert compiler.programs == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
    ],
    ids=["emptied", "truncated", "one bit"],
)
def test_damage_is_rebuilt(compiler, folder, damage):
    call()
    for path in folder.glob("*.entry"):
        path.write_bytes(damage(path.read_bytes()))
    call()
    call()
    assert compiler.programs == 2


def test_an_entry_under_another_name_is_rebuilt(folder):
    call(1)
    call(2)
    shutil.copy(*entries(folder))
    call(1)
    call(2)


def test_a_loaded_function_outlives_its_cache(folder):
    f = fluid.jit(lambda x: x * 5)
    f(np.ones(1))
    for path in folder.glob("*.entry"):
        path.write_bytes(b"")
    shutil.rmtree(folder.parent)
    assert (f(np.ones(1)).tolist(), f(np.ones(2)).tolist()) == ([5], [5, 5])


def test_cache_from_another_cpu(compiler, monkeypatch):
    monkeypatch.delenv("FLUID_CPU", raising=False)
    other = {"avx512": "avx2", "avx2": "plain", "neon": "plain"}.get(host_cpu().name)
    if other is None:
        pytest.skip("this machine runs only one family")
    call()
    monkeypatch.setenv("FLUID_CPU", other)
    call()
    assert compiler.programs == 2


def test_the_key_covers_the_options_the_compiler_and_fluid_itself(compiler, monkeypatch):
    changes = [
        lambda: monkeypatch.setenv("FLUID_NUM_THREADS", "37"),
        lambda: compiler.path.write_text(compiler.path.read_text() + "# upgraded\n"),
        lambda: monkeypatch.setenv("CC", f"{shlex.quote(str(compiler.path))} -g"),
        lambda: monkeypatch.setattr(cache, "_own_source", lambda: "another version"),
    ]
    call(passes=())
    call()
    for change in changes:
        change()
        call()
    assert compiler.programs == 2 + len(changes)


def test_the_key_covers_every_bit_of_a_constant(folder):
    for zero in (0.0, -0.0):
        _, result = fluid.jit(lambda x, zero=zero: (x * 0.0, x * zero))(np.ones(1))
        assert np.signbit(result) == np.signbit(zero)
    for middle in (0, 1):
        table = [0] * 30 + [middle] + [0] * 30
        assert fluid.jit(lambda x, table=table: (x * table).sum())(np.ones(61)) == middle


def test_stale_cached_weights(folder, tmp_path):
    path = tmp_path / "model.mlir"
    text = str(fluid.trace(lambda x: x * [2.0, 7.0], np.ones(2)))
    for first in (2, 3):
        path.write_text(text.replace("2.0", f"{first}.0"))
        os.utime(path, (0, 0))
        assert fluid.compile(path)(np.ones(2)).tolist() == [first, 7]


def test_the_entries_used_longest_ago_make_room(folder, monkeypatch):
    def use(key):
        return cache.cached(key, lambda _: cache.Entry(key, bytes(1000)))

    monkeypatch.setattr(cache, "MAX_BYTES", 3500)
    for age, key in enumerate("cba"):
        use(key)
        os.utime(folder / f"{key}.entry", (100 - age, 100 - age))
    (abandoned := folder / "left by a kill").mkdir()
    os.utime(abandoned, (0, 0))
    assert (use("a").description, use("d").description) == ("a", "d")
    assert sorted(path.stem for path in folder.glob("*.entry")) == ["a", "c", "d"]
    assert not abandoned.exists()


def test_the_cache_is_private(folder):
    before = os.umask(0)
    try:
        call()
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.glob("*.entry"))} == {0}
    folder.chmod(0o777)
    with pytest.raises(fluid.BuildError, match="another user can write"):
        call()


def test_a_folder_of_another_user_is_refused(folder, monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: os.geteuid() + 1)
    with pytest.raises(fluid.BuildError, match="another user can write"):
        call()


@pytest.mark.parametrize("name", ["two words", 'it\'s "quoted" $HOME;', "缓存-é", "-o"])
def test_awkward_cache_folder(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLUID_CACHE_DIR", name)
    call()
    assert len(entries(tmp_path / name / "compiled")) == 1


def test_awkward_cache_folder_that_is_a_file(folder):
    folder.parent.touch()
    with pytest.raises(fluid.BuildError, match="FLUID_CACHE_DIR") as caught:
        call()
    assert str(folder) in str(caught.value)


@pytest.mark.parametrize("option", ["ro", "noexec"])
def test_awkward_cache_folder_on_a_restricted_mount(tmp_path, option):
    # The mount lasts only as long as the command, in a namespace of its own.
    mounted = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o {option} none "$0" && exec "$@"']
    mounted.append(str(tmp_path))
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("this machine allows no private mounts")
    script = f"try:\n  {SCRIPT}\nexcept fluid.BuildError as error:\n  print(error)"
    message = run(script, wrapper=mounted, FLUID_CACHE_DIR=tmp_path)
    assert str(tmp_path) in message and "FLUID_CACHE_DIR" in message


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("PATH", "", "needs a C compiler.*apt install gcc"),
        ("CC", "no-such-compiler -O2", "'no-such-compiler', which was not found.*apt install"),
        ("CC", "ziglang", "ziglang, which is not installed.*pip install ziglang"),
        ("CC", "'unclosed", "cannot read CC"),
        ("CC", "false", "the compiler failed"),
        ("CC", "true", "the compiler failed"),
    ],
)
def test_no_working_compiler(folder, monkeypatch, name, value, message):
    with monkeypatch.context() as broken:
        broken.delenv("CC", raising=False)
        broken.setitem(sys.modules, "ziglang", None)
        broken.setenv(name, value)
        with pytest.raises(fluid.BuildError, match=message):
            call()
    assert not list(folder.glob("*.entry"))
    call()
