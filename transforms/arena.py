"""Offsets in one arena, such that buffers that live at the same time do not overlap."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fluid.dialect.estimates import derived_size, typical
from fluid.dialect.sizes import Dim, most


class Span(NamedTuple):
    size: Dim
    first: int
    last: int


class Layout(NamedTuple):
    offsets: Sequence[Dim]
    size: Dim
    derived: Sequence[Dim] = ()


def _greedy_by_size(spans: Sequence[Span]) -> list[int]:
    """For each, the lowest offset clear of larger ones that live with it."""
    table = [(span.size and typical(span.size), span.first, span.last) for span in spans]
    size, first, last = np.array(table, np.int64).reshape(-1, 3).T
    offset, placed = np.zeros_like(size), np.zeros(len(spans), bool)
    for index in np.argsort(-size, kind="stable"):
        rivals = np.flatnonzero(placed & (first <= last[index]) & (last >= first[index]))
        rivals = rivals[np.argsort(offset[rivals], kind="stable")]
        gaps = np.maximum.accumulate(np.append(0, offset[rivals] + size[rivals]))
        fits = np.append(offset[rivals] - gaps[:-1] >= size[index], True)
        offset[index], placed[index] = gaps[fits.argmax()], True
    return list(offset.tolist())


def _stacked(spans: Sequence[Span], order: Sequence[int]) -> Layout:
    """Drops the buffers in this order. Each comes to rest on those that live with it."""
    derived: list[Dim] = []

    def named(dim: Dim) -> Dim:
        """Naming each step keeps the expressions short."""
        derived.append(dim)
        return derived_size(len(derived) - 1)

    skyline = np.full(max(span.last for span in spans) + 1, -1)
    offsets: list[Dim] = [0] * len(spans)

    def top(during: slice) -> Dim:
        below = [index for index in np.unique(skyline[during]).tolist() if index >= 0]
        first, *others = [offsets[index] + spans[index].size for index in below] or [0]
        return functools.reduce(lambda a, b: named(most(a, b)), others, named(first))

    for index in order:
        during = slice(spans[index].first, spans[index].last + 1)
        offsets[index], skyline[during] = top(during), index
    return Layout(offsets, top(slice(None)), derived)


def lay_out(spans: Sequence[Span]) -> Layout:
    """With named sizes, buffers keep the order that they have for typical ones."""
    offsets = _greedy_by_size(spans)
    if all(isinstance(span.size, int) for span in spans):
        ends = (offset + span.size for offset, span in zip(offsets, spans, strict=True))
        return Layout(offsets, max(ends, default=0))
    return _stacked(spans, sorted(range(len(spans)), key=offsets.__getitem__))
