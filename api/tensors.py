"""Tensors, with NumPy's operators, indexing, broadcasting and promotion."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fluid import hints, numpy_calls, tape, ufuncs
from fluid.arrays import any_array, as_array, working_dtype
from fluid.caller import user_line
from fluid.dialect.definition import Definition, Value
from fluid.dialect.errors import ArgumentError, TraceError
from fluid.dialect.ops import constants, reductions, scans, views
from fluid.dialect.ops.copying import repeat_each
from fluid.dialect.ops.positions import checked, take_unchecked
from fluid.dialect.sizes import Shape, fixed
from fluid.dialect.spec import (
    BOOL,
    DTYPE_NAMES,
    F64,
    I64,
    Array,
    DType,
    axis_index,
    axis_indices,
    position_dtype,
)
from fluid.indexing import index_value
from fluid.recorder import RECORDER
from fluid.tape import Node
from fluid.traced_sizes import as_dim, is_traced_size, traced

TensorLike: TypeAlias = "Tensor | Array | np.generic | float | Sequence[Any]"
Axes: TypeAlias = int | Sequence[int] | None

_NOT_FOR_NUMPY = (
    "use fluid's functions, and to index an array or list with it, wrap that in fluid.tensor"
)


def _operator(name: str, reflected: bool = False) -> Callable[[Tensor, TensorLike], Tensor]:
    def method(self: Tensor, other: TensorLike) -> Tensor:
        if not hasattr(other, "__array__") and not isinstance(other, (int, float, list, tuple)):
            return NotImplemented  # type: ignore[no-any-return]
        result = apply_ufunc(name, other, self) if reflected else apply_ufunc(name, self, other)
        result.is_weak = self.is_weak and _is_weak(other) and result.dtype == F64
        return result

    return method


def as_shape(dims: Any) -> Shape:
    """From one whole number or several."""
    is_several = isinstance(dims, list | tuple) or (not isinstance(dims, int) and np.ndim(dims))
    return tuple(map(as_dim, dims if is_several else [dims]))


def _integers(arguments: Sequence[Any]) -> tuple[int, ...]:
    """Reads both `f(2, 3)` and `f((2, 3))`."""
    return tuple(map(fixed, as_shape(arguments[0] if len(arguments) == 1 else arguments)))


class Tensor:
    """An immutable array that remembers how it was computed. Make one with `fluid.tensor`."""

    # A Python float argument of a jitted function: like one, it adopts its partner's precision.
    is_weak = False

    def __init__(self, value: Value) -> None:
        if not isinstance(value, Node):
            raise ArgumentError("make a tensor with fluid.tensor(data), not with Tensor(data)")
        self._node = value
        self.spec = value.spec

    @property
    def node(self) -> Node:
        return tape.usable(self._node)

    @property
    def shape(self) -> tuple[int, ...]:
        """In a trace, a size that has changed between calls stands for any of its values."""
        return tuple(map(traced, self.spec.shape))

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def ndim(self) -> int:
        return len(self.spec.shape)

    @property
    def size(self) -> int:
        return traced(self.spec.elements)

    def numpy(self) -> Array:
        """A copy of the elements."""
        return self._elements(
            "use fluid.where, or return it from the function. "
            "A Python float argument is traced too, unless functools.partial binds it"
        )

    def _elements(self, advice: str) -> Array:
        if RECORDER.get():
            raise TraceError(
                f"{user_line()}: a traced {self.spec} has no value yet, so Python cannot "
                f"branch on it or convert it; {advice}"
            )
        return np.array(self.node.payload, order="C")

    def item(self) -> Any:
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._elements(_NOT_FOR_NUMPY), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options and ufunc.__name__ in ufuncs.UFUNCS:
            return apply_ufunc(ufunc.__name__, *inputs)
        return numpy_calls.call(getattr(ufunc, method), Tensor, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return numpy_calls.call(function, Tensor, args, options)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy has the elements, without their history.
        return tensor, (self.numpy(),)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise hints.missing(type(self).__name__, name)

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return operator.index(self._elements(_NOT_FOR_NUMPY))

    def __repr__(self) -> str:
        is_traced = RECORDER.get() or (type(self) is Tensor and self._node.step.recorder)
        shown = f"traced {self.spec}" if is_traced else f"{self.numpy()}, {self.dtype}"
        return f"{type(self).__name__}({shown})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> Tensor:
        items = index if isinstance(index, tuple) else [index]
        return Tensor(index_value(self.node, list(map(_index_item, items))))

    def astype(self, dtype: Any) -> Tensor:
        return Tensor(self.node.astype(exact_dtype(dtype)))

    def detach(self) -> Tensor:
        """The same elements, through which no gradient flows."""
        node = self.node
        return Tensor(views.stop_gradient(node) if RECORDER.get() else Node.leaf(node.payload))

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        return Tensor(self.node.reshape(as_shape(shape[0] if len(shape) == 1 else shape)))

    def flatten(self) -> Tensor:
        return self.reshape(self.size)

    ravel = flatten

    def transpose(self, *axes: Axes) -> Tensor:
        order = _integers(axes) if axes and axes[0] is not None else range(self.ndim)[::-1]
        return Tensor(views.transpose(self.node, axis=axis_indices(tuple(order), self.ndim)))

    def swapaxes(self, first: int, second: int) -> Tensor:
        order = list(range(self.ndim))
        first, second = axis_index(first, self.ndim), axis_index(second, self.ndim)
        order[first], order[second] = second, first
        return self.transpose(order)

    @property
    def T(self) -> Tensor:
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        return self.swapaxes(-1, -2)

    def squeeze(self, axis: Axes = None) -> Tensor:
        dropped = self._axes(
            [a for a, n in enumerate(self.shape) if n == 1] if axis is None else axis
        )
        if any(self.shape[a] != 1 for a in dropped):
            raise ArgumentError(f"squeeze: axis {axis} of {self.spec} does not have size 1")
        return self.reshape([dim for a, dim in enumerate(self.shape) if a not in dropped])

    def _axes(self, axis: Axes) -> tuple[int, ...]:
        return axis_indices(_integers([range(self.ndim) if axis is None else axis]), self.ndim)

    def _reduce(self, op: Definition, dtype: DType, axis: Axes, keepdims: bool) -> Tensor:
        x, axes = self.node.astype(dtype), self._axes(axis)
        return Tensor(op(x, dim=axes, **({"keep_dim": True} if keepdims else {})) if axes else x)

    def _as(self, otherwise: DType) -> DType:
        return self.dtype if self.dtype.kind == "f" else otherwise

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce(reductions.reduce_sum, self._as(I64), axis, keepdims)

    def prod(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce(reductions.reduce_prod, self._as(I64), axis, keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce(reductions.reduce_mean, self._as(F64), axis, keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        op = reductions.reduce_any if self.dtype == BOOL else reductions.reduce_max
        return self._reduce(op, self.dtype, axis, keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        op = reductions.reduce_all if self.dtype == BOOL else reductions.reduce_min
        return self._reduce(op, self.dtype, axis, keepdims)

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce(reductions.reduce_any, BOOL, axis, keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduce(reductions.reduce_all, BOOL, axis, keepdims)

    def var(self, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
        centred = self - self.mean(axis, keepdims=True)
        count = math.prod(self.shape[a] for a in self._axes(axis))
        return (centred * centred).sum(axis, keepdims=keepdims) / max(count - ddof, 0)

    def std(self, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
        return apply_ufunc("sqrt", self.var(axis, ddof=ddof, keepdims=keepdims))

    def _along(self, axis: int | None) -> tuple[Value, int]:
        """Without an axis, NumPy goes along all the elements in order."""
        x = self.flatten() if axis is None or not self.ndim else self
        return x.node, axis_index(0 if axis is None else operator.index(axis), x.ndim)

    def _position(self, op: Definition, axis: int | None, keepdims: bool) -> Tensor:
        x, along = self._along(axis)
        found = Tensor(op(x.astype(ufuncs.numeric(x.dtype)), axis=along))
        if not keepdims:
            return found
        return found.reshape(
            [1 if axis is None or a == along else n for a, n in enumerate(self.shape)]
        )

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        return self._position(scans.arg_max, axis, keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        return self._position(scans.arg_min, axis, keepdims)

    def cumsum(self, axis: int | None = None) -> Tensor:
        x, axis = self._along(axis)
        return Tensor(scans.cumsum(x.astype(self._as(I64)), axis=axis))

    def take(self, indices: TensorLike, axis: int | None = None) -> Tensor:
        x, axis = self._along(axis)
        positions = checked(as_indices(indices), x.shape[axis], "indices")
        return Tensor(take_unchecked(x, positions, axis))

    def repeat(self, repeats: int | Sequence[int], axis: int | None = None) -> Tensor:
        """NumPy's: each element that many times in a row. PyTorch's `repeat` is `fluid.tile`."""
        (x, axis), counts = self._along(axis), _integers([repeats])
        length = x.shape[axis]
        if len(counts) not in (1, length) or min(counts, default=0) < 0:
            raise ArgumentError(
                f"repeat: expected one count or {length}, and none negative, but found {repeats}"
            )
        if len(counts) != 1:
            positions = np.repeat(np.arange(len(counts)), counts).tolist()
            return Tensor(take_unchecked(x, tensor(positions, position_dtype(length)).node, axis))
        return Tensor(repeat_each(x, axis, counts[0]))

    def clip(self, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
        bounds = {name: bound for name, bound in (("low", min), ("high", max)) if bound is not None}
        x, *limits = promote([self, *bounds.values()])
        return Tensor(ufuncs.clip(x, **dict(zip(bounds, limits, strict=True))))

    def __neg__(self) -> Tensor:
        return self._equally_weak(apply_ufunc("negative", self))

    def __pos__(self) -> Tensor:
        return self._equally_weak(Tensor(self.node))

    def __abs__(self) -> Tensor:
        return self._equally_weak(apply_ufunc("absolute", self))

    def _equally_weak(self, result: Tensor) -> Tensor:
        result.is_weak = self.is_weak
        return result

    def __invert__(self) -> Tensor:
        return apply_ufunc("invert", self)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", True)
    __lshift__, __rlshift__ = _operator("left_shift"), _operator("left_shift", True)
    __rshift__, __rrshift__ = _operator("right_shift"), _operator("right_shift", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__


def exact_dtype(dtype: Any) -> DType:
    names = {name: known for known, name in DTYPE_NAMES.items()}
    try:
        wanted: DType = (
            names[dtype] if isinstance(dtype, str) and dtype in names else np.dtype(dtype)
        )
    except TypeError as error:
        raise ArgumentError(str(error)) from None
    if wanted not in DTYPE_NAMES:
        raise ArgumentError(f"elements are float32, float64, int32, int64 or bool, not {wanted}")
    return working_dtype(wanted)


def tensor(data: TensorLike, dtype: Any = None) -> Tensor:
    """`data` as a tensor. Eagerly it is copied; in a trace an array is read afresh on each call."""
    trace = RECORDER.get()
    if isinstance(data, int) and is_traced_size(data):
        made = Tensor(_literal(data, I64 if dtype is None else exact_dtype(dtype)))
    elif type(data) is int and dtype is not None and exact_dtype(dtype).kind == "i":
        # A cast would wrap a number that does not fit.
        made = Tensor(_literal(data, exact_dtype(dtype)))
    elif isinstance(data, Tensor):
        # Not `data` itself, which may be a Parameter that changes later, or weak.
        made = Tensor(data.node)
    elif trace and hasattr(data, "__array__") and not isinstance(data, np.generic):
        made = Tensor(trace.borrow(any_array(data)))
    elif isinstance(data, list | tuple) and _holds_tensors(data):
        made = Tensor(views.concat(*(x.reshape((1, *x.shape)) for x in promote(data))))
    elif (array := as_array(data).copy()).ndim == 0:
        made = Tensor(_literal(array.item(), array.dtype))
    elif trace and array.size <= constants.MAX_LITERAL_ELEMENTS:
        made = Tensor(tape.apply(constants.constant, (), {"value": constants.Dense.of(array)})[0])
    else:
        made = Tensor(Node.leaf(array))
    return made if dtype is None else made.astype(dtype)


def as_indices(data: TensorLike) -> Value:
    """As `tensor`, but an empty list holds integers."""
    made = tensor(data)
    return (made.astype(I64) if isinstance(data, list | tuple) and not made.size else made).node


def _index_item(item: Any) -> Any:
    is_integer = isinstance(item, int | np.integer) and not isinstance(item, bool)
    if is_integer or item is None or item is ... or isinstance(item, slice):
        return item
    if not isinstance(item, bool | list | tuple | range) and not hasattr(item, "__array__"):
        raise ArgumentError(
            "an index is an integer, a slice, None, ... or an array of integers or bools, "
            f"but found {type(item).__name__}"
        )
    return as_indices(list(item) if isinstance(item, range) else item)


def _holds_tensors(items: Sequence[Any]) -> bool:
    return any(
        _holds_tensors(item) if isinstance(item, list | tuple) else isinstance(item, Tensor)
        for item in items
    )


def _literal(number: float, dtype: DType) -> Value:
    value = as_dim(number) if is_traced_size(number) else number
    return tape.apply(constants.fill_constant, (), {"value": value, "dtype": dtype})[0]


def _is_number(operand: object) -> bool:
    return isinstance(operand, (int, float)) and not isinstance(operand, np.generic)


def _is_weak(operand: object) -> bool:
    return operand.is_weak if isinstance(operand, Tensor) else _is_number(operand)


def _kind(operand: Tensor | float) -> DType | float:
    """To NumPy's promotion, a Python number is weak."""
    if isinstance(operand, Tensor):
        return 0.0 if operand.is_weak else operand.spec.dtype
    return 0 if is_traced_size(operand) else operand


def promote(operands: Sequence[Any], rule: ufuncs.Promotion = ufuncs.same) -> list[Value]:
    """The operands in one element type: NumPy's common type, as `rule` adjusts it."""
    operands = [x if isinstance(x, Tensor) or _is_number(x) else tensor(x) for x in operands]
    dtype = rule(working_dtype(np.result_type(*map(_kind, operands))))
    return [x.node.astype(dtype) if isinstance(x, Tensor) else _literal(x, dtype) for x in operands]


def apply_ufunc(name: str, *operands: TensorLike) -> Tensor:
    op, rule = ufuncs.UFUNCS[name]
    return Tensor(op(*promote(operands, rule)))
