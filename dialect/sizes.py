"""Dimensions: a number, or a polynomial in named sizes such as `2*N + 1`."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from fluid.dialect.errors import ArgumentError

Term: TypeAlias = tuple[tuple[str, ...], int]


@dataclass(frozen=True)
class Size:
    """A dimension that depends on named sizes. Arithmetic gives an `int` once they cancel."""

    terms: tuple[Term, ...]

    def __add__(self, other: Dim) -> Dim:
        return _collect(self.terms + _terms(other))

    def __mul__(self, other: Dim) -> Dim:
        return _collect(
            (left + right, a * b) for left, a in self.terms for right, b in _terms(other)
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        products = (
            "*".join(names if factor == 1 and names else (str(factor), *names))
            for names, factor in self.terms
        )
        return " + ".join(products)

    def substitute(self, sizes: Mapping[str, int]) -> int:
        if unknown := {name for names, _ in self.terms for name in names} - set(sizes):
            raise ArgumentError(f"no argument gives the size {min(unknown)}")
        return sum(factor * math.prod(sizes[n] for n in names) for names, factor in self.terms)


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]


def _terms(dim: Dim) -> tuple[Term, ...]:
    return dim.terms if isinstance(dim, Size) else (((), dim),)


def _collect(terms: Iterable[Term]) -> Dim:
    factors: Counter[tuple[str, ...]] = Counter()
    for names, factor in terms:
        factors[tuple(sorted(names))] += factor
    kept = tuple(sorted(((n, f) for n, f in factors.items() if f), reverse=True))
    return Size(kept) if any(names for names, _ in kept) else factors[()]


def parse_dim(text: str) -> Dim:
    """Reads a sum of products of numbers and names."""
    terms = []
    for term in text.split("+"):
        factors = [factor.strip() for factor in term.split("*")]
        if not all(re.fullmatch(r"\d{1,18}|[A-Za-z_]\w*", f, re.ASCII) for f in factors):
            raise ArgumentError(f"cannot read the size {text!r}; expected one like '2*N + 1'")
        names = tuple(f for f in factors if not f.isdigit())
        terms.append((names, math.prod(int(f) for f in factors if f.isdigit())))
    return _collect(terms)


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """The exact quotient, or None if there is none for every value of the sizes."""
    if dividend == divisor != 0:
        return 1
    (names, factor), *rest = _terms(divisor)
    if rest or factor == 0:
        return None
    if any(f % factor or Counter(names) - Counter(n) for n, f in _terms(dividend)):
        return None
    return _collect(
        (tuple((Counter(n) - Counter(names)).elements()), f // factor) for n, f in _terms(dividend)
    )


def fixed(dim: Dim) -> int:
    if isinstance(dim, Size):
        raise ArgumentError(f"needs a fixed size, but found {dim}")
    return dim
