"""What a trace assumed about Python state, as conditions to check before each call.

The traced code can reach only what it names: its globals, its closure, and attributes or items of
those, in turn. So each such binding is recorded, and the trace holds while they all do.
"""

from __future__ import annotations

import builtins
import functools
import inspect
import operator
import re
import sys
import sysconfig
import types
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fluid.array_reads import ArrayReads, overlaps
from fluid.bytecode import Mentions, all_names, mentions, package_of
from fluid.dialect.spec import Array
from fluid.parameter import Parameter
from fluid.premises import Premises
from fluid.structure import MAX_DEPTH
from fluid.tensors import Tensor
from fluid.watched import Watched, is_traced

MISSING = object()
# fluid's own code may take a setting from an array this small, as from a layer's attribute.
MAX_SETTING_BYTES = 1 << 14

_PLAIN = (bool, int, float, str, bytes, type(None), np.generic)
_FROZEN_DICT: type[Mapping[Any, Any]] = getattr(builtins, "frozendict", dict)  # From Python 3.15.
_MAPPINGS = (dict, UserDict, ChainMap, types.MappingProxyType, _FROZEN_DICT)
_CONTAINERS = (list, tuple, set, frozenset, deque, UserList, *_MAPPINGS)
# Packages may come from several environments at once, so their folders are known by name.
_INSTALLED = re.compile(
    rf"^(<frozen|{re.escape(sysconfig.get_path('stdlib'))})|/(site|dist)-packages/"
)
_REFLECTION = {"getattr", "hasattr", "vars", "__dict__", "attrgetter", "asdict"}


def same(a: Any, b: Any) -> bool:
    """Identical, or plain values (or tuples of them) that are alike in type and bits."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return isinstance(a, _PLAIN) and repr(a) == repr(b)


def _items(container: Any) -> list[Any]:
    return [*container, *(container.values() if isinstance(container, _MAPPINGS) else ())]


def holds(container: Any, items: list[Any]) -> bool:
    now = _items(container)
    return len(now) == len(items) and (
        all(map(operator.is_, now, items)) or all(map(same, now, items))
    )


def _is_structural(value: object, depth: int = 0) -> bool:
    """Layers and parameters, which code finds without naming them, as `parameters()` does."""
    if isinstance(value, _CONTAINERS) and depth < MAX_DEPTH:
        return any(_is_structural(item, depth + 1) for item in _items(value))
    return isinstance(value, Watched | Parameter) or callable(value)


def _relevant(attributes: Mapping[str, Any], names: set[str] | None) -> dict[str, Any]:
    return {
        k: v
        for k, v in attributes.items()
        if not is_traced(v) and (names is None or k in names or _is_structural(v))
    }


def _package(thing: object) -> str:
    while isinstance(thing, functools.partial):
        thing = thing.func
    return (getattr(thing, "__module__", None) or "").partition(".")[0]


class Assumptions(Premises):
    """The premises of a trace, found by following what its code can reach from `roots`."""

    def __init__(self, roots: Iterable[object]) -> None:
        super().__init__()
        self.namespace |= {"same": same, "holds": holds, "MISSING": MISSING}
        self._seen: dict[int, object] = {}
        self._mentions = Mentions()
        # What fluid's own methods read, which can only be an attribute of a module or optimizer.
        self._fluid_names: set[str] = set()
        self._reflects = False
        self._holders: list[object] = []
        self.arrays: list[Array] = []
        # These may be called with no code of the user's in between.
        self._library_calls: list[object] = []
        self._pending = list(roots)
        self._own_packages = {_package(root) for root in self._pending[:1]}
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
            # New code may name more attributes of the objects that were already found.
            for holder in self._holders:
                self._follow_attributes(holder)
        self._snapshots = [
            (h, self._attributes(h)) for h in self._holders if isinstance(h, Watched)
        ]

    def still_hold(self) -> bool:
        return all(
            holds(self._attributes(holder), _items(before)) for holder, before in self._snapshots
        )

    def hold_for_one_call(self) -> None:
        self.conditions[f"next({self.constant(iter([True]))}, False)"] = None

    def expect(self, expression: str, value: object) -> None:
        expected = self.constant(value)
        test = f"{expression} is {expected}"
        if isinstance(value, (*_PLAIN, tuple)):
            test = f"({test} or same({expression}, {expected}))"
        self.conditions[test] = None
        self._reach(value)

    def _reach(self, value: object) -> None:
        if id(value) not in self._seen and not isinstance(value, (*_PLAIN, Tensor)):
            self._pending.append(value)

    def _attributes(self, holder: object) -> dict[str, Any]:
        names = self._mentions.names | self._fluid_names
        return _relevant(vars(holder), None if self._reflects else names)

    def _is_library(self, package: str, file: str | None) -> bool:
        is_installed = file is None or _INSTALLED.search(file) is not None
        return package == "fluid" or (is_installed and package not in self._own_packages)

    def is_users(self, frame: types.FrameType) -> bool:
        """It goes by the module, since the methods of a dataclass have no file of their own."""
        package, file = package_of(frame), frame.f_globals.get("__file__")
        is_library = self._is_library(package, str(file or frame.f_code.co_filename))
        return not is_library and not package.startswith("namedtuple_")

    def _is_reflected(self, holder: object) -> bool:
        """Whether any attribute may be read. A library's objects lead on to all of its state."""
        kind = holder if isinstance(holder, type) else type(holder)
        file = getattr(sys.modules.get(kind.__module__), "__file__", None)
        is_bag = kind.__name__.endswith("Namespace") or isinstance(holder, types.ModuleType)
        is_users = kind.__module__ == "__main__" or not self._is_library(_package(kind), file)
        return self._reflects and (is_bag or is_users or isinstance(holder, Watched))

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
            file = getattr(getattr(value.func, "__code__", None), "co_filename", None)
            if inspect.isroutine(value.func) and self._is_library(_package(value), file):
                self._library_calls.append(value)
        elif isinstance(value, property):
            parts = [value.fget]
        elif isinstance(value, staticmethod | classmethod):
            parts = [value.__func__]
        elif isinstance(value, np.ndarray):
            self.arrays.append(value)
        elif isinstance(value, _CONTAINERS) and _package(type(value)) != "fluid":
            parts = _items(value)
            if not isinstance(value, tuple | frozenset):
                self.conditions[f"holds({self.constant(value)}, {self.constant(parts)})"] = None
            if type(value) not in _CONTAINERS:
                self._holders.append(value)
        elif isinstance(value, types.ModuleType):
            file = vars(value).get("__file__")
            if value.__name__.partition(".")[0] != "fluid" and not self._is_library("", file):
                self._holders.append(value)
        elif isinstance(value, Watched) or _package(type(value)) != "fluid":
            self._holders.append(value)
            if isinstance(value, Watched):
                self._own_packages.add(_package(type(value)))
                # A layer made from a function reads that function's arguments by name.
                if isinstance(signature := getattr(value, "signature", None), inspect.Signature):
                    self._fluid_names.update(signature.parameters)
        else:
            parts = [getattr(value, "__wrapped__", None)]
        for part in parts:
            self._reach(part)

    def _visit_function(self, function: types.FunctionType) -> None:
        code, scope = function.__code__, function.__globals__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        filled = {name: cell for name, cell in cells if cell != types.CellType()}
        if self._is_library(_package(function), code.co_filename):
            if _package(function) == "fluid":
                self._fluid_names |= all_names(code)
            # It may be a wrapper around the user's code.
            self._reach(getattr(function, "__wrapped__", None))
            for cell in filled.values():
                if isinstance(cell.cell_contents, types.FunctionType | types.MethodType):
                    self._reach(cell.cell_contents)
            return
        found = mentions(code)
        self._mentions.update(found)
        self._reflects |= not found.names.isdisjoint(_REFLECTION)
        variables = [
            (f"{self.constant(scope)}[{name!r}]", scope[name], name)
            for name in sorted(found.globals & scope.keys())
        ] + [
            (f"{self.constant(cell)}.cell_contents", cell.cell_contents, name)
            for name, cell in filled.items()
        ]
        for expression, value, name in variables:
            # Each trace changes its own tally, which would otherwise void every other trace.
            if name in found.consulted or type(value) not in (int, list):
                self.expect(expression, value)
        for name in found.imports:
            self._reach(sys.modules.get(name))
        self._reach(function.__defaults__)
        self._reach(tuple((function.__kwdefaults__ or {}).values()))

    def _follow_attributes(self, holder: Any) -> None:
        own = getattr(holder, "__dict__", {})
        names, reflects = self._mentions.names, self._is_reflected(holder)
        if isinstance(holder, Watched):
            names = names | self._fluid_names
            for value in self._attributes(holder).values():
                self._reach(value)
        elif reflects and type(own) is dict and not isinstance(holder, types.ModuleType):
            # An attribute that was looked for in vain may be added.
            self.conditions[f"len({self.constant(own)}) == {len(own)}"] = None
        lineage = holder.__mro__ if isinstance(holder, type) else type(holder).__mro__
        owners = {name: kind for kind in reversed(lineage[:-1]) for name in vars(kind)}
        inherited = {name: vars(kind)[name] for name, kind in owners.items()}
        for name, value in (inherited | dict(own)).items():
            is_code = name not in own or isinstance(holder, type)
            is_code = (
                is_code
                and hasattr(value, "__get__")
                and not isinstance(value, types.MemberDescriptorType)
            )
            if is_code and name != "__init__" and (name in names or name.startswith("__")):
                self._follow_method(lineage, name)
            elif is_code or name.startswith("__") or not (name in names or reflects):
                continue
            elif not isinstance(holder, Watched) or (
                name not in own and _package(owners[name]) != "fluid"
            ):
                lookup = f"getattr({self.constant(holder)}, {name!r}, MISSING)"
                self.expect(lookup, getattr(holder, name, MISSING))

    def _follow_method(self, lineage: Iterable[type], name: str) -> None:
        """`super()` reaches every definition, and a notebook may replace any of the user's."""
        for kind in lineage:
            self._reach(method := vars(kind).get(name))
            if (
                isinstance(method, types.FunctionType)
                and (name == "__call__" or not name.startswith("__"))
                and not self._is_library(_package(method), method.__code__.co_filename)
            ):
                self.expect(f"{self.constant(kind)}.{name}", method)

    def watch_arrays(self, reads: ArrayReads, borrowed: list[Array]) -> None:
        """A borrowed array is read afresh, but what Python took from one is frozen."""
        reads.lose([call for call in self._library_calls if _package(call) != "fluid"])
        for array in self.arrays:
            may_be_setting = array.nbytes <= MAX_SETTING_BYTES and not overlaps(array, borrowed)
            if may_be_setting or reads.may_include(array):
                self.conditions[
                    f"{self.constant(array)}.tobytes() == {self.constant(array.tobytes())}"
                ] = None
