"""Definitions as xDSL operations: `%y = fluid.mul(%x, %w) {x_num_col_dims = 1 : i64} : type`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute, Dialect, Operation, SSAValue
from xdsl.irdl import traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

import fluid.dialect.ops  # noqa: F401 - registers the definitions
from fluid.dialect.attributes import READERS, tensor_type, to_attribute, value_spec
from fluid.dialect.base import BaseOp
from fluid.dialect.conditions import assuming
from fluid.dialect.definition import DEFINITIONS, Definition, Settings, Value
from fluid.dialect.errors import ArgumentError, about
from fluid.dialect.sizes import Size

# What passes may note on an op, besides attributes that carry a dialect's prefix.
_NOTES = ("inplace", "origin")


def parse_operand(parser: Parser) -> SSAValue:
    """An operand without its type, so it must be defined already."""
    operand = parser.parse_unresolved_operand()
    defined = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(defined):
        parser.raise_error(f"{operand.span.text} is not defined here", operand.span)
    return defined[operand.index]


def parse_result_types(parser: Parser) -> list[Attribute]:
    parser.parse_punctuation(":")
    return list(parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type))


def print_result_types(printer: Printer, op: Operation) -> None:
    printer.print_string(" : ")
    printer.print_list(op.result_types, printer.print_attribute)


def _reader(setting: inspect.Parameter) -> Callable[[Attribute], Any]:
    kind = setting.annotation
    if reader := READERS.get(kind if isinstance(kind, str) else inspect.formatannotation(kind)):
        return reader
    raise ArgumentError(f"its definition must annotate it with one of {', '.join(READERS)}")


class FluidOp(BaseOp):
    definition: ClassVar[Definition]
    traits = traits_def(Pure())

    def __post_init__(self) -> None:
        # Text may give settings in either dictionary.
        for name in [name for name in self.attributes if name in self.definition.settings]:
            self.properties[name] = self.attributes.pop(name)

    @functools.cached_property
    def given_settings(self) -> Settings:
        declared = self.definition.settings
        misplaced = [name for name in self.attributes if "." not in name and name not in _NOTES]
        settings = {}
        for name in [*self.properties, *misplaced]:
            if name not in declared:
                known = f"it has {', '.join(declared)}" if declared else "it has none"
                raise ArgumentError(f"{self.definition.name}: unknown property {name!r}; {known}")
            with about(f"{self.definition.name}: {name}"):
                settings[name] = _reader(declared[name])(self.properties[name])
        return settings

    @property
    def settings(self) -> Settings:
        return {**self.definition.defaults, **self.given_settings}

    def verify_(self) -> None:
        try:
            operands = [value_spec(x) for x in self.operands]
            expected = self.definition.infer(operands, self.given_settings)
            found = tuple(map(value_spec, self.results))
        except ArgumentError as error:
            raise VerifyException(str(error)) from None
        if self.regions or self.successors:
            raise VerifyException(f"{self.definition.name}: takes no regions or successors")
        if found != expected:
            gives, says = (", ".join(map(str, specs)) or "nothing" for specs in (expected, found))
            raise VerifyException(f"{self.definition.name}: gives {gives}, but is typed as {says}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, lambda: parse_operand(parser)
        )
        attributes = parser.parse_optional_attr_dict()
        return cls.create(
            operands=operands, attributes=attributes, result_types=parse_result_types(parser)
        )

    def print(self, printer: Printer) -> None:
        printer.print_operands(self.operands)
        printer.print_op_attributes(self.properties | self.attributes)
        print_result_types(printer, self)


@functools.cache
def operation_class(definition: Definition) -> type[FluidOp]:
    members = {"name": repr(definition), "definition": definition}
    return type(definition.name, (FluidOp,), members | {"__doc__": definition.rule.__doc__})


def fluid_dialect() -> Dialect:
    return Dialect("fluid", [operation_class(op) for op in DEFINITIONS.values()], [])


def create(
    op: Definition, operands: Sequence[SSAValue], settings: Settings, location: LocationAttr | None
) -> FluidOp:
    specs = op.infer([value_spec(x) for x in operands], settings)
    created = operation_class(op).create(
        operands=operands,
        result_types=[tensor_type(spec) for spec in specs],
        properties={name: to_attribute(value) for name, value in settings.items()},
        location=location,
    )
    created.given_settings = settings
    return created


def conditions_of(ops: Iterable[Operation]) -> list[Size]:
    """What must not be negative, for the ops to mean at some sizes what they mean for all."""
    with assuming() as conditions:
        for op in ops:
            if isinstance(op, FluidOp):
                op.definition.infer([value_spec(x) for x in op.operands], op.given_settings)
    return list(conditions)


def producer(value: SSAValue) -> Definition | None:
    return value.owner.definition if isinstance(value.owner, FluidOp) else None


class Builder:
    """Inserts the ops that are applied to its values before `anchor`, at its source location."""

    def __init__(self, anchor: Operation) -> None:
        self.anchor = anchor
        self.created: list[FluidOp] = []

    def __call__(self, value: SSAValue) -> Built:
        return Built(value, self)

    def apply(
        self, op: Definition, operands: Sequence[Built], settings: Settings
    ) -> tuple[Built, ...]:
        created = create(op, [x.ssa for x in operands], settings, self.anchor.location)
        assert self.anchor.parent is not None
        self.anchor.parent.insert_op_before(created, self.anchor)
        self.created.append(created)
        return tuple(map(self, created.results))


class Built(Value):
    """An SSA value to which definitions can be applied."""

    def __init__(self, ssa: SSAValue, builder: Builder) -> None:
        self.spec, self.ssa, self.builder = value_spec(ssa), ssa, builder

    def apply(
        self, op: Definition, operands: Sequence[Built], settings: Settings
    ) -> tuple[Value, ...]:
        return self.builder.apply(op, operands, settings)


def ssa(value: Value) -> SSAValue:
    assert isinstance(value, Built)
    return value.ssa
