"""What is to be exported, as a program for the shapes that were asked for."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fluid import compiling, ports
from fluid.compiled_model import CompiledModel
from fluid.compiled_program import Compiled
from fluid.dialect.errors import ArgumentError, TraceError
from fluid.dialect.signature import Signature, entry_function
from fluid.dialect.sizes import NAME, Dim, NeedsFixedSize, Shape, Size, parse_dim, substitute
from fluid.dialect.spec import Spec
from fluid.exporting.c_text import word
from fluid.feeds import Feeds
from fluid.importers.model import Port
from fluid.jitting import PREFIXES, Call, Jitted, positional_names
from fluid.reading import read_program
from fluid.runtime.executable import OnDevice, feed_spec
from fluid.structure import flatten, unflatten
from fluid.traced_sizes import Guards
from fluid.tracer import Program
from fluid.variant import Fixed

Examples = Sequence[Any] | Mapping[str, Any]


class Subject(NamedTuple):
    program: Program
    # What the user calls its feeds and fetches.
    inputs: Sequence[str]
    outputs: Sequence[str]


class Source(NamedTuple):
    """The inputs whose shapes can be chosen, and how to make the program for a choice."""

    inputs: Mapping[str, Port]
    make: Callable[[Mapping[str, Shape], Guards], Subject]
    # The shapes of the examples, or of the latest call.
    seen: Mapping[str, Sequence[Dim]]


def _of_call(function: Callable[..., Any], call: Call) -> Source:
    specs = {n: feed_spec(k) for n, k in call.kinds.items() if isinstance(k, Spec | OnDevice)}

    def make(shapes: Mapping[str, Shape], guards: Guards) -> Subject:
        trace = partial(call.reshaped(shapes.values()).trace, function, PREFIXES, guards)
        program, (outline, results), recording = trace()
        try:
            if recording.changes:
                following, _, rehearsal = trace()
                rehearsal.changes.undo()
                if str(following) != str(program):
                    raise TraceError(
                        "the function changes a Python value that its next call reads, "
                        "which C cannot do; keep that value in a fluid.Parameter"
                    )
        finally:
            recording.changes.undo()
        labels: dict[str, int] = {}
        flatten(unflatten(outline, itertools.count()), labels, "result")
        inputs = [label for label, kind in call.kinds.items() if not isinstance(kind, Fixed)]
        outputs = [label for label, at in labels.items() if not isinstance(results[at], Fixed)]
        return Subject(program, inputs, outputs)

    inputs = {name: Port((None,) * len(spec.shape), spec.dtype) for name, spec in specs.items()}
    return Source(inputs, make, {name: spec.shape for name, spec in specs.items()})


def _by_name(inputs: Mapping[str, Port], examples: Examples | None) -> dict[str, Any]:
    if isinstance(examples, Sequence):
        return dict(zip(inputs, ports.named(inputs, examples, {}), strict=True))
    _check_inputs(inputs, examples or {})
    return dict(examples or {})


def _check_inputs(inputs: Mapping[str, Port], given: Mapping[str, Any]) -> None:
    if unknown := [name for name in given if name not in inputs]:
        raise ArgumentError(f"there is no input {unknown[0]!r}; the inputs are {', '.join(inputs)}")


def _of_model(model: CompiledModel, examples: Examples | None) -> Source:
    given = _by_name(model.inputs, examples)
    statics = {name: given.get(name) for name, port in model.inputs.items() if port.is_static}
    if missing := [name for name, value in statics.items() if value is None]:
        raise ArgumentError(f"input {missing[0]} decides a shape, so it needs an example")
    inputs = {name: port for name, port in model.inputs.items() if name not in statics}
    # A trace would take an array for a tensor.
    statics = {name: np.asarray(value).tolist() for name, value in statics.items()}

    def function(*feeds: Any) -> Any:
        return model(**statics, **dict(zip(inputs, feeds, strict=True)))

    def make(shapes: Mapping[str, Shape], guards: Guards) -> Subject:
        feeds = {n: Spec(shapes[n], ports.widened(port.dtype)) for n, port in inputs.items()}
        program, _, _ = Call.of_feeds(feeds).trace(function, PREFIXES, guards)
        return Subject(program, list(inputs), list(model.outputs))

    shapes = {name: np.shape(given[name]) for name in inputs if name in given}
    return Source(inputs, make, _latest_shapes(model) | shapes)


def _latest_shapes(compiled: Compiled | CompiledModel) -> dict[str, Sequence[Dim]]:
    with suppress(ArgumentError):  # It has not been called.
        variant = compiled.last_run
        return {
            name: [substitute(dim, variant.sizes) for dim in feed_spec(feed).shape]
            for name, feed in variant.feeds.items()
            if feed
        }
    return {}


def _of_program(
    program: Program, examples: Examples | None, seen: Mapping[str, Sequence[Dim]]
) -> Source:
    feeds = Feeds(program)
    inputs = {name: ports.port_of(spec) for name, spec in feeds.specs.items()}

    def make(shapes: Mapping[str, Shape], guards: Guards) -> Subject:
        found = {name: spec._replace(shape=shapes[name]) for name, spec in feeds.specs.items()}
        sized = feeds.specialized(feeds.sizes(found))
        guards.confirm(Signature(entry_function(sized.module)).block.ops)
        return Subject(sized, program.feeds, program.fetches)

    shapes = {name: np.shape(x) for name, x in _by_name(inputs, examples).items()}
    return Source(inputs, make, {**seen, **shapes})


def source_of(source: object, examples: Examples | None = None) -> Source:
    if graph := compiling.model_graph(source):
        source = compiling.compile(graph)
    elif isinstance(source, str | os.PathLike):
        source = read_program(source, None)
    if isinstance(source, CompiledModel):
        return _of_model(source, examples)
    if isinstance(source, Compiled):
        return _of_program(source.program, examples, _latest_shapes(source))
    if isinstance(source, Program):
        return _of_program(source, examples, {})
    if not callable(source):
        found = type(source).__name__
        raise ArgumentError(f"expected a function, a Program or a path, not a {found}")
    if examples is not None:
        args, kwargs = ((), examples) if isinstance(examples, Mapping) else (examples, {})
        return _of_call(source, Call(positional_names(source), tuple(args), dict(kwargs)))
    if isinstance(source, Jitted) and source.latest_call:
        return _of_call(source, source.latest_call)
    raise ArgumentError(
        "the function's arguments are unknown: call it under fluid.jit first, "
        "or pass fluid.trace(function, *examples)"
    )


def _parsed(name: str, shape: object) -> Shape:
    if not isinstance(shape, tuple | list):
        raise ArgumentError(f"the shape of {name} must be a list of sizes, not {shape!r}")
    return tuple(parse_dim(str(dim)) for dim in shape)


def _note_shape(text: str) -> None:
    warnings.warn(f"{text}; give its shape to change that", stacklevel=5)


def size_name(name: str) -> str:
    """A model may call a size anything, such as p2o.DynamicDimension.0."""
    return name if NAME.fullmatch(name) else word(name)


def _with_size_names(port: Port, kept: Container[str]) -> Port:
    names = {dim: size_name(dim) for dim in port.shape or () if isinstance(dim, str)}
    renamed: dict[Any, str] = {dim: name for dim, name in names.items() if name in kept}
    return port._replace(shape=port.shape and tuple(renamed.get(d, d) for d in port.shape))


def subject_of(source: Source, shapes: Mapping[str, Any], guards: Guards) -> Subject:
    """`guards` has the largest value of each size that is to stay named."""
    _check_inputs(source.inputs, shapes)
    largest = guards.values
    inputs = {name: _with_size_names(port, largest) for name, port in source.inputs.items()}
    # What the model itself names, and has a maximum, stays named whatever was seen.
    given = {
        name: tuple(
            Size.named(own) if isinstance(own, str) and own in largest else dim
            for dim, own in itertools.zip_longest(shape, inputs[name].shape or ())
        )[: len(shape)]
        for name, shape in source.seen.items()
    }
    given |= {name: _parsed(name, shape) for name, shape in shapes.items()}
    chosen = ports.completed_shapes(inputs, given, _note_shape, largest)
    names = {n for shape in chosen.values() for d in shape if isinstance(d, Size) for n in d.names}
    if unbounded := names - largest.keys():
        raise ArgumentError(f"the size {min(unbounded)} needs a maximum")
    if unused := largest.keys() - names:
        raise ArgumentError(f"no input has the size {min(unused)}; name it in an input's shape")
    try:
        return source.make(chosen, guards)
    except NeedsFixedSize as error:
        needed = " and ".join(sorted(error.names | guards.pinned))
        raise ArgumentError(
            f"{needed} cannot be a run-time size: the program needs its value, or does not hold at "
            f"its maximum ({error})"
        ) from None
    except ArgumentError as error:
        if not names:
            raise
        raise ArgumentError(
            f"{error}. The program must hold for every {' and '.join(sorted(names))} up to the "
            "maximum: sizes that go together need one name, and some must be a multiple, such as "
            f"32*{min(names)}"
        ) from None
