"""Index maps: which element of a flat buffer each point of a loop nest touches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from fluid.dialect.estimates import eventual
from fluid.dialect.sizes import Dim, Shape, ceil_div, product, quotient

Extents: TypeAlias = tuple[int, ...]


class Panels(NamedTuple):
    """Loop `dim` runs through panels of `width` steps, which lie `stride` apart."""

    dim: int
    width: Dim
    stride: Dim


class Access(NamedTuple):
    """Point `i` touches element `offset + sum(strides[d] * i[d])`.

    With `sections`, a running total of section lengths, it touches the element numbered like the
    section in which that position falls.

    With `reach`, a length and a stride, an index from the kernel's body adds a multiple of that
    stride. With `nested`, pairs of a length and a stride, the last loop is several in one: after
    each run of that length it starts again, that stride further on.
    """

    strides: Shape
    offset: Dim = 0
    panels: Panels | None = None
    sections: Extents = ()
    reach: Shape = ()
    nested: Shape = ()

    @staticmethod
    def contiguous(shape: Shape) -> Access:
        """Row-major order. A loop of one step has stride 0, so equal maps compare equal."""
        return Access(tuple(product(shape[d + 1 :]) * (n != 1) for d, n in enumerate(shape)))

    @staticmethod
    def in_order(shape: Shape, order: Sequence[int]) -> Access:
        """Contiguous, with the axes laid out in `order`, outermost first."""
        laid_out = Access.contiguous(tuple(shape[axis] for axis in order))
        return laid_out.select([order.index(axis) for axis in range(len(shape))])

    @property
    def is_linear(self) -> bool:
        return not (self.panels or self.sections or self.reach or self.nested)

    def select(self, dims: Sequence[int | None]) -> Access:
        """The map in a nest whose loops are this one's `dims`. None is a loop that it ignores."""
        strides = tuple([0 if d is None else self.strides[d] for d in dims])
        panels = self.panels and self.panels._replace(dim=dims.index(self.panels.dim))
        return Access(strides, self.offset, panels, self.sections, self.reach, self.nested)

    def broadcast(self, rank: int) -> Access:
        return self._replace(strides=(0,) * (rank - len(self.strides)) + self.strides)

    def reshape(self, old: Shape, new: Shape) -> Access | None:
        """The same elements in the same order under other extents, if strides can say that."""
        if old == new:
            return self
        if self.panels or product(old) != product(new):
            return None
        if 0 in new:
            return Access((0,) * len(new))
        unread = [(n, stride) for n, stride in zip(old, self.strides, strict=True) if n != 1]
        strides: list[Dim] = []
        run: Dim = 1
        stride: Dim = 0
        for extent in reversed(new):
            while (left := quotient(run, extent)) is None:
                outer_run, outer_stride = unread.pop()
                if run == 1:
                    stride = outer_stride
                elif outer_stride != run * stride:
                    return None
                run *= outer_run
            strides.append(stride * (extent != 1))
            run, stride = left, stride * extent
        return self._replace(strides=tuple(reversed(strides)))

    def map(self, function: Callable[[Dim], Dim]) -> Access:
        """With `function` applied to each number that may be a named size."""
        strides, reach, nested = (
            tuple(map(function, dims)) for dims in (self.strides, self.reach, self.nested)
        )
        panels = self.panels and Panels(self.panels.dim, *map(function, self.panels[1:]))
        return Access(strides, function(self.offset), panels, self.sections, reach, nested)

    def bounds(self, domain: Shape) -> tuple[Dim, Dim]:
        """The lowest and highest element touched."""
        if self.sections:
            return 0, len(self.sections) - 1
        loops = list(zip(self.strides, domain, strict=True))
        if self.panels:
            dim, width, stride = self.panels
            loops[dim : dim + 1] = (
                (self.strides[dim], width),
                (stride, ceil_div(domain[dim], width)),
            )
        if self.nested:
            lengths, strides = self.nested[::2], (self.strides[-1], *self.nested[1::2])
            loops[-1:] = zip(strides, (*lengths, domain[-1] // product(lengths)), strict=True)
        if self.reach:
            loops.append((self.reach[1], self.reach[0]))
        low = sum(stride * (n - 1) for stride, n in loops if eventual(stride) < 0)
        return self.offset + low, self.offset + sum(stride * (n - 1) for stride, n in loops) - low
