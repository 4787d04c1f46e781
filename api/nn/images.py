"""The arguments that convolution, pooling and resizing share.

The ops take batches of images. A sequence is an image of one row, and a lone sample a batch of one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError
from fluid.tensors import Tensor
from fluid.traced_sizes import as_dim, traced

Sizes: TypeAlias = int | Sequence[int]


def per_axis(name: str, sizes: object, rank: int, least: int = 1) -> tuple[int, ...]:
    """One whole number for each of `rank` axes, from that many or from one for all."""
    listed: list[Any] = list(sizes) if isinstance(sizes, list | tuple) else [sizes]
    is_valid = all(isinstance(n, int | np.integer) and n >= least for n in listed)
    if not is_valid or len(listed) not in (1, rank):
        each = f", or {rank} of them" if rank > 1 else ""
        raise ArgumentError(f"{name} is a whole number from {least} up{each}, not {sizes!r}")
    return tuple(traced(as_dim(n)) for n in listed * (rank // len(listed)))


def pair(name: str, sizes: object, rank: int, least: int = 1) -> tuple[int, ...]:
    """`per_axis` for an image's two axes. The least value leaves a sequence's one row alone."""
    return (least,) * (2 - rank) + per_axis(name, sizes, rank, least)


def on_images(name: str, x: Value, rank: int, function: Callable[[Value], Value]) -> Tensor:
    """Applies `function` to `x`, which has `rank` axes after its channels, as a batch of images."""
    if x.rank - rank not in (1, 2):
        axes = "length" if rank == 1 else "height, width"
        raise ArgumentError(
            f"{name}: expected [batch, channels, {axes}] or [channels, {axes}], but found {x.spec}"
        )
    batch = x.shape[: -rank - 1]
    shape = (*(batch or (1,)), x.shape[-rank - 1], *(1,) * (2 - rank), *x.shape[-rank:])
    y = function(x.reshape(shape))
    return Tensor(y.reshape((*batch, y.shape[1], *y.shape[-rank:])))
