"""NumPy's `pad`."""

from __future__ import annotations

from typing import Any, get_args

import numpy as np

from fluid import numpy_calls
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.padding import Copying, pad_by_copying, pad_with
from fluid.dialect.ops.windows import pad_last
from fluid.tensors import Tensor, TensorLike, tensor

MODES = ("constant", *get_args(Copying))


def _paddings(pad_width: Any, rank: int) -> tuple[int, ...]:
    try:
        widths = np.broadcast_to(pad_width, (rank, 2)) if rank else np.zeros((0, 2), int)
    except ValueError:
        widths = None
    if widths is None or widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ArgumentError(
            "pad: pad_width is a count, a pair of them or a pair for each of "
            f"{rank} axes, and none is negative; found {pad_width!r}"
        )
    return tuple(widths.ravel().tolist())


def _with_constant(x: Tensor, paddings: tuple[int, ...], value: TensorLike) -> Tensor:
    if isinstance(value, int | float) and (x.dtype.kind == "f" or value == 0):
        return Tensor(pad_last(x.node, paddings, float(value)))
    if (fill := tensor(value, x.dtype)).ndim:
        raise ArgumentError(f"pad: the constant must be one number, but it is {fill.spec}")
    return Tensor(pad_with(x.node, paddings, fill.node))


def pad(
    x: TensorLike, pad_width: Any, mode: Any = "constant", *, constant_values: TensorLike = 0
) -> Tensor:
    """`pad_width` is one count for all sides, a pair for all axes, or a pair for each."""
    x = tensor(x)
    if mode not in MODES:
        raise ArgumentError(f"pad: mode is one of {', '.join(map(repr, MODES))}, not {mode!r}")
    paddings = _paddings(pad_width, x.ndim)
    if mode == "constant":
        return _with_constant(x, paddings, constant_values)
    return Tensor(pad_by_copying(x.node, paddings, mode))


numpy_calls.COUNTERPARTS[np.pad] = pad
