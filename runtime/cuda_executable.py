"""A program loaded for the GPU, and where a call's arrays are staged."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from fluid.dialect.spec import F64, DType, Spec
from fluid.runtime.cache import Entry
from fluid.runtime.cuda_device import DeviceBuffer, cuda_ffi, device
from fluid.runtime.executable import (
    BYTES,
    Binding,
    Executable,
    Feed,
    OnDevice,
    Sizes,
    expected_arguments,
)
from fluid.runtime.storage import ALIGNMENT


class CudaExecutable(Executable):
    def __init__(self, entry: Entry) -> None:
        self.device = self.gpu = device()
        super().__init__(entry, cuda_ffi())

    def allocate(self, count: int, dtype: DType) -> DeviceBuffer:
        return self.gpu.allocate(count, dtype)

    def bind(self, feeds: Sequence[Feed], fetches: Sequence[Spec], sizes: Sizes) -> Binding:
        return CudaBinding(self, feeds, fetches, sizes)


class CudaBinding(Binding):
    """Stages what comes from the host, what stays on the device, then what goes to the host.

    So a step needs one copy each way. If any feed is on the device, the results stay there.
    """

    def __init__(
        self,
        executable: CudaExecutable,
        feeds: Sequence[Feed],
        fetches: Sequence[Spec],
        named: Sizes,
    ) -> None:
        ffi, gpu = cuda_ffi(), executable.gpu
        super().__init__(executable, ffi, named)
        self.gpu, self.launch = gpu, gpu.library.fluid_cuda_launch
        stay = any(isinstance(feed, OnDevice) for feed in feeds)
        specs = [f.spec if isinstance(f, OnDevice) else f or Spec((), F64) for f in feeds]
        sizes = [spec.nbytes for spec in (*specs, *fetches)] + [4 * len(executable.checks)]
        uploaded, resident, downloaded = range(3)
        routes = [resident if isinstance(feed, OnDevice) else uploaded for feed in feeds]
        routes += [resident if stay else downloaded] * len(fetches) + [downloaded]
        self._resident = [index for index, route in enumerate(routes) if route == resident]
        self._staged = ffi.new("fluid_staged[]", len(sizes))
        ends = [0]
        for route in (uploaded, resident, downloaded):
            ends.append(ends[-1])
            for index in (index for index, own in enumerate(routes) if own == route):
                self._staged[index] = ends[-1], sizes[index]
                ends[-1] += sizes[index] + -sizes[index] % ALIGNMENT
        self._block = executable.allocate(ends[-1], BYTES)
        self._arguments = ffi.new("fluid_argument[]", expected_arguments(feeds, fetches))
        hooks = (getattr(executable.library, f"fluid_{name}") for name in ("main", "open", "close"))
        self.call = ffi.new(
            "fluid_cuda_call *",
            (
                *(ffi.cast("void *", hook) for hook in hooks),
                *(len(feeds), len(fetches), len(executable.checks), *ends[1:]),
                *(self._arguments, self._staged, self.state),
                *(ffi.NULL, self._block.address, self._sizes),
            ),
        )
        if ranks := executable.ranks:
            self.call.host_takes_device = is_direct = ranks.is_cuda_aware
            self.connect(ranks, blocks=is_direct)
        # The executable's code must stay loaded until its graph is gone.
        weakref.finalize(self, _close, executable, self.call).atexit = False

    def addresses_changed(self) -> None:
        self.gpu.check(self.gpu.library.fluid_cuda_capture(self.call))

    def point_at_arrays(self, values: Sequence[Any]) -> None:
        for index in self._resident:
            self._staged[index].tensor = values[index].tensor

    def raise_if_device_failed(self, status: int) -> None:
        self.gpu.check(max(status - self.gpu.library.FLUID_CUDA_ERRORS, 0))


def _close(executable: CudaExecutable, call: Any) -> None:
    executable.gpu.library.fluid_cuda_close(call)
