"""Pooling, with PyTorch's arguments and output sizes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

from fluid import ufuncs
from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.binning import bin_means, in_bins
from fluid.dialect.ops.pooling import pool2d
from fluid.dialect.ops.reductions import reduce_mean
from fluid.dialect.ops.windows import at_most, pad_last
from fluid.dialect.sizes import fixed
from fluid.nn.images import Sizes, on_images, pair
from fluid.nn.module import Module
from fluid.tensors import Tensor, TensorLike, promote
from fluid.traced_sizes import traced

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d", "AvgPool1d",
    "AvgPool2d", "MaxPool1d", "MaxPool2d", "adaptive_avg_pool1d", "adaptive_avg_pool2d",
    "adaptive_max_pool1d", "adaptive_max_pool2d", "avg_pool1d", "avg_pool2d", "max_pool1d",
    "max_pool2d",
]  # fmt: skip

# None keeps an axis as it is.
OutputSize: TypeAlias = int | Sequence[int | None] | None


def _geometry(
    name: str,
    images: Value,
    rank: int,
    size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> dict[str, Any]:
    """The op's settings. `ceil_mode` becomes more padding at the ends.

    The op's own `ceil_mode` is Paddle's, which also keeps a window that starts past the image.
    """
    sizes = pair(f"{name}: kernel_size", size, rank)
    steps = sizes if stride is None else pair(f"{name}: stride", stride, rank)
    gaps = pair(f"{name}: dilation", dilation, rank)
    edges = pair(f"{name}: padding", padding, rank, least=0)
    paddings: list[int] = []
    for length, n, step, gap, edge in zip(images.shape[2:], sizes, steps, gaps, edges, strict=True):
        if edge > n // 2:
            raise ArgumentError(f"{name}: padding {padding} is over half of kernel_size {size}")
        reach = (n - 1) * gap
        extra = at_most((reach + 1 - length - 2 * edge) % step, step - 1)
        paddings += [edge, min(edge + extra, reach) if ceil_mode else edge]
    return {"ksize": sizes, "strides": steps, "paddings": tuple(paddings), "dilations": gaps}


def _named(name: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    function.__name__ = function.__qualname__ = name
    return function


def _max_pool(rank: int) -> Callable[..., Tensor]:
    name = f"max_pool{rank}d"

    def function(
        x: TensorLike,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
    ) -> Tensor:
        def pool(images: Value) -> Value:
            how = _geometry(name, images, rank, kernel_size, stride, padding, dilation, ceil_mode)
            return pool2d(images, pooling_type="max", **how)

        return on_images(name, promote([x], ufuncs.floating)[0], rank, pool)

    return _named(name, function)


def _avg_pool(rank: int) -> Callable[..., Tensor]:
    name = f"avg_pool{rank}d"

    def function(
        x: TensorLike,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        if divisor_override == 0:
            raise ArgumentError(f"{name}: divisor_override is 0")

        def pool(images: Value) -> Value:
            how = _geometry(name, images, rank, kernel_size, stride, padding, 1, ceil_mode)
            if divisor_override is not None:
                mean = pool2d(images, pooling_type="avg", exclusive=False, **how)
                return mean * (math.prod(how["ksize"]) / divisor_override)
            top, bottom, left, right = how["paddings"]
            exclusive = not count_include_pad
            if count_include_pad and (top, left) != (bottom, right):
                # The caller's padding counts, but what `ceil_mode` added does not.
                images, exclusive = pad_last(images, (top, top, left, left)), True
                how["paddings"] = (0, bottom - top, 0, right - left)
            return pool2d(images, pooling_type="avg", exclusive=exclusive, **how)

        return on_images(name, promote([x], ufuncs.floating)[0], rank, pool)

    return _named(name, function)


def _adaptive_max(images: Value, counts: Sequence[int]) -> Value:
    """As one pool, so that the first of a bin's largest elements gets the gradient."""
    bins = in_bins(in_bins(images, 3, counts[1])[0], 2, counts[0])[0]
    batch, channels, rows, height, columns, width = bins.shape
    size = fixed(height), fixed(width)
    side_by_side = bins.reshape((batch, channels, rows * height, columns * width))
    return pool2d(side_by_side, pooling_type="max", ksize=size, strides=size)


def _adaptive_mean(images: Value, counts: Sequence[int]) -> Value:
    if set(counts) == {1}:
        return reduce_mean(images, dim=(2, 3), keep_dim=True)
    return bin_means(bin_means(images, 2, counts[0]), 3, counts[1])


def _adaptive_pool(
    kind: str, rank: int, reduce: Callable[[Value, Sequence[int]], Value]
) -> Callable[..., Tensor]:
    name = f"adaptive_{kind}_pool{rank}d"

    def function(x: TensorLike, output_size: OutputSize) -> Tensor:
        def pool(images: Value) -> Value:
            lengths = tuple(map(traced, images.shape[-rank:]))
            if 0 in lengths:
                raise ArgumentError(f"{name}: {images.spec} has nothing to pool")
            sizes: object = lengths if output_size is None else output_size
            if isinstance(sizes, list | tuple) and len(sizes) == rank:
                sizes = [n if m is None else m for n, m in zip(lengths, sizes, strict=True)]
            return reduce(images, pair(f"{name}: output_size", sizes, rank))

        return on_images(name, promote([x], ufuncs.floating)[0], rank, pool)

    return _named(name, function)


max_pool1d, max_pool2d = map(_max_pool, (1, 2))
avg_pool1d, avg_pool2d = map(_avg_pool, (1, 2))
adaptive_max_pool1d, adaptive_max_pool2d = (_adaptive_pool("max", n, _adaptive_max) for n in (1, 2))
adaptive_avg_pool1d, adaptive_avg_pool2d = (
    _adaptive_pool("avg", n, _adaptive_mean) for n in (1, 2)
)


class _Pool(Module):
    _function: ClassVar[Callable[..., Tensor]]


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation, self.ceil_mode = padding, dilation, ceil_mode

    def forward(self, x: TensorLike) -> Tensor:
        return type(self)._function(
            x, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        )


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.ceil_mode = padding, ceil_mode
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def forward(self, x: TensorLike) -> Tensor:
        windows = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return type(self)._function(x, *windows, self.count_include_pad, self.divisor_override)


class _AdaptivePool(_Pool):
    def __init__(self, output_size: OutputSize) -> None:
        self.output_size = output_size

    def forward(self, x: TensorLike) -> Tensor:
        return type(self)._function(x, self.output_size)


class MaxPool1d(_MaxPool):
    _function = max_pool1d


class MaxPool2d(_MaxPool):
    _function = max_pool2d


class AvgPool1d(_AvgPool):
    _function = avg_pool1d


class AvgPool2d(_AvgPool):
    _function = avg_pool2d


class AdaptiveMaxPool1d(_AdaptivePool):
    _function = adaptive_max_pool1d


class AdaptiveMaxPool2d(_AdaptivePool):
    _function = adaptive_max_pool2d


class AdaptiveAvgPool1d(_AdaptivePool):
    _function = adaptive_avg_pool1d


class AdaptiveAvgPool2d(_AdaptivePool):
    _function = adaptive_avg_pool2d
