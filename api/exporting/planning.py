"""The compiler's own passes and emitters, for a machine that need not be this one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from fluid.building import Build, compiled_entry
from fluid.codegen.c_program import CSource
from fluid.codegen.cuda_program import CudaSource
from fluid.cuda_target import CudaTarget
from fluid.dialect.attributes import annotate, noted_dim, noted_dims, noted_str, value_spec
from fluid.dialect.cpus import BF16, CPUS, cpu_named, host_cpu
from fluid.dialect.errors import ArgumentError
from fluid.dialect.estimates import derived_size
from fluid.dialect.gpu import STRIP_BLOCKS
from fluid.dialect.signature import cloned, entry_function, functions
from fluid.dialect.sizes import Dim, bounds, substitute
from fluid.dialect.spec import MAX_ELEMENTS
from fluid.extensions import in_own_ops
from fluid.options import Options
from fluid.runtime import cache
from fluid.runtime.precomputing import precomputed
from fluid.runtime.slots import Slot
from fluid.runtime.storage import Storage
from fluid.runtime.threads import thread_count
from fluid.targets import CpuTarget, check_precision
from fluid.traced_sizes import Guards
from fluid.tracer import Program
from fluid.transforms.function_pass import Machine

CPU_NAMES = ("portable", "native", "avx2", "avx512", "neon")


@dataclass(frozen=True)
class CText(CpuTarget):
    """Leaves the build to the user."""

    def build(self, function: FuncOp, folder: Path) -> tuple[str, bytes]:
        return str(CSource(function)), b""


@dataclass(frozen=True)
class CudaText(CudaTarget):
    """Leaves the build, and finding cuBLAS, to the user."""

    may_use_cublas: bool

    def machine(self) -> Machine:
        return Machine(None, cublas=self.precision if self.may_use_cublas else "")

    def build(self, function: FuncOp, folder: Path) -> tuple[str, bytes]:
        return str(CudaSource(function)), b""


def text_target(
    target: str, cpu: str, threads: int, precision: str, cublas: bool
) -> CText | CudaText:
    check_precision(target, precision)
    if cpu not in CPU_NAMES:
        raise ArgumentError(f"cpu must be one of {', '.join(CPU_NAMES)}, not {cpu!r}")
    if target == "cuda":
        if (cpu, threads) != (CPU_NAMES[0], 1):
            raise ArgumentError("target 'cuda' takes no choice of CPU or threads")
        return CudaText(0, None, precision, cublas or precision != "f32")
    if cublas:
        raise ArgumentError("cuBLAS is for target 'cuda'")
    chosen = host_cpu() if cpu == "native" else cpu_named("plain" if cpu == "portable" else cpu)
    if precision == "bf16":
        # The weights are converted here, by the same instructions.
        if chosen is not CPUS[0] or not BF16.runs_here:
            raise ArgumentError("bf16 needs the cpu avx512, and AVX-512 BF16 on this machine")
        chosen = BF16
    return CText(chosen, thread_count(threads))


class Plan(NamedTuple):
    function: FuncOp
    code: str
    slots: Sequence[Slot]
    # By the numbers that slots give them: the program's persistables, then derived constants.
    storages: Sequence[Storage]
    # Each check's message, and the number of the feed that it is about.
    checks: Sequence[tuple[str, int | None]]
    # How many threads share its work, and what they need at any sizes up to the largest.
    threads: int
    workspace_bytes: int


def _workspace_bytes(function: FuncOp, largest: Mapping[str, int], scratch_areas: int) -> int:
    """A bound, since a smaller size may need more: it can take a path that a larger one skips."""
    ranges = {name: (1, value) for name, value in largest.items()}
    for number, dim in enumerate(noted_dims(function, "fluid.derived")):
        ranges[str(derived_size(number))] = bounds(dim, ranges)
    arena, scratch = (noted_dim(function, f"fluid.{n}_bytes") for n in ("arena", "scratch"))
    return bounds(arena + scratch_areas * scratch, ranges)[1]


def _add_conditions(function: FuncOp, guards: Guards) -> None:
    """The JIT checks those of the trace in Python. Here the generated code must."""
    conditions: list[Dim] = [*noted_dims(function, "fluid.conditions"), *guards.conditions]
    if unmet := [dim for dim in conditions if substitute(dim, guards.values) < 0]:
        raise ArgumentError(f"the code needs {unmet[0]} >= 0, which the largest sizes do not meet")
    if conditions:
        annotate(function, **{"fluid.conditions": list(dict.fromkeys(conditions))})


def _check_largest(function: FuncOp, largest: Mapping[str, int]) -> None:
    block = function.body.block
    for spec in map(value_spec, (*block.args, *(y for op in block.ops for y in op.results))):
        if substitute(spec.elements, largest) > MAX_ELEMENTS:
            raise ArgumentError(f"at the largest sizes, {spec} is over the limit of 2^48 elements")


def plan(program: Program, options: Options, guards: Guards) -> Plan:
    tuned = cloned(entry_function(program.module))
    if guards.values:
        _check_largest(tuned, guards.values)
        annotate(tuned, **{"fluid.typical": [n for _, n in sorted(guards.values.items())]})
    program = in_own_ops(replace(program, module=ModuleOp([tuned])), options.added_passes)
    function = Build(program, options).planned()
    _add_conditions(function, guards)
    module = function.parent_op()
    assert isinstance(module, ModuleOp)
    for once in (other for other in functions(module) if other is not function):
        # It runs on this machine, and plain code can have vectors of any width.
        if not cpu_named(noted_str(once, "fluid.target")).runs_here:
            Machine(cpu_named("plain")).mark(once)
    with cache.cache_folder() as folder, cache.scratch_folder(folder) as scratch:
        described = compiled_entry(
            function, program.persistables, options.target, Path(scratch)
        ).description
    storages = list(program.persistables.values())
    if "precomputation" in described:
        storages += precomputed(described["precomputation"], storages)
    target = options.target
    threads = target.threads if isinstance(target, CpuTarget) and described["is_split"] else 1
    workspace = _workspace_bytes(
        function, guards.values, STRIP_BLOCKS if target.is_gpu else threads
    )
    code, slots, checks = (described[key] for key in ("source", "slots", "checks"))
    return Plan(function, code, slots, storages, checks, threads, workspace)
