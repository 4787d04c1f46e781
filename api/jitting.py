"""`fluid.trace` and `fluid.jit`."""

from __future__ import annotations

import copy
import functools
import inspect
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, overload

import numpy as np

from fluid.array_reads import ArrayReads
from fluid.arrays import as_feed
from fluid.assumptions import Assumptions
from fluid.dialect.collector import collector_paused
from fluid.dialect.errors import ArgumentError, TraceError
from fluid.dialect.estimates import EXACT_RANKING
from fluid.dialect.sizes import Shape
from fluid.dialect.spec import F64, Spec
from fluid.family import Traced
from fluid.naming import Shapes
from fluid.native_function import NativeFunction
from fluid.options import Options
from fluid.parameter import Parameter
from fluid.recorder import RECORDER
from fluid.runtime.dlpack import is_on_device
from fluid.runtime.executable import OnDevice
from fluid.runtime.storage import Borrowed
from fluid.structure import flatten, unflatten
from fluid.tape import Node
from fluid.tensors import Tensor, tensor
from fluid.traced_sizes import Guards, pin
from fluid.tracer import Program, Trace
from fluid.variant import Convention, Fixed, Leaf, Variant
from fluid.watched import is_traced

PREFIXES = ("feed_", "fetch_", "t_")


def positional_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _result(label: str, value: object) -> Node | Fixed:
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return tensor(value).node
    parts = value if isinstance(value, list | tuple | set) else ()
    named = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    if isinstance(value, Iterator) or any(map(is_traced, (*parts, *named.values()))):
        raise TraceError(
            f"{label}: cannot return tensors inside a {type(value).__name__}; "
            "use tuples, named tuples, lists and dicts"
        )
    # A size that is returned is part of the trace.
    pin([value, *parts, *named.values()])
    return Fixed(value)


def _spec(kind: Leaf) -> Spec | None:
    return kind.spec if isinstance(kind, OnDevice) else kind if isinstance(kind, Spec) else None


def _identity(kind: Leaf) -> object:
    if not isinstance(kind, Fixed):
        return kind
    is_plain = isinstance(kind.value, bool | int | str | bytes)
    return (type(kind.value), kind.value) if is_plain else id(kind.value)


class Call:
    """A call's arguments, as leaves that are ready for the launcher."""

    def __init__(
        self, names: list[str], args: tuple[Any, ...], kwargs: dict[str, Any], for_gpu: bool = False
    ) -> None:
        leaves: dict[str, Any] = {}
        labels = [*names[: len(args)], *map(str, range(len(names), len(args)))]
        self.args = tuple(
            flatten(value, leaves, label) for value, label in zip(args, labels, strict=True)
        )
        self.kwargs = tuple(
            (name, flatten(value, leaves, f"{name}=" if name in labels else name))
            for name, value in kwargs.items()
        )
        self.kinds: dict[str, Leaf] = {}
        self.values: list[Any] = []
        for label, value in leaves.items():
            kind: Leaf = float if type(value) is float else Fixed(value)
            is_array = hasattr(type(value), "__array__") or is_on_device(value)
            if is_array and not isinstance(value, Parameter | np.str_):
                # Not `about`, which would add microseconds to each call with nested arguments.
                try:
                    value, kind = as_feed(value, for_gpu)
                except ArgumentError as error:
                    raise ArgumentError(f"argument {label}: {error}") from None
            self.kinds[label] = kind
            self.values.append(value)

    @staticmethod
    def of_feeds(feeds: Mapping[str, Leaf]) -> Call:
        """One to trace, with these arguments by position."""
        call = Call([], (), {})
        call.args, call.kinds = (None,) * len(feeds), dict(feeds)
        return call

    @property
    def key(self) -> tuple[Any, ...]:
        return self.args, self.kwargs, *map(_identity, self.kinds.values())

    @property
    def shapes(self) -> Shapes:
        return tuple(spec.fixed_shape for spec in map(_spec, self.kinds.values()) if spec)

    def reshaped(self, shapes: Iterable[Shape]) -> Call:
        call, remaining = copy.copy(self), iter(shapes)

        def reshape(kind: Leaf) -> Leaf:
            if (spec := _spec(kind)) is None:
                return kind
            spec = Spec(next(remaining), spec.dtype)
            return OnDevice(spec) if isinstance(kind, OnDevice) else spec

        call.kinds = {label: reshape(kind) for label, kind in self.kinds.items()}
        return call

    def trace(
        self, function: Callable[..., Any], prefixes: Sequence[str], guards: Guards
    ) -> tuple[Program, tuple[Hashable, list[Leaf]], Trace]:
        """The program, what the function returned, and the trace that was made."""
        recording = Trace(guards)
        token = RECORDER.set(recording)
        ranking = EXACT_RANKING.set(guards.cheapest if guards.keeps_bits else None)
        try:
            inputs = iter([self._stand_in(recording, *item) for item in self.kinds.items()])
            args = [unflatten(outline, inputs) for outline in self.args]
            kwargs = {name: unflatten(outline, inputs) for name, outline in self.kwargs}
            outputs: dict[str, Any] = {}
            with collector_paused():
                outline = flatten(function(*args, **kwargs), outputs, "result")
            results = [_result(*output) for output in outputs.items()]
            guards.confirm(recording.block.ops)
        except Exception:
            recording.changes.undo()
            raise
        finally:
            RECORDER.reset(token)
            EXACT_RANKING.reset(ranking)
        program = recording.finish([r for r in results if not isinstance(r, Fixed)], prefixes)
        return (
            program,
            (outline, [r if isinstance(r, Fixed) else r.spec for r in results]),
            recording,
        )

    @staticmethod
    def _stand_in(recording: Trace, label: str, kind: Leaf) -> object:
        if isinstance(kind, Fixed):
            return kind.value
        stand_in = Tensor(recording.feed(_spec(kind) or Spec((), F64), label))
        stand_in.is_weak = kind is float
        return stand_in


def trace(
    function: Callable[..., Any],
    *examples: Any,
    feed_prefix: str = PREFIXES[0],
    fetch_prefix: str = PREFIXES[1],
    tmp_prefix: str = PREFIXES[2],
) -> Program:
    """Records what `function` does with arguments like `examples`. It changes no state."""
    call = Call(positional_names(function), examples, {})
    program, _, recording = call.trace(
        function, (feed_prefix, fetch_prefix, tmp_prefix), Guards({})
    )
    recording.changes.undo()
    return program


def traced(function: Callable[..., Any], call: Call, guards: Guards) -> Traced:
    roots = [function, *(kind.value for kind in call.kinds.values() if isinstance(kind, Fixed))]
    in_reach = Assumptions(roots)
    reads = ArrayReads(in_reach.is_users)
    followed = functools.partial(reads.following, function) if in_reach.arrays else function
    program, results, recording = call.trace(followed, PREFIXES, guards)
    repeats = True
    if recording.left_tensors or recording.changes:
        # What the function left behind may matter to its next call, so that is rehearsed.
        # Keeping an activation is harmless. Reading it again is not, and raises.
        next_program, _, rehearsal = call.trace(function, PREFIXES, guards)
        rehearsal.changes.undo()
        repeats = not recording.changes or str(next_program) == str(program)
    forward_pass = object()
    for key, (owner, *_) in recording.captured.items():
        if isinstance(owner, Parameter) and key not in recording.assigned:
            owner.forward_pass = forward_pass
    borrowed = [s.array for s in program.persistables.values() if isinstance(s, Borrowed)]
    assumptions = Assumptions([*roots, *recording.participants.values()])
    assumptions.watch_arrays(reads, borrowed)
    if not repeats:
        assumptions.hold_for_one_call()
    return Traced(program, Convention(call.kinds, *results, assumptions))


class Jitted(NativeFunction):
    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        if not callable(function):
            raise ArgumentError(
                f"jit needs a function or a module, not a {type(function).__name__}"
            )
        functools.update_wrapper(self, function, updated=())
        super().__init__(options)
        self._function, self._names = function, positional_names(function)
        # Without its arrays, which are the caller's to free.
        self.latest_call: Call | None = None

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def _dispatch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if RECORDER.get():
            return self._function(*args, **kwargs)
        call = Call(self._names, args, kwargs, self.options.target.is_gpu)
        is_flat = not kwargs and not any(call.args)
        result = self._call_variant(call.key, call.values, lambda: self._variant(call), is_flat)
        call.values, self.latest_call = [], call
        return result

    def _variant(self, call: Call) -> Variant:
        family = self._family(call.reshaped((0,) * len(shape) for shape in call.shapes).key)
        return family.variant(
            call.shapes,
            lambda pattern, guards: traced(self._function, call.reshaped(pattern.shapes), guards),
        )


@overload
def jit(
    fn: Callable[..., Any],
    target: str = ...,
    threads: int | None = ...,
    precision: str = ...,
    passes: Sequence[str] | None = ...,
) -> Jitted: ...
@overload
def jit(
    *,
    target: str = ...,
    threads: int | None = ...,
    precision: str = ...,
    passes: Sequence[str] | None = ...,
) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(
    fn: Callable[..., Any] | None = None,
    target: str = "cpu",
    threads: int | None = None,
    precision: str = "f32",
    passes: Sequence[str] | None = None,
) -> Jitted | Callable[[Callable[..., Any]], Jitted]:
    """Traces and compiles `fn` on its first call. It takes and returns NumPy arrays.

    `passes` picks from, and orders, `fluid.OPTIONAL_PASSES`.
    """
    options = Options.checked(target, threads, precision, passes)
    return functools.partial(Jitted, options=options) if fn is None else Jitted(fn, options)
