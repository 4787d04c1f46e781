"""Where each tensor lies, and the weights from which C starts an instance.

What code can change is a *variable*, and lies in an instance's state. The other tensors are read
where they lie in the weights: after a header, and before the first values of the variables.
"""

from __future__ import annotations

import struct
import zlib
from typing import NamedTuple

import numpy as np

from fluid.dialect.signature import Signature
from fluid.dialect.spec import Spec
from fluid.exporting.planning import Plan
from fluid.runtime.constants import Constant
from fluid.runtime.storage import ALIGNMENT, Storage, allocate
from fluid.tracer import Program

# `weights_header` in tensors.h: a tag, the model's mark, the bytes in all, and the checksum of what
# follows the header.
_HEADER = struct.Struct("<8sQQI36x")
TAG = b"fluidwt1"


class Place(NamedTuple):
    is_variable: bool
    offset: int


class Variable(NamedTuple):
    name: str
    spec: Spec
    offset: int
    panel: int


def padded(size: int) -> int:
    return size + -size % ALIGNMENT


class Memory:
    """It holds the values that the storages have now, laid out as the JIT would lay them out."""

    def __init__(self, program: Program, plan: Plan, is_writable: bool) -> None:
        names, roles = list(program.persistables), list(program.roles.values())
        self._areas = {False: bytearray(), True: bytearray()}
        places: dict[int, Place] = {}
        variables: dict[int, Variable] = {}
        persistables = Signature(plan.function).persistables

        def is_buffer(index: int) -> bool:
            number, _ = plan.slots[index].members[0]
            return number < len(names) and roles[number] == "buffer"

        # An optimizer's state comes last, since the weights leave out the zeros at their end.
        for index in sorted(range(len(plan.slots)), key=is_buffer):
            slot = plan.slots[index]
            first = plan.storages[slot.members[0][0]]
            # A lone number may be a learning rate, which C must be able to set.
            is_variable = not isinstance(first, Constant) and (
                is_writable or persistables[index].update is not None or first.spec.size == 1
            )
            area = self._areas[is_variable]
            places[index] = Place(is_variable, len(area))
            for number, at in slot.members if is_variable else ():
                spec = plan.storages[number].spec
                offset = len(area) + at * spec.dtype.itemsize
                variables[number] = Variable(names[number], spec, offset, slot.panel)
            copies = {n: Storage.holding(plan.storages[n].read()) for n, _ in slot.members}
            slot.meet(copies, "cpu", allocate)
            copy = next(iter(copies.values()))
            data = np.asarray(copy.buffer if copy.group is None else copy.group).tobytes()
            area += data.ljust(padded(len(data)), b"\0")
        self.places = [places[index] for index in range(len(places))]
        self.variables = [variables[number] for number in sorted(variables)]
        self.constant_bytes = len(self._areas[False])
        self.variable_bytes = max(len(self._areas[True]), ALIGNMENT)
        self.max_weights_bytes = _HEADER.size + self.constant_bytes + self.variable_bytes

    def weights(self, mark: int) -> bytes:
        first_values = self._areas[True].rstrip(b"\0")
        body = self._areas[False] + first_values
        return _HEADER.pack(TAG, mark, _HEADER.size + len(body), zlib.adler32(body)) + body
