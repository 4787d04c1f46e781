"""A kernel's loops and index maps as text.

over [32, 64, 16] reduce [2] reads([16, 0, 1], [0, 1, 64] + 128) writes([64, 1, 0])
"""

from __future__ import annotations

from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from fluid.dialect.access import Access, Panels
from fluid.dialect.indexing import Indexing
from fluid.dialect.sizes import Dim, Shape, Size, fixed, parse_dim

_LISTS = ("sections", "reach", "nested")


def _text(dim: Dim) -> str:
    return f'"{dim}"' if isinstance(dim, Size) else str(dim)


def _listed(dims: Shape) -> str:
    return f"[{', '.join(map(_text, dims))}]"


def _access_text(access: Access) -> str:
    optional = (
        f" + {_text(access.offset)}" if access.offset else "",
        f" panels {_listed(access.panels)}" if access.panels else "",
        *(f" {name} {_listed(numbers)}" for name in _LISTS if (numbers := getattr(access, name))),
    )
    return f"{_listed(access.strides)}{''.join(optional)}"


def indexing_text(indexing: Indexing) -> str:
    domain, reduced, *_ = indexing
    reduce = f" reduce {list(reduced)}" if reduced else ""
    reads, writes = (
        ", ".join(map(_access_text, part)) for part in (indexing.reads, indexing.writes)
    )
    return f"over {_listed(domain)}{reduce} reads({reads}) writes({writes})"


def parse_indexing(parser: AttrParser) -> Indexing:
    def dim() -> Dim:
        text = parser.parse_optional_str_literal()
        return parser.parse_integer() if text is None else parse_dim(text)

    def dims() -> Shape:
        return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, dim))

    def optional(keyword: str) -> Shape:
        return dims() if parser.parse_optional_keyword(keyword) else ()

    def numbers(keyword: str) -> tuple[int, ...]:
        return tuple(map(fixed, optional(keyword)))

    def access() -> Access:
        strides = dims()
        offset = dim() if parser.parse_optional_punctuation("+") else 0
        if len(listed := optional("panels")) not in (0, 3):
            parser.raise_error("expected panels [loop, width, stride]")
        panels = Panels(fixed(listed[0]), *listed[1:]) if listed else None
        return Access(
            strides, offset, panels, numbers("sections"), optional("reach"), optional("nested")
        )

    def accesses(keyword: str) -> tuple[Access, ...]:
        parser.parse_keyword(keyword)
        return tuple(parser.parse_comma_separated_list(parser.Delimiter.PAREN, access))

    parser.parse_keyword("over")
    return Indexing(dims(), numbers("reduce"), accesses("reads"), accesses("writes"))


@irdl_attr_definition
class IndexingAttr(Data[Indexing]):
    name = "kernel.indexing"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Indexing:
        with parser.in_angle_brackets():
            return parse_indexing(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{indexing_text(self.data)}>")
