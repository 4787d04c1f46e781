"""Which arrays had their elements read by Python while a function was traced.

An array that fluid borrows is read afresh on each call, but a number that NumPy took from it is
frozen in the trace. NumPy has no hook for that, so the user's code is followed as a debugger would,
with a shadow of its stack. An array counts as read once an instruction takes it, unless that only
moves, measures or views it, or hands it to the trace or to more code that is followed.
"""

from __future__ import annotations

import gc
import inspect
import re
import sys
import traceback
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from fluid import shadows
from fluid.bytecode import Step, package_of, steps
from fluid.dialect.spec import Array
from fluid.shadows import ANY_SLICE, UNKNOWN, MadeOf, OneOf, SomeView, alternatives
from fluid.tensors import Tensor
from fluid.tracer import Trace
from fluid.watched import Watched

# Following is slow. Past this many instructions and objects, every array counts as read.
MAX_WORK = 1_000_000

_BORROW = Trace.borrow.__code__
_THREADS = ("threading", "concurrent", "multiprocessing")
# What `breakpoint()` starts.
_DEBUGGERS = ("bdb", "pdb")
_NOTHING_INSIDE = (Tensor, type, types.ModuleType, types.FunctionType, types.CodeType)
_COLLECTIONS = (OneOf, MadeOf, list, tuple, dict)
_MEASURES = (len, isinstance, hasattr, type, id, super)
_SCOPES = (globals, locals, vars)
_REGROUPS = (zip, enumerate, reversed, iter, list, tuple)

# The frame of a class's body does not show its closure.
_CLASS_CLOSURE_LOADS = ("LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_VARIABLE = re.compile(r"(STORE_FAST_)?LOAD_(FAST.*|GLOBAL|NAME|.*DEREF)")
_MOVE = re.compile(
    r"LOAD_(?!ATTR|METHOD|SUPER|SPECIAL).*|(STORE|DELETE)_(FAST.*|GLOBAL|NAME|DEREF)|POP_(TOP|ITER)"
    r"|POP_JUMP.*NONE|JUMP_(FOR|BACK)WARD|END_FOR|RETURN_.*|PUSH_NULL|KW_NAMES|PRECALL|RESUME|NOP"
    r"|NOT_TAKEN|IMPORT_FROM"
)
_TEST = re.compile(r".*JUMP.*_IF_.*|TO_BOOL|UNARY_NOT")
_GROWTH = re.compile(r"(LIST|SET|MAP|DICT)_(APPEND|ADD|EXTEND|UPDATE|MERGE)")
_GATHERING = re.compile(r"BUILD_(TUPLE|LIST|MAP|CONST_KEY_MAP)|LIST_TO_TUPLE")


class ArrayReads:
    """`is_followed` says whether a frame runs the user's code."""

    def __init__(self, is_followed: Callable[[types.FrameType], bool]) -> None:
        self._is_followed = is_followed
        self._is_complete, self._work = False, 0
        self._read: dict[int, Array] = {}
        self._scopes: dict[int, tuple[object, bool]] = {}
        self._lost: dict[int, object] = {}

    def following(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Calls it. A debugger keeps its place, and every array then counts as read."""
        if sys.gettrace():
            return function(*args, **kwargs)
        # Python 3.12 reports instructions only if some frame has asked for them beforehand.
        sys._getframe().f_trace_opcodes = True
        sys.settrace(hook := self._enter)
        try:
            return function(*args, **kwargs)
        finally:
            if sys.gettrace() is hook:
                self._is_complete = True
                sys.settrace(None)

    def may_include(self, array: Array) -> bool:
        return not self._is_complete or overlaps(array, self._read.values())

    def spend(self, work: int) -> bool:
        """Gives up, and is false, once there has been too much."""
        self._work += work
        if self._work > MAX_WORK:
            self.give_up()
        return self._work <= MAX_WORK

    def give_up(self) -> None:
        """Every array then counts as read, and the frames are as a debugger expects them."""
        sys.settrace(None)
        for frame, _ in traceback.walk_stack(sys._getframe()):
            frame.f_trace, frame.f_trace_lines, frame.f_trace_opcodes = None, True, False

    def _enter(self, frame: types.FrameType, event: str, _: object) -> Any:
        """Python calls this for every frame, most of which are fluid's own."""
        if frame.f_code is _BORROW and (caller := _caller(frame)):
            caller.handed.append(frame.f_locals["array"])
        if (scope := id(frame.f_globals)) not in self._scopes:
            self._scopes[scope] = frame.f_globals, self._is_followed(frame)
            if package_of(frame) in _DEBUGGERS:
                self.give_up()
        if not self._scopes[scope][1]:
            direct = frame.f_back and frame.f_back.f_trace
            return direct.enter_library(frame) if type(direct) is _Follower else None
        if caller := _caller(frame):
            for argument in frame.f_locals.values():
                caller.handed += [argument, *_arguments_in(argument)]
        # A generator comes back with the follower that it had.
        follower = frame.f_trace
        if not isinstance(follower, _Follower) or follower.reads is not self:
            follower = _Follower(self, frame)
        frame.f_trace, frame.f_trace_lines, frame.f_trace_opcodes = follower, False, True
        # As in `_Follower.__call__`.
        _ = frame.f_locals
        return follower

    def read(self, found: Iterable[object]) -> None:
        self._read |= {id(each): each for each in found if isinstance(each, np.ndarray)}

    def lose(self, shadow: object) -> None:
        """Counts every array inside it as read."""
        self.read(self.inside(shadow, lambda _: True, self._lost))

    def inside(
        self, shadow: object, enters: Callable[[object], bool], seen: dict[int, object]
    ) -> Iterator[Array]:
        pending: list[Any] = [shadow]
        while pending and self.spend(1):
            # `isinstance` would run a proxy's code.
            kind = type(each := pending.pop())
            if id(each) in seen or issubclass(kind, _NOTHING_INSIDE):
                continue
            seen[id(each)] = each
            if not enters(each):
                continue
            if issubclass(kind, np.ndarray):
                yield each
            else:
                pending += each.parts if kind in (OneOf, MadeOf) else gc.get_referents(each)


def overlaps(array: Array, others: Iterable[object]) -> bool:
    return any(isinstance(x, np.ndarray) and np.may_share_memory(array, x) for x in others)


def _caller(frame: types.FrameType) -> _Follower | None:
    """Of the user's code that called this frame, directly or through fluid."""
    caller = frame.f_back
    while caller and package_of(caller) == "fluid":
        caller = caller.f_back
    return caller.f_trace if caller and isinstance(caller.f_trace, _Follower) else None


def _arguments_in(value: object) -> Iterable[object]:
    """What it holds, if it may be `*args` or `**kwargs`."""
    return value if type(value) is tuple else value.values() if type(value) is dict else ()


class _Follower:
    """Follows one frame. It takes in each instruction once that has run."""

    def __init__(self, reads: ArrayReads, frame: types.FrameType) -> None:
        self.reads, self._steps = reads, steps(frame.f_code)
        self._stack: list[Any] = []
        self._step: Step | None = None
        # What the instruction handed to the trace or to followed code, and what such code returned.
        self.handed: list[object] = []
        self.returned: list[object] = []
        self._called_fluid = False

    def __call__(self, frame: types.FrameType, event: str, value: object) -> _Follower:
        try:
            self._note(frame, event, value)
        except Exception:
            # Looking at the user's objects may raise, and that must not reach the user's code.
            self.reads.give_up()
        # Before 3.13, Python now writes the copy of the variables that was last taken back to the
        # frame. An old copy would undo what another thread has assigned to a closure meanwhile.
        if frame.f_code.co_freevars or frame.f_code.co_cellvars:
            _ = frame.f_locals
        return self

    def _note(self, frame: types.FrameType, event: str, value: object) -> None:
        if event == "opcode" and self.reads.spend(1):
            # A long instruction may be reported once for each of its prefixes.
            if (step := self._steps[frame.f_lasti]) is not self._step:
                self._advance(frame, step)
        elif event == "exception" and self._step and self._step.name != "FOR_ITER":
            self.reads.lose(MadeOf(*self._stack))
            self._step = None
        elif event == "return":
            # fluid may pass a bare array on to NumPy, as `Sequential` does to its next layer.
            is_direct = frame.f_back and package_of(frame.f_back) != "fluid"
            if (caller := _caller(frame)) and (is_direct or not isinstance(value, np.ndarray)):
                caller.returned.append(value)
            else:
                self.reads.lose(value)

    def enter_library(self, frame: types.FrameType) -> Any:
        if (package := package_of(frame)) in _THREADS:
            # Other threads cannot be followed.
            self.reads.give_up()
        if package != "fluid":
            return None
        self._called_fluid, frame.f_trace_lines = True, False
        return self._await_result

    def _await_result(self, frame: types.FrameType, event: str, value: object) -> None:
        """fluid may give back one of the user's modules."""
        if event == "return" and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            self.returned.append(value)

    def _advance(self, frame: types.FrameType, following: Step) -> None:
        if self._step:
            self._take_in(frame, self._step, following.depth)
        self._resize(following.depth)
        for value in self.returned:
            self.reads.lose(value)
        self._step, self.handed, self.returned, self._called_fluid = following, [], [], False

    def _resize(self, depth: int) -> None:
        self._stack[depth:] = [UNKNOWN] * (depth - len(self._stack))

    def _take_in(self, frame: types.FrameType, step: Step, depth: int) -> None:
        stack, name, argument = self._stack, step.name, step.argument
        if name in _CLASS_CLOSURE_LOADS:
            self.reads.give_up()
        elif _VARIABLE.fullmatch(name):
            names = argument if isinstance(argument, tuple) else [argument]
            names = names[name.startswith("STORE") :]
            scope = frame.f_globals if name == "LOAD_GLOBAL" else frame.f_locals
            self._resize(depth - len(names))
            stack += [
                scope.get(n, frame.f_globals.get(n, frame.f_builtins.get(n, UNKNOWN)))
                for n in names
            ]
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            stack.append(argument)
        elif name == "COPY":
            stack.append(stack[-argument])
        elif name == "SWAP":
            stack[-1], stack[-argument] = stack[-argument], stack[-1]
        elif name == "FOR_ITER":
            stack.append(MadeOf(*stack[-2:]))
        elif _TEST.fullmatch(name):
            self.reads.read(alternatives(stack[-1]))
        elif _GROWTH.fullmatch(name):
            if name.endswith(("EXTEND", "UPDATE")):
                self.reads.read(alternatives(stack[-1]))
            stack[depth - argument] = MadeOf(stack[depth - argument], *stack[depth:])
        elif name in ("STORE_ATTR", "STORE_SUBSCR"):
            self.reads.lose(stack[depth])
            self.reads.read(stack[depth:])
        elif name == "UNPACK_SEQUENCE":
            within = self.reads.inside(stack[-1], lambda x: not isinstance(x, Watched), {})
            self.reads.read(
                [x for x in within if type(x) is SomeView or x.shape[:1] == (argument,)]
            )
            stack[-1:] = [MadeOf(stack[-1])] * argument
        elif not _MOVE.fullmatch(name):
            first = depth - 1 if name.startswith("BUILD") else max(min(len(stack), depth) - 1, 0)
            result = self._result(step, stack[first:])
            if self.returned and not name.startswith("CALL"):
                result, self.returned = OneOf(result, *self.returned), []
            stack[first:] = [*[UNKNOWN] * (depth - first - 1), result]

    def _result(self, step: Step, operands: list[Any]) -> object:
        name = step.name
        if name in ("LOAD_ATTR", "LOAD_METHOD"):
            return shadows.attribute(operands[0], step.argument, self._lose)
        if name in ("BINARY_SUBSCR", "BINARY_SLICE"):
            self._lose(MadeOf(*operands[1:]))
            key = operands[1] if name == "BINARY_SUBSCR" else ANY_SLICE
            return shadows.item(operands[0], key, self._lose)
        if name == "BUILD_TUPLE":
            return tuple(operands)
        if _GATHERING.fullmatch(name):
            return MadeOf(*operands)
        if name in ("MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE"):
            return operands[-1]
        if name == "GET_ITER":
            return self._regrouped(operands)
        if name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX"):
            return self._called(operands, is_unpacked=name == "CALL_FUNCTION_EX")
        if name == "CONTAINS_OP" and isinstance(operands[1], dict):
            operands = operands[:1]
        if name not in ("IS_OP", "LOAD_SUPER_ATTR"):
            self._lose(MadeOf(*operands))
        return ANY_SLICE if name == "BUILD_SLICE" else UNKNOWN

    def _called(self, operands: list[Any], is_unpacked: bool) -> object:
        # The callee shares the first two slots with a null, or with its first argument.
        callee, *arguments = operands[operands[0] is UNKNOWN :]
        if is_unpacked:
            self.reads.read(each for argument in arguments for each in alternatives(argument))
        elif arguments and operands[1] is UNKNOWN:
            del arguments[0]
        if not isinstance(callee, types.BuiltinFunctionType | type):
            returned, self.returned = self.returned, []
            # A function that is defined in followed code is followed too, even if not yet.
            if not isinstance(callee, types.CodeType):
                self._lose(MadeOf(*operands))
            return OneOf(UNKNOWN, *returned)
        owner, method = getattr(callee, "__self__", None), callee.__name__
        if callee in _SCOPES and not arguments:
            self.reads.give_up()
        if not is_unpacked:
            if callee in _MEASURES:
                return UNKNOWN
            if callee in _REGROUPS:
                return self._regrouped(arguments)
            if callee is getattr:
                return OneOf(
                    shadows.attribute(arguments[0], arguments[1], self._lose), *arguments[2:]
                )
            if isinstance(owner, dict) and method == "get":
                return OneOf(shadows.item(owner, arguments[0], self._lose), *arguments[1:])
            if isinstance(owner, dict) and method in ("items", "keys", "values"):
                return MadeOf(owner)
        if isinstance(owner, np.ndarray) and method in shadows.VIEW_METHODS:
            self._lose(MadeOf(*arguments))
            return shadows.rearranged(owner, self._lose)
        # `sorted` and `sum` keep or read what they also hand to other code.
        (self._lose if isinstance(callee, type) else self.reads.lose)(MadeOf(*operands))
        return UNKNOWN

    def _regrouped(self, iterables: list[Any]) -> MadeOf:
        self.reads.read(each for iterable in iterables for each in alternatives(iterable))
        return MadeOf(*iterables)

    def _lose(self, shadow: object) -> None:
        """Counts the arrays inside it as read, but for those that the instruction handed on."""
        if not self.handed and not self._called_fluid:
            self.reads.lose(shadow)
            return
        handed = set(map(id, self.handed))

        def was_handed(x: object) -> bool:
            return overlaps(x, self.handed) if isinstance(x, np.ndarray) else id(x) in handed

        def enters(x: object) -> bool:
            # fluid looks for arrays in its arguments, and leaves a module's to the module's code.
            is_seen = not self._called_fluid or isinstance(x, (np.ndarray, *_COLLECTIONS))
            return is_seen and not any(map(was_handed, alternatives(x)))

        self.reads.read(self.reads.inside(shadow, enters, {}))
