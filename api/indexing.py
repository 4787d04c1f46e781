"""NumPy's indexing: by integers, slices, `None`, `...`, integer arrays and, eagerly, masks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fluid.caller import user_line
from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError, IndexRangeError, TraceError
from fluid.dialect.ops import views
from fluid.dialect.ops.positions import checked, take_unchecked
from fluid.dialect.sizes import Dim, Shape, ceil_div, fixed, product
from fluid.dialect.spec import BOOL, broadcast, position_dtype
from fluid.recorder import RECORDER
from fluid.tape import Node
from fluid.traced_sizes import as_dim, traced


def _is_mask(item: object) -> bool:
    return isinstance(item, Value) and item.dtype == BOOL


def _axes_used(item: Any) -> int:
    return 0 if item is None or item is ... else item.rank if _is_mask(item) else 1


def _spelled_out(items: Sequence[Any], shape: Shape) -> Iterator[Any]:
    """An item for each axis, among any Nones. A mask becomes the positions that it picks."""
    missing, axis = len(shape) - sum(map(_axes_used, items)), 0
    if (ellipses := sum(item is ... for item in items)) > 1:
        raise IndexRangeError("an index can have only one ...")
    if missing < 0:
        raise IndexRangeError(
            f"an index for {len(shape) - missing} axes does not suit a tensor of rank {len(shape)}"
        )
    for item in items if ellipses else [*items, ...]:
        if item is ...:
            yield from [slice(None)] * missing
        elif _is_mask(item):
            yield from _picked(item, shape[axis : axis + item.rank])
        else:
            yield item
        axis += missing if item is ... else _axes_used(item)


def _picked(mask: Node, shape: Shape) -> list[Node]:
    if not shape:
        raise ArgumentError("a lone bool is not an index; use None to add an axis")
    if RECORDER.get():
        raise TraceError(
            f"{user_line()}: indexing by a mask gives a shape that depends on its values, which "
            "a trace cannot record; use fluid.where, or pass the positions from np.nonzero"
        )
    if mask.shape != shape:
        raise IndexRangeError(f"the mask {mask.spec} does not match the axes {list(shape)}")
    return [Node.leaf(positions) for positions in np.nonzero(mask.payload)]


def _span(item: slice, size: int) -> tuple[Dim, Dim, int]:
    """The first position, the count and the step. A traced size notes how the bounds compare."""
    if (step := 1 if item.step is None else fixed(as_dim(item.step))) == 0:
        raise ArgumentError("a slice's step cannot be zero")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def place(bound: Any, default: int) -> Dim:
        if bound is None:
            return as_dim(default)
        bound = traced(as_dim(bound))
        bound += size if bound < 0 else 0
        return as_dim(low if bound < low else high if bound > high else bound)

    start, stop = map(place, (item.start, item.stop), (low, high)[:: 1 if step > 0 else -1])
    count = traced(ceil_div(stop - start if step > 0 else start - stop, abs(step)))
    return (0, 0, 1) if count < 0 else (start, as_dim(count), step)


def _bounds(start: Dim, count: Dim, step: int, size: Dim) -> tuple[Dim, Dim, int]:
    """The start, end and stride of a slice that picks those elements."""
    if count in (0, 1):
        return (start, start + 1, 1) if count else (0, 0, 1)
    last = start + (count - 1) * step
    return start, last + 1 if step > 0 else last - 1 - size, step


def _gather(x: Value, arrays: Mapping[int, Value], place: int) -> Value:
    """Indexes several axes of `x` at once. The axes of the arrays go at `place` among the rest."""
    try:
        broadcast(*(array.shape for array in arrays.values()))
    except ArgumentError as error:
        raise IndexRangeError(f"the index arrays' {error}") from None
    shape, rest = x.shape, [axis for axis in range(x.rank) if axis not in arrays]
    if (order := (*rest[:place], *arrays, *rest[place:])) != tuple(range(x.rank)):
        x = views.transpose(x, axis=order)
    size, (first, *others) = product(shape[axis] for axis in arrays), arrays
    flat = arrays[first].astype(position_dtype(size))
    for axis in others:
        flat = flat * shape[axis] + arrays[axis].astype(flat.dtype)
    x = x.reshape((*x.shape[:place], size, *x.shape[place + len(arrays) :]))
    return take_unchecked(x, flat, place)


def index_value(x: Value, items: Sequence[Any]) -> Value:
    """`x[*items]`, where each array among the items is a value."""
    dims = enumerate(x.shape)
    cuts: list[tuple[Any, ...]] = []
    shape: list[Dim] = []
    arrays: dict[int, Value] = {}
    for item in _spelled_out(items, x.shape):
        if item is None:
            shape.append(1)
            continue
        axis, size = next(dims)
        if isinstance(item, Value):
            arrays[len(shape)] = checked(item, size, f"indices for axis {axis}")
            item = slice(None)
        if isinstance(item, slice):
            start, count, step = _span(item, traced(size))
            shape.append(count)
        elif -traced(size) <= (number := traced(as_dim(item))) < traced(size):
            start, count, step = as_dim(number) + (size if number < 0 else 0), 1, 1
        else:
            raise IndexRangeError(f"index {number} is out of range for axis {axis} of size {size}")
        if count != size or (step < 0 and size not in (0, 1)):
            cuts.append((axis, *_bounds(start, count, step, size)))
    if cuts:
        x = views.stepped(x, *zip(*cuts, strict=True))
    x = x.reshape(tuple(shape))
    if not arrays:
        return x
    # NumPy puts the arrays' axes first if anything but integers stands between two of them, or
    # between one of them and an integer.
    spots = [i for i, item in enumerate(items) if _axes_used(item) and not isinstance(item, slice)]
    return _gather(x, arrays, min(arrays) if spots[-1] - spots[0] < len(spots) else 0)
