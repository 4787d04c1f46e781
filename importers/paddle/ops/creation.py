"""Ops that make a tensor from numbers or from a shape."""

from __future__ import annotations

import math

import numpy as np

from fluid.dialect.definition import Value
from fluid.dialect.limits import MAX_IMPLIED_ELEMENTS, limited
from fluid.dialect.ops.positions import checked, count_up
from fluid.dialect.ops.scalar import equal
from fluid.dialect.sizes import Dim, Shape, Size, fixed, product
from fluid.dialect.spec import F32, I32, I64, DType, Spec, with_dim
from fluid.importers.operations.rearranging import diagonals
from fluid.importers.paddle.ops.arithmetic import like
from fluid.importers.paddle.table import Amount, Context, Floats, Scalar, converts


def _filled(context: Context, shape: Shape, value: Scalar, dtype: DType) -> Value:
    zero = context.known(0, dtype)
    if isinstance(value, Value):
        return like(zero, value).expand(shape)
    return zero.full(dtype.type(value).item(), shape)


def _exactly(value: Scalar, text: str) -> Scalar:
    """The attribute is an f32, so the number is also given as text."""
    if not text or isinstance(value, Value):
        return value
    return int(text) if text.lstrip("-").isdigit() else float(text)


@converts(
    "fill_constant",
    "full full_with_tensor",
    value="ValueTensor",
    shape="ShapeTensor ShapeTensorList",
)
def _full(
    value: Scalar, shape: Shape, *, context: Context, dtype: DType = F32, str_value: str = ""
) -> Value:
    text = "" if "ValueTensor" in context.node.inputs else str_value
    return _filled(context, shape, _exactly(value, text), dtype)


@converts("fill_constant_batch_size_like", "full_batch_size_like")
def _full_batch_size_like(
    input: Spec,
    *,
    context: Context,
    shape: Shape,
    value: float = 0.0,
    str_value: str = "",
    dtype: DType = F32,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
) -> Value:
    shape = with_dim(shape, output_dim_idx, input.shape[input_dim_idx])
    return _filled(context, shape, _exactly(value, str_value), dtype)


@converts("fill_any_like fill_zeros_like", "full_like")
def _full_like(
    x: Spec, value: Scalar = 0.0, *, context: Context, dtype: DType | None = None
) -> Value:
    return _filled(context, x.shape, value, x.dtype if dtype is None else dtype)


@converts("", "full_int_array")
def _full_int_array(*, context: Context, value: Shape, dtype: DType) -> Value:
    return context.known(value, dtype)


def listed_numbers(context: Context, values: Floats) -> Floats:
    """Older files have an attribute for each type, such as `fp32_values`."""
    typed = (found for name, found in context.node.attributes.items() if name.endswith("_values"))
    return values or next(filter(None, typed), ())


@converts("assign_value")
def _assign_value(
    overwritten: Spec | None = None,
    *,
    context: Context,
    shape: Shape,
    dtype: DType,
    values: Floats = (),
) -> Value:
    return context.known(listed_numbers(context, values), dtype).reshape(shape)


@converts("shape")
def _shape(input: Spec, *, context: Context) -> Value:
    return context.known(np.array(input.shape, object), I32)


@converts("", "shape64")
def _shape64(input: Spec, *, context: Context) -> Value:
    return context.known(np.array(input.shape, object), I64)


@converts("size", "numel")
def _numel(input: Spec, *, context: Context) -> Value:
    return context.known(np.array(product(input.shape), object), I64)


@converts("range", "arange")
def _arange(
    start: Amount, end: Amount, step: float, *, context: Context, dtype: DType | None = None
) -> Value:
    zero = context.known(0, context.result_dtype() if dtype is None else dtype)
    count: Dim
    if isinstance(start, float) or isinstance(end, float) or isinstance(step, float):
        first, last = (fixed(n) if isinstance(n, Size) else n for n in (start, end))
        count = math.ceil((last - first) / step)
    else:
        count = -((start - end) // int(step))
    places = count_up(zero, max(count, 0) if isinstance(count, int) else count).astype(zero.dtype)
    return places * like(zero, step) + zero.full(start)


@converts("linspace", number="Num")
def _linspace(start: float, stop: float, number: int, *, context: Context, dtype: DType) -> Value:
    limited(number, MAX_IMPLIED_ELEMENTS, "elements")
    return context.known(np.linspace(dtype.type(start), dtype.type(stop), number), dtype)


@converts("eye")
def _eye(num_rows: int, num_columns: int = -1, *, context: Context, dtype: DType = F32) -> Value:
    grid = context.known(0, dtype).expand((num_rows, num_rows if num_columns < 0 else num_columns))
    return equal(diagonals(grid), 0).astype(dtype)


@converts("one_hot_v2", "one_hot", depth="depth_tensor")
def _one_hot(x: Value, depth: int, *, dtype: DType = F32) -> Value:
    positions = checked(x, depth, "the classes", from_end=False)
    return equal(positions.reshape((*x.shape, 1)), count_up(x, depth)).astype(dtype)
