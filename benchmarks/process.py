"""Starts a worker with its cores and environment, and talks to it."""

import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any, Self

from benchmarks.engines import ENGINES, Setup

UNSET = (
    # These two hold a BLAS to kernels for an older CPU.
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
    # Threads follow the setup alone.
    "FLUID_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OMP_NUM_THREADS",
    # pip compiles the peers' bytecode; without this a checkout would compile its own at each start.
    "PYTHONDONTWRITEBYTECODE",
    # With this, PyTorch uses TF32 whatever it is told.
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
)
SET = {
    "ORT_DISABLE_TELEMETRY": "1",
    # Workers share the GPU, and each JAX would claim three quarters of its memory.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # cuBLAS then keeps to f32, whoever calls it.
    "NVIDIA_TF32_OVERRIDE": "0",
}
# By default glibc gives large blocks back to the system, and a peer faults them in again on each
# step, which can double its time. Memory is measured without this.
KEEP_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**32)}
ROOT = Path(__file__).parent.parent
EMULATOR = ROOT / "tests" / "cuda_shim" / "nvcc"


class BenchmarkError(Exception):
    """A measurement failed or cannot be trusted."""


def environment_for(
    setup: Setup, cache: str | None = None, keeps_heap: bool = False
) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name not in UNSET}
    environment |= SET | (KEEP_HEAP if keeps_heap else {})
    if setup.is_rehearsal:
        environment["NVCC"] = str(EMULATOR)
    if cache and (variable := ENGINES[setup.engine].cache_variable):
        environment[variable] = cache
    return environment


class Worker:
    """A `benchmarks.worker` process. With `cache`, the engine keeps its compiled code there."""

    def __init__(self, setup: Setup, cache: str | None = None, keeps_heap: bool = False) -> None:
        self.setup = setup
        self._process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=ROOT,
            env=environment_for(setup, cache, keeps_heap),
        )
        # In time for every thread pool: the engine is not imported until the first request.
        os.sched_setaffinity(self._process.pid, sorted(os.sched_getaffinity(0))[-setup.threads :])

    def send(self, request: str, *arguments: object) -> None:
        assert self._process.stdin
        pickle.dump((request, arguments), self._process.stdin)
        self._process.stdin.flush()

    def receive(self) -> Any:
        assert self._process.stdout
        try:
            return pickle.load(self._process.stdout)
        except EOFError:
            raise BenchmarkError(
                f"{self.setup} exited with status {self._process.wait()}"
            ) from None

    def ask(self, request: str, *arguments: object) -> Any:
        self.send(request, *arguments)
        return self.receive()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type:
            self._process.kill()
        self._process.communicate()
