"""MLIR text: parsing with source locations, verifying with readable errors, and printing."""

from __future__ import annotations

import bisect
import functools
import io
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.dialects.builtin import (
    AnyFloat,
    FileLineColLoc,
    FunctionType,
    IntAttr,
    IntegerType,
    ModuleOp,
    StringAttr,
    UnknownLoc,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.lexer import Span

from fluid.dialect.attributes import value_spec
from fluid.dialect.collector import collector_paused
from fluid.dialect.errors import ArgumentError, ProgramError
from fluid.dialect.kernel import KERNEL
from fluid.dialect.limits import MAX_IMPLIED_ELEMENTS, MAX_OPS, graph_bytes, limited
from fluid.dialect.operation import fluid_dialect
from fluid.dialect.signature import Signature, set_name

MAX_NESTING = 64
MAX_INTEGER_BITS = 1024
# What the aliases inside an alias may add to it. Each could otherwise double the one before.
MAX_ALIAS_GROWTH = 1 << 16
_ALIASES = re.compile(r"[#!][\w$.-]+")
_RESULTS = re.compile(r"%[\w$.:-]+\s*=")
_TOKENS = re.compile(r'//.*|"(?:\\["nt\\]|\\[0-9A-Fa-f]{2}|[^"\\\n\v\f])*"|->|[][(){}<>"]')


def context() -> Context:
    ctx = Context()
    stock = get_all_dialects()
    for name in ("builtin", "func", "arith", "math"):
        ctx.register_dialect(name, stock[name])
    for dialect in (fluid_dialect(), KERNEL):
        ctx.load_dialect(dialect)
    return ctx


@functools.lru_cache(maxsize=4096)
def source_location(file: str, line: int, column: int) -> FileLineColLoc:
    return FileLineColLoc(StringAttr(file), IntAttr(line), IntAttr(column))


def place(op: Operation | None) -> str:
    """`file:line:col` of an op, or of the nearest op around it that has one."""
    while op is not None:
        if isinstance(at := op.location, FileLineColLoc):
            return f"{at.filename.data}:{at.line.data}:{at.column.data}"
        op = op.parent_op()
    return "<unknown>"


@contextmanager
def blaming(op: Operation) -> Iterator[None]:
    """Reports what is wrong with an op as an error at its source location."""
    try:
        yield
    except (ArgumentError, ProgramError, DiagnosticException) as error:
        if isinstance(error, ProgramError) and ": error: " in str(error):
            raise
        raise ProgramError(f"{place(op)}: error: {str(error).splitlines()[0]}") from None


class _Element(Parser._TensorLiteralElement):
    """xDSL prints NaN and infinity in `dense<...>` as bits, but reads those back as a number."""

    def to_type(self, parser: Any, type: Any) -> Any:
        if isinstance(self.value, int) and isinstance(type, AnyFloat) and "0x" in self.span.text:
            return type.unpack(self.value.to_bytes(type.compile_time_size, "little"), 1)[0]
        return super().to_type(parser, type)


class _LocatingParser(Parser):
    def __init__(self, text: str, name: str, first_line: int) -> None:
        self.file, self.first_line = name, first_line
        # xDSL's own `Span.get_location` rescans the text on each call.
        self.line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self.text, self.elements = text, 0
        # The text of each alias, with those that it uses written out.
        self.expansions: dict[str, str] = {}

    def check_tokens(self, text: str, at: int | None = None) -> None:
        depth = 0
        for token in _TOKENS.finditer(text):
            position = token.start() if at is None else at
            # xDSL's lexer takes exponential time to give up on a malformed string.
            if token[0] == '"':
                raise self.error(position, "this string is not closed, or has a bad escape")
            depth += (token[0] in "[({<") - (token[0] in "])}>")
            if depth > MAX_NESTING:
                raise self.error(position, f"nesting is over the limit of {MAX_NESTING}")

    def start(self) -> ModuleOp:
        if excess := next(islice(_RESULTS.finditer(self.text), MAX_OPS, None), None):
            raise self.error(excess.start(), f"the ops are over the limit of {MAX_OPS:,}")
        self.check_tokens(self.text)
        if not re.sub(r"//.*", "", self.text).strip():
            raise self.error(0, "expected a func.func, but found no program")
        super().__init__(context(), self.text, self.file)
        try:
            return self.parse_module()
        except (ParseError, ProgramError):
            raise
        except Exception as error:
            # xDSL lets its attributes' constructors fail in many ways on bad text.
            raise self.error(self.pos, str(error) or "cannot read this") from None

    def locate(self, position: int) -> tuple[int, int]:
        line = bisect.bisect_right(self.line_starts, position) - 1
        return line + self.first_line, position - self.line_starts[line] + 1

    def error(self, position: int, message: str) -> ProgramError:
        line, column = self.locate(position)
        shown = self.text[position - min(column - 1, 80) :][:160].partition("\n")[0]
        caret = " " * min(column - 1, 80) + "^"
        return ProgramError(f"{self.file}:{line}:{column}: error: {message}\n{shown}\n{caret}")

    def parse_operation(self) -> Operation:
        start = self.pos
        op = super().parse_operation()
        if isinstance(op.location, UnknownLoc):
            op.location = source_location(self.file, *self.locate(start))
        if self.forward_ssa_references:
            raise self.error(start, f"%{min(self.forward_ssa_references)} is not defined here")
        if any(x.owner is op for x in op.operands):
            raise self.error(start, f"{op.name} reads its own result")
        return op

    def _parse_alias_def(self) -> None:
        start, name = self.pos, self._current_token.text
        super()._parse_alias_def()  # type: ignore[no-untyped-call]
        own = self.text[start + len(name) : self.pos]
        growth = sum(len(self.expansions.get(other, "")) for other in _ALIASES.findall(own))
        limited(growth, MAX_ALIAS_GROWTH, f"characters of aliases in {name}")
        if growth:
            own = _ALIASES.sub(lambda other: self.expansions.get(other[0], other[0]), own)
            self.check_tokens(own, start)
        self.expansions[name] = own

    def _parse_optional_integer_or_float_type(self) -> Any:
        """xDSL computes two to the power of a width."""
        if isinstance(type := super()._parse_optional_integer_or_float_type(), IntegerType):
            limited(type.bitwidth, MAX_INTEGER_BITS, "bits of an integer")
        return type

    def _parse_dense_literal_type(self) -> Any:
        """xDSL writes out every element of a splat."""
        type = super()._parse_dense_literal_type()
        self.elements += abs(math.prod(type.get_shape()))
        if self.elements > MAX_IMPLIED_ELEMENTS + len(self.text):
            raise ArgumentError(
                f"splats are over the limit of {MAX_IMPLIED_ELEMENTS:,} elements; "
                "use fluid.fill_constant"
            )
        return type

    def _parse_tensor_literal_element(self) -> _Element:
        element = super()._parse_tensor_literal_element()
        return _Element(element.is_negative, element.value, element.span)

    def _register_ssa_definition(self, name: str, values: Sequence[SSAValue], span: Span) -> None:
        super()._register_ssa_definition(name, values, span)
        if len(values) == 1 and values[0].name_hint:
            set_name(values[0], name)


@collector_paused()
def parse(text: str, name: str = "<text>", first_line: int = 1) -> ModuleOp:
    """Parses and verifies. Every failure is a ProgramError that opens with `file:line:col`."""
    parser = _LocatingParser(text, name, first_line)
    try:
        module = parser.start()
    except ParseError as error:
        # Some of xDSL's messages are only the tail of a sentence: " in block definition".
        message = f"unexpected text{error.msg}" if error.msg.startswith(" ") else error.msg
        raise parser.error(error.span.start, message) from None
    if isinstance(module.location, UnknownLoc):
        module.location = source_location(name, first_line, 1)
    verify(module)
    return module


def decode(file: BinaryIO, name: str) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(graph_bytes(file)), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise ProgramError(f"{name}: error: the file is not UTF-8 text ({error})") from None
    except ArgumentError as error:
        raise ProgramError(f"{name}: error: {error}") from None


def read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return decode(file, str(path))
    except OSError as error:
        raise ProgramError(f"{path}: error: {error.strerror}") from None


def verify(module: ModuleOp) -> None:
    for op in module.walk(region_first=True):
        with blaming(op):
            # xDSL's verifier for func.return reads this before the function's own has run.
            function = op.parent_op()
            if isinstance(function, FuncOp) and not isinstance(
                function.properties.get("function_type"), FunctionType
            ):
                raise ArgumentError("the function around this op has no function_type")
            op.verify(verify_nested_ops=False)
            if isinstance(op, FuncOp) and op.body.blocks:
                if len(op.body.blocks) > 1:
                    raise ArgumentError("a function has one block: there is no control flow")
                for argument in op.args:
                    value_spec(argument)
                Signature(op)


class _Printer(Printer):
    def print_ssa_value(self, value: SSAValue) -> str:
        # Names keep their numeric suffixes, so the ones that xDSL adds could collide with them.
        if value not in self._ssa_values and (hint := value.name_hint):
            name = hint
            while name in self.ssa_names:
                self.ssa_names[hint] += 1
                name = f"{hint}_{self.ssa_names[hint]}"
            self._ssa_values[value], self.ssa_names[name] = name, 0
        return super().print_ssa_value(value)


def to_text(op: Operation, generic: bool = False, locations: bool = False) -> str:
    text = io.StringIO()
    _Printer(text, print_generic_format=generic, print_debuginfo=locations).print_op(op)
    return text.getvalue() + "\n"
