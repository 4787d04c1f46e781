"""What fluid promises of every program, where no one feature's tests would show it."""

import ast
import os
from pathlib import Path

import numpy as np
import pytest
from processes import finish, run, start

from fluid import nn

ROOT = Path(__file__).parents[1]
COMPILER_FOLDERS = ("dialect", "transforms", "codegen", "runtime", "importers")
needs_proc = pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="needs Linux's /proc")

THREADED = """
def call():
    x = np.ones((200, 200), np.float32)
    f = fluid.jit(lambda x: x @ x, threads=4)
    assert all((f(x) == 200).all() for _ in range(50)) and "run(pool, phase0" in f.source

def threads():
    # The thread that built the launcher has been joined, but the system may still list it.
    time.sleep(0.3)
    return set(os.listdir("/proc/self/task"))
"""


def test_each_process_compiles_to_the_same_bits():
    """A pass that went through a set of objects would follow their hashes and addresses."""
    script = """
    import hashlib
    from tests.random_programs.trials import trials

    for trial in trials(40, scale="medium", target="plain", compiler="clang -O0"):
        print(hashlib.sha256(b"".join(x.tobytes() for _, x in trial.compiled())).hexdigest())
    """
    processes = [start(script, PYTHONPATH=ROOT, PYTHONHASHSEED=n) for n in (1, 2)]
    first, second = map(finish, processes)
    assert first == second != ""


@needs_proc
def test_a_call_does_not_wait_for_a_thread_that_gets_no_cpu():
    script = """
import ctypes
# No thread can start with a stack this large.
libc, attributes = ctypes.CDLL(None), ctypes.create_string_buffer(256)
libc.pthread_attr_init(attributes)
libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(1 << 60))
assert libc.pthread_setattr_default_np(attributes) == 0
call()
print(len(threads()))
"""
    assert run(THREADED + script, OPENBLAS_NUM_THREADS=1) == "1"


@needs_proc
def test_the_rest_of_the_process_is_left_alone():
    script = """
import signal

def status(thread, name):
    lines = open(f"/proc/self/task/{thread}/status").read().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(name + ":"))

def settings(threads):
    names = "SigBlk", "Cpus_allowed"
    own = [(status(n, name), os.sched_getscheduler(int(n))) for n in threads for name in names]
    return own, dict(os.environ), list(map(signal.getsignal, signal.valid_signals()))

threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
before = settings(others := threads())
call()
assert settings(others) == before
# A signal must go to a thread that will act on it.
workers = threads() - others
print(len(workers), all(int(status(n, "SigBlk"), 16) >> signal.SIGINT - 1 & 1 for n in workers))
"""
    assert run(THREADED + script, OPENBLAS_NUM_THREADS=1) == "3 True"


def test_the_cache_key_reads_every_file_of_the_compiler():
    script = """
    from fluid.runtime.cache import cache_key

    sys.addaudithook(lambda event, details: event == "open" and print(details[0]))
    cache_key([])
    """
    read = {Path(line).resolve() for line in run(script).splitlines()}
    files = (path for folder in COMPILER_FOLDERS for path in (ROOT / folder).rglob("*.*"))
    assert {path.resolve() for path in files if "__pycache__" not in path.parts} <= read


def test_nothing_imports_pickle():
    files = [p for name in ("api", "tools", *COMPILER_FOLDERS) for p in (ROOT / name).rglob("*.py")]
    nodes = [node for path in files for node in ast.walk(ast.parse(path.read_bytes()))]
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {node.name for node in nodes if isinstance(node, ast.alias)}
    assert "numpy" in imported and imported.isdisjoint(["pickle", "marshal", "shelve"])


def test_a_name_reaches_c_only_as_text(jit):
    names = ["*/ abort(); /*", "x\n#error\\", '"; int', "??/", "fluid_main", "float"]
    weights = [nn.Parameter(np.float32([1, 2]), name) for name in names]
    f = jit(lambda **feeds: [p.assign(p + 41 * feeds[p.name]) for p in weights])
    f(**dict.fromkeys(names, np.float32([1, 1])))
    assert [p.tolist() for p in weights] == [[42, 43]] * len(names)
    assert not any(name in f.source for name in names[:4])
