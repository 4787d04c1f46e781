"""Which of a call's sizes to name, going by the shapes of the calls before it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import chain, combinations, zip_longest
from typing import NamedTuple, TypeAlias

from fluid.dialect.estimates import LEAST_TYPICAL
from fluid.dialect.sizes import Dim, Shape, Size, product, substitute

Shapes: TypeAlias = tuple[tuple[int, ...], ...]
# One dimension's value in each call so far.
History: TypeAlias = tuple[int, ...]
# For each argument, the axes to name even though they have not changed yet.
OpenAxes: TypeAlias = Sequence[Collection[int]]

# Networks that halve an image and double it again need its sides to be multiples of such a number.
MULTIPLES = (2, 4, 8, 16, 32, 64)


class Pattern(NamedTuple):
    """The arguments' shapes, and the values of the names in the call that it was made for."""

    shapes: tuple[Shape, ...]
    values: dict[str, int]
    typical: dict[str, int]

    def match(self, shapes: Shapes) -> dict[str, int] | None:
        """The values for which the pattern has these shapes, if there are any."""
        pairs, values = list(zip(chain(*self.shapes), chain(*shapes), strict=True)), {}
        for dim, actual in pairs:
            if isinstance(dim, Size) and len(dim.terms) == 1 == len(dim.terms[0][0]):
                (name,), factor = dim.terms[0]
                values[name] = actual // factor
        is_met = all(substitute(dim, values) == actual for dim, actual in pairs)
        return values if is_met and all(values.values()) else None

    def pinning(self, names: Collection[str]) -> Pattern:
        sizes = {n: value if n in names else Size.named(n) for n, value in self.values.items()}
        shapes = tuple(tuple(substitute(dim, sizes) for dim in shape) for shape in self.shapes)
        values, typical = ({n: v for n, v in d.items() if n not in names} for d in self[1:])
        return Pattern(shapes, values, typical)


def _related(history: History, known: Sequence[tuple[Dim, History]]) -> Dim | None:
    """As a known size, a multiple of one or of two, or one with a number added."""
    products = [
        (a * b, tuple(x * y for x, y in zip(first, second, strict=True)))
        for (a, first), (b, second) in combinations(known, 2)
    ]
    for dim, theirs in sorted([*known, *products], key=lambda each: each[1] != history):
        if history == tuple(history[-1] // theirs[-1] * value for value in theirs):
            return history[-1] // theirs[-1] * dim
    for dim, theirs in known:
        if len({own - value for own, value in zip(history, theirs, strict=True)}) == 1:
            return dim + history[-1] - theirs[-1]
    return None


def _pattern(
    calls: Sequence[Shapes],
    open_axes: OpenAxes,
    *,
    within: bool = False,
    least: int = 1,
    multiple: int = 1,
) -> Pattern:
    """Sizes are stated in those of other arguments where they can be, or also `within` one."""
    shapes: list[list[Dim]] = [list(shape) for shape in calls[-1]]
    changed = [
        {
            axis: history
            for axis, history in enumerate(zip(*seen, strict=True))
            if (len(set(history)) > 1 or axis in opened) and history[-1] >= least
        }
        for seen, opened in zip_longest(zip(*calls, strict=True), open_axes, fillvalue=())
    ]
    values: dict[str, int] = {}
    typical: dict[str, int] = {}
    known: list[tuple[int, int, Dim, History]] = []
    # Labels can be stated in the sizes of their tokens, but not the other way round.
    order = sorted(
        range(len(shapes)),
        key=lambda i: (-len(changed[i]), product(h[-1] for h in changed[i].values())),
    )
    for index in order:
        for axis, history in changed[index].items():
            usable = [
                (dim, theirs)
                for owner, along, dim, theirs in sorted(known, key=lambda each: each[1] != axis)
                if (within or owner != index)
                # Any two sizes that have not changed would seem to be related.
                and (len(set(theirs)) > 1 or (along, theirs) == (axis, history))
            ]
            if (dim := _related(history, usable)) is None:
                name, factor = (
                    f"n{len(values)}",
                    1 if history[-1] % multiple or not axis else multiple,
                )
                largest = 1 << (max(*history, LEAST_TYPICAL) - 1).bit_length()
                largest = largest if len(set(history)) > 1 else history[-1]
                values[name], typical[name] = history[-1] // factor, max(largest // factor, 1)
                known.append((index, axis, dim := factor * Size.named(name), history))
            shapes[index][axis] = dim
    return Pattern(tuple(map(tuple, shapes)), values, typical)


def patterns(calls: Sequence[Shapes], open_axes: OpenAxes = ()) -> Iterator[Pattern]:
    """What to try for the last call, most general first. The last has no names."""
    for opened in [open_axes, ()] if any(open_axes) and len(set(calls)) > 1 else [()]:
        yield _pattern(calls, opened)
        yield _pattern(calls, opened, within=True)
        if not opened:
            # A size of 1 may be there to broadcast.
            yield _pattern(calls, opened, least=2)
        for multiple in MULTIPLES:
            yield _pattern(calls, opened, multiple=multiple)
    yield Pattern(calls[-1], {}, {})
