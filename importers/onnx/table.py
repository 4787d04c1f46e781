"""The table of ONNX ops. A converter's signature says what it takes.

Positional parameters are the op's inputs, and keyword-only ones its attributes. Where an old opset
has an attribute in place of an input, it goes to the parameter of that name. An annotation says how
the argument is read, and a `Literal` lists the only values that are supported.
"""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from fluid.dialect.definition import Function, Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.spec import DType
from fluid.importers.model import Scope
from fluid.importers.onnx.stored import WORKING_DTYPES
from fluid.importers.operations.folding import Folding

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]

# These ask for a precision that is met anyway, or concern only types that are refused. A seed
# belongs to one particular generator; `fluid.seed` seeds fluid's.
_IGNORED = {"stash_type", "softmax_precision", "saturate", "round_mode", "seed"}
# Planning has read these.
_PLANNED = {"to", "dtype", "then_branch", "else_branch"}

# Given a node's attributes, it says why they cannot be supported, if they cannot.
Guard: TypeAlias = Callable[[Mapping[str, Any]], str | None]


class Statistic(NamedTuple):
    """A running statistic, and the name of its buffer if training may update it."""

    value: Value
    buffer: str | None


@dataclass(frozen=True)
class Node:
    """What a converter gets as its keyword `node`."""

    scope: Scope
    # The opset that last changed this op.
    version: int
    # The file's element type for each output.
    dtypes: Sequence[DType | None]

    @property
    def dtype(self) -> DType:
        assert self.dtypes[0] is not None
        return self.dtypes[0]

    def known(self, elements: Any) -> Folding:
        """A value of the first output's type."""
        return Folding.known(self.scope, elements, WORKING_DTYPES[self.dtype])

    def random_state(self) -> Value:
        return Folding.unknown(self.scope, self.scope.random_state())


def _only(items: Sequence[Any]) -> Any:
    if len(items) != 1:
        raise ArgumentError(f"expected one number, but found {list(items)}")
    return items[0]


# Inputs with these annotations are static: their elements must be known while tracing.
STATIC_READERS: dict[str, Callable[[Folding], Any]] = {
    "Shape": Folding.dims,
    "Dim": lambda x: _only(x.dims()),
    "Number": lambda x: _only(x.dims()),
    "Ints": lambda x: tuple(x.array().ravel().tolist()),
    "Floats": lambda x: tuple(x.array().ravel().tolist()),
    "int": lambda x: int(_only(x.array().ravel().tolist())),
}


class Converter:
    def __init__(
        self, function: Callable[..., Any], outputs: int | None, guard: Guard | None
    ) -> None:
        self.function, self.outputs, self.guard = function, outputs, guard
        self.parameters = inspect.signature(function).parameters
        self.inputs = [p for p in self.parameters.values() if p.kind is not p.KEYWORD_ONLY]
        self.choices = {
            name: typing.get_args(hint)
            for name, hint in typing.get_type_hints(function).items()
            if typing.get_origin(hint) is Literal
        }

    def kind(self, index: int) -> str:
        """The annotation of an input."""
        annotation: str = self.inputs[min(index, len(self.inputs) - 1)].annotation
        return annotation.removesuffix(" | None")

    def objections(
        self, inputs: int, outputs: int, attributes: Mapping[str, Any], defaults: Mapping[str, Any]
    ) -> Iterator[str]:
        """What a node has that this converter cannot take."""
        if inputs > len(self.inputs) and all(p.kind != p.VAR_POSITIONAL for p in self.inputs):
            yield f"{inputs} inputs"
        if outputs > (self.outputs or outputs):
            yield f"{outputs} outputs"
        for name, value in attributes.items():
            if name in self.choices:
                is_supported = value in self.choices[name]
            else:
                is_supported = name in {*self.parameters, *_IGNORED, *_PLANNED}
            if not is_supported and (name not in defaults or value != defaults[name]):
                yield f"{name}={value!r}"
        if self.guard and (objection := self.guard(attributes)):
            yield objection


CONVERTERS: dict[str, Converter] = {}


def converts(
    *names: str, outputs: int | None = 1, guard: Guard | None = None
) -> Callable[[Function], Function]:
    """Decorates a converter that gives up to this many `outputs`, or any number for None.

    Each is a value or known elements. It is cast to the type that ONNX infers for it.
    """

    def register(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(names, Converter(function, outputs, guard)))
        return function

    return register
