"""Pooling, as a reduction over the windows of an image."""

from __future__ import annotations

import math
from typing import Any

from fluid.dialect.access import Extents
from fluid.dialect.definition import Value, composite
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.constants import iota
from fluid.dialect.ops.reductions import reduce_max, reduce_min, reduce_sum
from fluid.dialect.ops.scalar import equal, isnan, where
from fluid.dialect.ops.views import slice, transpose
from fluid.dialect.ops.windows import IMAGE_AXES, at_most, fold, image_paddings, pad_last, unfold
from fluid.dialect.sizes import ceil_div, fixed
from fluid.dialect.spec import I32, common_dtype

_WINDOW_AXES = (4, 5)
# Along both axes. A pool with such a window is compiled for each size of image.
HUGE_WINDOW = 512


def _geometry(*values: object) -> dict[str, Any]:
    return dict(
        zip(("ksize", "strides", "paddings", "dilations", "ceil_mode"), values, strict=True)
    )


def _pool_windows(
    x: Value,
    fill: float,
    *,
    ksize: Extents,
    strides: Extents,
    paddings: Extents,
    dilations: Extents,
    ceil_mode: bool,
    beyond: float,
) -> tuple[Value, Value]:
    """The image with `fill` in its padding and `beyond` past that, and its windows."""
    if x.rank != 4 or not len(ksize) == len(strides) == len(dilations) == 2 or min(strides) < 1:
        raise ArgumentError(f"expected an image of rank 4 and pairs of sizes, but found {x.spec}")
    edges, sizes, extras = list(image_paddings(paddings)), list(ksize), [0, 0, 0, 0]
    for i, (length, step, gap) in enumerate(zip(x.shape[2:], strides, dilations, strict=True)):
        before, after = edges[2 * i : 2 * i + 2]
        short = (sizes[i] - 1) * gap + 1 - before - length - after
        extra = at_most(short % step, step - 1) * ceil_mode
        # Some models ask for a global pool with a huge window. Most of its cells read nothing.
        if isinstance(length, int) or min(ksize) >= HUGE_WINDOW:
            counted = max(fixed(before + length + after * (fill != beyond)), 1)
            idle = max(min(sizes[i] - ceil_div(counted, gap), (after + extra) // gap), 0)
            sizes[i], extra = sizes[i] - idle, extra - idle * gap
        edges[2 * i + 1], extras[2 * i + 1] = after + min(extra, 0), max(extra, 0)
    x = pad_last(pad_last(x, tuple(edges), fill), tuple(extras), beyond)
    return x, unfold(x, axes=IMAGE_AXES, sizes=tuple(sizes), steps=strides, dilations=dilations)


@composite
def pool2d(
    x: Value,
    *,
    pooling_type: str,
    ksize: tuple[int, ...],
    strides: tuple[int, ...] = (1, 1),
    paddings: tuple[int, ...] = (0, 0),
    dilations: tuple[int, ...] = (1, 1),
    exclusive: bool = True,
    ceil_mode: bool = False,
) -> Value:
    """The "max" or "avg" of each window. An `exclusive` average leaves the padding uncounted.

    As in Paddle, `ceil_mode` keeps a last window even if it holds none of the image.
    """
    common_dtype(x.spec, kinds="f")
    geometry = _geometry(ksize, strides, paddings, dilations, ceil_mode)
    if pooling_type == "max":
        return reduce_max(
            _pool_windows(x, -math.inf, beyond=-math.inf, **geometry)[1], dim=_WINDOW_AXES
        )
    if pooling_type != "avg":
        raise ArgumentError(f'pooling_type is "max" or "avg", not {pooling_type!r}')
    total = reduce_sum(_pool_windows(x, 0, beyond=0, **geometry)[1], dim=_WINDOW_AXES)
    if not ceil_mode and not (exclusive and any(paddings)):
        return total / math.prod(ksize)
    _, cells = _pool_windows(x.full(1, (1, 1, *x.shape[2:])), not exclusive, beyond=0, **geometry)
    return total / reduce_sum(cells, dim=_WINDOW_AXES)


@composite
def max_unpool(
    x: Value,
    g: Value,
    *,
    ksize: tuple[int, ...],
    strides: tuple[int, ...] = (1, 1),
    paddings: tuple[int, ...] = (0, 0),
    dilations: tuple[int, ...] = (1, 1),
    ceil_mode: bool = False,
) -> Value:
    """Adds each element of `g` to zeros, at the first largest element of its window of `x`."""
    geometry = _geometry(ksize, strides, paddings, dilations, ceil_mode)
    padded, windows = _pool_windows(x, -math.inf, beyond=-math.inf, **geometry)
    y = pool2d(x, pooling_type="max", **geometry)
    if g.spec != y.spec:
        raise ArgumentError(f"expected {y.spec}, with an element for each window, not {g.spec}")
    size, spot = tuple(map(fixed, windows.shape[-2:])), (*y.shape, 1, 1)
    cells = x.make(iota, size=math.prod(size), dtype=I32).reshape(size)
    is_largest = equal(windows, y.reshape(spot)) | isnan(windows)
    first = reduce_min(where(is_largest, cells, math.prod(size)), dim=_WINDOW_AXES, keep_dim=True)
    # With each window axis beside its image axis, the result lies in memory as the image does.
    beside = (0, 1, 2, 4, 3, 5)
    cells, first, g = (
        transpose(v, axis=beside)
        for v in (cells.reshape((1, 1, 1, 1, *size)), first, g.reshape(spot))
    )
    chosen = transpose(where(equal(first, cells), g, 0), axis=beside)
    folded = fold(chosen, padded.shape, IMAGE_AXES, strides, dilations)
    top, _, left, _ = image_paddings(paddings)
    height, width = x.shape[2:]
    return slice(folded, axes=IMAGE_AXES, starts=(top, left), ends=(top + height, left + width))


@pool2d.gradient
def _pool2d_gradient(
    index: int, g: Value, y: Value, x: Value, *, pooling_type: str, exclusive: bool, **geometry: Any
) -> Any:
    """As in PyTorch, ties do not share a gradient."""
    return max_unpool(x, g, **geometry) if pooling_type == "max" else NotImplemented
