"""Indented source text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from fluid.dialect.sizes import NAME, Dim, Size, product

SIZE_PREFIX = "size_"


class Tile(NamedTuple):
    """A step of a loop: how many points the code is written for, and how many of those exist."""

    size: int
    real: int | str


class Writer:
    def __init__(self, depth: int = 0) -> None:
        self.lines: list[str] = []
        self.depth = depth

    def __call__(self, line: str) -> None:
        self.lines.append("    " * self.depth + line if line else "")

    def __str__(self) -> str:
        return "\n".join(self.lines)

    @contextmanager
    def block(self, opening: str = "", closing: str = "") -> Iterator[None]:
        self(f"{opening} {{".lstrip())
        self.depth += 1
        yield
        self.depth -= 1
        self("}" + closing)

    def mentions(self, name: str, since: int) -> bool:
        return name in identifiers("\n".join(self.lines[since:]))

    @contextmanager
    def declaring(self, name: str, declaration: str) -> Iterator[None]:
        """The declaration stays only if what is written meanwhile mentions `name`."""
        self(declaration)
        after = len(self.lines)
        yield
        if not self.mentions(name, after):
            del self.lines[after - 1]

    @contextmanager
    def loop(
        self,
        index: str,
        start: int | str,
        end: int | str,
        step: int = 1,
        unroll: bool = False,
        type: str = "int64_t",
    ) -> Iterator[None]:
        advance = f"{index}++" if step == 1 else f"{index} += {step}"
        opening = f"for ({type} {index} = {start}; {index} < {end}; {advance})"
        with self.block("UNROLL " * unroll + opening):
            yield

    def tiles(
        self, index: str, start: int | str, end: int | str, step: int, extent: Dim, edge: int = 0
    ) -> Iterator[Tile]:
        """Opens a loop over whole steps, then a block for what `extent` leaves over.

        `start` and, unless it is `extent`, `end` are multiples of `step`. If what is left over is
        known only at run time, it is taken in steps of `edge`.
        """
        left = extent % step
        whole, last = integer(extent - left), integer(extent)
        if extent != left:
            limit = end if not left else whole if str(end) == last else f"least({end}, {whole})"
            with self.loop(index, start, limit, step):
                yield Tile(step, step)
        if not left:
            return
        is_certain = (start, str(end)) == (0, last) and isinstance(left, int)
        with self.block("" if is_certain else f"if ({start} <= {whole} && {end} > {whole})"):
            if isinstance(left, Size) and 0 < edge < step:
                with self.loop(index, whole, last, edge):
                    yield Tile(edge, f"least({last} - {index}, {edge})")
                return
            tile = Tile(left, left) if isinstance(left, int) else Tile(step, f"({last} - {index})")
            with self.declaring(index, f"const int64_t {index} = {whole};"):
                yield tile


def integer(dim: Dim) -> str:
    """As an operand in C, where each named size is a variable."""
    if isinstance(dim, int):
        return str(dim)
    text = NAME.sub(rf"{SIZE_PREFIX}\g<0>", str(dim)).replace("*", " * ")
    text = text.replace("min(", "least(").replace("max(", "most(")
    return text if text.isidentifier() else f"({text})"


def identifiers(code: str) -> set[str]:
    """What `code` mentions, so that nothing is declared for the C compiler to warn about."""
    return set(re.findall(r"\w+", code))


def sizes_in(code: str) -> list[str]:
    return sorted(name for name in identifiers(code) if name.startswith(SIZE_PREFIX))


def scaled(index: str, factor: Dim) -> str:
    if factor == 0 or index == "0":
        return ""
    return index if factor == 1 else f"{index} * {integer(factor)}"


def total(*terms: str) -> str:
    return " + ".join(filter(None, terms)) or "0"


def digits(number: str, radices: Sequence[Dim]) -> list[str]:
    """The mixed-radix digits of an expression, most significant first."""
    found = []
    for index, radix in enumerate(radices):
        below, above = product(radices[index + 1 :]), product(radices[:index])
        digit = number + f" / {integer(below)}" * (below != 1)
        found.append("0" if radix == 1 else digit + f" % {integer(radix)}" * (above != 1))
    return found
