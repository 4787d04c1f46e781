"""Generated code under the address, undefined-behaviour and thread sanitizers.

It is called through `jit` as usual, in a Python that has the sanitizer's library preloaded.
"""

import ctypes
import os
import shlex
import subprocess
import weakref
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from numpy.lib.array_utils import byte_bounds

from fluid.codegen import c_program
from fluid.codegen.writer import integer
from fluid.dialect.attributes import noted_ints, value_spec
from fluid.dialect.kernel import KernelOp
from fluid.runtime import storage
from fluid.runtime.toolchain import c_compiler

# For each, what the compiler is asked for and the libraries that this needs.
SANITIZERS = {
    "address": ("address,undefined", ("libasan.so", "libubsan.so")),
    "thread": ("thread", ("libtsan.so",)),
}


def environment(sanitizer):
    """For a process whose generated code, launcher and pool are checked."""
    checks, names = SANITIZERS[sanitizer]
    found = (subprocess.getoutput(f"gcc -print-file-name={name}") for name in names)
    return {
        "CC": shlex.join([*c_compiler(), f"-fsanitize={checks}", "-fno-sanitize-recover=all"]),
        "LD_PRELOAD": " ".join(found),
        # Python keeps memory to the end, and a history of allocations only makes it slow.
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16",
        "TSAN_OPTIONS": "halt_on_error=1",
        # NumPy's own threads were not built for a sanitizer.
        "OPENBLAS_NUM_THREADS": "1",
    }


def is_preloaded(sanitizer):
    return SANITIZERS[sanitizer][1][0] in os.environ.get("LD_PRELOAD", "")


class Guarded(c_program.CSource):
    def __init__(self, function):
        super().__init__(function)
        self.driver.insert(0, Path(__file__).with_name("guards.h").read_text())


class Poisoned(Guarded):
    """A kernel can reach nothing in the workspace but the very bytes of its own buffers."""

    def step(self, op, following):
        regions = [
            f"{self.name(x)}, {integer(value_spec(x).elements * value_spec(x).dtype.itemsize)}"
            for x in self.pointers([op])
            if self.places[x].startswith(("arena", "scratch"))
        ]
        if packed := sum(noted_ints(op, "scratch")):
            regions.append(f"scratch, {packed}")
        step = super().step(op, following)
        opened, closed = (
            " ".join(f"__asan_{verb}_memory_region({region});" for region in regions)
            for verb in ("unpoison", "poison")
        )
        if not isinstance(op, KernelOp):
            return f"{opened} {step} {closed}"
        return f"pthread_mutex_lock(&turn); {opened} {step} {closed} pthread_mutex_unlock(&turn);"

    def run_phases(self, out, steps):
        whole = "workspace, fluid_workspace_bytes(sizes, pool->threads)"
        out(f"__asan_poison_memory_region({whole});")
        super().run_phases(out, steps)
        out(f"__asan_unpoison_memory_region({whole});")


class Concurrent(Guarded):
    """Each part of a phase runs on a thread of its own."""

    def phase(self, out, ops, part):
        if part:
            out("await_other_parts(parts);")
        super().phase(out, ops, part)


def _mark(verb, start, end):
    function = ctypes.CDLL(None)[f"__asan_{verb}_memory_region"]
    function(ctypes.c_void_p(start), ctypes.c_size_t(end - start))


def _fenced(count, dtype, allocate=storage.allocate):
    """Aligning a buffer leaves room on both sides of it."""
    array = allocate(count, dtype)
    whole = byte_bounds(array.base)
    _mark("poison", *whole)
    _mark("unpoison", *byte_bounds(array))
    # NumPy keeps small blocks for other arrays.
    weakref.finalize(array.base, _mark, "unpoison", *whole)
    return array


@contextmanager
def guarding(sanitizer):
    """For a process that has `environment(sanitizer)`."""
    if sanitizer == "thread":
        with patch.object(c_program, "CSource", Concurrent):
            yield
        return
    with (
        patch.object(c_program, "CSource", Poisoned),
        patch("fluid.runtime.storage.allocate", _fenced),
        patch("fluid.runtime.cpu_executable.allocate", _fenced),
        patch("fluid.runtime.precomputing.allocate", _fenced),
    ):
        yield
