"""Reductions, and other ops that work along an axis."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Literal

from fluid.dialect.definition import Definition, Value
from fluid.dialect.ops import activations, reductions, scans, views
from fluid.dialect.ops.positions import positions_of
from fluid.dialect.ops.scalar import abs_, equal, exp, isinf, log, log1p, sqrt, where
from fluid.dialect.ops.windows import pad_last
from fluid.dialect.sizes import Dim
from fluid.dialect.spec import BOOL, F64, I64, DType, axis_index, axis_indices
from fluid.importers.onnx.ops.shapes import flatten
from fluid.importers.onnx.table import Ints, Node, converts
from fluid.importers.operations import ranking


def _kept(op: Definition, x: Value, axes: Ints) -> Value:
    return op(x, dim=axes, keep_dim=True) if axes else x


def _sum(x: Value, axes: Ints) -> Value:
    return _kept(reductions.reduce_sum, x, axes)


def _float(x: Value) -> Value:
    return x if x.dtype.kind == "f" else x.astype(F64)


def _extreme(x: Value, axes: Ints, dtype: DType, is_max: bool) -> Value:
    if x.dtype == BOOL:
        return _kept(reductions.reduce_any if is_max else reductions.reduce_all, x, axes)
    if all(x.shape[axis] != 0 for axis in axes):
        return _kept(reductions.reduce_max if is_max else reductions.reduce_min, x, axes)
    low, high = reductions.extremes(x.dtype if x.dtype.kind == "f" else dtype)
    return x.full(low if is_max else high, reductions.kept_shape(x.shape, axes))


def _log_total(shifted: Value, axes: Ints) -> Value:
    """`log(sum(exp(shifted)))`, where the largest term is 1.

    That term stays out of the sum, or it would round the logarithm of a near certainty to 0.
    """
    ones = equal(shifted, 0).astype(shifted.dtype)
    return log1p(_sum(exp(shifted) - ones, axes) + (_sum(ones, axes) - 1))


def _log_sum_exp(x: Value, axes: Ints, dtype: DType) -> Value:
    largest = views.stop_gradient(_extreme(x := _float(x), axes, dtype, is_max=True))
    shift = where(isinf(largest), 0, largest)
    return _log_total(x - shift, axes) + shift


def _log_softmax(x: Value, *, axis: int) -> Value:
    shifted = activations.shifted(x, axis)
    return shifted - _log_total(shifted, (axis,))


# Each takes the file's element type too, and keeps the reduced axes.
_REDUCTIONS: dict[str, Callable[[Value, Ints, DType], Value]] = {
    "ReduceSum": lambda x, axes, _: _sum(x, axes),
    "ReduceProd": lambda x, axes, _: _kept(reductions.reduce_prod, x, axes),
    "ReduceMean": lambda x, axes, _: _kept(reductions.reduce_mean, _float(x), axes),
    "ReduceMax": partial(_extreme, is_max=True),
    "ReduceMin": partial(_extreme, is_max=False),
    "ReduceL1": lambda x, axes, _: _sum(abs_(x), axes),
    "ReduceL2": lambda x, axes, _: sqrt(_float(_sum(x * x, axes))),
    "ReduceSumSquare": lambda x, axes, _: _sum(x * x, axes),
    "ReduceLogSum": lambda x, axes, _: log(_float(_sum(x, axes))),
    "ReduceLogSumExp": _log_sum_exp,
}


def _add_reduction(name: str) -> None:
    @converts(name)
    def reduce(
        x: Value,
        axes: Ints | None = None,
        *,
        keepdims: int,
        noop_with_empty_axes: int = 0,
        node: Node,
    ) -> Value:
        default = () if noop_with_empty_axes else tuple(range(x.rank))
        axes = axis_indices(axes or default, x.rank)
        y = _REDUCTIONS[name](x, axes, node.dtype)
        remaining = tuple(dim for axis, dim in enumerate(x.shape) if axis not in axes)
        return y if keepdims else y.reshape(remaining)


def _add_search(name: str, op: Definition) -> None:
    @converts(name)
    def search(x: Value, *, axis: int, keepdims: int, select_last_index: int = 0) -> Value:
        if not select_last_index:
            return op(x, axis=axis, keepdims=bool(keepdims))
        axis = axis_index(axis, x.rank)
        found = op(views.reverse(x, axis), axis=axis, keepdims=bool(keepdims))
        return found.full(x.shape[axis] - 1) - found


def _hardmax(x: Value, *, axis: int) -> Value:
    places = positions_of(x, axis_index(axis, x.rank)).astype(I64)
    return equal(places, scans.arg_max(x, axis=axis, keepdims=True))


def _add_softmax(name: str, op: Callable[..., Value]) -> None:
    @converts(name)
    def softmax(x: Value, *, axis: int, node: Node) -> Value:
        # Before opset 13, it spans all the axes from `axis` on.
        if node.version >= 13 or axis in (-1, x.rank - 1):
            return op(x, axis=axis)
        return op(flatten(x, axis=axis), axis=1).reshape(x.shape)


for _name in _REDUCTIONS:
    _add_reduction(_name)
_add_search("ArgMax", scans.arg_max)
_add_search("ArgMin", scans.arg_min)
_add_softmax("Softmax", activations.softmax)
_add_softmax("LogSoftmax", _log_softmax)
_add_softmax("Hardmax", _hardmax)


@converts("CumSum")
def running_sums(x: Value, axis: int, *, exclusive: Literal[0, 1], reverse: int) -> Value:
    axis = axis_index(axis, x.rank)
    sums = scans.cumsum(x, axis=axis, reverse=bool(reverse))
    shift = (-1, 1) if reverse else (1, -1)
    return pad_last(sums, shift + (0, 0) * (x.rank - axis - 1)) if exclusive else sums


@converts("TopK", outputs=2)
def top_k(x: Value, k: Dim, *, axis: int, largest: int = 1, sorted: int = 1) -> tuple[Value, Value]:
    """It always sorts. Past 2,048, each length of the axis is a program of its own."""
    return ranking.top_k(x, k, axis, bool(largest))
