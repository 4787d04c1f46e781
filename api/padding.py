"""NumPy's `pad`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fluid import functions, numpy_calls
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.windows import pad_last
from fluid.dialect.spec import BOOL, with_dim
from fluid.tensors import Tensor, TensorLike, tensor

MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def _widths(pad_width: Any, rank: int) -> list[list[int]]:
    try:
        widths = np.broadcast_to(pad_width, (rank, 2)) if rank else np.zeros((0, 2), int)
    except ValueError:
        widths = None
    if widths is None or widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ArgumentError(
            "pad: pad_width is a count, a pair of them or a pair for each of "
            f"{rank} axes, and none is negative; found {pad_width!r}"
        )
    listed: list[list[int]] = widths.tolist()
    return listed


def _pieces(x: Tensor, axis: int, places: Sequence[int]) -> Iterator[Tensor]:
    """Views that hold the elements at `places`, one for each run that rises, falls or stays."""
    start = 0
    while start < len(places):
        first, end = places[start], start + 1
        step = max(-1, min(places[end] - first, 1)) if end < len(places) else 0
        while end < len(places) and places[end] - places[end - 1] == step:
            end += 1
        low, high = sorted((first, places[end - 1]))
        piece = x[*[slice(None)] * axis, low : high + 1]
        piece = functions.flip(piece, axis) if step < 0 else piece
        yield Tensor(piece.node.expand(with_dim(x.node.shape, axis, end - start)))
        start = end


def _with_constant(x: Tensor, paddings: tuple[int, ...], value: TensorLike) -> Tensor:
    if isinstance(value, int | float) and (x.dtype.kind == "f" or value == 0):
        return Tensor(pad_last(x.node, paddings, float(value)))
    if (fill := tensor(value, x.dtype)).ndim:
        raise ArgumentError(f"pad: the constant must be one number, but it is {fill.spec}")
    is_inside = pad_last(functions.ones(x.shape, BOOL).node, paddings)
    return functions.where(Tensor(is_inside), Tensor(pad_last(x.node, paddings)), fill)


def pad(
    x: TensorLike, pad_width: Any, mode: Any = "constant", *, constant_values: TensorLike = 0
) -> Tensor:
    """`pad_width` is one count for all sides, a pair for all axes, or a pair for each."""
    x = tensor(x)
    if mode not in MODES:
        raise ArgumentError(f"pad: mode is one of {', '.join(map(repr, MODES))}, not {mode!r}")
    widths = _widths(pad_width, x.ndim)
    if mode == "constant":
        return _with_constant(x, tuple(n for both in widths for n in both), constant_values)
    for axis, (before, after) in enumerate(widths):
        if before == after == 0:
            continue
        if (length := x.shape[axis]) == 0:
            raise ArgumentError(f"pad: axis {axis} of {x.spec} has nothing to copy")
        # Only the two ends matter, so a short axis stands in for a long one of any named size.
        reach = max(before, after) + 1
        short = 2 * reach if length >= 2 * reach else int(length)
        places = np.pad(np.arange(short), (before, after), mode).tolist()
        places = [place + (length - short) if place >= reach else place for place in places]
        head, tail = (_pieces(x, axis, p) for p in (places[:before], places[before + short :]))
        x = functions.concatenate([*head, x, *tail], axis)
    return x


numpy_calls.COUNTERPARTS[np.pad] = pad
