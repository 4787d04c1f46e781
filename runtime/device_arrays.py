"""Arrays on the GPU, taken from and given to other libraries by DLPack."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from fluid.dialect.errors import ArgumentError
from fluid.dialect.spec import BOOL, F32, F64, I32, I64, Array, DType, Spec
from fluid.runtime.cuda_device import cuda_ffi, device
from fluid.runtime.dlpack import CUDA
from fluid.runtime.storage import LOCK

# DLDataType's code and bits.
_DTYPES = {(2, 32): F32, (2, 64): F64, (0, 32): I32, (0, 64): I64, (6, 8): BOOL}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_NAME = b"dltensor"

_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DeviceFeed:
    """Another library's array, held for one call.

    Given fluid's stream, the producer makes it wait for any work that is still writing the array.
    The capsule is never consumed, so dropping it releases the array.
    """

    def __init__(self, array: Any) -> None:
        gpu, (_, number) = device(), array.__dlpack_device__()
        if number != gpu.number:
            raise ArgumentError(f"the array is on GPU {number}, but fluid uses GPU {gpu.number}")
        try:
            self.capsule = array.__dlpack__(stream=gpu.stream)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise ArgumentError(f"the array cannot be shared by DLPack: {error}") from None
        self.tensor = tensor = cuda_ffi().cast("dl_tensor *", _capsule_pointer(self.capsule, _NAME))
        if (tensor.code, tensor.bits) not in _DTYPES or tensor.lanes != 1:
            found = getattr(array, "dtype", "another type")
            raise ArgumentError(
                f"an array on the GPU must hold f32, f64, i32, i64 or bool, not {found}"
            )
        shape = tuple(tensor.shape[axis] for axis in range(tensor.rank))
        self.spec = Spec(shape, _DTYPES[tensor.code, tensor.bits]).checked()


class DeviceArray:
    """A result on the GPU. `torch.from_dlpack` and `cupy.from_dlpack` take it without a copy."""

    def __init__(self, spec: Spec) -> None:
        gpu, new = device(), cuda_ffi().new
        self.shape, self.dtype = spec.fixed_shape, spec.dtype
        with LOCK:
            self._buffer = gpu.allocate(spec.size, spec.dtype, zeroed=False)
        self._shape = new("int64_t[]", self.shape)
        fields = (
            self._buffer.address,
            CUDA,
            gpu.number,
            len(self.shape),
            *_CODES[spec.dtype],
            1,
            self._shape,
        )
        self.tensor = new("dl_tensor *", fields)

    def numpy(self) -> Array:
        with LOCK:
            return self._buffer.download().reshape(self.shape)

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ArgumentError("an array on the GPU cannot reach NumPy without a copy")
        return np.asarray(self.numpy(), dtype)

    def __float__(self) -> float:
        return float(self.numpy().item())

    def __repr__(self) -> str:
        return f"DeviceArray({self.numpy()}, {self.dtype})"

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self._buffer.device.number

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        """The call that made the array waited for it, so it is ready on any stream."""
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a DeviceArray is only shared where it is; `.numpy()` copies it")
        self._buffer.refuse_if_lost()
        library = self._buffer.device.library
        pointers = (
            library.fluid_cuda_share(self._buffer.memory, self.tensor),
            library.fluid_cuda_drop_capsule,
        )
        shared, destructor = (int(cuda_ffi().cast("uintptr_t", pointer)) for pointer in pointers)
        return _new_capsule(shared, _NAME, destructor)
