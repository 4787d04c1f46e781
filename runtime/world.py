"""The ranks of an MPI job: what they do together, and how the job ends when one falls out.

Everything that they do together opens with the same roll call, even leaving. So a rank that does
something else is noticed by all at once, and none is left waiting.
"""

from __future__ import annotations

import atexit
import ctypes
import functools
import hashlib
import json
import math
import os
from collections.abc import Sequence
from itertools import accumulate, zip_longest
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from fluid.dialect.errors import ArgumentError, DistributedError, IndexRangeError, OutOfMemoryError
from fluid.dialect.spec import F32, F64, I32, I64, Array
from fluid.runtime import mpiexec
from fluid.runtime.cache import Entry
from fluid.runtime.ending import (
    end_job,
    end_job_on_exception,
    leave_before_os_exit,
    watching_the_start,
)
from fluid.runtime.native import interface, load_for_good, runtime_library
from fluid.runtime.storage import LOCK
from fluid.runtime.toolchain import build_library, c_compiler

TIMEOUT_SECONDS = 1800
# In the order of host.h.
_DTYPES = (F32, F64, I32, I64)
# MPI counts in a C int.
_CHUNK_BYTES = 1 << 30
_LEAVING = "its script has ended"


def _digest(activity: Sequence[str]) -> int:
    return int.from_bytes(hashlib.sha256(json.dumps(activity).encode()).digest()[:8])


def _timeout() -> float:
    text = os.environ.get("FLUID_RANK_TIMEOUT", "").strip() or str(TIMEOUT_SECONDS)
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < 1e9:
        raise ArgumentError(f"FLUID_RANK_TIMEOUT must be a number of seconds, not {text!r}")
    return seconds


def _library() -> Entry:
    def build(source: str, flags: list[str], folder: Path) -> bytes:
        return build_library([source], flags, folder)

    return runtime_library("exchange.c", c_compiler(), build)


def _difference(activities: Sequence[Sequence[str]]) -> str:
    """The first line in which some rank's activity differs from rank 0's."""
    if gone := [rank for rank, lines in enumerate(activities) if lines == [_LEAVING]]:
        rank, lines = next(each for each in enumerate(activities) if each[0] not in gone)
        return (
            f"rank {gone[0]} has exited, while rank {rank} goes on to [{lines[0]}]. "
            "Every rank must take the same number of steps"
        )
    rank, lines = next(each for each in enumerate(activities) if each[1] != activities[0])
    pairs = zip_longest(activities[0], lines, fillvalue="nothing more")
    ours, theirs = next(pair for pair in pairs if pair[0] != pair[1])
    return f"the ranks' programs differ: rank 0 has [{ours}] where rank {rank} has [{theirs}]"


class World:
    """An *activity* is lines of text that say what a rank is about to do with the others."""

    def __init__(self, mpi: Any) -> None:
        self._mpi = mpi
        self.rank: int = mpi.COMM_WORLD.rank
        self.size: int = mpi.COMM_WORLD.size
        self._failure = ""
        self._has_left = False
        end_job_on_exception(self.rank)
        # Apart from each other, and from whatever else the script does with MPI.
        self._roll_calls, self._payloads = mpi.COMM_WORLD.Dup(), mpi.COMM_WORLD.Dup()
        ffi: Any = interface("exchange.h")
        self._ffi = ffi
        self._native = load_for_good(_library().library, ffi)
        # A search of mpi4py's module goes on into the MPI library that it uses.
        self._symbols = ctypes.CDLL(mpi.__file__)
        names = ("Iallgather", "Iallreduce", "Allreduce", "Test")
        functions = [ctypes.cast(self._symbols[f"MPI_{n}"], ctypes.c_void_p).value for n in names]
        types = [mpi.Datatype.fromcode(dtype.char).handle for dtype in _DTYPES]
        handles = [each.handle for each in (self._roll_calls, self._payloads, mpi.SUM)]
        self._answers = ffi.new("fluid_answer[]", self.size)
        self._state: Any = ffi.new("fluid_world *", [*functions, *handles])
        self._state.in_place, self._state.byte = int(mpi.IN_PLACE), mpi.BYTE.handle
        self._state.types, self._state.size = types, self.size
        self._state.patience, self._state.answers = math.ceil(_timeout() * 1e9), self._answers
        atexit.register(self._leave)
        leave_before_os_exit(self.rank, self._leave)
        # A script may finalise MPI itself, which first deletes this attribute.
        mpi.COMM_SELF.Set_attr(mpi.Comm.Create_keyval(delete_fn=self._leave), True)
        os.register_at_fork(after_in_child=self._disown)

    @property
    def is_cuda_aware(self) -> bool:
        """Whether MPI takes pointers to device memory."""
        if chosen := os.environ.get("FLUID_CUDA_AWARE_MPI"):
            return chosen != "0"
        query = getattr(self._symbols, "MPIX_Query_cuda_support", None)
        return bool(query and query())

    def agree(self, *activity: str) -> None:
        """Waits for the other ranks, and raises unless they are all about to do the same."""
        with LOCK:
            if self._native.fluid_roll_call(self._state, _digest(activity), 0):
                self.explain(activity)

    def sum(self, array: Array, label: str) -> Array:
        total = np.array(array, order="C")
        data, kind = self._ffi.from_buffer(total), _DTYPES.index(total.dtype)
        with LOCK:
            self.agree(*label.splitlines())
            if self._native.fluid_sum(self._state, data, total.size, kind):
                self.explain(label.splitlines())
        return total

    def broadcast(self, data: bytes, label: str) -> bytes:
        """Rank 0's bytes."""
        with LOCK:
            self.agree(label)
            self._payloads.Bcast(length := np.array([len(data)]))
            view = memoryview(data if self.rank == 0 else bytearray(int(length[0])))
            for start in range(0, len(view), _CHUNK_BYTES):
                self._payloads.Bcast(view[start : start + _CHUNK_BYTES])
        return bytes(view)

    def gather(self, value: Any, label: str) -> list[Any]:
        """Each rank's value, which must be JSON."""
        with LOCK:
            self.agree(label)
            return self._gather(value, self._payloads)

    def _gather(self, value: Any, among: Any) -> list[Any]:
        data, lengths = json.dumps(value).encode(), np.empty(self.size, np.int64)
        among.Allgather(np.array([len(data)], np.int64), lengths)
        among.Allgatherv(data, [joined := bytearray(lengths.sum()), lengths.tolist()])
        ends = accumulate(lengths.tolist())
        return [json.loads(joined[end - n : end]) for end, n in zip(ends, lengths, strict=True)]

    def explain(self, activity: Sequence[str], failed_check: str = "") -> NoReturn:
        """Raises for the fault that has just stopped `activity`, or for an earlier one.

        A failed check leaves the ranks in step, since all of them drop the call.
        """
        fault = self._state.fault
        if self._failure:
            self.abandon(self._failure)
        if fault == self._native.FLUID_TIMED_OUT:
            self.abandon(
                f"rank {self.rank} has waited {self._state.patience / 1e9:g} s for the others at "
                f"[{activity[0]}]. One is stuck or out of reach; FLUID_RANK_TIMEOUT sets the limit"
            )
        if fault != self._native.FLUID_DISAGREED:
            self.abandon(f"MPI failed on rank {self.rank}: {self._mpi.Get_error_string(fault)}")
        # Every rank has seen the same answers, so all of them come here.
        activities, messages = zip(
            *self._gather([activity, failed_check], self._roll_calls), strict=True
        )
        if any(other != activities[0] for other in activities):
            self.abandon(_difference(activities))
        self._state.fault = 0
        rank = next(rank for rank, message in enumerate(messages) if message)
        raise IndexRangeError(f"on rank {rank}, {messages[rank]}")

    def abandon(self, reason: str) -> NoReturn:
        """From now on this rank does nothing with the others, and its exit ends the job."""
        self._failure, self._state.fault = reason, self._native.FLUID_ABANDONED
        raise DistributedError(reason) from None

    def _disown(self) -> None:
        self._has_left = True
        self._failure = "a forked process is no rank, and cannot exchange with the others"
        self._state.fault = self._native.FLUID_ABANDONED

    def _leave(self, *_: object) -> None:
        if self._has_left:
            return
        # Another rank may have much left to do alone.
        self._has_left, self._state.patience = True, 0
        try:
            self.agree(_LEAVING)
        except DistributedError as error:
            end_job(str(error))


class Host:
    """The callbacks through which a compiled program sums over the ranks.

    One that `blocks` hands MPI device memory, which Open MPI takes only in blocking collectives.
    """

    def __init__(self, ranks: World, labels: Sequence[str], blocks: bool = False) -> None:
        self._ranks, native = ranks, ranks._native
        ends = (f"{label}\nthe end of bucket {number}" for number, label in enumerate(labels))
        self._activity = "\n".join(ends).splitlines() + ["CUDA-aware MPI"] * blocks
        self._digest = _digest(self._activity)
        callbacks = native.fluid_host_new(ranks._state, self._digest, len(labels), blocks)
        if not callbacks:
            raise OutOfMemoryError("cannot allocate a program's exchanges")
        self._callbacks = ranks._ffi.gc(callbacks, native.fluid_host_free)
        self.address = int(ranks._ffi.cast("uintptr_t", callbacks))

    def raise_if_ranks_failed(self, status: int) -> None:
        if status == self._ranks._native.FLUID_RANKS_FAILED:
            self._ranks.explain(self._activity)

    def raise_failed_check(self, message: str) -> NoReturn:
        """The other ranks drop the call too, unless it is too late to tell them."""
        ranks = self._ranks
        if ranks._native.fluid_host_has_started(self._callbacks):
            ranks.abandon(f"on rank {ranks.rank}, {message}")
        ranks._native.fluid_roll_call(ranks._state, self._digest, 1)
        ranks.explain(self._activity, message)


@functools.cache
def world() -> World | None:
    """Joins the other ranks, on first use. None if there are none, and then MPI is not needed."""
    if mpiexec.launched_rank() is None:
        return None
    try:
        with watching_the_start(mpiexec.local_ranks(), _timeout()):
            from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise DistributedError(
            f"this process is a rank of an MPI job, but cannot load mpi4py: {error}. "
            'Install it with: pip install "fluid-compiler[mpi]" mpich'
        ) from None
    if MPI.COMM_WORLD.size < mpiexec.launched_ranks():
        raise DistributedError(
            f"the launcher started this process as rank {mpiexec.launched_rank()}, but it is "
            f"alone in {MPI.get_vendor()[0]}. Use the mpiexec of the MPI that mpi4py loads"
        )
    return World(MPI) if MPI.COMM_WORLD.size > 1 else None
