"""Parses an ONNX file but for its large tensors, which become external data in that same file.

Parsed whole, each weight would be in memory twice.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path

from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, TensorProto

# As a location. The file's own name might not be valid text.
ITSELF = "."
LARGE_BYTES = 1 << 16
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def _varint(file: BufferedReader) -> int:
    value = 0
    for shift in range(0, 64, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    raise DecodeError("a number does not end")


def _large_fields(file: BufferedReader, message: Message, name: str, end: int) -> Iterator[int]:
    """Merges the fields up to `end`, but stops inside each large `name` to give where it ends."""
    wanted, merged = message.DESCRIPTOR.fields_by_name[name].number, file.tell()

    def merge(until: int) -> None:
        file.seek(merged)
        message.MergeFromString(file.read(until - merged))

    while (start := file.tell()) < end:
        number, kind = divmod(_varint(file), 8)
        if not number:
            raise DecodeError("a field has no number")
        length = _FIXED_BYTES.get(kind) or _varint(file) * (kind != _VARINT)
        if (after := (inside := file.tell()) + length) > end:
            raise DecodeError("a field is cut short")
        if (number, kind) == (wanted, _DELIMITED) and length >= LARGE_BYTES:
            merge(start)
            file.seek(inside)
            yield after
            merged = after
        file.seek(after)
    merge(end)


def outline(path: Path) -> ModelProto:
    model = ModelProto()
    with path.open("rb") as file:
        for graph_end in _large_fields(file, model, "graph", os.fstat(file.fileno()).st_size):
            for tensor_end in _large_fields(file, model.graph, "initializer", graph_end):
                tensor = model.graph.initializer.add()
                places = [
                    {"location": ITSELF, "offset": file.tell(), "length": end - file.tell()}
                    for end in _large_fields(file, tensor, "raw_data", tensor_end)
                ]
                if places and tensor.data_location != TensorProto.EXTERNAL:
                    tensor.data_location = TensorProto.EXTERNAL
                    for key, value in places[-1].items():
                        tensor.external_data.add(key=key, value=str(value))
    return model
