"""What this machine can do at best, by measurement. Each figure takes a few tenths of a second."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import cffi

from fluid.dialect.cpus import Cpu, host_cpu
from fluid.dialect.errors import OutOfMemoryError
from fluid.runtime.native import load, runtime_library
from fluid.runtime.toolchain import build_library, c_compiler


@functools.cache
def _probes(cpu: Cpu) -> Any:
    own_flags = ["-pthread", "-ffp-contract=fast", *cpu.flags]

    def build(source: str, flags: list[str], folder: Path) -> bytes:
        return build_library([source], [*flags, *own_flags], folder)

    declared = cffi.FFI()
    declared.cdef("double fluid_peak_flops(int threads); double fluid_peak_bandwidth(int threads);")
    # The flags count as part of the compiler, so that each CPU family has an entry of its own.
    entry = runtime_library("limits.c", [*c_compiler(), *own_flags], build)
    return load(entry.library, declared)


@functools.cache
def _measured(probe: str, cpu: Cpu, threads: int) -> float:
    if rate := getattr(_probes(cpu), probe)(threads):
        return float(rate)
    raise OutOfMemoryError(f"too few threads or too little memory to measure {threads} threads")


def peak_flops(threads: int) -> float:
    """Of f32 multiply-adds, each of which counts as two, in a second."""
    return _measured("fluid_peak_flops", host_cpu(), threads)


def peak_bandwidth(threads: int) -> float:
    """Bytes read from main memory in a second."""
    return _measured("fluid_peak_bandwidth", host_cpu(), threads)
