"""Changing the size of an image or sequence, by resampling or padding it as PyTorch does."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fluid import functions, padding, ufuncs
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.windows import pad_last
from fluid.dialect.spec import I32, Array
from fluid.indexing import take_unchecked
from fluid.nn.images import Sizes, per_axis
from fluid.nn.module import Module
from fluid.tensors import Tensor, TensorLike, promote, tensor

__all__ = ["Upsample", "interpolate", "pad"]

Factors: TypeAlias = float | Sequence[float]

_NEAREST = ("nearest", "nearest-exact")
_LINEAR_RANKS = {"linear": 1, "bilinear": 2, "trilinear": 3}
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _at(x: Tensor, places: Array, axis: int) -> Tensor:
    # A list is a constant of the program, where an array would be watched for changes.
    return Tensor(take_unchecked(x.node, tensor(places.tolist(), I32).node, axis))


def _nearest(x: Tensor, axis: int, size: int, step: float, offset: float) -> Tensor:
    length = x.shape[axis]
    # PyTorch finds these in f32, which decides the positions that fall on a boundary.
    exact = (np.arange(size, dtype=np.float32) + np.float32(offset)) * np.float32(step)
    places = np.minimum(exact.astype(int), length - 1)
    if np.array_equal(places, np.arange(length).repeat(size // length)):
        return functions.repeat(x, size // length, axis)
    return _at(x, places, axis)


def _linear(x: Tensor, axis: int, size: int, step: float, align_corners: bool) -> Tensor:
    last = x.shape[axis] - 1
    if align_corners:
        exact = np.linspace(0, last, size)
    else:
        exact = np.clip((np.arange(size) + 0.5) * step - 0.5, 0, last)
    below = exact.astype(int)
    share = tensor((exact - below).tolist(), x.dtype).reshape(size, *(1,) * (x.ndim - axis - 1))
    return _at(x, below, axis) * (1 - share) + _at(x, np.minimum(below + 1, last), axis) * share


def _factors(factors: object, rank: int) -> list[float]:
    listed: list[Any] = list(factors) if isinstance(factors, list | tuple) else [factors] * rank
    if len(listed) != rank or not all(
        isinstance(factor, int | float | np.number) and 0 < factor < math.inf for factor in listed
    ):
        raise ArgumentError(
            f"interpolate: scale_factor is a fixed positive number, or one for each of {rank} "
            f"axes, not {factors!r}"
        )
    return list(map(float, listed))


def interpolate(
    x: TensorLike,
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    """Resamples every axis after the batch and the channels."""
    if mode not in (*_NEAREST, *_LINEAR_RANKS):
        known = ", ".join(map(repr, (*_NEAREST, *_LINEAR_RANKS)))
        raise ArgumentError(f"interpolate: mode is one of {known}, not {mode!r}")
    if mode in _NEAREST and align_corners is not None:
        raise ArgumentError(f"interpolate: align_corners has no meaning for mode {mode!r}")
    if (size is None) == (scale_factor is None):
        raise ArgumentError("interpolate: give either size or scale_factor")
    x = tensor(x) if mode in _NEAREST else Tensor(promote([x], ufuncs.floating)[0])
    lengths = x.shape[2:]
    if not lengths or len(lengths) != _LINEAR_RANKS.get(mode, len(lengths)):
        axes = _LINEAR_RANKS.get(mode, "some")
        raise ArgumentError(
            f"interpolate: mode {mode!r} needs {axes} axes after the batch and the channels, "
            f"but found {x.spec}"
        )
    if scale_factor is None:
        sizes = per_axis("interpolate: size", size, len(lengths))
    else:
        factors = _factors(scale_factor, len(lengths))
        sizes = tuple(int(n * factor) for n, factor in zip(lengths, factors, strict=True))
    if 0 in lengths + sizes:
        raise ArgumentError(f"interpolate: cannot resize {x.spec} to {list(sizes)}")
    keeps_factors = scale_factor is not None and not recompute_scale_factor
    for axis, (length, wanted) in enumerate(zip(lengths, sizes, strict=True), start=2):
        if wanted == length:
            continue
        step = 1 / factors[axis - 2] if keeps_factors else length / wanted
        if mode in _NEAREST:
            x = _nearest(x, axis, wanted, step, offset=0.5 if mode == "nearest-exact" else 0)
        else:
            x = _linear(x, axis, wanted, step, bool(align_corners))
    return x


class Upsample(Module):
    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: Factors | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, x: TensorLike) -> Tensor:
        options = self.mode, self.align_corners, self.recompute_scale_factor
        return interpolate(x, self.size, self.scale_factor, *options)


def pad(
    x: TensorLike, pad: Sequence[int], mode: str = "constant", value: TensorLike | None = None
) -> Tensor:
    """`pad` has a count before and after each axis, last axis first. A negative one removes."""
    x = tensor(x)
    if mode not in _PAD_MODES:
        raise ArgumentError(f"pad: mode is one of {', '.join(map(repr, _PAD_MODES))}, not {mode!r}")
    counts = np.asarray(pad)
    is_whole = counts.dtype.kind in "iu" or not counts.size
    if counts.ndim != 1 or not is_whole or len(counts) % 2 or len(counts) > 2 * x.ndim:
        raise ArgumentError(f"pad: expected pairs of whole numbers for {x.spec}, not {pad!r}")
    widths = np.zeros((x.ndim, 2), int)
    widths[::-1][: len(counts) // 2] = counts.reshape(-1, 2)
    fill = 0 if value is None else value
    x = padding.pad(x, widths.clip(min=0).tolist(), _PAD_MODES[mode], constant_values=fill)
    return Tensor(pad_last(x.node, tuple(widths.clip(max=0).ravel().tolist())))
