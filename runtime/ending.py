"""Ending an MPI job when one rank fails, so that the others do not wait for it.

A launcher may let a rank exit unnoticed until that rank has started MPI, and the others then
wait in MPI_Init for ever. So this works before MPI has started, too.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

# The launcher drops what it has not yet passed on when a rank aborts.
_FLUSH_SECONDS = 0.2
_WATCH_SECONDS = 1.0
# What starts the ranks of a host, in MPICH and in Open MPI.
_LAUNCHERS = ("hydra_pmi_proxy", "prterun", "prted")
_exit_now = os._exit


def _announce(reason: str) -> None:
    with suppress(OSError, ValueError):
        sys.stderr.write(f"fluid: ending the job: {reason}\n")
        sys.stderr.flush()
        sys.stdout.flush()
    time.sleep(_FLUSH_SECONDS)


def end_job(reason: str, process: int = 0) -> NoReturn:
    """`process` is the rank to end it through, if that is not this one."""
    _announce(reason)
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
        mpi.COMM_WORLD.Abort(1)
    else:
        # Every launcher notices a signal.
        os.kill(process or os.getpid(), signal.SIGKILL)
    _exit_now(1)


def end_job_on_exception(rank: int) -> None:
    usual, process = sys.excepthook, os.getpid()

    def hook(*raised: Any) -> None:
        usual(*raised)
        if os.getpid() == process:
            end_job(f"rank {rank} raised {raised[1]!r}")

    sys.excepthook = hook


def leave_before_os_exit(rank: int, leave: Callable[[], None]) -> None:
    """`os._exit` skips `atexit`, and the launcher then kills the other ranks without a word.

    With a status of 0, an unfinished job would pass for a success.
    """
    process = os.getpid()

    def exit_now(status: int) -> NoReturn:
        if os.getpid() == process:
            reason = f"rank {rank} called os._exit({status})"
            if status:
                _announce(reason)
            elif threading.current_thread() is threading.main_thread():
                leave()
            else:
                # The main thread may be in the middle of an exchange.
                end_job(f"{reason} in a thread")
        _exit_now(status)

    os._exit = exit_now


def end_job_on_early_exception() -> None:
    """Under MPICH. What a rank starts inherits its environment, but not its socket."""
    if Path("/dev/fd", os.environ["PMI_FD"]).is_socket():
        end_job_on_exception(int(os.environ.get("PMI_RANK", 0)))


@contextmanager
def watching_the_start(local_ranks: int, seconds: float) -> Iterator[None]:
    """Ends the job if a rank of this host has gone, or after `seconds` unless that is 0.

    The watch is a process, since mpi4py holds the GIL while MPI starts.
    """
    arguments = map(str, (os.getpid(), local_ranks, seconds))
    with subprocess.Popen([sys.executable, "-I", "-S", __file__, *arguments]) as watch:
        try:
            yield
        finally:
            watch.kill()


def _ranks_alive(rank: int) -> int | None:
    """The living children of the nearest launcher above a rank, if Linux shows one."""
    names, parents = {}, {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, ValueError):
            name, _, rest = path.read_text(errors="replace").partition("(")[2].rpartition(")")
            state, parent, *_ = rest.split()
            if state != "Z":
                names[int(path.parent.name)], parents[int(path.parent.name)] = name, int(parent)
    while rank in parents and names[rank] not in _LAUNCHERS:
        rank = parents[rank]
    return list(parents.values()).count(rank) if rank in parents else None


def _watch(rank: int, local_ranks: int, seconds: float) -> None:
    start = time.monotonic()
    while True:
        time.sleep(_WATCH_SECONDS)
        if os.getppid() != rank:
            return
        if (_ranks_alive(rank) or local_ranks) < local_ranks:
            end_job("a rank of this host has exited before it joined the others", rank)
        if 0 < seconds < time.monotonic() - start:
            reason = f"the other ranks have not joined in {seconds:g} s"
            end_job(f"{reason}; FLUID_RANK_TIMEOUT sets the limit", rank)


if __name__ == "__main__":
    _watch(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
