"""Matrix products."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fluid.dialect.definition import Value, composite, primitive
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops import activations
from fluid.dialect.ops.pairs import unpacked
from fluid.dialect.ops.reductions import kept_shape, sum_to
from fluid.dialect.ops.scalar import tanh
from fluid.dialect.sizes import Shape, product
from fluid.dialect.spec import F32, F64, Array, DType, Spec, axis_indices, broadcast, common_dtype

# BLAS adds a product's terms in f32, which holds 1e-5 only up to about this many.
LONGEST_F32_PRODUCT = 1024

FC_ACTIVATIONS = {
    op.name: op
    for op in (
        activations.relu,
        activations.relu6,
        activations.gelu,
        activations.sigmoid,
        activations.silu,
        activations.hard_swish,
        tanh,
    )
}


def as_matrices(x: Shape, y: Shape) -> tuple[Shape, Shape]:
    """A vector is a row on the left of a product and a column on its right."""
    return (1, *x) if len(x) == 1 else x, (*y, 1) if len(y) == 1 else y


def _check_pairs(x: Spec, pairs: bool) -> None:
    if pairs and x.dtype != F32:
        raise ArgumentError(f"pairs of bf16 lie in f32 elements, unlike those of {x}")


@primitive
def matmul(
    x: Spec, y: Spec, *, transpose_X: bool = False, transpose_Y: bool = False, pairs: bool = False
) -> Spec:
    """NumPy's `matmul`. The flags swap an operand's last two axes; vectors ignore them.

    With `pairs`, each element is from `pack_bf16`, and gives two terms.
    """
    _check_pairs(x, pairs)
    if not x.shape or not y.shape:
        raise ArgumentError(f"cannot multiply {x} by {y}: one is a scalar")
    *rows, depth = x.shape[-2:][:: -1 if transpose_X else 1]
    other_depth, *columns = y.shape[-2:][:: -1 if transpose_Y else 1]
    if depth != other_depth:
        raise ArgumentError(f"cannot multiply {x} by {y}: {depth} is not {other_depth}")
    batch = broadcast(x.shape[:-2], y.shape[:-2])
    return Spec((*batch, *rows, *columns), common_dtype(x, y, kinds="fi"))


@matmul.meaning
def _matmul(x: Array, y: Array, *, transpose_X: bool, transpose_Y: bool, pairs: bool) -> Any:
    if pairs:
        flags = {"transpose_X": transpose_X, "transpose_Y": transpose_Y, "pairs": False}
        return sum(_matmul(a, b, **flags) for a, b in zip(unpacked(x), unpacked(y), strict=True))
    x = x.mT if transpose_X and x.ndim > 1 else x
    y = y.mT if transpose_Y and y.ndim > 1 else y
    if x.dtype == F32 and x.shape[-1] > LONGEST_F32_PRODUCT:
        return np.matmul(x.astype(F64), y.astype(F64)).astype(F32)
    return np.matmul(x, y)


def _product(x: Value, y: Value, flip_x: bool, flip_y: bool) -> Value:
    flags = {"transpose_X": flip_x, "transpose_Y": flip_y}
    return matmul(x, y, **{name: True for name, flag in flags.items() if flag})


def as_matrix(x: Value, row_dims: int) -> Value:
    return x.reshape((product(x.shape[:row_dims]), product(x.shape[row_dims:])))


@matmul.gradient
def _matmul_gradient(
    index: int,
    g: Value,
    _: Value,
    *operands: Value,
    transpose_X: bool,
    transpose_Y: bool,
    pairs: bool,
) -> Value:
    x, y = operands
    flip_x, flip_y = transpose_X and x.rank > 1, transpose_Y and y.rank > 1
    x_shape, y_shape = as_matrices(x.shape, y.shape)
    x, y = x.reshape(x_shape), y.reshape(y_shape)
    rows, columns = x_shape[-1 if flip_x else -2], y_shape[-2 if flip_y else -1]
    g = g.reshape((*broadcast(x_shape[:-2], y_shape[:-2]), rows, columns))
    if index == 0:
        grad = _product(y, g, flip_y, True) if flip_x else _product(g, y, False, not flip_y)
    else:
        if y.rank == 2 and not flip_x:
            # One long product, rather than one per batch entry and a sum.
            x, g = as_matrix(x, -1), as_matrix(g, -1)
        grad = _product(g, x, True, flip_x) if flip_y else _product(x, g, not flip_x, False)
    return sum_to(grad, (x_shape, y_shape)[index]).reshape(operands[index].shape)


@primitive
def contract(
    x: Spec,
    y: Spec,
    *,
    dim: tuple[int, ...],
    interleave: bool = False,
    borders: tuple[int, ...] = (),
    pairs: bool = False,
) -> Spec:
    """`reduce_sum(x * y, dim)` for operands of one rank, without ever holding `x * y`.

    Terms are added in the order of `dim`, whose last axis changes fastest. With `interleave`, a
    few may take turns, which needs fixed sizes for the summed axes and for those of `y` alone.

    `borders` says that `x` holds windows of a padded image, whose zeros need not be multiplied.
    For each axis that numbers windows, it lists that axis and the zeros before and after.
    `pairs` is as for `matmul`.
    """
    if len(x.shape) != len(y.shape):
        raise ArgumentError(f"{x} and {y} differ in rank")
    shape, axes = broadcast(x.shape, y.shape), axis_indices(dim, len(x.shape))
    _check_pairs(x, pairs)
    if len(borders) % 3:
        raise ArgumentError(f"borders come in threes, unlike {list(borders)}")
    axis_indices(borders[::3], len(shape))
    kept = tuple(length for axis, length in enumerate(shape) if axis not in axes)
    return Spec(kept, common_dtype(x, y, kinds="fi"))


def _stack(x: Array, batch: list[int], rows: list[int], columns: list[int], dtype: DType) -> Array:
    """As a stack of matrices, summed over its other axes. It is copied once at most."""

    def pace(axes: list[int]) -> tuple[float, int]:
        return (abs(x.strides[axes[-1]]), -x.shape[axes[-1]]) if axes else (math.inf, 0)

    # The copy runs along the axis on which the elements lie closest.
    if pace(rows) < pace(columns):
        return _stack(x, batch, columns, rows, dtype).mT
    named = batch + rows + columns
    others = [axis for axis in range(x.ndim) if axis not in named]
    shape = [math.prod(x.shape[axis] for axis in axes) for axes in (batch, rows, columns)]
    x = x.transpose(named + others)
    if any(length != 1 for length in x.shape[len(named) :]):
        x = x.sum(tuple(range(len(named), x.ndim)), dtype)
    return np.ascontiguousarray(x, dtype).reshape(shape)


@contract.meaning
def _contract(x: Array, y: Array, *, dim: tuple[int, ...], pairs: bool, **_: Any) -> Any:
    if pairs:
        halves = zip(unpacked(x), unpacked(y), strict=True)
        return sum(_contract(a, b, dim=dim, pairs=False) for a, b in halves)
    shape, axes = np.broadcast_shapes(x.shape, y.shape), axis_indices(dim, x.ndim)
    is_long = x.dtype == F32 and math.prod(shape[axis] for axis in axes) > LONGEST_F32_PRODUCT
    dtype, kept = F64 if is_long else x.dtype, [a for a in range(x.ndim) if a not in axes]
    wide = [axis for axis in kept if shape[axis] != 1]
    rows, columns = ([axis for axis in wide if other.shape[axis] == 1] for other in (y, x))
    batch = [axis for axis in wide if x.shape[axis] == y.shape[axis]]
    depth = [axis for axis in axes if x.shape[axis] == y.shape[axis] != 1]
    left, right = _stack(x, batch, rows, depth, dtype), _stack(y, batch, columns, depth, dtype)
    order = batch + rows + columns
    total = np.matmul(left, right.mT).reshape([shape[axis] for axis in order])
    total = total.transpose([order.index(axis) for axis in wide])
    return total.reshape([shape[axis] for axis in kept]).astype(x.dtype, copy=False)


@contract.gradient
def _contract_gradient(
    index: int, g: Value, _: Value, x: Value, y: Value, *, dim: tuple[int, ...], **hints: Any
) -> Value:
    shape, axes, own = broadcast(x.shape, y.shape), axis_indices(dim, x.rank), (x, y)[index]
    g = g.reshape(kept_shape(shape, axes))
    factors = (x, g) if index else (g, y)
    summed = tuple(axis for axis, length in enumerate(own.shape) if length == 1)
    found = broadcast(*(factor.shape for factor in factors))
    grad = contract(*factors, dim=summed).reshape(kept_shape(found, summed))
    return grad.expand(own.shape)


@composite
def mul(x: Value, y: Value, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Value:
    """Multiplies as matrices, whose rows are each operand's first `num_col_dims` dimensions."""
    for name, operand, dims in (("x", x, x_num_col_dims), ("y", y, y_num_col_dims)):
        if not 0 < dims < operand.rank:
            raise ArgumentError(
                f"{name}_num_col_dims = {dims} does not split {operand.spec} into rows and columns"
            )
    result = matmul(as_matrix(x, x_num_col_dims), as_matrix(y, y_num_col_dims))
    return result.reshape(x.shape[:x_num_col_dims] + y.shape[y_num_col_dims:])


@mul.gradient
def _mul_gradient(
    index: int, g: Value, _: Value, x: Value, y: Value, *, x_num_col_dims: int, y_num_col_dims: int
) -> Value:
    g = as_matrix(g, x_num_col_dims)
    if index == 0:
        return matmul(g, as_matrix(y, y_num_col_dims), transpose_Y=True).reshape(x.shape)
    return matmul(as_matrix(x, x_num_col_dims), g, transpose_X=True).reshape(y.shape)


@composite
def fc(
    x: Value, w: Value, bias: Value, *, in_num_col_dims: int = 1, activation_type: str = ""
) -> Value:
    """`activation(mul(x, w) + bias)`, with `w` shaped [K, N] and `bias` [N] or [1, N]."""
    if w.rank != 2 or bias.shape not in (w.shape[1:], (1, *w.shape[1:])):
        raise ArgumentError(
            f"expected a [K, N] weight and an [N] or [1, N] bias, not {w.spec} and {bias.spec}"
        )
    if activation_type and activation_type not in FC_ACTIVATIONS:
        known = ", ".join(FC_ACTIVATIONS)
        raise ArgumentError(f"activation_type {activation_type!r} is not one of {known}")
    result = mul(x, w, x_num_col_dims=in_num_col_dims) + bias
    return FC_ACTIVATIONS[activation_type](result) if activation_type else result
