"""Building for a GPU."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from fluid.runtime import cuda_toolkit
from fluid.runtime.cache import Entry
from fluid.runtime.cuda_device import device
from fluid.runtime.cuda_executable import CudaExecutable
from fluid.runtime.executable import Executable
from fluid.runtime.storage import LOCK

if TYPE_CHECKING:  # A warm start never loads the passes or the emitters.
    from xdsl.dialects.func import FuncOp

    from fluid.transforms.function_pass import Machine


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


def attached_gpu(precision: str) -> CudaTarget:
    with LOCK:
        return CudaTarget(device().architecture, cuda_toolkit.find_cublas(), precision)
