"""What an ONNX file stores: its graph, its tensors and their types."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import TensorProto, helper, numpy_helper

from fluid.dialect.errors import FileError
from fluid.dialect.limits import MAX_IMPLIED_ELEMENTS, MAX_OPS, limited
from fluid.dialect.spec import BOOL, F32, F64, I32, I64, Array, DType
from fluid.importers.contents import check_present
from fluid.importers.model import Port
from fluid.importers.onnx.outline import ITSELF, outline

# The type that fluid computes each of ONNX's in.
WORKING_DTYPES: dict[DType, DType] = {
    np.dtype(helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name))): working
    for working, names in {
        F32: ("FLOAT", "FLOAT16", "BFLOAT16"),
        F64: ("DOUBLE",),
        I32: ("INT8", "UINT8", "INT16", "UINT16", "INT32"),
        I64: ("UINT32", "INT64"),
        BOOL: ("BOOL",),
    }.items()
    for name in names
}
# Enough for weights of which one in 200 is stored.
SPARSE_ELEMENTS_PER_BYTE = 16


def damaged(reason: object) -> FileError:
    return FileError(f"this is not a whole ONNX model; it may be corrupt or truncated: {reason}")


def _fields(message: Message) -> Iterable[tuple[Any, Any]]:
    if not isinstance(message, TensorProto):
        return message.ListFields()
    # Listing a tensor's fields would copy its data.
    fields = message.DESCRIPTOR.fields_by_name
    return ((fields[name], getattr(message, name)) for name in ("name", "external_data"))


def _messages(message: Message) -> Iterator[Message]:
    """Itself, and all inside it. The protobuf library hands over bytes where text is not UTF-8."""
    yield message
    for field, value in _fields(message):
        if field.type == field.TYPE_MESSAGE:
            for part in [value] if isinstance(value, Message) else value:
                yield from _messages(part)
        elif field.type == field.TYPE_STRING:
            texts = [value] if isinstance(value, str | bytes) else value
            if any(isinstance(text, bytes) for text in texts):
                raise DecodeError(f"a {field.name} is not text")


def parse(path: Path) -> onnx.ModelProto:
    try:
        model = outline(path)
        limited(len(model.graph.node), MAX_OPS, "nodes")
        sparse = [each for each in _messages(model) if isinstance(each, onnx.SparseTensorProto)]
    except DecodeError as error:
        raise damaged(error) from None
    limit = MAX_IMPLIED_ELEMENTS + SPARSE_ELEMENTS_PER_BYTE * path.stat().st_size
    limited(sum(abs(math.prod(each.dims)) for each in sparse), limit, "elements of sparse tensors")
    # A file that is cut between two fields still parses.
    if not model.graph.output or not model.opset_import:
        raise damaged("it lacks " + ("an opset" if model.graph.output else "a graph with outputs"))
    if len({output.name for output in model.graph.output}) < len(model.graph.output):
        raise FileError("it lists one output twice")
    return model


def dtype_of(element_type: int) -> DType:
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(element_type))
    except KeyError:
        raise damaged(f"there is no element type {element_type}") from None


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    # Some exporters give every unknown dimension one name, such as "?", "-1" or "None".
    return dim.dim_param if re.match(r"(?!None$)[A-Za-z]", dim.dim_param) else None


def port(declared: onnx.ValueInfoProto, dtype: DType | None = None) -> Port:
    tensor = declared.type.tensor_type
    shape = tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Port(shape, dtype_of(tensor.elem_type) if dtype is None else dtype)


def _external_file(location: str, model: Path) -> Path:
    if location == ITSELF:
        return model
    folder = model.parent.resolve()
    if "\0" in location or not location:
        raise damaged(f"{location!r} names no file of external data")
    named = Path(os.path.normpath(folder / location))
    real = Path(os.path.realpath(named))
    # A download cache links both the model and its data to files that lie side by side elsewhere.
    is_inside = real.is_relative_to(folder) or real.parent == model.resolve().parent
    if not named.is_relative_to(folder) or not is_inside:
        raise FileError(f"its external data, {location!r}, lies outside the model's folder")
    if not real.is_file():
        raise FileError(f"its external data, {location!r}, is missing; keep it beside the model")
    # By way of the model's own path, in which a link may later lead elsewhere.
    check_present(model.parent / named.relative_to(folder))
    return real


def _external_bytes(tensor: TensorProto, model: Path) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    file = _external_file(entries.get("location", ""), model)
    needed = math.prod(tensor.dims) * dtype_of(tensor.data_type).itemsize
    offset, length = int(entries.get("offset", 0)), int(entries.get("length", needed))
    if min(offset, length) < 0 or offset + length > file.stat().st_size:
        raise FileError(
            f"its external data, {entries['location']!r}, is truncated or is another model's: "
            f"{tensor.name!r} needs bytes {offset:,} to {offset + length:,} of "
            f"{file.stat().st_size:,}"
        )
    with file.open("rb") as opened:
        opened.seek(offset)
        return opened.read(length)


def read_tensor(tensor: TensorProto, model: Path) -> Array:
    dtype = dtype_of(tensor.data_type)
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError("a dimension is negative")
        if tensor.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
        data = _external_bytes(tensor, model)
        if dtype not in WORKING_DTYPES:
            # It may be packed. It will be refused, so only its type matters.
            return np.zeros(0, dtype)
        return np.frombuffer(data, dtype).reshape(tuple(tensor.dims))
    except (ValueError, TypeError) as error:
        raise damaged(f"tensor {tensor.name!r}: {error}") from None


def read_sparse(tensor: onnx.SparseTensorProto, model: Path) -> Array:
    values, indices = read_tensor(tensor.values, model), read_tensor(tensor.indices, model)
    try:
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        dense.put(
            np.ravel_multi_index(indices.T, dense.shape) if indices.ndim > 1 else indices, values
        )
    except (ValueError, TypeError, IndexError) as error:
        raise damaged(f"tensor {tensor.values.name!r}: {error}") from None
    return dense


def read_attribute(attribute: onnx.AttributeProto, model: Path) -> Any:
    def plain(value: Any) -> Any:
        match value:
            case bytes():
                return value.decode(errors="replace")
            case list():
                return tuple(map(plain, value))
            case TensorProto():
                return read_tensor(value, model)
            case onnx.SparseTensorProto():
                return read_sparse(value, model)
        return value

    return plain(helper.get_attribute_value(attribute))
