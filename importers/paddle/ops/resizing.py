"""The interpolation ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, TypeAlias

from fluid.dialect.definition import Value
from fluid.dialect.ops.positions import count_up
from fluid.dialect.ops.resampling import Resampling, scaled_length
from fluid.dialect.ops.scalar import elementwise_max, where
from fluid.dialect.sizes import Dim, Shape, quotient
from fluid.dialect.spec import F32
from fluid.importers.paddle.ops.images import Layout, channels_first, in_layout
from fluid.importers.paddle.table import Floats, converts

Method: TypeAlias = Literal["nearest", "linear", "bilinear", "trilinear", "bicubic"]
Alignment: TypeAlias = Literal["corners", "centres", "starts"]

_NEAREST, _LINEAR = Resampling("nearest"), Resampling("linear")
_METHODS = {
    "nearest": _NEAREST,
    "linear": _LINEAR,
    "bilinear": _LINEAR,
    "trilinear": _LINEAR,
    "bicubic": Resampling("cubic"),
}


def _resize(
    x: Value,
    axis: int,
    size: Dim,
    factor: float | None,
    method: Resampling,
    alignment: Alignment,
) -> Value:
    length = x.shape[axis]
    times = quotient(size, length)
    if (
        method is _NEAREST
        and alignment == "starts"
        and isinstance(times, int)
        and factor in (None, times)
    ):
        return method.resize(x, axis, size)
    # Paddle multiplies by a step where ONNX divides by a factor, which can pick another neighbour.
    places = count_up(x, size).astype(F32)
    old, new = places.full(length), places.full(size)
    if alignment == "corners":
        step = (old - 1) / elementwise_max(new - 1, 1)
    else:
        step = old / new if factor is None else places.full(1 / factor)
    step = where(new > 1, step, 0)
    positions = (places + 0.5) * step - 0.5 if alignment == "centres" else places * step
    if method is _NEAREST:
        return method.sample(x, axis, positions + 0.5 if alignment == "corners" else positions)
    return method.sample(x, axis, positions.astype(x.dtype))


def _interpolation(usual: str, keeps_factors: bool) -> Callable[..., Value]:
    """The first version of these ops spaced its samples by the sizes, even if given a factor."""

    def convert(
        x: Value,
        out_size: Shape = (),
        size_tensor: Shape = (),
        scale: Floats = (),
        *,
        out_d: int = 0,
        out_h: int = 0,
        out_w: int = 0,
        align_corners: bool = True,
        align_mode: Literal[0, 1] = 1,
        data_format: Layout = "NCHW",
        interp_method: Method | None = None,
    ) -> Value:
        x, method = channels_first(x, data_format), _METHODS[interp_method or usual]
        lengths = x.shape[2:]
        factors = scale * len(lengths) if len(scale) == 1 else scale
        factors = factors if min(factors, default=0) > 0 and not size_tensor else ()
        sizes = size_tensor or out_size or tuple(map(scaled_length, lengths, factors))
        sizes = sizes or (out_d, out_h, out_w)[-len(lengths) :]
        if sizes == lengths:
            return in_layout(x, data_format)
        is_centred = method.mode == "cubic" or (method is _LINEAR and align_mode == 0)
        alignment: Alignment = "corners" if align_corners else "centres" if is_centred else "starts"
        for axis, size in zip(range(2, x.rank), sizes, strict=True):
            factor = factors[axis - 2] if factors and keeps_factors else None
            x = _resize(x, axis, size, factor, method, alignment)
        return in_layout(x, data_format)

    return convert


_SPELLINGS = {
    "out_size": "OutSize",
    "size_tensor": "SizeTensor",
    "scale": "Scale",
    "data_format": "data_layout",
}
for _name in _METHODS:
    converts(f"{_name}_interp", "", **_SPELLINGS)(_interpolation(_name, False))
    converts(f"{_name}_interp_v2", f"{_name}_interp", **_SPELLINGS)(_interpolation(_name, True))
