"""Convolution and its transpose, with PyTorch's arguments, weight shapes and initial values."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar

from fluid import ufuncs
from fluid.dialect.definition import Definition, Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops import convolutions
from fluid.nn.images import Sizes, on_images, pair, per_axis
from fluid.nn.layers import initializer, weight_dtype
from fluid.nn.module import Module
from fluid.nn.resizing import pad
from fluid.tensors import Tensor, TensorLike, promote, tensor

__all__ = [
    "Conv1d", "Conv2d", "ConvTranspose1d", "ConvTranspose2d", "conv1d", "conv2d",
    "conv_transpose1d", "conv_transpose2d",
]  # fmt: skip


def _filter(name: str, weight: TensorLike, rank: int) -> Value:
    (w,) = promote([weight], ufuncs.floating)
    if w.rank != rank + 2 or 0 in w.shape[2:]:
        raise ArgumentError(
            f"{name}: expected a weight of rank {rank + 2} with a window that is not empty, "
            f"but found {w.spec}"
        )
    return w.reshape((*w.shape[:2], *(1,) * (2 - rank), *w.shape[2:]))


def _apply(
    name: str,
    op: Definition,
    rank: int,
    x: TensorLike,
    w: Value,
    bias: TensorLike | None,
    **settings: Any,
) -> Tensor:
    def convolve(images: Value) -> Value:
        y = op(images, w, **settings)
        if bias is None:
            return y
        if (b := tensor(bias).node.astype(w.dtype)).shape != y.shape[1:2]:
            raise ArgumentError(f"{name}: {y.shape[1]} channels do not match the bias {b.spec}")
        return y + b.reshape((*b.shape, 1, 1))

    return on_images(name, tensor(x).node.astype(w.dtype), rank, convolve)


def _edges(
    name: str, padding: Sizes | str, size: Sizes, stride: Sizes, dilation: Sizes, rank: int
) -> list[tuple[int, int]]:
    """The padding before and after each axis."""
    if not isinstance(padding, str):
        return [(n, n) for n in per_axis(f"{name}: padding", padding, rank, least=0)]
    if padding == "valid":
        return [(0, 0)] * rank
    if padding != "same":
        raise ArgumentError(f"{name}: padding is sizes, 'same' or 'valid', not {padding!r}")
    if max(per_axis(f"{name}: stride", stride, rank)) > 1:
        raise ArgumentError(f"{name}: padding='same' needs a stride of 1, not {stride}")
    sizes, gaps = per_axis(name, size, rank), per_axis(f"{name}: dilation", dilation, rank)
    totals = ((n - 1) * gap for n, gap in zip(sizes, gaps, strict=True))
    return [(total // 2, total - total // 2) for total in totals]


def _convolution(rank: int) -> Callable[..., Tensor]:
    name = f"conv{rank}d"

    def function(
        x: TensorLike,
        weight: TensorLike,
        bias: TensorLike | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """In the float type of the weight, which is `[out, in / groups, *window]`."""
        w = _filter(name, weight, rank)
        edges = _edges(name, padding, w.spec.fixed_shape[-rank:], stride, dilation, rank)
        settings = {
            "strides": pair(f"{name}: stride", stride, rank),
            "paddings": sum(edges, (0, 0) * (2 - rank)),
            "dilations": pair(f"{name}: dilation", dilation, rank),
            "groups": per_axis(f"{name}: groups", groups, 1)[0],
        }
        return _apply(name, convolutions.conv2d, rank, x, w, bias, **settings)

    function.__name__ = function.__qualname__ = name
    return function


def _transposed_convolution(rank: int) -> Callable[..., Tensor]:
    name = f"conv_transpose{rank}d"

    def function(
        x: TensorLike,
        weight: TensorLike,
        bias: TensorLike | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Tensor:
        """In the float type of the weight, which is `[in, out / groups, *window]`."""
        strides = pair(f"{name}: stride", stride, rank)
        dilations = pair(f"{name}: dilation", dilation, rank)
        extras = pair(f"{name}: output_padding", output_padding, rank, least=0)
        if any(n >= max(steps) for n, *steps in zip(extras, strides, dilations, strict=True)):
            raise ArgumentError(
                f"{name}: output_padding {output_padding} must be less than stride or dilation"
            )
        settings = {
            "strides": strides,
            "paddings": pair(f"{name}: padding", padding, rank, least=0),
            "dilations": dilations,
            "groups": per_axis(f"{name}: groups", groups, 1)[0],
            "output_padding": extras,
        }
        w = _filter(name, weight, rank)
        return _apply(name, convolutions.conv2d_transpose, rank, x, w, bias, **settings)

    function.__name__ = function.__qualname__ = name
    return function


conv1d, conv2d = map(_convolution, (1, 2))
conv_transpose1d, conv_transpose2d = map(_transposed_convolution, (1, 2))


class _Filters(Module):
    """The sizes and weights of a convolution, transposed or not."""

    _rank: ClassVar[int]

    def _set_sizes(
        self, inputs: int, outputs: int, size: Sizes, stride: Sizes, dilation: Sizes, groups: int
    ) -> None:
        name, rank = type(self).__name__, self._rank
        (self.in_channels,) = per_axis(f"{name}: in_channels", inputs, 1)
        (self.out_channels,) = per_axis(f"{name}: out_channels", outputs, 1)
        self.kernel_size = per_axis(f"{name}: kernel_size", size, rank)
        self.stride = per_axis(f"{name}: stride", stride, rank)
        self.dilation = per_axis(f"{name}: dilation", dilation, rank)
        (self.groups,) = per_axis(f"{name}: groups", groups, 1)
        if self.in_channels % self.groups or self.out_channels % self.groups:
            raise ArgumentError(
                f"{name}: {groups} groups do not divide {inputs} and {outputs} channels"
            )

    def _set_weights(self, prefix: str, first: int, second: int, bias: bool, dtype: Any) -> None:
        shape = (first, second // self.groups, *self.kernel_size)
        uniform = initializer(prefix, math.prod(shape[1:]), weight_dtype(self, dtype))
        self.weight = uniform("w_0", *shape)
        self.bias = uniform("b_0", self.out_channels) if bias else None


class _Conv(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        dtype: Any = None,
    ) -> None:
        name, rank = type(self).__name__, self._rank
        self._set_sizes(in_channels, out_channels, kernel_size, stride, dilation, groups)
        if padding_mode not in ("zeros", "reflect", "replicate", "circular"):
            raise ArgumentError(
                f"{name}: padding_mode is 'zeros', 'reflect', 'replicate' or 'circular', "
                f"not {padding_mode!r}"
            )
        edges = _edges(name, padding, kernel_size, stride, dilation, rank)
        self.padding = padding if isinstance(padding, str) else tuple(n for n, _ in edges)
        self.padding_mode = padding_mode
        self._set_weights(f"conv{rank}d", self.out_channels, self.in_channels, bias, dtype)

    def forward(self, x: TensorLike) -> Tensor:
        name, rank = type(self).__name__, self._rank
        padding: Sizes | str = self.padding
        if self.padding_mode != "zeros":
            edges = _edges(name, padding, self.kernel_size, self.stride, self.dilation, rank)
            x, padding = pad(x, sum(reversed(edges), ()), self.padding_mode), 0
        function = conv1d if rank == 1 else conv2d
        return function(x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class _ConvTranspose(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        dtype: Any = None,
    ) -> None:
        name, rank = type(self).__name__, self._rank
        self._set_sizes(in_channels, out_channels, kernel_size, stride, dilation, groups)
        self.padding = per_axis(f"{name}: padding", padding, rank, least=0)
        self.output_padding = per_axis(f"{name}: output_padding", output_padding, rank, least=0)
        prefix = f"conv{rank}d_transpose"
        self._set_weights(prefix, self.in_channels, self.out_channels, bias, dtype)

    def forward(self, x: TensorLike) -> Tensor:
        function = conv_transpose1d if self._rank == 1 else conv_transpose2d
        settings = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return function(x, self.weight, self.bias, *settings)


class Conv1d(_Conv):
    _rank = 1


class Conv2d(_Conv):
    _rank = 2


class ConvTranspose1d(_ConvTranspose):
    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    _rank = 2
