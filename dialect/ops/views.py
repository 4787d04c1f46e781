"""Ops that rearrange elements. All but `concat` are views: index maps that move no data."""

from __future__ import annotations

import builtins
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from fluid.dialect.access import Access, Extents
from fluid.dialect.conditions import assume
from fluid.dialect.definition import Value, primitive
from fluid.dialect.errors import ArgumentError, IndexRangeError
from fluid.dialect.estimates import eventual
from fluid.dialect.ops.reductions import reduce_sum, sum_to
from fluid.dialect.sizes import Dim, Shape, Size, ceil_div, product, quotient, surely
from fluid.dialect.spec import (
    BOOL,
    Array,
    Spec,
    axis_index,
    axis_indices,
    broadcast,
    common_dtype,
    spec_of,
    with_dim,
)

# On an axis of named size, a slice's bound from here on means the end.
TO_THE_END = (1 << 31) - 1


@primitive
def reshape(x: Spec, *, shape: Shape, allow_zero: bool = False) -> Spec:
    """One -1 is inferred. A 0 copies the operand's dimension there, unless `allow_zero`."""
    mismatch = ArgumentError(f"cannot reshape {list(x.shape)} to {list(shape)}")
    if not allow_zero:
        if 0 in shape[len(x.shape) :]:
            raise mismatch
        shape = tuple(x.shape[axis] if dim == 0 else dim for axis, dim in enumerate(shape))
    if shape.count(-1) == 1:
        inferred = quotient(product(x.shape), product(dim for dim in shape if dim != -1))
        if inferred is None:
            raise mismatch
        shape = with_dim(shape, shape.index(-1), inferred)
    if product(shape) != product(x.shape) or -1 in shape:
        raise mismatch
    return Spec(shape, x.dtype)


reshape.meaning(lambda x, **settings: x.reshape(reshape.rule(spec_of(x), **settings).shape))
reshape.gradient(lambda index, g, y, x, **_: g.reshape(x.shape))
reshape.view(lambda access, old, new, **_: access.reshape(old, new))


@primitive
def transpose(x: Spec, *, axis: tuple[int, ...]) -> Spec:
    """Result axis `i` is the operand's `axis[i]`."""
    if sorted(axis) != list(range(len(x.shape))):
        raise ArgumentError(f"{list(axis)} is not an order of the axes of {x}")
    return Spec(tuple(x.shape[a] for a in axis), x.dtype)


transpose.meaning(lambda x, *, axis: x.transpose(axis))
transpose.gradient(
    lambda index, g, y, x, *, axis: transpose(g, axis=tuple(map(axis.index, range(x.rank))))
)
transpose.view(lambda access, *_, axis: access.select(axis))


@primitive
def expand(x: Spec, *, shape: Shape) -> Spec:
    """NumPy's `broadcast_to`."""
    if broadcast(x.shape, shape) != shape:
        raise ArgumentError(f"cannot broadcast {list(x.shape)} to {list(shape)}")
    return Spec(shape, x.dtype)


expand.meaning(lambda x, *, shape: np.broadcast_to(x, shape))
expand.gradient(lambda index, g, y, x, *, shape: sum_to(g, x.shape))
expand.view(lambda access, *_, shape: access.broadcast(len(shape)))


class Picked(NamedTuple):
    """The positions that a slice takes from an axis."""

    start: Dim
    length: Dim
    step: int


def _picked(length: Dim, start: Dim, end: Dim, step: int) -> Picked:
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def place(bound: Dim) -> Dim:
        if isinstance(bound, int) and isinstance(length, Size) and abs(bound) >= TO_THE_END:
            assume(abs(bound) - 1 - length)
            return high if bound > 0 else low
        is_from_end = eventual(bound) < 0
        assume(-bound - 1 if is_from_end else bound)
        bound += length * is_from_end
        return low if not assume(bound - low) else high if not assume(high - bound) else bound

    first, last = place(start), place(end)
    count = ceil_div(last - first if step > 0 else first - last, abs(step))
    return Picked(first, count if assume(count) else 0, step)


def _ranges(
    shape: Shape, axes: Extents, starts: Shape, ends: Shape, strides: Extents
) -> dict[int, Picked]:
    strides = strides or (1,) * len(axes)
    if not len(axes) == len(starts) == len(ends) == len(strides):
        raise ArgumentError("axes, starts, ends and strides differ in length")
    if 0 in strides:
        raise ArgumentError("a stride is 0")
    bounds = zip(axis_indices(axes, len(shape)), starts, ends, strides, strict=True)
    return {axis: _picked(shape[axis], start, end, step) for axis, start, end, step in bounds}


@primitive
def slice(
    x: Spec, *, axes: tuple[int, ...], starts: Shape, ends: Shape, strides: tuple[int, ...] = ()
) -> Spec:
    """Python's `start:end:stride` along each of `axes`.

    Where named sizes could clip a bound, code for named sizes has the condition that they do not.
    """
    ranges = _ranges(x.shape, axes, starts, ends, strides)
    shape = (ranges[axis].length if axis in ranges else n for axis, n in enumerate(x.shape))
    return Spec(tuple(shape), x.dtype)


@slice.meaning
def _slice(x: Array, **settings: Any) -> Array:
    for axis, (start, length, step) in _ranges(x.shape, **settings).items():
        before = (builtins.slice(None),) * axis
        x = x[(*before, builtins.slice(start, None, step))][(*before, builtins.slice(length))]
    return x


@slice.view
def _slice_view(access: Access, shape: Shape, _: Shape, **settings: Any) -> Access:
    strides, offset = list(access.strides), access.offset
    for axis, picked in _ranges(shape, **settings).items():
        offset += picked.start * strides[axis]
        strides[axis] *= picked.step * (picked.length != 1)
    return access._replace(strides=tuple(strides), offset=offset)


@slice.gradient
def _slice_gradient(index: int, g: Value, y: Value, x: Value, **settings: Any) -> Value | None:
    if 0 in g.shape:
        # Zeros and not None: a rank with an empty batch must reach what the other ranks reach.
        return g.full(0, x.shape)
    for axis, (start, length, step) in _ranges(x.shape, **settings).items():
        if step < 0:
            g, start, step = reverse(g, axis), start + (length - 1) * step, -step
        g = spread(g, axis, start, step, x.shape[axis])
    return g


def spread(x: Value, axis: int, start: Dim, step: int, length: Dim) -> Value:
    """Zeros of `length` along `axis`, with `x` at every `step` places from `start`."""
    if step > 1 and (count := x.shape[axis]) != 1:
        column = x.reshape((*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]))
        spaced = _pad(column, axis + 1, 0, step - 1).reshape(with_dim(x.shape, axis, count * step))
        is_inside = surely(length - start - count * step)
        x = spaced if is_inside else narrow(spaced, axis, 0, (count - 1) * step + 1)
    return _pad(x, axis, start, length - start - x.shape[axis])


def narrow(x: Value, axis: int, start: Dim, end: Dim) -> Value:
    return slice(x, axes=(axis,), starts=(start,), ends=(end,))


def pieces(x: Value, axis: int, lengths: Iterable[Dim]) -> list[Value]:
    """Consecutive runs along `axis`, from its start."""
    return [narrow(x, axis, *bounds) for bounds in pairwise(accumulate(lengths, initial=0))]


def stepped(x: Value, axes: Extents, starts: Shape, ends: Shape, strides: Extents) -> Value:
    """`slice`, without strides that are all 1, so that it equals the same slice from elsewhere."""
    given = {"strides": strides} if set(strides) != {1} else {}
    return slice(x, axes=axes, starts=starts, ends=ends, **given)


def reverse(x: Value, axis: int) -> Value:
    return slice(x, axes=(axis,), starts=(-1,), ends=(-x.shape[axis] - 1,), strides=(-1,))


def _pad(x: Value, axis: int, before: Dim, after: Dim) -> Value:
    head, tail = ([x.full(0, with_dim(x.shape, axis, n))] if n else [] for n in (before, after))
    return concat(*head, x, *tail, axis=axis) if before or after else x


@primitive
def concat(first: Spec, *rest: Spec, axis: int = 0) -> Spec:
    """Joins tensors along an existing axis."""
    axis = axis_index(axis, len(first.shape))
    length: Dim = first.shape[axis]
    for x in rest:
        if len(x.shape) != len(first.shape) or x.shape != with_dim(
            first.shape, axis, x.shape[axis]
        ):
            raise ArgumentError(f"{first} and {x} differ in more than axis {axis}")
        length = length + x.shape[axis]
    return Spec(with_dim(first.shape, axis, length), common_dtype(first, *rest))


concat.meaning(lambda *arrays, axis: np.concatenate(arrays, axis))


@concat.gradient
def _concat_gradient(index: int, g: Value, y: Value, *parts: Value, axis: int) -> Value:
    start = sum(x.shape[axis] for x in parts[:index])
    return narrow(g, axis, start, start + parts[index].shape[axis])


@primitive
def repeat(x: Spec, *, repeats: tuple[int, ...]) -> Spec:
    """Element `i` of a vector, `repeats[i]` times."""
    if x.shape != (len(repeats),) or min(repeats, default=0) < 0:
        raise ArgumentError(f"{x} needs one count per element, but found {list(repeats)}")
    return Spec((sum(repeats),), x.dtype)


repeat.meaning(lambda x, *, repeats: np.repeat(x, repeats))


@repeat.view
def _repeat_view(access: Access, shape: Shape, _: Shape, *, repeats: Extents) -> Access | None:
    if access != Access.contiguous(shape):
        return None
    return Access.contiguous((sum(repeats),))._replace(sections=tuple(accumulate(repeats)))


@repeat.gradient
def _repeat_gradient(index: int, g: Value, y: Value, x: Value, *, repeats: Extents) -> Value:
    if not repeats:
        return g
    runs = zip(repeats, accumulate(repeats), strict=True)
    return concat(*(reduce_sum(narrow(g, 0, end - n, end), keep_dim=True) for n, end in runs))


@primitive
def stop_gradient(x: Spec) -> Spec:
    """The operand, as a constant to differentiation."""
    return x


stop_gradient.meaning(lambda x: x)
stop_gradient.view(lambda access, *_: access)


@primitive
def again(x: Spec, *, time: int) -> Spec:
    """The operand. What is computed from it is not shared with what is at another `time`."""
    return x


again.meaning(lambda x, *, time: x)
again.gradient(lambda index, g, *_, time: g)
again.view(lambda access, *_, time: access)


@primitive
def innermost(x: Spec, *, axis: int) -> Spec:
    """The operand. Compiled code holds it with the elements along `axis` next to each other."""
    axis_index(axis, len(x.shape))
    return x


innermost.meaning(lambda x, *, axis: x)
innermost.gradient(lambda index, g, *_, axis: g)


@primitive
def require(x: Spec, failed: Spec, *, message: str) -> Spec:
    """`x`, unless `failed` is set: then the call ends with an error before it writes any state."""
    if failed != Spec((), BOOL):
        raise ArgumentError(f"the flag must be a bool scalar, not {failed}")
    return x


@require.meaning
def _require(x: Array, failed: Any, *, message: str) -> Array:
    if failed:
        raise IndexRangeError(f"{message}, but they run from {x.min()} to {x.max()}")
    return x


require.gradient(lambda index, g, *_, message: g)
require.view(lambda access, *_, message: access)
