"""Workers that are the ranks of an MPI job. Run as a module, this is one of them.

Requests come over a Unix socket for each rank, so an idle job sleeps while another is timed.
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

import numpy as np

from benchmarks.engines import Setup
from benchmarks.process import ROOT, BenchmarkError, environment_for
from benchmarks.worker import Bench
from benchmarks.workloads import Array, Training
from fluid.runtime.mpiexec import launched_rank

RENDEZVOUS = "BENCHMARK_RENDEZVOUS"
LOOPBACK = dict.fromkeys(["GLOO_SOCKET_IFNAME", "HYDRA_IFACE", "FI_TCP_IFACE"], "lo")
# Left to itself, UCX would listen on every network interface.
LOOPBACK["UCX_TLS"] = "self,sm"
START_SECONDS = 60


class Job(ExitStack):
    """Processes of one thread, each on a core. Unless the setup has ranks, they train apart."""

    def __init__(self, setup: Setup, processes: int, settings: dict[str, str]) -> None:
        super().__init__()
        self.setup, self._processes, self._settings = setup, processes, settings

    def __enter__(self) -> Self:
        folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        if not (mpiexec := shutil.which("mpiexec", path=folders)):
            raise BenchmarkError("there is no mpiexec: pip install mpi4py mpich")
        folder = self.enter_context(tempfile.TemporaryDirectory())
        server = socket.create_server(f"{folder}/requests", family=socket.AF_UNIX)
        self.enter_context(server).settimeout(START_SECONDS)
        own = {RENDEZVOUS: f"{folder}/store", "FLUID_NUM_THREADS": "1"}
        rank = [sys.executable, "-m", "benchmarks.ranks", server.getsockname()]
        launcher = subprocess.Popen(
            [mpiexec, "-n", str(self._processes), *rank],
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
            cwd=ROOT,
            env=environment_for(self.setup, keeps_heap=True) | LOOPBACK | own | self._settings,
        )
        self.enter_context(launcher)
        self.push(lambda error, *_: launcher.terminate() if error else None)
        ranks = [Connection(server.accept()[0].detach()) for _ in range(self._processes)]
        self._ranks = sorted(map(self.enter_context, ranks), key=Connection.recv)
        return self

    def ask(self, request: str, *arguments: object) -> list[Any]:
        """Each rank's answer."""
        try:
            for rank in self._ranks:
                rank.send((request, arguments))
            return [rank.recv() for rank in self._ranks]
        except (EOFError, OSError):
            raise BenchmarkError(f"{self.setup} failed") from None


def _own_batch(workload: Training, rank: int) -> Training:
    """Other labels on each rank, so that a missing exchange shows in the losses."""

    class Own(type(workload)):
        def inputs(self) -> tuple[Array, Array]:
            x, labels = workload.inputs()
            return x, np.roll(labels, rank)

    return Own(**vars(workload))


def serve(address: str) -> None:
    rank, bench = launched_rank() or 0, Bench()
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[-1 - rank]])
    (client := socket.socket(socket.AF_UNIX)).connect(address)
    with Connection(client.detach()) as requests, suppress(EOFError):
        requests.send(rank)
        while True:
            request, arguments = requests.recv()
            if request == "load":
                arguments = _own_batch(arguments[0], rank), *arguments[1:]
            requests.send(getattr(bench, request)(*arguments))


if __name__ == "__main__":
    serve(sys.argv[1])
