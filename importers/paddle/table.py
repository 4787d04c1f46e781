"""The table from Paddle's ops to functions of the dialect's, and how a node fills their parameters.

One function serves an op's old spelling, in a ProgramDesc, and its new one, in PIR. A parameter
takes the first of these that the node has:

- in PIR, the operand at its position, unless it is keyword-only;
- an input or attribute under one of the other names that the table gives it;
- the attribute of its own name, or the input of that name with a capital.

Its annotation says what to make of that. So `Shape` gets numbers, whether the file has them as an
attribute, a tensor or a list of tensors.
"""

from __future__ import annotations

import inspect
import re
import types
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from fluid.dialect.definition import Function, Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.sizes import Dim, Shape, Size, fixed
from fluid.dialect.spec import F32, DType, Spec
from fluid.importers.model import Scope
from fluid.importers.operations.folding import Folding, folding
from fluid.importers.paddle.graph import ELEMENTS, Node, Variable, dtype_of

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
# A number, or a tensor of one element that is known only when the model runs.
Scalar: TypeAlias = Value | float
# A number that may be a run-time size.
Amount: TypeAlias = Dim | float

_USUAL_RESULTS = ("Out", "Y", "Output", "Result")
# Inputs that change nothing, or only which random numbers are drawn.
_IDLE_INPUTS = ("Seed",)
# An old op has many attributes that only tune a kernel, and no more will be added. These are the
# ones that change its meaning. For PIR, which still grows, it is the harmless ones that are listed.
_MEANINGFUL = re.compile(
    r"fuse_(?!alpha|beta|brelu_threshold).*|fused_.*|padding_weights|enable_int8|use_addto"
)
_HARMLESS = re.compile(
    r"op_.*|struct_name|place|dst_place_type|infer_flags|(fix_)?seed|is_test|sparse|sorted|stable"
    r"|persistable|stop_gradient|origin_id|chunk_id|input_size|hidden_size|num|output_size|epsilon"
)


class Tensors(NamedTuple):
    """The names of the variables in one of a node's inputs."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class Context:
    """What an op may need besides its operands and attributes."""

    scope: Scope
    node: Node
    sources: Mapping[str, Any]
    variables: Mapping[str, Variable]
    values: dict[str, Folding]

    def known(self, elements: Any, dtype: DType) -> Value:
        return Folding.known(self.scope, elements, dtype)

    def random_state(self) -> Value:
        return Folding.unknown(self.scope, self.scope.random_state())

    def variable(self, parameter: str) -> str:
        """The name of the variable that fills a parameter."""
        name: str = self.sources[parameter].names[0]
        return name

    def assign(self, parameter: str, value: Value) -> None:
        self.values[name := self.variable(parameter)] = folding(value)
        self.scope.assign(name, self.values[name].recorded)

    def result_dtype(self) -> DType:
        """The type that the file declares for the node's only result."""
        ((name,),) = self.node.outputs.values()
        return np.dtype(_dtype(self.variables[name].element))


def _numbers(source: Any) -> tuple[Any, ...]:
    if isinstance(source, list):
        return tuple(number for tensor in source for number in tensor.dims())
    return source if isinstance(source, tuple) else (source,)


def _number(source: Any) -> Any:
    (number,) = _numbers(source)
    return fixed(number) if isinstance(number, Size) else number


def _shape(source: Any) -> Shape:
    return tuple(n if isinstance(n, Size) else int(n) for n in _numbers(source))


def _scalar(source: Any) -> Any:
    if isinstance(source, list) and (source[0].elements is None or source[0].has_sizes):
        return source[0].reshape(())
    return _number(source)


def _dtype(source: int | str) -> DType | None:
    """None for Paddle's "undefined". Half precision is computed in f32."""
    if source == -1 or str(source).lower().startswith("undefined"):
        return None
    element = ELEMENTS.get(source, str(source)) if isinstance(source, int) else source
    if (dtype := dtype_of(element)) is None:
        raise ArgumentError(f"fluid has no {element} elements")
    return F32 if dtype == np.float16 else dtype


# What needs the elements of a tensor to be known while the model is traced.
_FROM_ELEMENTS: dict[Any, Callable[[Any], Any]] = {
    Shape: _shape,
    Amount: lambda source: _numbers(source)[0],
    Ints: lambda source: tuple(map(fixed, _shape(source))),
    Floats: lambda source: tuple(_number(n) for n in _numbers(source)),
    int: lambda source: int(_number(source)),
    float: _number,
    bool: lambda source: bool(_number(source)),
}
_FROM_ANYTHING: dict[Any, Callable[[Any], Any]] = {
    Value: lambda tensors: tensors[0],
    list[Value]: list,
    Spec: lambda tensors: tensors[0].spec,
    Scalar: _scalar,
    DType: _dtype,
}
_READERS = _FROM_ELEMENTS | _FROM_ANYTHING


class Parameter(NamedTuple):
    name: str
    # Without `| None`.
    annotation: Any
    position: int | None
    spellings: tuple[str, ...]
    is_required: bool

    @property
    def decides_shape(self) -> bool:
        return self.annotation in _FROM_ELEMENTS

    def slot(self, node: Node) -> str | int | None:
        """The input or the attribute that fills it."""
        if self.position in node.inputs:
            return self.position
        return next((s for s in self.spellings if s in node.inputs or s in node.attributes), None)

    def objection(self, source: Any) -> str | None:
        is_choice = typing.get_origin(self.annotation) is Literal
        if is_choice and source not in typing.get_args(self.annotation):
            return f"with {self.name} = {source!r}"
        return None

    def read(self, source: Any, values: Mapping[str, Value]) -> Any:
        source = [values[n] for n in source.names] if isinstance(source, Tensors) else source
        return _READERS[self.annotation](source) if self.annotation in _READERS else source


def _without_none(annotation: Any) -> Any:
    options = typing.get_args(annotation)
    if types.NoneType not in options:
        return annotation
    return typing.Union[tuple(each for each in options if each is not types.NoneType)]  # noqa: UP007


@dataclass(frozen=True, eq=False)
class Converter:
    function: Callable[..., Any]
    # The old names of the results that the function gives, at their positions in PIR.
    results: tuple[str, ...]
    spellings: Mapping[str, str]

    @cached_property
    def parameters(self) -> list[Parameter]:
        annotations, found = typing.get_type_hints(self.function), []
        for position, each in enumerate(inspect.signature(self.function).parameters.values()):
            others = self.spellings.get(each.name, "").split()
            found.append(
                Parameter(
                    each.name,
                    _without_none(annotations[each.name]),
                    None if each.kind is each.KEYWORD_ONLY else position,
                    (*others, each.name, each.name.capitalize()),
                    each.default is each.empty and annotations[each.name] is not Context,
                )
            )
        return found

    def sources(self, node: Node) -> dict[str, Any]:
        """For each parameter that the node fills, `Tensors` or an attribute's value."""
        slots = {parameter.name: parameter.slot(node) for parameter in self.parameters}
        return {
            name: Tensors(node.inputs[slot]) if slot in node.inputs else node.attributes[str(slot)]
            for name, slot in slots.items()
            if slot is not None
        }

    def outputs(self, node: Node) -> list[tuple[str, ...]]:
        """The variables that each of the function's results goes to."""
        usual = next((name for name in _USUAL_RESULTS if name in node.outputs), "Out")
        return [
            node.outputs.get(name) or node.outputs.get(position, ())
            for position, name in enumerate(self.results or [usual])
            if name != "_"
        ]

    def objections(self, node: Node, is_pir: bool) -> Iterator[str]:
        """What the node asks for that the function would not do."""
        sources = self.sources(node)
        read: set[object] = {*_IDLE_INPUTS}
        for parameter in self.parameters:
            read |= {parameter.position, *parameter.spellings}
            if parameter.name in sources:
                yield from filter(None, [parameter.objection(sources[parameter.name])])
            elif parameter.is_required:
                yield f"without {parameter.name}"
        yield from (f"with the input {slot}" for slot in node.inputs if slot not in read)
        for name, value in node.attributes.items():
            matters = not _HARMLESS.fullmatch(name) if is_pir else _MEANINGFUL.fullmatch(name)
            if value and matters and name not in read:
                yield f"with {name} = {value!r}"

    def apply(self, context: Context) -> Sequence[Sequence[Value]]:
        """A list of tensors for each of `outputs`."""
        arguments = {p.name: context for p in self.parameters if p.annotation is Context}
        for parameter in self.parameters:
            if parameter.name in context.sources:
                source = context.sources[parameter.name]
                arguments[parameter.name] = parameter.read(source, context.values)
        made = self.function(**arguments)
        results = made if isinstance(made, tuple) else [made]
        return [each if isinstance(each, list) else [each] for each in results]


OLD: dict[str, Converter] = {}
NEW: dict[str, Converter] = {}


def converts(
    old: str, new: str | None = None, /, *, results: str = "", **spellings: str
) -> Callable[[Function], Function]:
    """Enters a function under its ops' names, which are the same in PIR unless `new` is given.

    Each string lists names with spaces between. `spellings` has other names for a parameter, in
    order of precedence. In `results`, `_` is one that the function does not give.
    """

    def enter(function: Function) -> Function:
        converter = Converter(function, tuple(results.split()), spellings)
        OLD.update(dict.fromkeys(old.split(), converter))
        NEW.update(dict.fromkeys((old if new is None else new).split(), converter))
        return function

    return enter


def converter_for(kind: str, is_pir: bool) -> Converter | None:
    """In PIR, a final underscore marks the form that works in place."""
    return NEW.get(kind) or NEW.get(kind.removesuffix("_")) if is_pir else OLD.get(kind)
