"""Indented source text."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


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
        self, index: str, start: int | str, end: int | str, step: int, extent: int
    ) -> Iterator[int]:
        """Opens a loop over whole steps, then a block for what `extent` leaves over.

        Yields the size of each. `start` and, unless it is `extent`, `end` are multiples of `step`.
        """
        whole = extent - extent % step
        if whole:
            limit = end if whole == extent else whole if end == extent else f"least({end}, {whole})"
            with self.loop(index, start, limit, step):
                yield step
        if whole < extent:
            is_certain = (start, end) == (0, extent)
            with self.block("" if is_certain else f"if ({start} <= {whole} && {end} > {whole})"):
                self(f"const int64_t {index} = {whole};")
                declared = len(self.lines)
                yield extent - whole
                if index not in identifiers("\n".join(self.lines[declared:])):
                    del self.lines[declared - 1]


def identifiers(code: str) -> set[str]:
    """What `code` mentions, so that nothing is declared for the C compiler to warn about."""
    return set(re.findall(r"\w+", code))


def scaled(index: str, factor: int) -> str:
    if factor == 0 or index == "0":
        return ""
    return index if factor == 1 else f"{index} * {factor}"


def total(*terms: str) -> str:
    return " + ".join(filter(None, terms)) or "0"


def digits(number: str, radices: Sequence[int]) -> list[str]:
    """The mixed-radix digits of an expression, most significant first."""
    found = []
    for index, radix in enumerate(radices):
        below, above = math.prod(radices[index + 1 :]), math.prod(radices[:index])
        digit = number + (f" / {below}" if below > 1 else "") + (f" % {radix}" if above > 1 else "")
        found.append(digit if radix > 1 else "0")
    return found
