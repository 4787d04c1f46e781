"""The GPU: opening it, telling its errors apart, and memory on it."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fluid.dialect.errors import (
    ArgumentError,
    DeviceFaultError,
    DeviceUnavailableError,
    FluidError,
    OutOfMemoryError,
)
from fluid.dialect.spec import Array, DType
from fluid.runtime.cuda_toolkit import build_cuda_library, nvcc
from fluid.runtime.mpiexec import local_rank
from fluid.runtime.native import interface, load_for_good, runtime_library

# As in cuda_convention.h.
_CUBLAS = 100_000
# By cudaError_t in driver_types.h, and cublasStatus_t in cublas_api.h.
_ERRORS: dict[int, type[FluidError]] = {
    **dict.fromkeys([1, 9, _CUBLAS + 7], ArgumentError),
    **dict.fromkeys([2, _CUBLAS + 3], OutOfMemoryError),
}
_CONSEQUENCES: dict[type[FluidError], str] = {
    ArgumentError: "CUDA refused an argument",
    OutOfMemoryError: "the GPU is out of memory",
    DeviceUnavailableError: "there is no usable CUDA device or driver",
    DeviceFaultError: "the GPU failed, and state that was on it is lost until it is assigned again",
}


def cuda_ffi() -> Any:
    return interface("launcher.h", "cuda_launcher.h")


class Device:
    """The device that is current when fluid first needs one. In an MPI job, the rank's own."""

    def __init__(self) -> None:
        def build(source: str, flags: list[str], folder: Path) -> bytes:
            return build_cuda_library(source, ["-arch=all-major", *flags], folder)

        entry = runtime_library("cuda_launcher.cu", nvcc(), build)
        self.library, new = load_for_good(entry.library, cuda_ffi()), cuda_ffi().new
        self.has_failed = False
        found = new("int *"), new("int *"), new("uintptr_t *")
        if status := self.library.fluid_cuda_open(local_rank(), *found):
            raise self._error(status)
        self.number, self.architecture, self.stream = (int(each[0]) for each in found)

    def check(self, status: int) -> None:
        """The device says whether state is lost: a spoiled capture, for one, loses nothing."""
        if status:
            self.has_failed = bool(fault := self.library.fluid_cuda_fault())
            raise self._error(fault or status)

    def _error(self, status: int) -> FluidError:
        kind = DeviceFaultError if self.has_failed else _ERRORS.get(status, DeviceUnavailableError)
        detail = f"cuBLAS status {status - _CUBLAS}"
        if status < _CUBLAS:
            message = cuda_ffi().string(self.library.fluid_cuda_message(status))
            detail = f"{message.decode()}; CUDA error {status}"
        return kind(f"{_CONSEQUENCES[kind]} ({detail})")

    def allocate(self, count: int, dtype: DType, zeroed: bool = True) -> DeviceBuffer:
        memory, data = cuda_ffi().new("fluid_memory **"), cuda_ffi().new("char **")
        self.check(self.library.fluid_cuda_allocate(memory, data, count * dtype.itemsize, zeroed))
        owner = cuda_ffi().gc(memory[0], self.library.fluid_cuda_release)
        return DeviceBuffer(self, owner, data[0], count, dtype)


@functools.cache
def device() -> Device:
    return Device()


@dataclass(frozen=True, eq=False)
class DeviceBuffer:
    """A vector in device memory. A slice shares it, and keeps it alive."""

    device: Device
    memory: Any
    address: Any
    size: int
    dtype: DType

    def __getitem__(self, part: slice) -> DeviceBuffer:
        address = self.address + part.start * self.dtype.itemsize
        return replace(self, address=address, size=part.stop - part.start)

    @property
    def is_lost(self) -> bool:
        return self.device.has_failed

    def download(self) -> Array:
        array = np.empty(self.size, self.dtype)
        self._copy(cuda_ffi().from_buffer(array), self.address, is_upload=False)
        return array

    def upload(self, array: Array) -> None:
        source = np.ascontiguousarray(array, self.dtype).reshape(self.size)
        self._copy(self.address, cuda_ffi().from_buffer(source), is_upload=True)

    def refuse_if_lost(self) -> None:
        if self.is_lost:
            raise DeviceFaultError(_CONSEQUENCES[DeviceFaultError])

    def _copy(self, to: Any, source: Any, is_upload: bool) -> None:
        self.refuse_if_lost()
        size = self.size * self.dtype.itemsize
        self.device.check(self.device.library.fluid_cuda_copy(to, source, size, is_upload))
