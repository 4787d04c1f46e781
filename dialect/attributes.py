"""Specs and settings as xDSL types and attributes, and back."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from xdsl.dialects import builtin as b
from xdsl.ir import Attribute, Operation, SSAValue

from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.constants import Dense
from fluid.dialect.sizes import Dim, Size, parse_dim
from fluid.dialect.spec import BOOL, F32, F64, I32, I64, DType, Spec

T = TypeVar("T")

ELEMENT_TYPES: dict[DType, Any] = {F32: b.f32, F64: b.f64, I32: b.i32, I64: b.i64, BOOL: b.i1}
_DTYPES = {element: dtype for dtype, element in ELEMENT_TYPES.items()}


def dtype_of(element: Attribute) -> DType:
    if element not in _DTYPES:
        raise ArgumentError(f"elements are f32, f64, i32, i64 or i1, not {element}")
    return _DTYPES[element]


@functools.lru_cache(maxsize=4096)
def tensor_type(spec: Spec) -> b.TensorType[Any]:
    """Named sizes are `?` in the shape and are listed in the encoding: `tensor<?x4xf32, ["N"]>`."""
    shape = [b.DYNAMIC_INDEX if isinstance(dim, Size) else dim for dim in spec.shape]
    named = [b.StringAttr(str(dim)) for dim in spec.shape if isinstance(dim, Size)]
    encoding = b.ArrayAttr(named) if named else b.NoneAttr()
    return b.TensorType(ELEMENT_TYPES[spec.dtype], shape, encoding)


def read_once(reader: Callable[[Any], T]) -> Callable[[Attribute], T]:
    """Keeps the answer on the attribute, since to hash one costs more than most work on an op."""
    key = f"fluid.{reader.__name__}"

    @functools.wraps(reader)
    def read(attribute: Attribute) -> T:
        known: dict[str, T] = attribute.__dict__
        if key not in known:
            known[key] = reader(attribute)
        return known[key]

    return read


@read_once
def type_spec(type: Attribute) -> Spec:
    if not isinstance(type, b.TensorType):
        raise ArgumentError(f"expected a ranked tensor, but found {type}")
    shape = type.get_shape()
    named = [] if isinstance(type.encoding, b.NoneAttr) else list(_dims(type.encoding))
    if len(named) != shape.count(b.DYNAMIC_INDEX):
        raise ArgumentError(f'{type} must name each `?`, as in tensor<?x4xf32, ["N"]>')
    dims = tuple(named.pop(0) if dim == b.DYNAMIC_INDEX else dim for dim in shape)
    return Spec(dims, dtype_of(type.element_type)).checked()


def value_spec(value: SSAValue) -> Spec:
    return type_spec(value.type)


def _expect(attribute: Any, kind: type[Any], expected: str) -> Any:
    if not isinstance(attribute, kind):
        raise ArgumentError(f"expected {expected}, but found {attribute}")
    return attribute


def _int(attribute: Attribute) -> int:
    return int(_expect(attribute, b.IntegerAttr, "an integer").value.data)


def _bool(attribute: Attribute) -> bool:
    return bool(_expect(attribute, b.IntegerAttr, "true or false").value.data)


def _real(attribute: Attribute) -> float:
    if isinstance(attribute, b.IntegerAttr):
        return _bool(attribute) if attribute.type == b.i1 else _int(attribute)
    return float(_expect(attribute, b.FloatAttr, "a number").value.data)


def _str(attribute: Attribute) -> str:
    if isinstance(attribute, b.StringAttr):
        return attribute.data
    # xDSL prints what is not ASCII as escapes, and reads those back as bytes.
    return str(_expect(attribute, b.BytesAttr, "a string").data.decode(errors="replace"))


def _dim(attribute: Attribute) -> Dim:
    return parse_dim(attribute.data) if isinstance(attribute, b.StringAttr) else _int(attribute)


@read_once
def _ints(attribute: Attribute) -> tuple[int, ...]:
    if isinstance(attribute, b.DenseArrayBase) and isinstance(attribute.elt_type, b.IntegerType):
        return tuple(attribute.get_values())
    return tuple(map(_int, _expect(attribute, b.ArrayAttr, "a list of integers")))


def _dims(attribute: Attribute) -> tuple[Dim, ...]:
    return tuple(map(_dim, attribute)) if isinstance(attribute, b.ArrayAttr) else _ints(attribute)


def _dense(attribute: Attribute) -> Dense:
    dense = _expect(attribute, b.DenseIntOrFPElementsAttr, "dense<...> : tensor<...>")
    spec = type_spec(dense.type)
    stored = np.frombuffer(dense.data.data, np.int8 if spec.dtype == BOOL else spec.dtype)
    if stored.size != spec.size:
        raise ArgumentError(f"{stored.size} values do not fill {spec}")
    return Dense.of(stored.astype(spec.dtype).reshape(spec.fixed_shape))


# By the annotation that a definition gives the setting.
READERS: dict[str, Callable[[Attribute], Any]] = {
    "int": _int,
    "bool": _bool,
    "float": _real,
    "str": _str,
    "tuple[int, ...]": _ints,
    "tuple[str, ...]": lambda a: tuple(map(_str, _expect(a, b.ArrayAttr, "a list of strings"))),
    "Dim": _dim,
    "Shape": _dims,
    "Number": lambda a: _dim(a) if isinstance(a, b.StringAttr) else _real(a),
    "DType": dtype_of,
    "Dense": _dense,
}


@functools.lru_cache(maxsize=4096, typed=True)
def _shared_attribute(value: int | str | tuple[int, ...]) -> Attribute:
    """xDSL verifies each new attribute, and passes note the same few on op after op."""
    if isinstance(value, tuple):
        return b.DenseArrayBase.from_list(b.i64, value)
    if isinstance(value, str):
        return b.StringAttr(value)
    return (
        b.IntegerAttr.from_bool(value) if isinstance(value, bool) else b.IntegerAttr(value, b.i64)
    )


def to_attribute(value: Any) -> Attribute:
    match value:
        case int() if -(1 << 63) <= value < 1 << 63:
            return _shared_attribute(value)
        case int() | float():
            return b.FloatAttr(float(value), b.f64)
        case str() | Size():
            return _shared_attribute(str(value))
        case Dense(spec, data):
            stored = (-value.array.astype(np.int8)).tobytes() if spec.dtype == BOOL else data
            return b.DenseIntOrFPElementsAttr(tensor_type(spec), b.BytesAttr(stored))
        case tuple() | list() if all(isinstance(item, int) for item in value):
            return _shared_attribute(tuple(value))
        case tuple() | list():
            return b.ArrayAttr([to_attribute(item) for item in value])
    element: Attribute = ELEMENT_TYPES[value]
    return element


def annotate(op: Operation, **notes: Dim | str | Sequence[Dim] | Sequence[str]) -> None:
    """Records a pass's decisions on an op."""
    op.attributes.update({name: to_attribute(note) for name, note in notes.items()})


def noted_ints(op: Operation, name: str) -> tuple[int, ...]:
    return _ints(op.attributes[name]) if name in op.attributes else ()


def noted_dims(op: Operation, name: str) -> tuple[Dim, ...]:
    return _dims(op.attributes[name]) if name in op.attributes else ()


def noted_dim(op: Operation, name: str) -> Dim:
    return _dim(op.attributes[name]) if name in op.attributes else 0


def noted_int(op: Operation, name: str) -> int:
    return _int(op.attributes[name]) if name in op.attributes else 0


def noted_str(op: Operation, name: str) -> str:
    return _str(op.attributes[name]) if name in op.attributes else ""
