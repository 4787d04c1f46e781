"""Choosing what to build for, and building for the CPU."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, TypeAlias

from fluid.dialect.cpus import Cpu, host_cpu
from fluid.dialect.errors import ArgumentError
from fluid.runtime.cache import Entry
from fluid.runtime.cpu_executable import CpuExecutable
from fluid.runtime.executable import Executable
from fluid.runtime.native import building_launcher
from fluid.runtime.threads import available_threads, thread_count
from fluid.runtime.toolchain import build_library, c_compiler

if TYPE_CHECKING:  # A warm start never loads the passes or the emitters.
    from xdsl.dialects.func import FuncOp

    from fluid.cuda_target import CudaTarget
    from fluid.transforms.function_pass import Machine


@dataclass(frozen=True)
class CpuTarget:
    cpu: Cpu
    threads: int
    is_gpu: ClassVar[bool] = False

    def compiler(self) -> list[str]:
        return c_compiler()

    def machine(self) -> Machine:
        from fluid.transforms.function_pass import Machine

        return Machine(self.cpu, self.threads)

    def meanwhile(self) -> AbstractContextManager[None]:
        """On an empty cache, the launcher builds while the passes run."""
        return building_launcher()

    def build(self, function: FuncOp, folder: Path) -> tuple[str, bytes]:
        from fluid.codegen.c_program import CSource

        source = CSource(function)
        units = source.units(available_threads())
        return str(source), build_library(units, source.cpu.compiler_flags, folder)

    def load(self, entry: Entry) -> Executable:
        return CpuExecutable(entry, self.threads)


Target: TypeAlias = "CpuTarget | CudaTarget"
_PRECISIONS = {"cpu": ("f32", "bf16"), "cuda": ("f32", "tf32", "bf16")}


def check_precision(name: str, precision: str) -> None:
    if not isinstance(name, str) or name not in _PRECISIONS:
        raise ArgumentError(f"target must be 'cpu' or 'cuda', not {name!r}")
    if precision not in _PRECISIONS[name]:
        known = " or ".join(map(repr, _PRECISIONS[name]))
        raise ArgumentError(f"on target {name!r}, precision must be {known}, not {precision!r}")


def target_named(name: str, threads: int | None, precision: str) -> Target:
    check_precision(name, precision)
    count = thread_count(threads)
    if name == "cpu":
        return CpuTarget(host_cpu(wants_bf16=precision == "bf16"), count)
    # Only now, so that a start on the CPU loads nothing of CUDA.
    from fluid.cuda_target import attached_gpu

    return attached_gpu(precision)
