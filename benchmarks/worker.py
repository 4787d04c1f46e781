"""The process that holds one engine. It answers pickled requests on its standard streams.

Its start-up and memory are measured too, so it imports little.
"""

import os
import pickle
import re
import sys
import time
from importlib import import_module
from itertools import repeat

import numpy as np

from benchmarks.engines import ENGINES, Setup, Step
from benchmarks.workloads import Array, Workload


class Bench:
    """Each public method is a request."""

    step: Step

    def load(self, workload: Workload, setup: Setup) -> float:
        """Build the workload and return the seconds of its first call, which compiles it."""
        module = import_module(f"benchmarks.engines.{ENGINES[setup.engine].package}")
        self.step = getattr(module, workload.builder)(workload, setup)
        start = time.perf_counter()
        self.first_result = self._result()
        return time.perf_counter() - start

    def first_results(self, count: int) -> list[Array]:
        """For each output, its value in each of the first calls."""
        calls = [self.first_result, *(self._result() for _ in range(count - 1))]
        return [np.stack(values) for values in zip(*calls, strict=True)]

    def time(self, seconds: float) -> float:
        """Mean seconds a call, over about `seconds`."""
        # Calibrating also wakes the threads and refills the caches after the other engines' turns.
        calls = 1
        while (elapsed := self.time_calls(calls)) < seconds / 8:
            calls *= 2
        calls = max(3, round(calls * seconds / elapsed))
        return self.time_calls(calls) / calls

    def time_calls(self, calls: int) -> float:
        call, inputs = self.step.call, self.step.inputs
        start = time.perf_counter()
        for _ in repeat(None, calls):
            call(*inputs)
        return time.perf_counter() - start

    def is_finite(self) -> bool:
        return all(np.isfinite(array).all() for array in (*self._result(), *self.step.weights()))

    def stats(self) -> dict[str, int]:
        return self.step.stats()

    def peak_bytes(self) -> int:
        # Not `ru_maxrss`, which starts at the parent's peak.
        with open("/proc/self/status") as status:
            return int(re.findall(r"VmHWM:\s*(\d+) kB", status.read())[0]) * 1024

    def _result(self) -> list[Array]:
        result = self.step.call(*self.step.inputs)
        return [np.asarray(output).copy() for output in self.step.outputs(result)]


def serve() -> None:
    # Whatever an engine prints must not end up among the replies.
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    # OpenVINO reports its use if it can import this.
    sys.modules["openvino_telemetry"] = None
    bench = Bench()
    while requests.peek(1):
        request, arguments = pickle.load(requests)
        pickle.dump(getattr(bench, request)(*arguments), replies)
        replies.flush()


if __name__ == "__main__":
    serve()
