"""Long runs keep their memory, and Ctrl-C, a kill or a full disk lose nothing."""

import itertools
import signal
import sys

import numpy as np
import pytest
from paddle_files import X, Y, save_layer
from processes import PATIENCE, run, start

import fluid
from fluid import archive, nn, optim

TRAINING = """
from fluid import nn, optim
model = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.1), nn.Linear(8, 2))
opt, x, y = optim.Adam(model.parameters()), np.ones((4, 3), "f"), np.array([0, 1, 1, 0])

@fluid.jit(threads=1)
def step(x, y, scale):
    opt.minimize(loss := nn.cross_entropy(model(x * scale), y))
    return loss
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_million_steps_take_no_more_memory_than_the_first_few():
    grown = run(
        TRAINING
        + """
def resident_after(count):
    for n in range(count):
        step(x, y, n / count)
        if n % 100 == 0:
            opt.lr = 1e-3 / (n + 1)
            model.train(n % 200 == 0)
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")

print(-resident_after(10_000) + resident_after(1_000_000))
"""
    )
    # One byte for each step would be more.
    assert int(grown) < 500_000


def state(model, opt):
    variables = [*model.parameters(), *(s for each in opt.state.values() for s in each.values())]
    return [each.numpy().tobytes() for each in variables]


def interrupted(work, count):
    """Whether it was still at work by its `count`th write, just before which Ctrl-C comes."""
    writes = itertools.count(1)

    def watch(frame, event, _):
        if frame.f_code.co_qualname == "Storage.write" and next(writes) == count:
            raise KeyboardInterrupt

    sys.settrace(watch)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


@pytest.mark.parametrize("work", ["eager", "compiled", "load_checkpoint", "load_state_dict"])
def test_ctrl_c_leaves_all_of_a_change_or_none(tmp_path, work):
    model = nn.Linear(3, 2)
    opt, weights = optim.Adam(model.parameters()), model.state_dict()

    def step():
        opt.minimize((model(X) ** 2).sum())

    for name in "first", "second":
        fluid.save_checkpoint(tmp_path / name, model, opt)
        step()
    works = {
        "eager": step,
        # Each new function moves the state into its own layout.
        "compiled": lambda: fluid.jit(step)(),
        "load_checkpoint": lambda: fluid.load_checkpoint(tmp_path / "first", model, opt),
        "load_state_dict": lambda: model.load_state_dict(weights),
    }
    fluid.load_checkpoint(tmp_path / "second", model, opt)
    before, found = state(model, opt), []
    for count in itertools.count(1):
        fluid.load_checkpoint(tmp_path / "second", model, opt)
        if not interrupted(works[work], count):
            break
        found.append(state(model, opt))
    assert found
    assert all(each in (before, state(model, opt)) for each in found)


# A write past this limit fails as on a full disk, or else the signal kills the process.
LIMITING = """
import resource, signal
def limit(size, action="SIG_IGN"):
    signal.signal(signal.SIGXFSZ, getattr(signal, action))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
"""
WRITERS = {
    "checkpoint": "fluid.save_checkpoint('kept.npy', fluid.nn.Linear(3, 2))",
    "run": "sys.exit(command.main(['run', 'layer', '-i', 'x.npy', '-o', 'kept.npy']))",
    "opt": "sys.exit(opt.main(['layer', '-o', 'kept.npy']))",
}


@pytest.mark.parametrize("action", ["SIG_IGN", "SIG_DFL"], ids=["full", "killed"])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_write_that_stops_midway_leaves_the_old_file(tmp_path, writer, action):
    save_layer(tmp_path / "layer" / "__model__")
    np.save(tmp_path / "x.npy", X)
    (kept := tmp_path / "kept.npy").write_text("earlier")
    process = start(
        f"""{LIMITING}
import fluid.nn
from fluid.tools import command, opt
os.chdir({str(tmp_path)!r})
def watch(event, arguments):
    if event == "open" and (".fluid-" in str(arguments[0]) or "kept" in str(arguments[0])):
        limit(100, {action!r})
sys.addaudithook(watch)
{WRITERS[writer]}
"""
    )
    _, errors = process.communicate(timeout=PATIENCE)
    assert kept.read_text() == "earlier"
    if action == "SIG_DFL":
        assert process.returncode == -signal.SIGXFSZ
        archive.replace_file(kept, b"later")
    else:
        assert "kept.npy: cannot write: File too large" in errors
    assert not list(tmp_path.glob(".fluid-*"))


def test_a_save_spares_another_that_is_under_way(tmp_path):
    with archive.replacing(path := tmp_path / "kept") as slow:
        slow.write(b"slow")
        slow.flush()
        archive.replace_file(path, b"quick")
    assert path.read_bytes() == b"slow"


def test_a_compile_that_meets_ctrl_c_or_a_full_disk_can_be_tried_again(tmp_path):
    printed = run(
        f"""{TRAINING}{LIMITING}
before = model[0].weight.numpy()
def attempt():
    try:
        step(x, y, 1.0)
    except (fluid.BuildError, KeyboardInterrupt) as error:
        print(type(error).__name__, end=" ")
    print(np.array_equal(model[0].weight.numpy(), before))

presses = [signal.SIGINT]
def watch(event, arguments):
    if event == "subprocess.Popen" and threading.current_thread() is threading.main_thread():
        presses and signal.raise_signal(presses.pop())

signal.signal(signal.SIGINT, signal.default_int_handler)
limit(1000)
attempt()
limit(resource.RLIM_INFINITY)
sys.addaudithook(watch)
attempt()
attempt()
""",
        FLUID_CACHE_DIR=tmp_path,
    )
    assert printed.splitlines() == ["BuildError True", "KeyboardInterrupt True", "False"]
    assert [path for path in (tmp_path / "compiled").iterdir() if path.is_dir()] == []


def test_a_model_runs_when_the_disk_has_no_room_to_keep_it(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("tarfile.copyfileobj", full)
    np.testing.assert_array_equal(fluid.compile(save_layer(tmp_path / "__model__"))(X), Y)
