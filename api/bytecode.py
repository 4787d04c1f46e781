"""What a function's bytecode says about the names that it uses, and about its stack."""

from __future__ import annotations

import dis
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

_VARIABLE_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_BOOKKEEPING = ("EXTENDED_ARG", "PRECALL", "PUSH_NULL", "NOP")
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")


@dataclass
class Mentions:
    # Attributes and globals, whether read or written.
    names: set[str] = field(default_factory=set)
    globals: set[str] = field(default_factory=set)
    # The globals and closure names that are read for more than a tally.
    consulted: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)

    def update(self, other: Mentions) -> None:
        for kind, found in vars(self).items():
            found |= getattr(other, kind)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def all_names(code: CodeType) -> set[str]:
    return {name for each in _codes(code) for name in each.co_names}


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_tally(name: str, after: Sequence[dis.Instruction]) -> bool:
    """`log.append(...)` and `count += 1` read a variable only to add to it."""
    if after[0].opname in _ATTRIBUTE_LOADS:
        return bool(after[0].argval == "append")
    is_constant = after[0].opname in ("LOAD_CONST", "LOAD_SMALL_INT")
    return is_constant and after[1].argrepr == "+=" and after[2].argval == name


@functools.lru_cache(maxsize=1024)
def mentions(code: CodeType) -> Mentions:
    """Covers the functions and comprehensions inside `code` too."""
    found = Mentions(all_names(code))
    for each in _codes(code):
        listed = [step for step in dis.get_instructions(each) if step.opname not in _BOOKKEEPING]
        for index, step in enumerate(listed):
            name, after = step.argval, [*listed[index + 1 : index + 4], step, step]
            if step.opname == "IMPORT_NAME":
                found.imports.add(name)
            if step.opname in _VARIABLE_LOADS and not _is_tally(name, after):
                found.consulted.add(name)
            if step.opname == "LOAD_GLOBAL":
                found.globals.add(name)
    return found


@dataclass(frozen=True, eq=False)
class Step:
    """An instruction, and the depth of the stack before it."""

    name: str
    argument: Any
    depth: int


def _stack_effect(instruction: dis.Instruction, jump: bool) -> int:
    # Python 3.11 books a call's arguments to PRECALL, which leaves them where they are. Before
    # 3.13, nothing is booked for the value that starts a generator.
    count = instruction.arg or 0
    corrected = {"PRECALL": 0, "CALL": -count - 1, "RETURN_GENERATOR": 1}
    if instruction.opname in corrected:
        return corrected[instruction.opname]
    return dis.stack_effect(instruction.opcode, instruction.arg, jump=jump)


@functools.lru_cache(maxsize=1024)
def steps(code: CodeType) -> dict[int, Step]:
    """By offset. A prefix stands for the instruction that it extends."""
    bytecode = dis.Bytecode(code)
    listed = list(bytecode)
    positions = {each.offset: index for index, each in enumerate(listed)}
    handlers = vars(bytecode)["exception_entries"]
    pending = [(positions[each.target], each.depth + 1 + each.lasti) for each in handlers]
    pending.append((0, 0))
    depths: dict[int, int] = {}
    while pending:
        index, depth = pending.pop()
        if index in depths:
            continue
        depths[index], each = depth, listed[index]
        if each.opcode in dis.hasjrel:
            pending.append((positions[each.argval], depth + _stack_effect(each, jump=True)))
        if not each.opname.startswith(_ENDS):
            pending.append((index + 1, depth + _stack_effect(each, jump=False)))
    found: dict[int, Step] = {}
    for index in sorted(depths, reverse=True):
        each = listed[index]
        # From Python 3.14 on, indexing is one of the binary operators.
        name = (
            "BINARY_SUBSCR" if (each.opname, each.argrepr) == ("BINARY_OP", "[]") else each.opname
        )
        is_prefix = name == "EXTENDED_ARG"
        step = Step(name, each.argval, depths[index])
        found[each.offset] = found[listed[index + 1].offset] if is_prefix else step
    return found
