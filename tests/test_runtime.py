"""Threads, processes and memory: the same bits, the caller's arrays, and a good neighbour."""

import ctypes
import gc
import os
import re
import subprocess
import sys
import textwrap
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from processes import run

import fluid
from fluid import nn, optim
from fluid.runtime import native
from fluid.runtime.threads import available_threads, thread_count

needs_proc = pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="needs Linux's /proc")
needs_affinity = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity")

# Large enough to be split among threads.
THREADED = """
x = np.arange(200 * 200, dtype=np.float32).reshape(200, 200) % 7
f = fluid.jit(lambda x: x @ x, threads=2)
expected = (x.astype(int) @ x.astype(int)).astype(np.float32)
assert (f(x) == expected).all() and "run(pool, phase0" in f.source
"""


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def trainer(jit, *sizes, **settings):
    fluid.seed(0)
    model = nn.Sequential(nn.Linear(*sizes[:2]), nn.GELU(), nn.Linear(*sizes[1:]))
    opt = optim.Adam(model.parameters(), **settings)

    @jit
    def step(x, labels):
        loss = nn.cross_entropy(model(x), labels)
        opt.minimize(loss)
        return loss

    return model, step


@pytest.mark.parametrize("clip_norm", [None, 0.1])
def test_training_gives_the_same_bits_on_any_thread_count(clip_norm):
    def bits(threads):
        model, step = trainer(fluid.jit(threads=threads), 300, 130, 10, clip_norm=clip_norm)
        losses = [step(normal(101, 300), np.arange(101) % 10) for _ in range(4)]
        assert bool(re.search(r"run\(pool, phase\d", step.source)) == (threads > 1)
        return [array.tobytes() for array in (*losses, *model.state_dict().values())]

    assert bits(1) == bits(2) == bits(7)


def test_sums_give_the_same_bits_on_any_thread_count():
    def f(x):
        return x.sum(), x.sum(axis=0), x.sum(axis=1), x[:, :3].T @ x[:, :5], x[:, 0] @ x

    x = normal(3001, 203)
    one, *others = ([y.tobytes() for y in fluid.jit(f, threads=n)(x)] for n in (1, 2, 5))
    assert others == [one, one]


def test_workers_follow_the_callers_floating_point_mode():
    torch = pytest.importorskip("torch")
    f, x = fluid.jit(lambda x: fluid.exp(x) * 1e-40, threads=2), np.zeros(1 << 20, np.float32)
    assert f(x).all()
    if not torch.set_flush_denormal(True):
        pytest.skip("this CPU cannot flush subnormals")
    try:
        flushed = [np.count_nonzero(f(x).view(np.uint32)) for _ in range(20)]
    finally:
        torch.set_flush_denormal(False)
    assert flushed == [0] * 20
    assert f(x).all()


def test_concurrent_callers_get_their_own_answers():
    w = np.round(normal(128, 128))
    f = fluid.jit(lambda x: nn.relu(x @ w) @ w, threads=2)

    def call(number):
        x = np.full((64 + number % 2, 128), number, np.float32)
        assert_array_equal(f(x)[-1], (np.maximum(x[0, 0] * w.sum(0), 0)[:, None] * w).sum(0))

    with ThreadPoolExecutor(4) as callers:
        list(callers.map(call, range(200)))


def test_concurrent_steps_lose_no_update_while_other_state_changes(jit):
    total, bystander = nn.Parameter(np.zeros(3)), nn.Identity()
    step, done = jit(lambda: total.assign(total + 1)), threading.Event()

    def meddle():
        while not done.wait(1e-5):
            bystander.train(not bystander.training)

    with ThreadPoolExecutor(4) as callers:
        callers.submit(meddle)
        try:
            list(callers.map(lambda _: step(), range(300)))
        finally:
            done.set()
    assert total.tolist() == [300] * 3


def test_fork():
    script = """
    if (child := os.fork()) == 0:
        os._exit(not all((f(x) == expected).all() for _ in range(20)))
    print((f(x) == expected).all(), os.waitpid(child, 0)[1])
    """
    assert run(THREADED + textwrap.dedent(script)) == "True 0"


def test_fork_during_another_threads_compiles_and_calls(tmp_path):
    script = """
    x, jit, done = np.ones((200, 200), np.float32), fluid.jit, threading.Event()
    f, compiling = jit(lambda x: (compiling.set(), x @ x)[1], threads=2), threading.Event()

    def keep_calling():
        while not done.is_set():
            assert (f(x) == 200).all()

    (caller := threading.Thread(target=keep_calling)).start()
    compiling.wait()
    for turn in range(4):
        if (child := os.fork()) == 0:
            os._exit(not ((f(x) == 200).all() and (jit(lambda x: x + 1)(x) == 2).all()))
        print(os.waitpid(child, 0)[1], caller.is_alive())
    done.set()
    """
    assert run(script, FLUID_CACHE_DIR=tmp_path).splitlines() == ["0 True"] * 4


def test_a_thread_may_compile_after_the_main_one_has_ended(tmp_path):
    script = """
    def late():
        threading.main_thread().join()
        print(f(np.ones(1)))

    f = fluid.jit(lambda x: x + 1)
    threading.Thread(target=late).start()
    """
    assert run(script, FLUID_CACHE_DIR=tmp_path) == "[2.]"


def test_idle_spin():
    script = "start = time.process_time(); time.sleep(1); print(time.process_time() - start)"
    assert float(run(THREADED + script, OPENBLAS_NUM_THREADS=1)) < 0.05


@needs_affinity
@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "12800000 100000"}, 64),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        ("0::/my job", {"my job/cpu.max": "200000 100000"}, 2),
        ("0::/seen/from/the/host", {"cpu.max": "200000 100000"}, 2),
        ("3:cpuacct,cpu:/a", {"cpu/a/cpu.cfs_quota_us": "200", "cpu/a/cpu.cfs_period_us": "50"}, 4),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ("", {}, 64),
    ],
)
def test_quota(tmp_path, monkeypatch, membership, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (tree | {"proc/self/cgroup": f"9:memory:/other\n{membership}"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert available_threads(tmp_path) == expected


@needs_affinity
def test_affinity_of_one(monkeypatch):
    monkeypatch.delenv("FLUID_NUM_THREADS", raising=False)
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert fluid.jit(abs).options.target.threads == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_choosing_the_thread_count(monkeypatch):
    monkeypatch.setenv("FLUID_NUM_THREADS", "3")
    assert (thread_count(None), thread_count(5)) == (3, 5)
    for bad in (0, -1, 1.5, 1000):
        with pytest.raises(fluid.ArgumentError, match="threads must be a whole number"):
            fluid.jit(abs, threads=bad)
    monkeypatch.setenv("FLUID_NUM_THREADS", "many")
    with pytest.raises(fluid.ArgumentError, match=r"FLUID_NUM_THREADS .*'many'"):
        fluid.jit(abs)


def test_a_step_allocates_only_its_results_and_keeps_nothing():
    _, step = trainer(fluid.jit, 64, 64, 10)
    batches = [(normal(size, 64), np.arange(size) % 10) for size in (64, 32)]

    def measure(calls):
        tracemalloc.start()
        for batch in calls:
            step(*batch)
        gc.collect()
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return kept, peak

    for batch in reversed(batches):
        step(*batch)
    assert measure(batches[:1] * 1000)[1] < 2000
    assert measure(batches * 500)[0] < 8000
    assert "alloc" not in step.source


@needs_proc
def test_code_is_unloaded_with_its_function():
    def mapped():
        gc.collect()
        return Path("/proc/self/maps").read_text().count("program.so")

    def use():
        assert fluid.jit(lambda x: x + 17)(np.ones(1)) == 18

    use()
    before = mapped()
    for _ in range(3):
        use()
        assert mapped() == before


def test_a_bad_shape_changes_nothing(jit):
    model, step = trainer(jit, 4, 5, 3)
    step(normal(2, 4), np.array([0, 1]))
    before = model.state_dict()
    for x, labels, blamed in [
        (normal(2, 5), np.array([0, 1]), "x"),
        (normal(2, 4), np.array([0, 1, 2]), "labels"),
        (np.array([["a"]]), np.array([0]), "x"),
    ]:
        with pytest.raises(fluid.ArgumentError, match=f"argument {blamed}"):
            step(x, labels)
    np.testing.assert_equal(model.state_dict(), before)


@pytest.mark.parametrize(
    "x",
    [
        np.arange(3, dtype=np.uint8),
        np.arange(3, dtype=np.longlong),
        np.arange(3, dtype=np.float16),
        np.ma.array([1.0, 2.0]),
        np.float32(2),
        np.zeros((0, 3)),
        np.ones((1,) * 12),
    ],
    ids=["uint8", "long long", "half", "subclass", "scalar", "empty", "rank 12"],
)
def test_any_array_is_accepted(jit, x):
    f = jit(lambda x: x + x)
    for _ in range(2):
        assert_array_equal(f(x), x + x)
        assert f(x).shape == x.shape


def test_too_little_memory_is_a_typed_error():
    with pytest.raises(fluid.OutOfMemoryError):
        fluid.jit(lambda x: fluid.broadcast_to(x, (2**24, 2**24)) + 1)(np.float32(1))


def test_the_runtime_imports_no_xdsl():
    script = """
    import fluid.runtime.cpu_executable, fluid.runtime.threads
    print([name for name in sys.modules if name.startswith("xdsl")])
    """
    assert run(script) == "[]"


@pytest.mark.skipif(sys.platform != "linux" or available_threads() < 2, reason="needs two CPUs")
def test_a_worker_that_leaves_the_callers_cpu_keeps_its_affinity():
    script = """
    # The thread that built the launcher has been joined, but the system may still list it.
    while len(listed := os.listdir("/proc/self/task")) > 2:
        time.sleep(0.01)
    (worker,) = set(map(int, listed)) - {os.getpid()}
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    for mask in ([min(allowed)], allowed):
        os.sched_setaffinity(worker, mask)
        assert all((f(x) == expected).all() for _ in range(300))
    while open(f"/proc/self/task/{worker}/stat").read().rpartition(") ")[2][0] != "S":
        time.sleep(0.01)
    print(os.sched_getaffinity(worker) == allowed)
    """
    assert run(THREADED + textwrap.dedent(script), OPENBLAS_NUM_THREADS=1) == "True"


def test_one_thread_is_used_only_while_it_is_faster(tmp_path):
    """Drives the launcher's rule with made-up times, in microseconds."""
    (tmp_path / "pacing.c").write_text(
        '#include <stdint.h>\n#include "pacing.h"\n'
        "int calls_alone(int64_t alone, int64_t together, int calls) {\n"
        "    static pacer pacing;\n"
        "    int count = 0;\n"
        "    for (int call = 0; call < calls; call++) {\n"
        "        count += pacing.windows_alone > 0;\n"
        "        pace(&pacing, 1000 * (pacing.windows_alone ? alone : together));\n"
        "    }\n"
        "    return count;\n"
        "}\n"
    )
    headers = Path(native.__file__).parent
    command = ["cc", "-shared", "-fPIC", f"-I{headers}", "pacing.c", "-o", "pacing.so"]
    subprocess.run(command, cwd=tmp_path, check=True)
    library = ctypes.CDLL(tmp_path / "pacing.so")

    def calls_alone(alone, together, calls=10000):
        return library.calls_alone(ctypes.c_int64(alone), ctypes.c_int64(together), calls)

    assert calls_alone(130, 80) == 16, "one trial"
    assert calls_alone(130, 80) == 0
    assert calls_alone(130, 200, calls=16) + calls_alone(130, 80) == 16, "a slow moment"
    assert calls_alone(130, 200) > 9500, "the cores have moved apart"
    assert calls_alone(130, 80) <= 33 * 16, "and back"
    assert calls_alone(900, 1000) == 0, "a long step is never tried alone"
