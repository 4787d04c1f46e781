"""What differs between building for the CPU and for a GPU."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from fluid.dialect.cpus import Cpu, host_cpu
from fluid.dialect.errors import ArgumentError
from fluid.runtime import cuda_toolkit
from fluid.runtime.cache import Entry
from fluid.runtime.cuda_device import device
from fluid.runtime.cuda_executable import CudaExecutable
from fluid.runtime.executable import CpuExecutable, Executable
from fluid.runtime.native import building_launcher
from fluid.runtime.storage import LOCK
from fluid.runtime.threads import available_threads, thread_count
from fluid.runtime.toolchain import build_library, c_compiler

if TYPE_CHECKING:  # A warm start never loads the passes or the emitters.
    from xdsl.dialects.func import FuncOp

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


@dataclass(frozen=True)
class CudaTarget:
    architecture: int
    cublas: cuda_toolkit.Cublas | None
    precision: str
    is_gpu: ClassVar[bool] = True

    def compiler(self) -> list[str]:
        return cuda_toolkit.nvcc()

    def machine(self) -> Machine:
        from fluid.transforms.function_pass import Machine

        return Machine(None, cublas=self.precision if self.cublas else "")

    def meanwhile(self) -> AbstractContextManager[None]:
        return nullcontext()

    def build(self, function: FuncOp, folder: Path) -> tuple[str, bytes]:
        from fluid.codegen.cuda_program import CudaSource

        source = CudaSource(function)
        flags = [f"-arch=sm_{self.architecture}"]
        flags += self.cublas.flags(folder) if self.cublas and source.uses_cublas else []
        return str(source), cuda_toolkit.build_cuda_library(str(source), flags, folder)

    def load(self, entry: Entry) -> Executable:
        if self.cublas and "<cublas_v2.h>" in entry.description["source"]:
            self.cublas.load()
        return CudaExecutable(entry)


Target = CpuTarget | CudaTarget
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
    with LOCK:
        return CudaTarget(device().architecture, cuda_toolkit.find_cublas(), precision)
