"""Generated code, the launcher and the pool are clean under sanitizers that can see their faults.

`python -m tests.random_programs 0:1000 --sanitize address` searches further.
"""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from processes import PATIENCE, run, start
from random_programs import sanitizers

# Two phases, with a temporary in the arena between them, and state.
PROGRAM = """
from tests.random_programs.sanitizers import guarding
from tests.random_programs.trials import uncached
from fluid import building
from fluid.codegen.c_program import CSource
from fluid.transforms import cpu_schedule

def overrun(area, call=CSource.call):
    def shifted(self, op, *rest):
        text = call(self, op, *rest)
        for name in (self.name(x) for x in op.results if self.places[x].startswith(area)):
            text = text.replace(name, name + " + 1")
        return text

    CSource.call = shifted

def after_each_kernel(statement, call=CSource.call):
    CSource.call = lambda *arguments: call(*arguments) + statement

def read_the_arena_from_kernels_without_a_temporary(call=CSource.call):
    def stray(self, op, *rest):
        is_dead = not any(self.places[x].startswith("arena") for x in op.touched)
        return call(self, op, *rest) + "*(volatile char *)frame->workspace;" * is_dead

    CSource.call = stray

@fluid.jit(threads=2)
def f(x):
    y = fluid.tanh(x)
    total.assign(total + x.sum(0))
    return y + y[::-1]

building.cached = uncached
{fault}
with guarding({sanitizer!r}):
    total = fluid.Parameter(np.zeros(101, np.float32))
    for _ in range(3):
        f(np.ones((301, 101), np.float32))
"""


@functools.cache
def works(sanitizer):
    environment = os.environ | sanitizers.environment(sanitizer)
    done = subprocess.run([sys.executable, "-c", ""], env=environment, capture_output=True)
    return (done.returncode, done.stderr) == (0, b"")


def environment(sanitizer):
    if not shutil.which("gcc") or not works(sanitizer):
        pytest.skip(f"gcc's {sanitizer} sanitizer does not work on this machine")
    return sanitizers.environment(sanitizer) | {"PYTHONPATH": str(Path(__file__).parents[1])}


@pytest.mark.parametrize(
    ("sanitizer", "arguments"),
    [
        ("address", "0:10 --scale=small"),
        ("address", "20:30 --scale=medium --threads=2"),
        ("thread", "30:40 --scale=medium --threads=2"),
    ],
)
def test_random_programs_are_clean(sanitizer, arguments):
    # gcc does not check a masked load or store, which the plain target does without.
    command = [sys.executable, "-m", "tests.random_programs", *arguments.split(), "--target=plain"]
    done = subprocess.run(
        [*command, f"--sanitize={sanitizer}", "--compiler=clang -O0"],
        cwd=Path(__file__).parents[1],
        env=os.environ | environment(sanitizer),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert "shared work" in done.stdout or "--threads" not in arguments


def test_a_kernel_does_not_overwrite_what_another_thread_loads_and_drops():
    """Each thread takes one of two columns, and every other element takes two whole loads."""
    script = """
    from tests.random_programs.sanitizers import guarding

    def losses(x, labels, y):
        pairs = (x, labels), (y, fluid.nn.softmax(y * 0.5))
        return [fluid.nn.cross_entropy(*pair, reduction="none") for pair in pairs]

    f = fluid.jit(losses, threads=2, passes=["inplace"])
    with guarding("thread"):
        f(np.ones((16, 6, 2), np.float32), np.ones((16, 2), int), np.ones((3, 47), np.float32))
    print("await_other_parts(parts)" in f.source)
    """
    assert run(script, FLUID_CPU="plain", **environment("thread")) == "True"


RELAXED = " ".join(f"-D__ATOMIC_{order}=0" for order in ("ACQUIRE", "RELEASE", "SEQ_CST"))
FAULTS = {
    "none for address": ("address", "", ""),
    "past a temporary": ("address", "overrun('arena')", "use-after-poison"),
    "past state": ("address", "overrun('state')", "use-after-poison"),
    "past a result": ("address", "overrun('fetch')", "heap-buffer-overflow"),
    "in a dead region": (
        "address",
        "read_the_arena_from_kernels_without_a_temporary()",
        "use-after-poison",
    ),
    "overflow": (
        "address",
        "after_each_kernel('{ volatile int most = INT32_MAX; most++; }')",
        "signed integer overflow",
    ),
    "none for thread": ("thread", "", ""),
    "no barrier": ("thread", "cpu_schedule.are_aligned = lambda *_: True", "data race"),
    "a pool that orders nothing": ("thread", f"os.environ['CC'] += ' {RELAXED}'", "data race"),
}


@pytest.mark.parametrize(("sanitizer", "fault", "report"), FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_is_found(sanitizer, fault, report):
    script = PROGRAM.format(fault=fault, sanitizer=sanitizer)
    process = start(script, FLUID_CPU="plain", **environment(sanitizer))
    _, errors = process.communicate(timeout=PATIENCE)
    assert report in errors
    assert bool(process.returncode) == bool(errors) == bool(fault), errors
