"""One compiled form of a function: for one signature, and for as long as its assumptions hold."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Hashable, Sequence
from types import CodeType, MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Protocol

import numpy as np

from fluid.dialect.errors import IndexRangeError, OutOfMemoryError
from fluid.dialect.sizes import NAME, Dim, substitute
from fluid.dialect.spec import Spec
from fluid.premises import Premises
from fluid.runtime.executable import Executable, OnDevice, Sizes
from fluid.runtime.slots import Storages
from fluid.runtime.storage import EPOCH, LOCK, Borrowed
from fluid.structure import unflatten

if TYPE_CHECKING:
    from xdsl.dialects.func import FuncOp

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
        if status := launch(call, id(values)):
            return MISS if status < 0 else fail(status, values)
    return {results}

def holds_now():
    return {assumed}
"""
_RUN_GLOBALS: dict[str, Any] = {
    "MISS": MISS,
    "LOCK": LOCK,
    "EPOCH": EPOCH,
    "empty": np.empty,
    "unflatten": unflatten,
    "OutOfMemoryError": OutOfMemoryError,
}


def _sized(spec: Spec, sizes: Sizes) -> Spec:
    return Spec(tuple(substitute(dim, sizes) for dim in spec.shape), spec.dtype)


class Convention(NamedTuple):
    """How a program stands to the Python call that it was made for."""

    arguments: dict[str, Leaf]
    outline: Hashable
    results: Sequence[Leaf]
    premises: Premises
    # The named sizes that it is tuned for, and what must not be negative for its trace to hold.
    typical: Sizes = MappingProxyType({})
    conditions: Sequence[Dim] = ()


def outline_of(results: Sequence[object]) -> Hashable:
    """For one result alone, or a tuple of several."""
    return None if len(results) == 1 else (tuple, tuple(enumerate([None] * len(results))))


class Code(Protocol):
    """Where a variant's executable comes from."""

    def load(self) -> tuple[Executable, Storages]:
        """An executable that suits the storages as they have settled."""

    def planned(self) -> FuncOp: ...


class Variant:
    """`sizes` has the values of the program's named sizes."""

    def __init__(self, code: Code, convention: Convention, sizes: Sizes) -> None:
        self._origin, self.convention, self.premises = code, convention, convention.premises
        self.feeds = {
            label: leaf if isinstance(leaf, Spec | OnDevice) else None
            for label, leaf in convention.arguments.items()
            if not isinstance(leaf, Fixed)
        }
        self.is_on_device = any(isinstance(feed, OnDevice) for feed in self.feeds.values())
        self.results = [leaf for leaf in convention.results if isinstance(leaf, Spec)]
        executable, self.storages = code.load()
        self._code = self._write_run(
            list(convention.arguments.values()), convention.outline, convention.results
        )
        self._start(executable, sizes)

    def planned(self) -> FuncOp:
        """What its code was emitted from. This runs the passes again."""
        return self._origin.planned()

    def resized(self, sizes: Sizes) -> Variant | None:
        """The same code for other values of the named sizes, if it holds for them."""
        if self.binding.executable.workspace_bytes(sizes) < 0:
            return None
        variant = copy.copy(self)
        variant._start(self.binding.executable, sizes)
        return variant

    def _start(self, executable: Executable, sizes: Sizes) -> None:
        self.sizes, self.fetches = sizes, [_sized(spec, sizes) for spec in self.results]
        self.namespace: dict[str, Any] = (
            self.premises.namespace | _RUN_GLOBALS | {"fail": self._fail}
        )
        for index, spec in enumerate(self.fetches):
            self.namespace |= {f"spec{index}": spec, f"shape{index}": spec.shape}
        exec(self._code, self.namespace)
        self.run: Callable[[Sequence[Any]], Any] = self.namespace["run"]
        self._bind(executable)

    def _bind(self, executable: Executable) -> None:
        feeds = [
            OnDevice(_sized(feed.spec, self.sizes))
            if isinstance(feed, OnDevice)
            else feed and _sized(feed, self.sizes)
            for feed in self.feeds.values()
        ]
        self.binding = binding = executable.bind(feeds, self.fetches, self.sizes)
        self.namespace |= {"launch": binding.launch, "call": binding.call, "epoch": None}
        self.namespace["point_at_arrays"] = binding.point_at_arrays

    def _write_run(
        self, arguments: list[Leaf], outline: Hashable, results: Sequence[Leaf]
    ) -> CodeType:
        constant, conditions = self.premises.constant, list(self.premises.conditions)
        values = []
        for index, leaf in enumerate(arguments):
            if isinstance(leaf, Fixed):
                conditions.insert(0, f"same(a{index}, {constant(leaf.value)})")
            else:
                values.append(f"a{index}")
        fetched = iter(range(len(values), len(values) + len(self.results)))
        preparations = [
            f"{constant(s)}.refresh()" for s in self.storages.values() if isinstance(s, Borrowed)
        ]
        if self.is_on_device:
            from fluid.runtime.device_arrays import DeviceArray

            values += [f"{constant(DeviceArray)}(spec{n})" for n in range(len(self.results))]
            preparations.append("point_at_arrays(values)")
        else:
            dtypes = (constant(spec.dtype) for spec in self.results)
            values += [f"empty(shape{index}, {dtype})" for index, dtype in enumerate(dtypes)]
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
            assumed=" and ".join(self.premises.conditions) or "True",
        )
        return compile(source, "<fluid call>", "exec")

    def is_current(self) -> bool:
        """Whether the trace still describes what the Python code would do."""
        try:
            is_unchanged = self.namespace["epoch"] is EPOCH[0] or self.premises.still_hold()
            return is_unchanged and bool(self.namespace["holds_now"]())
        except (ValueError, LookupError):  # A name or closure cell was deleted.
            return False

    def prepare(self) -> None:
        """Brings the state into the layout that the code expects. The caller holds the lock."""
        if self.namespace["epoch"] is not EPOCH[0]:
            while not self.binding.executable.arrange(self.storages):
                executable, self.storages = self._origin.load()
                self._bind(executable)
            self.binding.point_at(self.storages)
            self.namespace["epoch"] = EPOCH[0]

    def _filled_in(self, text: str) -> str:
        return NAME.sub(lambda name: str(self.sizes.get(name[0], name[0])), text)

    def _fail(self, status: int, values: Sequence[Any]) -> NoReturn:
        self.binding.raise_if_device_failed(status)
        if host := self.binding.host:
            host.raise_if_ranks_failed(status)
        message, subject = self.binding.executable.checks[status - 1]
        message = re.sub(r"(?<=\[).*(?=\))", lambda bounds: self._filled_in(bounds[0]), message)
        if subject is not None:
            message = f"argument {list(self.feeds)[subject]}: {message}"
            if isinstance(found := values[subject], np.ndarray):
                message += f", but it runs from {found.min()} to {found.max()}"
        if host:
            host.raise_failed_check(message)
        raise IndexRangeError(message)
