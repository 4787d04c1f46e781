"""What a function's bytecode says about the names that it uses."""

from __future__ import annotations

import dis
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType

import numpy as np

_VARIABLE_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_BOOKKEEPING = ("EXTENDED_ARG", "PRECALL", "PUSH_NULL", "NOP")
# Attributes of an array that read none of its elements.
_METADATA = {"shape", "dtype", "ndim", "size"}
_LAYOUT = {*_METADATA, "T", "mT", "reshape", "transpose", "swapaxes"}
_NUMPY = {"np", "numpy"}
_NUMBER_BUILTINS = {"float", "int", "bool", "sum", "min", "max", "any", "all"}


@dataclass
class Mentions:
    # Attributes and globals, whether read or written.
    names: set[str] = field(default_factory=set)
    globals: set[str] = field(default_factory=set)
    # The globals and closure names that are read for more than a tally.
    consulted: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    # Names that are handed to NumPy, or whose methods are called; and names that are indexed, each
    # with its number of indices.
    computed: set[str] = field(default_factory=set)
    indexed: set[tuple[str, int]] = field(default_factory=set)
    # Names that are read for more than their shape, type or length.
    used: set[str] = field(default_factory=set)

    def update(self, other: Mentions) -> None:
        for kind, found in vars(self).items():
            found |= getattr(other, kind)

    def examines(self, name: str, rank: int) -> bool:
        """Whether Python takes numbers out of an array that goes by this name."""
        return name in self.computed or (name, rank) in self.indexed


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def all_names(code: CodeType) -> set[str]:
    return {name for each in _codes(code) for name in each.co_names}


def _is_tally(name: str, after: Sequence[dis.Instruction]) -> bool:
    """`log.append(...)` and `count += 1` read a variable only to add to it."""
    if after[0].opname in _ATTRIBUTE_LOADS:
        return bool(after[0].argval == "append")
    is_constant = after[0].opname in ("LOAD_CONST", "LOAD_SMALL_INT")
    return is_constant and after[1].argrepr == "+=" and after[2].argval == name


def _indices(after: Sequence[dis.Instruction]) -> int:
    """How many plain indices follow, as in `a[0]` or `a[i, j]`."""
    for index, each in enumerate(after):
        if each.opname == "BINARY_SUBSCR" or each.argrepr == "[]":
            key = after[index - 1]
            if index and key.opname == "BUILD_TUPLE":
                return int(key.argval)
            return len(key.argval) if isinstance(key.argval, tuple) else int(index == 1)
        # From Python 3.14 on, a slice can be a constant.
        loaded = each.argval if isinstance(each.argval, tuple) else [each.argval]
        if not each.opname.startswith(("LOAD_", "BUILD_TUPLE")) or slice in map(type, loaded):
            break
    return 0


def _is_numpy_call(before: Sequence[dis.Instruction]) -> bool:
    """Whether the instructions end by loading `np.something`, or a builtin such as `float`."""
    # A ufunc takes tensors too, and otherwise gives an array, which the trace then sees.
    if before and isinstance(vars(np).get(str(before[-1].argval)), np.ufunc):
        return False
    for index, each in enumerate(reversed(before)):
        if each.opname not in _ATTRIBUTE_LOADS:
            known = _NUMPY if index else _NUMBER_BUILTINS
            return each.opname in _VARIABLE_LOADS and each.argval in known
    return False


@functools.lru_cache(maxsize=1024)
def mentions(code: CodeType) -> Mentions:
    """Covers the functions and comprehensions inside `code` too."""
    found = Mentions(all_names(code))
    for each in _codes(code):
        listed = [step for step in dis.get_instructions(each) if step.opname not in _BOOKKEEPING]
        root = 0
        for index, step in enumerate(listed):
            name, after = step.argval, [*listed[index + 1 : index + 8], step, step]
            # Where the chain `a.b.c` that this instruction belongs to began.
            root = root if step.opname in _ATTRIBUTE_LOADS else index
            if step.opname == "IMPORT_NAME":
                found.imports.add(name)
            if step.opname not in (*_VARIABLE_LOADS, *_ATTRIBUTE_LOADS):
                continue
            if step.opname in _VARIABLE_LOADS and not _is_tally(name, after):
                found.consulted.add(name)
            if step.opname == "LOAD_GLOBAL":
                found.globals.add(name)
            if after[0].opname in _ATTRIBUTE_LOADS:
                is_computed = after[0].argval not in _LAYOUT
                is_measured = after[0].argval in _METADATA
            else:
                is_computed = _is_numpy_call(listed[max(root - 4, 0) : root])
                is_measured = listed[root - 1].argval == "len"
            if not is_measured:
                found.used.add(name)
            if is_computed:
                found.computed.add(name)
            if count := _indices(after):
                found.indexed.add((name, count))
    return found
