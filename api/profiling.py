"""`fluid.profile`: times each kernel of the code that a call runs.

The planned function is emitted again, with clocks between its kernels. That code stands in for the
usual entry, and so has the same arguments, state, workspace and threads.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fluid.compiled_model import CompiledModel
from fluid.dialect.errors import ArgumentError
from fluid.dialect.kernel import KernelOp
from fluid.dialect.spec import I64, Array
from fluid.dialect.work import source_ops, with_derived_sizes, work_of
from fluid.native_function import NativeFunction
from fluid.profiles import KernelProfile, Profile
from fluid.runtime.cache import Entry, cache_key, cached
from fluid.runtime.executable import Binding, Sizes
from fluid.runtime.limits import peak_bandwidth, peak_flops
from fluid.runtime.native import ffi, load
from fluid.runtime.storage import LOCK, allocate
from fluid.runtime.threads import available_threads
from fluid.runtime.toolchain import build_library, c_compiler

if TYPE_CHECKING:  # Importing fluid loads neither the passes nor the emitters.
    from xdsl.dialects.func import FuncOp

    from fluid.codegen.c_timed import TimedSource

MIN_CALLS, MAX_CALLS = 5, 10_000
NANOSECOND = 1e-9


def require_cpu(is_gpu: bool) -> None:
    if is_gpu:
        raise ArgumentError("only the cpu target can be profiled; on a GPU, use Nsight Systems")


def check_seconds(seconds: float) -> None:
    if not isinstance(seconds, int | float) or not 0 <= seconds < math.inf:
        raise ArgumentError(f"seconds must be finite and not negative, not {seconds!r}")


def _library(source: TimedSource) -> bytes:
    units, flags = source.units(available_threads()), source.cpu.compiler_flags
    key = cache_key(c_compiler(), units, flags)
    return cached(key, lambda folder: Entry(None, build_library(units, flags, folder))).library


@contextmanager
def _standing_in(library: bytes, binding: Binding, pointers: Sequence[Any]) -> Iterator[None]:
    call, loaded = binding.call, load(library, ffi())
    state = ffi().new("void *[]", pointers)
    usual = call.entry, call.state
    try:
        call.entry, call.state = ffi().cast("void *", loaded.fluid_main), state
        yield
    finally:
        call.entry, call.state = usual
        ffi().dlclose(loaded)


def _samples(call: Callable[[], object], counters: Array, seconds: float) -> Array:
    """The counters after each call."""
    samples, end = list[Array](), time.perf_counter() + seconds
    while len(samples) < MIN_CALLS or (len(samples) < MAX_CALLS and time.perf_counter() < end):
        counters.fill(0)
        call()
        if not counters[0, 0]:
            raise ArgumentError("cannot profile a function that is traced anew on each call")
        samples.append(counters.copy())
    return np.stack(samples)


def _typical(samples: Array) -> Array:
    """The faster half of the calls with the usual thread count. Medians would not add up."""
    threads = samples[:, 0, 0]
    usual: Array = samples[threads == np.bincount(threads).argmax()]
    return usual[np.argsort(usual[:, 0, 1:].sum(axis=1))[: math.ceil(len(usual) / 2)]]


def _kernels(source: TimedSource, sizes: Sizes, times: Array) -> Iterator[KernelProfile]:
    """Kernels overlap within a phase, so each gets the share of it that the threads gave it."""
    known, busy = with_derived_sizes(source.function, sizes), times[1:].sum(axis=0)
    for phase, ops in enumerate(source.phases()):
        spent = {op: float(busy[source.columns[op]]) for op in ops if isinstance(op, KernelOp)}
        scale = float(times[0, 1 + phase]) / (sum(spent.values()) or 1)
        for op, own in spent.items():
            yield KernelProfile(phase, source_ops(op), *work_of(op, known), own * scale, own)


def timed(
    planned: FuncOp,
    binding: Binding,
    state: Sequence[Any],
    call: Callable[[], object],
    seconds: float,
) -> Profile:
    """Times `call`, which launches the binding, on these state pointers. It needs the lock."""
    from fluid.codegen.c_timed import TimedSource

    source, rows = TimedSource(planned), 1 + binding.executable.threads
    counters = allocate(rows * source.row_length, I64).reshape(rows, -1)
    with _standing_in(_library(source), binding, [*state, binding.address(counters)]):
        samples = _typical(_samples(call, counters, seconds))
    threads = int(samples[0, 0, 0])
    kernels = tuple(_kernels(source, binding.sizes, samples.mean(axis=0) * NANOSECOND))
    return Profile(kernels, threads, len(samples), peak_flops(threads), peak_bandwidth(threads))


def profile(
    function: NativeFunction | CompiledModel, /, *args: Any, seconds: float = 1.0, **kwargs: Any
) -> Profile:
    """Calls what `jit` or `compile` made for about `seconds`. A training step goes on training."""
    if not isinstance(function, NativeFunction | CompiledModel):
        found = type(function).__name__
        raise ArgumentError(f"profile needs what fluid.jit or fluid.compile made, not a {found}")
    check_seconds(seconds)
    require_cpu(function.options.target.is_gpu)
    call = partial(function, *args, **kwargs)
    with LOCK:
        call()
        binding = function.last_run.binding
        return timed(function.last_run.planned(), binding, list(binding.state), call, seconds)
