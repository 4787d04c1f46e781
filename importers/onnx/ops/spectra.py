"""The short-time Fourier transform, as a product of the signal's frames with a matrix."""

from __future__ import annotations

import math

from fluid.dialect.definition import Value
from fluid.dialect.ops.linear import mul
from fluid.dialect.ops.positions import along, count_up
from fluid.dialect.ops.scalar import cos, elementwise_fmod, sin
from fluid.dialect.ops.views import concat, narrow
from fluid.dialect.ops.windows import unfold
from fluid.dialect.sizes import fixed
from fluid.dialect.spec import F64, I64
from fluid.importers.onnx.table import converts


def _fourier_matrix(like: Value, length: int, frequencies: int) -> Value:
    """[part, time, frequency, part], where a part is real or imaginary."""
    times, bins = (count_up(like, n).astype(I64) for n in (length, frequencies))
    turns = elementwise_fmod(along(times, 1, 4) * along(bins, 2, 4), length)
    angles = turns.astype(F64) * (-math.tau / length)
    real, imaginary = cos(angles).astype(like.dtype), sin(angles).astype(like.dtype)
    return concat(concat(real, imaginary, axis=3), concat(-imaginary, real, axis=3), axis=0)


@converts("STFT")
def short_time_fourier(
    signal: Value,
    step: int,
    window: Value | None = None,
    length: int | None = None,
    *,
    onesided: int,
) -> Value:
    length = length or fixed(window.shape[0] if window else signal.shape[1])
    # PyTorch leaves out the last axis of a real signal.
    signal = signal.reshape((*signal.shape, 1)) if signal.rank == 2 else signal
    frames = unfold(signal, axes=(1,), sizes=(length,), steps=(step,), dilations=(1,))
    matrix = _fourier_matrix(signal, length, length // 2 + 1 if onesided else length)
    matrix = narrow(matrix, 0, 0, fixed(signal.shape[2]))
    return mul(frames * window if window else frames, matrix, x_num_col_dims=2, y_num_col_dims=2)
