"""Runs the part of a program that depends only on constants, and lays out what the rest reads."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluid.dialect.errors import IndexRangeError
from fluid.runtime.cache import Entry, from_plain
from fluid.runtime.constants import Constant, passing_through
from fluid.runtime.cpu_executable import CpuExecutable
from fluid.runtime.executable import Executable
from fluid.runtime.storage import Storage, allocate


def precomputed(once: Any, storages: Sequence[Storage]) -> list[Constant]:
    executable = CpuExecutable(Entry(once["description"], base64.b64decode(once["library"])), 1)
    taken = [storages[number] for number in once["takes"]]
    feeds = [np.reshape(storage.on_host(), storage.spec.fixed_shape) for storage in taken]
    specs = list(map(from_plain, once["gives"]))
    results = [Constant(spec, allocate(spec.size, spec.dtype)) for spec in specs]
    binding = executable.bind([storage.spec for storage in taken], specs, {})
    binding.point_at({})
    values = (*feeds, *(np.reshape(each.on_host(), each.spec.fixed_shape) for each in results))
    if status := binding.launch(binding.call, id(values)):
        raise IndexRangeError(executable.checks[status - 1][0])
    return results


def with_constants(executable: Executable, storages: Sequence[Storage]) -> dict[int, Storage]:
    """The storages that the executable's slots number: a program's own, then those it derives.

    A constant that it reads is replaced by one in its layout, so no original ever moves.
    """
    once = executable.precomputation
    with passing_through(storages):
        ready = [*storages, *(precomputed(once, storages) if once else ())]
        for slot in executable.slots:
            number, _ = slot.members[0]
            if isinstance(source := ready[number], Constant):
                constant = Constant(source.spec, source.on_host())
                if slot.panel:
                    constant.move(allocate(slot.size, source.spec.dtype), slot.panel)
                ready[number] = constant.shared(executable.device)
    return dict(enumerate(ready))
