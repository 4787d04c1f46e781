"""A kernel's loops, and the index map of each buffer that it touches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from fluid.dialect.access import Access, Panels
from fluid.dialect.sizes import Dim, Shape, ceil_div, product
from fluid.dialect.spec import with_dim


def pairs(numbers: Sequence[int]) -> Iterator[tuple[int, int]]:
    return zip(numbers[::2], numbers[1::2], strict=True)


class Indexing(NamedTuple):
    domain: Shape
    reduced: tuple[int, ...]
    reads: tuple[Access, ...]
    writes: tuple[Access, ...]

    @property
    def kept(self) -> tuple[int, ...]:
        return tuple(dim for dim in range(len(self.domain)) if dim not in self.reduced)

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self.reads + self.writes

    @property
    def scatters(self) -> bool:
        return any(write.reach for write in self.writes)

    def extents(self, dims: Sequence[int]) -> Shape:
        return tuple(self.domain[dim] for dim in dims)

    def points(self, dims: Sequence[int]) -> Dim:
        return product(self.extents(dims))

    def vectors(self, dims: Sequence[int], along: int, lanes: int) -> Dim:
        """How many steps these loops take, if loop `along` takes `lanes` points in each."""
        return product(ceil_div(self.domain[dim], lanes if dim == along else 1) for dim in dims)

    def units(self, split: Sequence[int]) -> Dim:
        """How many pieces a split, pairs of a loop and a granule, cuts the domain into."""
        return product(ceil_div(self.domain[dim], granule) for dim, granule in pairs(split))

    def remap(
        self, domain: Shape, reduced: tuple[int, ...], move: Callable[[Access], Access | None]
    ) -> Indexing | None:
        """The same reads and writes under other loops, if `move` can express every one."""
        moved = [access for access in map(move, self.accesses) if access is not None]
        if len(moved) < len(self.accesses):
            return None
        split = len(self.reads)
        return Indexing(domain, reduced, tuple(moved[:split]), tuple(moved[split:]))

    def map(self, function: Callable[[Dim], Dim]) -> Indexing:
        """With `function` applied to each number that may be a named size."""
        reads, writes = (tuple(a.map(function) for a in part) for part in (self.reads, self.writes))
        return Indexing(tuple(map(function, self.domain)), self.reduced, reads, writes)

    def select(self, dims: Sequence[int]) -> Indexing:
        """Reorders the loops, dropping those not listed."""
        reduced = tuple(new for new, old in enumerate(dims) if old in self.reduced)
        reads, writes = (tuple(a.select(dims) for a in part) for part in (self.reads, self.writes))
        return Indexing(self.extents(dims), reduced, reads, writes)

    def part(self, dim: int, start: Dim, length: Dim) -> Indexing:
        """Only `length` steps of one loop, from `start`."""

        def move(access: Access) -> Access:
            stride = access.strides[dim]
            strides = with_dim(access.strides, dim, stride * (length != 1))
            return access._replace(strides=strides, offset=access.offset + start * stride)

        reads, writes = (tuple(map(move, part)) for part in (self.reads, self.writes))
        return Indexing(with_dim(self.domain, dim, length), self.reduced, reads, writes)

    def without_single_steps(self, keep: int = 0) -> Indexing:
        """The last `keep` loops stay in any case."""
        optional = len(self.domain) - keep
        if loops := [d for d, extent in enumerate(self.domain) if extent != 1 or d >= optional]:
            return self.select(loops)
        reads, writes = (
            tuple(a.select([None]) for a in part) for part in (self.reads, self.writes)
        )
        return Indexing((1,), (), reads, writes)

    def with_access(self, index: int, access: Access) -> Indexing:
        accesses = (*self.accesses[:index], access, *self.accesses[index + 1 :])
        return self._replace(reads=accesses[: len(self.reads)], writes=accesses[len(self.reads) :])

    def chain(self, dim: int) -> Indexing:
        """Makes one loop of `dim` and the one before it. Each run of `dim` becomes a panel."""
        width = self.domain[dim]

        def move(access: Access) -> Access:
            outer, inner = access.strides[dim - 1 : dim + 1]
            return (
                access
                if outer == inner * width
                else access._replace(panels=Panels(dim, width, outer))
            )

        reads, writes = (tuple(map(move, part)) for part in (self.reads, self.writes))
        domain = with_dim(self.domain, dim, self.domain[dim - 1] * width)
        chained = Indexing(domain, self.reduced, reads, writes)
        return chained.select([d for d in range(len(domain)) if d != dim - 1])

    def collapse(self, dims: Sequence[int]) -> Indexing:
        """Merges neighbours among `dims` that every access runs through as if they were one."""
        dims = [d for d in dims if all(not a.panels or a.panels.dim != d for a in self.accesses)]
        domain, merged = list(self.domain), set()
        for outer, inner in pairwise(dims):
            same_kind = (outer in self.reduced) == (inner in self.reduced)
            extent = self.domain[inner]
            if same_kind and all(
                a.strides[outer] == a.strides[inner] * extent and extent != 1 for a in self.accesses
            ):
                domain[inner] *= domain[outer]
                merged.add(outer)
        remaining = [dim for dim in range(len(domain)) if dim not in merged]
        return self._replace(domain=tuple(domain)).select(remaining)
