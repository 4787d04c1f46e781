"""Dimensions: a number, or an expression of named sizes such as `2*N + 1`.

Every named size is at least 1. Two dimensions are equal if they are so for every value of the
names. A question whose answer depends on those values raises `NeedsFixedSize`.
"""

from __future__ import annotations

import ast
import functools
import math
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias, overload

from fluid.dialect.errors import ArgumentError

# Factors and a coefficient. A factor is a name, or the text of a call such as `min(N, 4)`.
Term: TypeAlias = tuple[tuple[str, ...], int]

MAX_TERMS = 512
MAX_CHARACTERS = 20_000
NAME = re.compile(r"\b[A-Za-z_]\w*\b(?!\()", re.ASCII)


class NeedsFixedSize(ArgumentError):
    """Whoever knows the values of `names` can try again with those."""

    names: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Size:
    """A polynomial, in one canonical form. Arithmetic gives an `int` once the names cancel."""

    terms: tuple[Term, ...]

    @staticmethod
    def named(name: str) -> Size:
        return Size((((name,), 1),))

    @property
    def names(self) -> frozenset[str]:
        return frozenset(NAME.findall(repr(self)))

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Size):
            return NotImplemented
        return _collect(self.terms + _terms(other))

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Size):
            return NotImplemented
        return _collect(
            (left + right, a * b) for left, a in self.terms for right, b in _terms(other)
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __ge__(self, other: Dim) -> bool:
        difference = self - other
        if not surely(difference) and not surely(-difference - 1):
            fixed(difference)
        return surely(difference)

    def __lt__(self, other: Dim) -> bool:
        return not self >= other

    def __gt__(self, other: Dim) -> bool:
        return self >= other + 1

    def __le__(self, other: Dim) -> bool:
        return not self > other

    def __index__(self) -> NoReturn:
        error = NeedsFixedSize(f"needs a fixed size, but found {self}")
        error.names = self.names
        raise error

    def __repr__(self) -> str:
        products = (
            "*".join(names if factor == 1 and names else (str(factor), *names))
            for names, factor in self.terms
        )
        return re.sub(r"-1\*", "-", " + ".join(products)).replace("+ -", "- ")


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]


def _terms(dim: Dim) -> tuple[Term, ...]:
    return dim.terms if isinstance(dim, Size) else (((), dim),)


def _collect(terms: Iterable[Term]) -> Dim:
    factors: dict[tuple[str, ...], int] = {}
    for names, factor in terms:
        names = tuple(sorted(names))
        factors[names] = factors.get(names, 0) + factor
    kept = tuple(sorted(((n, f) for n, f in factors.items() if f), reverse=True))
    if len(kept) > MAX_TERMS:
        raise ArgumentError(f"a size is over the limit of {MAX_TERMS} terms")
    return Size(kept) if kept and kept[0][0] else factors.get((), 0)


def fixed(dim: Dim) -> int:
    return operator.index(dim)


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


@overload
def ceil_div(dividend: int, divisor: int) -> int: ...
@overload
def ceil_div(dividend: Dim, divisor: Dim) -> Dim: ...
def ceil_div(dividend: Dim, divisor: Dim) -> Dim:
    return (dividend + divisor - 1) // divisor


def quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """The exact quotient, or None if there is none for every value of the sizes."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return None if not divisor or dividend % divisor else dividend // divisor
    if divisor == 0:
        return None

    def leading(dim: Dim) -> Term:
        return max(_terms(dim), key=lambda term: (len(term[0]), term[0]))

    (names, factor), found = leading(divisor), _collect(())
    while dividend != 0:
        own, coefficient = leading(dividend)
        if coefficient % factor or Counter(names) - Counter(own):
            return None
        rest = tuple((Counter(own) - Counter(names)).elements())
        step = _collect([(rest, coefficient // factor)])
        found, dividend = found + step, dividend - step * divisor
    return found


def _call(function: str, left: Dim, right: Dim) -> Size:
    return Size.named(f"{function}({left}, {right})")


def _floordiv(dividend: Dim, divisor: Dim) -> Dim:
    if (exact := quotient(dividend, divisor)) is not None:
        return exact
    if isinstance(divisor, Size):
        return _call("floordiv", dividend, divisor)
    if divisor <= 0 or isinstance(dividend, int):
        return -dividend // -divisor if divisor < 0 else fixed(dividend) // divisor
    # What divides evenly comes out, and nested divisions become one, so like sizes look alike.
    whole = _collect((names, factor // divisor) for names, factor in dividend.terms)
    rest = dividend - whole * divisor
    if isinstance(rest, int):
        return whole
    common = math.gcd(divisor, *(factor for names, factor in rest.terms if names))
    rest, divisor = _collect((n, f // common) for n, f in rest.terms), divisor // common
    for names, factor in _terms(rest):
        if factor == len(names) == 1 and names[0].startswith("floordiv("):
            _, inner, by = _arguments(names[0])
            if isinstance(by, int):
                return whole + (inner + (rest - Size.named(names[0])) * by) // (by * divisor)
    return whole + _call("floordiv", rest, divisor)


def least(a: Dim, b: Dim) -> Dim:
    return b if surely(a - b) else a if surely(b - a) else _call("min", a, b)


def most(a: Dim, b: Dim) -> Dim:
    return a if surely(a - b) else b if surely(b - a) else _call("max", a, b)


def indicator(dim: Dim) -> Dim:
    """1 if `dim` is positive, and otherwise 0. It makes a choice that can wait until run time."""
    return least(most(dim, 0), 1)


_FUNCTIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "floordiv": operator.floordiv,
    "min": least,
    "max": most,
}
_OPERATORS: dict[type, Callable[[Dim, Dim], Dim]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}


def surely(dim: Dim) -> bool:
    """Whether it is provably not negative."""
    return dim >= 0 if isinstance(dim, int) else _lowest(dim) >= 0


@functools.lru_cache(maxsize=1 << 14)
def _lowest(dim: Dim) -> float:
    """A lower bound: the value at each factor's own, if it can only rise from there."""
    shifted: Dim = 0
    for names, factor in _terms(dim):
        floors = list(map(_lowest_factor, names))
        if -math.inf in floors:
            return -math.inf
        pairs = zip(names, floors, strict=True)
        shifted += factor * product(Size.named(name) + int(low) for name, low in pairs)
    terms = dict(_terms(shifted))
    constant = terms.pop((), 0)
    return constant if min(terms.values(), default=0) >= 0 else -math.inf


def highest(dim: Dim) -> int:
    """An upper bound, which for most sizes is just a very large number."""
    if isinstance(dim, int):
        return dim
    ((names, factor), *others) = dim.terms
    if not others and factor == len(names) == 1 and names[0].startswith("min("):
        return min(map(highest, _arguments(names[0])[1:]))
    return 1 << 62


def _lowest_factor(text: str) -> float:
    if "(" not in text:
        return 1
    function, left, right = _arguments(text)
    if function != "floordiv":
        return (min if function == "min" else max)(_lowest(left), _lowest(right))
    if not surely(left) or not surely(right - 1):
        return -math.inf
    return _lowest(left) // right if isinstance(right, int) else 0


def bounds(dim: Dim, ranges: Mapping[str, tuple[int, int]]) -> tuple[int, int]:
    """A lower and an upper bound, given those of each name."""

    def of_factor(text: str) -> tuple[int, int]:
        if "(" not in text:
            return ranges[text]
        function, *operands = _arguments(text)
        left, right = (bounds(each, ranges) for each in operands)
        if function == "floordiv" and right[0] < 1:
            # Generated code gives 0 for such a divisor.
            return min(left[0], 0), max(left[1], 0)
        return _over_corners(_FUNCTIONS[function], left, right)

    low = high = 0
    for names, factor in _terms(dim):
        multiply = functools.partial(_over_corners, operator.mul)
        term = functools.reduce(multiply, map(of_factor, names), (factor, factor))
        low, high = low + term[0], high + term[1]
    return low, high


def _over_corners(
    function: Callable[[Dim, Dim], Dim], left: tuple[int, int], right: tuple[int, int]
) -> tuple[int, int]:
    values = [fixed(function(a, b)) for a in left for b in right]
    return min(values), max(values)


def substitute(dim: Dim, sizes: Mapping[str, Dim]) -> Dim:
    def value(text: str) -> Dim:
        if "(" in text:
            function, *operands = _arguments(text)
            return _FUNCTIONS[function](*(substitute(each, sizes) for each in operands))
        if text not in sizes:
            raise ArgumentError(f"no argument gives the size {text}")
        return sizes[text]

    if isinstance(dim, int):
        return dim
    return sum(factor * product(map(value, names)) for names, factor in dim.terms)


def _tree(text: str) -> Any:
    # The prefix lets a size be named like one of Python's keywords.
    return ast.parse(NAME.sub(r"_\g<0>", text.strip()), mode="eval").body


def _evaluate(node: ast.expr) -> Dim:
    match node:
        case ast.Constant(int(number)) if number < 1 << 63:
            return number
        case ast.Name(name) if name.isascii():
            return Size.named(name[1:])
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluate(operand)
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](_evaluate(left), _evaluate(right))
        case ast.Call(ast.Name(function), [left, right], []):
            return _FUNCTIONS[function](_evaluate(left), _evaluate(right))
    raise SyntaxError


@functools.lru_cache(maxsize=1 << 14)
def _arguments(call: str) -> tuple[str, Dim, Dim]:
    left, right = map(_evaluate, _tree(call).args)
    return call.partition("(")[0], left, right


@functools.lru_cache(maxsize=1 << 14)
def parse_dim(text: str) -> Dim:
    """Reads numbers and names joined by `+`, `-`, `*`, `floordiv`, `min` and `max`."""
    if len(text) > MAX_CHARACTERS:
        raise ArgumentError(f"a size is over the limit of {MAX_CHARACTERS:,} characters")
    try:
        return _evaluate(_tree(text))
    except (SyntaxError, ValueError, KeyError, ZeroDivisionError, RecursionError, MemoryError):
        raise ArgumentError(f"cannot read the size {text!r}; expected one like '2*N + 1'") from None
