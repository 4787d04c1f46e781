"""winograd: a 3x3 convolution with a constant filter becomes products over tiles of the image.

A tile of m x m results takes (m + 2)^2 multiplications for each pair of channels, not 9 m^2. The
choice of m depends only on the channels, so it is the same whether the image's size is named.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.polynomial import polyfromroots
from xdsl.dialects.func import FuncOp

from fluid.dialect.definition import Definition, Value
from fluid.dialect.operation import FluidOp
from fluid.dialect.ops.constants import Dense, constant
from fluid.dialect.ops.convolutions import conv2d
from fluid.dialect.ops.linear import contract
from fluid.dialect.ops.reductions import reduce_any, reduce_max, reduce_mean, reduce_min
from fluid.dialect.ops.scalar import abs_, logical_not, where
from fluid.dialect.ops.views import innermost, slice, transpose
from fluid.dialect.ops.windows import at_most, image_paddings, pad_last, unfold
from fluid.dialect.sizes import Shape, ceil_div, surely
from fluid.dialect.spec import F32, Array
from fluid.transforms.constants import is_constant
from fluid.transforms.function_pass import FunctionPass, Machine
from fluid.transforms.patterns import variables
from fluid.transforms.rules import Rule, apply_rules

# Where the polynomials are evaluated, besides infinity. A half loses fewer digits than -2 does.
POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -0.5)}
# With fewer channels, the transforms cost what they save.
LEAST_INPUTS, LEAST_OUTPUTS = 48, 16
# The filter grows with the tile. With more pairs of channels, reading it takes too long.
MOST_PAIRS = {4: 128 * 128, 2: 256 * 256}
# Between a tile's largest result and the terms of another, which then keeps about four digits.
MOST_CONTRAST = 500
# Between a channel's mean weight and that of its weakest tap. In trained filters it is under 5.
MOST_UNEVENNESS = 8

x, w = variables("x w")


def matrices(side: int) -> tuple[Array, Array, Array]:
    """Toom and Cook's transforms of the image, the filter and the products, along one axis."""
    points = np.array(POINTS[side], float)
    others = [np.delete(points, index) for index in range(len(points))]
    image = [*(np.append(polyfromroots(rest), 0) for rest in others), polyfromroots(points)]
    scales = np.array([np.prod(p - rest) for p, rest in zip(points, others, strict=True)])

    def powers(count: int, divisors: Array) -> Array:
        finite = np.vander(points, count, increasing=True) / divisors[:, None]
        return np.vstack([finite, np.eye(count)[-1]])

    return np.array(image), powers(3, scales), powers(side, np.ones_like(points)).T


def _times(matrix: Array, x: Value, axis: int) -> Value:
    """Multiplies along one axis."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    shape = (*(1,) * len(before), *matrix.shape, *(1,) * len(after))
    table = x.make(constant, value=Dense.of(matrix.astype(F32).reshape(shape)))
    return contract(table, x.reshape((*before, 1, x.shape[axis], *after)), dim=(axis + 1,))


def _crop(x: Value, size: Shape) -> Value:
    return slice(x, axes=(2, 3), starts=(0, 0), ends=size)


def _by_tiles(image: Value, w: Value, side: int) -> Value:
    """The image is padded to whole tiles."""
    to_image, to_filter, to_result = matrices(side)
    (outputs, inputs, *_), span = w.shape, side + 2
    filters = _times(
        np.kron(to_filter, to_filter), transpose(w, axis=(2, 3, 1, 0)).reshape((9, -1)), 0
    )
    filters = filters.reshape((1, 1, 1, span, span, inputs, outputs))

    # [batch, tile row, tile column, y, x, channel]
    y = unfold(image, axes=(2, 3), sizes=(span, span), steps=(side, side), dilations=(1, 1))
    y = _times(to_image, _times(to_image, transpose(y, axis=(0, 2, 3, 4, 5, 1)), 3), 4)
    y = contract(y.reshape((*y.shape, 1)), filters, dim=(5,), interleave=True)
    y = _times(to_result, transpose(y, axis=(0, 1, 3, 2, 4, 5)), 2)
    y = _times(to_result, y, 4)
    batch, rows, _, columns, *_ = y.shape
    return transpose(y.reshape((batch, rows * side, columns * side, outputs)), axis=(0, 3, 1, 2))


def is_plain_3x3(w: Value, op: FluidOp) -> bool:
    """The filter must be 3x3 and f32, with no strides, dilations, groups or padding past 1."""
    steps = (*op.settings["strides"], *op.settings["dilations"], op.settings["groups"])
    is_near = all(surely(1 - padding) for padding in op.settings["paddings"])
    return w.shape[2:] == (3, 3) and w.dtype == F32 and set(steps) == {1} and is_near


def _side(w: Value) -> int:
    outputs, inputs, *_ = w.spec.fixed_shape
    sides = (side for side, most in MOST_PAIRS.items() if inputs * outputs <= most)
    return next(sides, 0) if inputs >= LEAST_INPUTS and outputs >= LEAST_OUTPUTS else 0


def has_middling_channels(w: Value) -> bool:
    """The filter must have neither few channels nor very many."""
    return bool(_side(w))


def has_constant_filter(w: Value) -> bool:
    """The filter must be constant, so that it is transformed only once."""
    return is_constant(w)


def _pooled(reduce: Definition, x: Value, side: int) -> Value:
    windows = unfold(x, axes=(2, 3), sizes=(side, side), steps=(side, side), dilations=(1, 1))
    return reduce(windows, dim=(4, 5))


def _tap_sizes(w: Value) -> Value:
    """For each pair of channels, about the least by which a pixel in a window is multiplied."""
    taps = reduce_mean(abs_(w), dim=(1,), keep_dim=True)
    weakest, mean = (op(taps, dim=(2, 3)) for op in (reduce_min, reduce_mean))
    bound = weakest * MOST_UNEVENNESS
    return reduce_mean(abs_(w), dim=(2, 3)) * where(bound < mean, bound / mean, 1)


def _least_terms(image: Value, w: Value, size: Shape, side: int) -> Value:
    """For each tile and channel, about the least that the sizes of one result's terms add up to.

    It goes by the pixels that the windows of 2x2 results share.
    """
    quarters = [ceil_div(length, 2) for length in size]
    shared = slice(image, axes=(2, 3), starts=(1, 1), ends=tuple(2 * n + 1 for n in quarters))
    pixels = transpose(_pooled(reduce_max, abs_(shared), 2), axis=(0, 2, 3, 1))
    weights = transpose(_tap_sizes(w), axis=(1, 0))
    terms = contract(
        pixels.reshape((*pixels.shape, 1)), weights.reshape((1, 1, 1, *weights.shape)), dim=(3,)
    )
    down, across = (at_most(-n % (side // 2), side // 2 - 1) for n in quarters)
    terms = pad_last(transpose(terms, axis=(0, 3, 1, 2)), (0, down, 0, across), math.inf)
    return _pooled(reduce_min, terms, side // 2)


def _replace(x: Value, w: Value, op: FluidOp, result: Value) -> Value:
    side, size = _side(w), result.shape[2:]
    top, bottom, left, right = image_paddings(op.settings["paddings"])
    down, across = (at_most(-length % side, side - 1) for length in size)
    image = innermost(pad_last(x, (top, bottom + down, left, right + across)), axis=1)
    least, tiles = _least_terms(image, w, size, side), _by_tiles(image, w, side)
    # The transforms spread a NaN, or the error of a channel's largest result, over a whole tile.
    # That spoils a result whose terms are small; one whose terms cancel loses as much anyway.
    largest = _pooled(reduce_max, abs_(tiles), side)
    is_spoilt = reduce_any(logical_not(largest - least * MOST_CONTRAST <= 0))
    # If a tile is spoilt, the plain convolution runs after all; otherwise `tile` has it skipped.
    (plain,) = conv2d.run_rule([_crop(image, (size[0] + 2, size[1] + 2)), w], {})
    return where(is_spoilt, plain, _crop(tiles, size))


_RULE = Rule(
    "winograd", conv2d(x, w), _replace, [is_plain_3x3, has_middling_channels, has_constant_filter]
)


@dataclass(frozen=True)
class Winograd(FunctionPass):
    """Gives 3x3 convolutions with constant filters a form with fewer multiplications."""

    name = "winograd"

    def run(self, function: FuncOp) -> None:
        if Machine.of(function).cpu:
            apply_rules(function, [_RULE])
