"""What a trace assumed about Python state, as conditions to check before each call.

The traced code can reach only what it names: its globals, its closure, and attributes or items of
those, in turn. So each such binding is recorded, and the trace holds while they all do.
"""

from __future__ import annotations

import dis
import functools
import operator
import sysconfig
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from fluid.dialect.spec import Array
from fluid.tensors import Tensor
from fluid.watched import Watched

MISSING = object()
# A larger array is compared only if NumPy is known to have computed something from some array.
MAX_COMPARED_BYTES = 1 << 14

_PLAIN = (bool, int, float, str, bytes, type(None), np.generic)
_CONTAINERS = (list, tuple, dict, set, frozenset)
_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_REFLECTION = {"getattr", "vars", "__dict__", "attrgetter", "asdict"}


def same(a: object, b: object) -> bool:
    """Identical, or plain values that are alike in type and bits."""
    return a is b or (type(a) is type(b) and isinstance(a, _PLAIN) and repr(a) == repr(b))


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def holds(container: Any, items: list[Any]) -> bool:
    now = _items(container)
    return len(now) == len(items) and (
        all(map(operator.is_, now, items)) or all(map(same, now, items))
    )


def _relevant(attributes: Mapping[str, Any], names: set[str] | None) -> dict[str, Any]:
    structural = (Watched, Tensor, types.FunctionType, functools.partial, *_CONTAINERS)
    return {
        k: v
        for k, v in attributes.items()
        if names is None or k in names or isinstance(v, structural)
    }


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _package(thing: object) -> str:
    return (getattr(thing, "__module__", None) or "").partition(".")[0]


class Assumptions:
    """`conditions` are Python expressions over `namespace`, to check on every call.

    `still_hold` covers modules and optimizers, and needs checking only after one has changed.
    """

    def __init__(self, roots: Iterable[object], borrowed: list[Array]) -> None:
        self.namespace: dict[str, Any] = {"same": same, "holds": holds, "MISSING": MISSING}
        self.conditions: dict[str, None] = {}
        self._seen: dict[int, object] = {}
        self._names: set[str] = set()
        self._reflects = False
        self._holders: list[object] = []
        self._arrays: list[Array] = []
        self._pending = list(roots)
        self._own_packages = {_package(root) for root in self._pending[:1]}
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
            # New code may name more attributes of the objects that were already found.
            for holder in self._holders:
                self._follow_attributes(holder)
        self._watch_arrays(borrowed)
        self._snapshots = [
            (h, self._attributes(h)) for h in self._holders if isinstance(h, Watched)
        ]

    def still_hold(self) -> bool:
        return all(
            holds(self._attributes(holder), _items(before)) for holder, before in self._snapshots
        )

    def constant(self, value: object) -> str:
        self.namespace[name := f"c{id(value):x}"] = value
        return name

    def expect(self, expression: str, value: object) -> None:
        name = self.constant(value)
        test = f"{expression} is {name}"
        self.conditions[
            f"({test} or same({expression}, {name}))" if isinstance(value, _PLAIN) else test
        ] = None
        self._reach(value)

    def _reach(self, value: object) -> None:
        if id(value) not in self._seen and not isinstance(value, (*_PLAIN, Tensor)):
            self._pending.append(value)

    def _attributes(self, holder: object) -> dict[str, Any]:
        return _relevant(vars(holder), None if self._reflects else self._names)

    def _is_library(self, thing: object, file: str | None) -> bool:
        is_installed = file is None or file.startswith((*_LIBRARY_FOLDERS, "<frozen"))
        return _package(thing) == "fluid" or (
            is_installed and _package(thing) not in self._own_packages
        )

    def _visit(self, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        parts: Iterable[object] = ()
        if isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.MethodType):
            parts = value.__func__, value.__self__
        elif isinstance(value, functools.partial):
            parts = value.func, value.args, value.keywords
        elif isinstance(value, property):
            parts = [value.fget]
        elif isinstance(value, staticmethod | classmethod):
            parts = [value.__func__]
        elif isinstance(value, np.ndarray):
            self._arrays.append(value)
        elif isinstance(value, _CONTAINERS) and _package(type(value)) != "fluid":
            parts = _items(value)
            if not isinstance(value, tuple | frozenset):
                self.conditions[f"holds({self.constant(value)}, {self.constant(parts)})"] = None
        elif isinstance(value, types.ModuleType):
            file = vars(value).get("__file__")
            if value.__name__.partition(".")[0] != "fluid" and not self._is_library(None, file):
                self._holders.append(value)
        elif isinstance(value, Watched) or _package(type(value)) != "fluid":
            self._holders.append(value)
            if isinstance(value, Watched):
                self._own_packages.add(_package(type(value)))
        else:
            parts = [getattr(value, "__wrapped__", None)]
        for part in parts:
            self._reach(part)

    def _visit_function(self, function: types.FunctionType) -> None:
        codes = list(_codes(function.__code__))
        names = {name for code in codes for name in code.co_names}
        if _package(function) == "fluid":
            self._names |= names
        if self._is_library(function, function.__code__.co_filename):
            self._reach(getattr(function, "__wrapped__", None))
            return
        self._names |= names
        self._reflects |= not names.isdisjoint(_REFLECTION)
        instructions = (each for code in codes for each in dis.get_instructions(code))
        for name in {each.argval for each in instructions if each.opname == "LOAD_GLOBAL"}:
            if name in function.__globals__:
                self.expect(
                    f"{self.constant(function.__globals__)}[{name!r}]", function.__globals__[name]
                )
        for cell in function.__closure__ or ():
            if cell != types.CellType():
                self.expect(f"{self.constant(cell)}.cell_contents", cell.cell_contents)
        self._reach(function.__defaults__)
        self._reach(tuple((function.__kwdefaults__ or {}).values()))

    def _follow_attributes(self, holder: Any) -> None:
        own = getattr(holder, "__dict__", {})
        if isinstance(holder, Watched):
            for value in self._attributes(holder).values():
                self._reach(value)
        lineage = holder.__mro__ if isinstance(holder, type) else type(holder).__mro__
        inherited = {k: v for kind in reversed(lineage[:-1]) for k, v in vars(kind).items()}
        for name, value in (inherited | dict(own)).items():
            is_code = name not in own or isinstance(holder, type)
            is_code = (
                is_code
                and hasattr(value, "__get__")
                and not isinstance(value, types.MemberDescriptorType)
            )
            if is_code and name != "__init__" and (name in self._names or name.startswith("__")):
                self._reach(value)
            elif is_code or name.startswith("__") or not (name in self._names or self._reflects):
                continue
            elif not isinstance(holder, Watched) or name not in own:
                lookup = f"getattr({self.constant(holder)}, {name!r}, MISSING)"
                self.expect(lookup, getattr(holder, name, MISSING))

    def _watch_arrays(self, borrowed: list[Array]) -> None:
        """A borrowed array is read afresh, but what NumPy computed from one is frozen."""

        def overlaps(array: Array, others: list[Array]) -> bool:
            return any(np.may_share_memory(array, other) for other in others)

        any_derived = not all(overlaps(array, self._arrays) for array in borrowed if array.size)
        for array in self._arrays:
            if any_derived or (
                array.nbytes <= MAX_COMPARED_BYTES and not overlaps(array, borrowed)
            ):
                self.conditions[
                    f"{self.constant(array)}.tobytes() == {self.constant(array.tobytes())}"
                ] = None
