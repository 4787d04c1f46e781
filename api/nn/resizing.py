"""Changing the size of an image or sequence, by resampling or padding it as PyTorch does."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fluid import functions, padding, ufuncs
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.resampling import Resampling
from fluid.dialect.ops.windows import pad_last
from fluid.dialect.sizes import quotient
from fluid.dialect.spec import F32, F64
from fluid.nn.images import Sizes, per_axis
from fluid.nn.module import Module
from fluid.tensors import Tensor, TensorLike, promote, tensor
from fluid.traced_sizes import as_dim

__all__ = ["Upsample", "interpolate", "pad"]

Factors: TypeAlias = float | Sequence[float]

# Up to this factor, positions that are found in f32 are the exact ones.
MOST_REPEATS = 40

_NEAREST = ("nearest", "nearest-exact")
_LINEAR_RANKS = {"linear": 1, "bilinear": 2, "trilinear": 3}
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _nearest(x: Tensor, axis: int, size: int, step: Tensor, offset: float) -> Tensor:
    # PyTorch finds these in f32, which decides the positions that fall on a boundary.
    exact = (functions.arange(size, dtype=F32) + offset) * step.astype(F32)
    return Tensor(Resampling("nearest").sample(x.node, axis, exact.node))


def _linear(x: Tensor, axis: int, size: int, step: Tensor, align_corners: bool) -> Tensor:
    last, places = x.shape[axis] - 1, functions.arange(size, dtype=F64)
    if align_corners:
        exact = places * last / functions.maximum(tensor(size - 1), 1)
    else:
        exact = ((places + 0.5) * step - 0.5).clip(0, last)
    return Tensor(Resampling("linear").sample(x.node, axis, exact.node))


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
        pairs = zip(lengths, factors, strict=True)
        sizes = tuple(n * int(f) if f.is_integer() else int(n * f) for n, f in pairs)
    if 0 in lengths + sizes:
        raise ArgumentError(f"interpolate: cannot resize {x.spec} to {list(sizes)}")
    keeps_factors = scale_factor is not None and not recompute_scale_factor
    for axis, (length, wanted) in enumerate(zip(lengths, sizes, strict=True), start=2):
        # Only what holds for every value of a named size may choose the way.
        if (times := quotient(as_dim(wanted), as_dim(length))) == 1:
            continue
        if keeps_factors and factors[axis - 2] != times:
            times, step = None, tensor(1 / factors[axis - 2])
        else:
            step = tensor(length, F64) / wanted
        if mode not in _NEAREST:
            x = _linear(x, axis, wanted, step, bool(align_corners))
        elif isinstance(times, int) and times <= MOST_REPEATS:
            x = functions.repeat(x, times, axis)
        else:
            x = _nearest(x, axis, wanted, step, offset=0.5 if mode == "nearest-exact" else 0)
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
