"""One compiled form of a function: for one signature, and for as long as its assumptions hold."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fluid.assumptions import Assumptions
from fluid.building import Options, build
from fluid.dialect.attributes import value_spec
from fluid.dialect.errors import IndexRangeError, OutOfMemoryError
from fluid.dialect.signature import Signature, entry_function
from fluid.dialect.spec import Spec
from fluid.runtime.dlpack import DeviceArray
from fluid.runtime.executable import Executable, OnDevice
from fluid.runtime.storage import EPOCH, LOCK, Borrowed
from fluid.structure import unflatten
from fluid.tracer import Program

# What `run` gives when the variant does not suit the call, or must be brought up to date first.
MISS = object()


class Fixed(NamedTuple):
    """An argument or result that is no array. It is part of the trace."""

    value: object


# An array of this spec, on the host or the GPU, a Python float, or a fixed value.
Leaf = Spec | OnDevice | type[float] | Fixed

# Written out for each variant, since a loop over its arguments would cost more than a small step.
_RUN = """
def run(arguments):
    try:
        {names} = arguments
        if not ({conditions}):
            return MISS
    except (ValueError, LookupError):
        return MISS
    try:
        values = ({values})
    except MemoryError as error:
        raise OutOfMemoryError(error) from None
    with LOCK:
        if EPOCH[0] is not epoch:
            return MISS
        {preparations}
        status = launch(call, id(values))
    if status:
        return MISS if status < 0 else fail(status, values)
    return {results}
"""


class Variant:
    def __init__(
        self,
        program: Program,
        options: Options,
        arguments: dict[str, Leaf],
        results: tuple[Hashable, Sequence[Leaf]],
        assumptions: Assumptions,
    ) -> None:
        self.program, self.options, self.assumptions = program, options, assumptions
        self.storages = list(program.persistables.values())
        self.labels = [label for label, leaf in arguments.items() if not isinstance(leaf, Fixed)]
        self.feeds = [
            leaf if isinstance(leaf, Spec | OnDevice) else None
            for leaf in map(arguments.get, self.labels)
        ]
        self.fetches = [value_spec(x) for x in Signature(entry_function(program.module)).fetches]
        self.namespace: dict[str, Any] = {}
        self.run = self._write_run(list(arguments.values()), *results)
        self._bind(build(program, options))

    def _bind(self, executable: Executable) -> None:
        self.binding = binding = executable.bind(self.feeds, self.fetches)
        self.namespace |= {"launch": binding.launch, "call": binding.call, "epoch": None}
        self.namespace["point_at_arrays"] = binding.point_at_arrays

    def _write_run(
        self, arguments: list[Leaf], outline: Hashable, results: Sequence[Leaf]
    ) -> Callable[[Sequence[Any]], Any]:
        constant, conditions = self.assumptions.constant, list(self.assumptions.conditions)
        values = []
        for index, leaf in enumerate(arguments):
            if isinstance(leaf, Fixed):
                conditions.insert(0, f"same(a{index}, {constant(leaf.value)})")
            else:
                values.append(f"a{index}")
        fetched = iter(range(len(values), len(values) + len(self.fetches)))
        preparations = [
            f"{constant(s)}.refresh()" for s in self.storages if isinstance(s, Borrowed)
        ]
        if any(isinstance(feed, OnDevice) for feed in self.feeds):
            values += [f"{constant(DeviceArray)}({constant(spec)})" for spec in self.fetches]
            preparations.append("point_at_arrays(values)")
        else:
            values += [f"empty({spec.shape}, {constant(spec.dtype)})" for spec in self.fetches]
        leaves = [
            constant(r.value) if isinstance(r, Fixed) else f"values[{next(fetched)}]"
            for r in results
        ]
        returned = "(" + "".join(f"{leaf}, " for leaf in leaves) + ")"
        if outline is None:
            (returned,) = leaves
        elif outline != (tuple, tuple((index, None) for index in range(len(leaves)))):
            returned = f"unflatten({constant(outline)}, iter({returned}))"
        source = _RUN.format(
            names=f"[{', '.join(f'a{index}' for index in range(len(arguments)))}]",
            conditions=" and ".join(conditions) or "True",
            values="".join(f"{value}, " for value in values),
            preparations="; ".join(preparations),
            results=returned,
        )
        self.namespace |= self.assumptions.namespace
        self.namespace |= {"MISS": MISS, "LOCK": LOCK, "EPOCH": EPOCH, "empty": np.empty}
        self.namespace |= {
            "fail": self._fail,
            "unflatten": unflatten,
            "OutOfMemoryError": OutOfMemoryError,
        }
        self.namespace["holds_now"] = eval(
            f"lambda: {' and '.join(self.assumptions.conditions) or True}", self.namespace
        )
        exec(compile(source, "<fluid call>", "exec"), self.namespace)
        run: Callable[[Sequence[Any]], Any] = self.namespace["run"]
        return run

    def is_current(self) -> bool:
        """Whether the trace still describes what the Python code would do."""
        try:
            is_unchanged = self.namespace["epoch"] is EPOCH[0] or self.assumptions.still_hold()
            return is_unchanged and bool(self.namespace["holds_now"]())
        except (ValueError, LookupError):  # A name or closure cell was deleted.
            return False

    def prepare(self) -> None:
        """Brings the state into the layout that the code expects. The caller holds the lock."""
        if self.namespace["epoch"] is not EPOCH[0]:
            while not self.binding.executable.arrange(self.storages):
                self._bind(build(self.program, self.options))
            self.binding.point_at(self.storages)
            self.namespace["epoch"] = EPOCH[0]

    def _fail(self, status: int, values: Sequence[Any]) -> NoReturn:
        self.binding.raise_if_device_failed(status)
        message, subject = self.binding.executable.checks[status - 1]
        if subject is not None:
            message = f"argument {self.labels[subject]}: {message}"
            if isinstance(found := values[subject], np.ndarray):
                message += f", but it runs from {found.min()} to {found.max()}"
        raise IndexRangeError(message)
