"""NumPy's `einsum`, as contractions of two factors at a time."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.estimates import cheapest
from fluid.dialect.limits import limited
from fluid.dialect.ops.linear import contract
from fluid.dialect.ops.reductions import reduce_sum
from fluid.dialect.ops.views import slice, transpose
from fluid.dialect.sizes import Dim, fixed, product

# As in NumPy. Choosing an order takes the fourth power of their number.
MAX_OPERANDS = 64
_TERM = r"[A-Za-z]*(?:\.\.\.)?[A-Za-z]*"


class Factor(NamedTuple):
    """A tensor with a label for each axis: a letter, or a number for those under `...`."""

    x: Value
    labels: list[str]

    def arranged(self, labels: Sequence[str]) -> Value:
        """With its axes in this order, and one of size 1 for each label that it lacks."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        x = self.x if order == sorted(order) else transpose(self.x, axis=tuple(order))
        sizes = dict(zip(self.labels, self.x.shape, strict=True))
        return x.reshape(tuple(sizes.get(label, 1) for label in labels))

    def summed_to(self, needed: Collection[str]) -> Factor:
        if not (axes := tuple(a for a, label in enumerate(self.labels) if label not in needed)):
            return self
        kept = [label for label in self.labels if label in needed]
        return Factor(reduce_sum(self.x, dim=axes), kept)


def _labels(term: str, hidden: int) -> list[str]:
    """The axes under `...` are numbered from the last, since that is how they broadcast."""
    head, dots, tail = term.partition("...")
    return [*head, *(str(n) for n in reversed(range(hidden)) if dots), *tail]


def _factor(term: str, x: Value) -> Factor:
    """A label that occurs twice picks the diagonal."""
    labels = _labels(term, x.rank - len(term.replace("...", "")))
    if len(labels) != x.rank:
        raise ArgumentError(f"einsum: {term!r} does not name the axes of {x.spec}")
    while twins := [(a, b) for a, b in combinations(range(x.rank), 2) if labels[a] == labels[b]]:
        rest = [axis for axis in range(x.rank) if axis not in twins[0]]
        x = transpose(x, axis=(*rest, *twins[0]))
        *outer, rows, columns = x.shape
        if rows != columns:
            raise ArgumentError(f"einsum: {term!r} takes the diagonal of {rows} by {columns}")
        side = fixed(rows)
        x = x.reshape((*outer, side * side))
        x = slice(x, axes=(-1,), starts=(0,), ends=(side * side,), strides=(side + 1,))
        labels = [labels[axis] for axis in (*rest, twins[0][0])]
    return Factor(x, labels)


def _sizes(factors: Sequence[Factor]) -> dict[str, Dim]:
    sizes: dict[str, Dim] = {}
    for x, labels in factors:
        for label, size in zip(labels, x.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                name = repr(label) if label.isalpha() else "an axis under ..."
                raise ArgumentError(f"einsum: {name} has sizes {sizes[label]} and {size}")
    return sizes


def _output(term: str | None, inputs: str, sizes: Mapping[str, Dim]) -> list[str]:
    """Without a term, it has the axes under `...`, then the letters that occur once, sorted."""
    if term is None:
        term = "..." + "".join(sorted(x for x in sizes if x.isalpha() and inputs.count(x) == 1))
    labels = _labels(term, sum(map(str.isdigit, sizes)))
    if len(set(labels)) < len(labels) or not set(labels) <= set(sizes):
        raise ArgumentError(f"einsum: the output {term!r} repeats a label, or has a new one")
    return labels


def _multiply_two(factors: list[Factor], output: list[str]) -> list[Factor]:
    """Contracts the pair whose result is smallest."""
    sizes = _sizes(factors)

    def others(pair: tuple[int, int]) -> list[Factor]:
        return [factor for index, factor in enumerate(factors) if index not in pair]

    def kept(pair: tuple[int, int]) -> list[str]:
        later = dict.fromkeys([*output, *(label for f in others(pair) for label in f.labels)])
        return [label for label in later if any(label in factors[i].labels for i in pair)]

    pairs = list(combinations(range(len(factors)), 2))
    pair = pairs[cheapest([product(sizes[label] for label in kept(pair)) for pair in pairs])]
    labels, left, right = kept(pair), factors[pair[0]], factors[pair[1]]
    summed = [label for label in left.labels if label in right.labels and label not in labels]
    order = labels + summed
    x, y = (factor.summed_to(order).arranged(order) for factor in (left, right))
    result = contract(x, y, dim=tuple(range(len(labels), len(order)))) if summed else x * y
    return [Factor(result, labels), *others(pair)]


def einsum(subscripts: str, *operands: Value) -> Value:
    """The operands share one type of number. The order of the products is chosen for cost."""
    text = subscripts.replace(" ", "") if isinstance(subscripts, str) else "?"
    if not (parsed := re.fullmatch(rf"({_TERM}(?:,{_TERM})*+)(?:->({_TERM}))?", text)):
        raise ArgumentError(f"einsum: expected subscripts like 'ij,jk->ik', not {subscripts!r}")
    if len(terms := parsed[1].split(",")) != len(operands):
        raise ArgumentError(f"einsum: {text!r} takes {len(terms)} operands, not {len(operands)}")
    limited(len(operands), MAX_OPERANDS, "operands of einsum")
    factors = list(map(_factor, terms, operands))
    output = _output(parsed[2], parsed[1], _sizes(factors))
    while len(factors) > 1:
        factors = _multiply_two(factors, output)
    return factors[0].summed_to(output).arranged(output)
