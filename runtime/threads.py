"""How many threads to use."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path

from fluid.dialect.errors import ArgumentError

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


def available_threads(root: Path = Path("/")) -> int:
    """The CPUs that this process may run on, or fewer under a quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(allowed or 1, MAX_THREADS, *map(math.floor, _quotas(root))))


def thread_count(requested: int | None) -> int:
    name, value = "threads", str(requested)
    if requested is None:
        name, value = "FLUID_NUM_THREADS", os.environ.get("FLUID_NUM_THREADS", "").strip()
        if not value:
            return available_threads()
    if not value.isdecimal() or not 1 <= int(value) <= MAX_THREADS:
        raise ArgumentError(f"{name} must be a whole number from 1 to {MAX_THREADS}, not {value!r}")
    return int(value)
