"""How many threads to use."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path

from fluid.dialect.errors import ArgumentError
from fluid.runtime.mpiexec import local_ranks

MAX_THREADS = 256


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []


def _quotas(root: Path) -> Iterator[float]:
    """The CPU quota of this process's cgroup and of each one above it, in both cgroup versions."""
    for membership in _lines(root / "proc/self/cgroup"):
        _, controllers, group = [*membership.split(":", 2), "", ""][:3]
        if controllers and "cpu" not in controllers.split(","):
            continue
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            # Version 1 always has a folder or link called cpu, whatever is mounted with it.
            folder = root / "sys/fs/cgroup" / (controllers and "cpu") / level
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            match " ".join(line for file in files for line in _lines(folder / file)).split():
                case [quota, period] if quota.isdigit():
                    yield int(quota) / int(period)


def available_threads(root: Path = Path("/"), process: int = 0) -> int:
    """The CPUs that a process, by default this one, may run on, or fewer under a quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    allowed = len(os.sched_getaffinity(process)) if has_affinity else os.cpu_count()
    return max(1, min(allowed or 1, MAX_THREADS, *map(math.floor, _quotas(root))))


def default_threads() -> int:
    """Ranks on one host divide their launcher's CPUs, whether or not it has bound each to some."""
    if (ranks := local_ranks()) == 1:
        return available_threads()
    return max(1, min(available_threads(), available_threads(process=os.getppid()) // ranks))


def thread_count(requested: int | None) -> int:
    name, value = "threads", str(requested)
    if requested is None:
        name, value = "FLUID_NUM_THREADS", os.environ.get("FLUID_NUM_THREADS", "").strip()
        if not value:
            return default_threads()
    if not value.isdecimal() or not 1 <= int(value) <= MAX_THREADS:
        raise ArgumentError(f"{name} must be a whole number from 1 to {MAX_THREADS}, not {value!r}")
    return int(value)
