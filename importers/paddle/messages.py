"""The protobuf messages of a ProgramDesc, with just the fields that the importer reads."""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError

from fluid.dialect.errors import FileError

# Each field's number and type. Brackets mark a repeated one. Enums are read as their numbers.
SCHEMA = {
    "Program": {"blocks": (1, "[Block]")},
    "Block": {
        "idx": (1, "int32"),
        "parent_idx": (2, "int32"),
        "vars": (3, "[Variable]"),
        "ops": (4, "[Op]"),
    },
    "Op": {
        "inputs": (1, "[Slot]"),
        "outputs": (2, "[Slot]"),
        "type": (3, "string"),
        "attrs": (4, "[Attribute]"),
    },
    "Slot": {"parameter": (1, "string"), "arguments": (2, "[string]")},
    "Attribute": {
        "name": (1, "string"),
        "type": (2, "int32"),
        # From here on, in the order of the numbers in `type`.
        "i": (3, "int32"),
        "f": (4, "float"),
        "s": (5, "string"),
        "ints": (6, "[int32]"),
        "floats": (7, "[float]"),
        "strings": (8, "[string]"),
        "b": (10, "bool"),
        "bools": (11, "[bool]"),
        "block_idx": (12, "int32"),
        "l": (13, "int64"),
        "blocks_idx": (14, "[int32]"),
        "longs": (15, "[int64]"),
        "float64s": (16, "[double]"),
        "var_name": (17, "string"),
        "vars_name": (18, "[string]"),
        "float64": (19, "double"),
        "scalar": (20, "Scalar"),
        "scalars": (21, "[Scalar]"),
    },
    "Scalar": {"b": (2, "bool"), "i": (3, "int64"), "r": (4, "double")},
    "Variable": {"name": (1, "string"), "type": (2, "Type"), "persistable": (3, "bool")},
    "Type": {"type": (1, "int32"), "dense_tensor": (3, "Dense")},
    "Dense": {"tensor": (1, "Tensor")},
    "Tensor": {"data_type": (1, "int32"), "dims": (2, "[int64]")},
}


def _classes() -> dict[str, Any]:
    package, kinds = "fluid.paddle", descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="paddle.proto", package=package)
    for message, fields in SCHEMA.items():
        described = file.message_type.add(name=message)
        for name, (number, spelled) in fields.items():
            kind = spelled.strip("[]")
            label = kinds.LABEL_OPTIONAL if kind == spelled else kinds.LABEL_REPEATED
            field = described.field.add(name=name, number=number, label=label)
            if kind in SCHEMA:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{package}.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    made = message_factory.GetMessages([file])
    return {message: made[f"{package}.{message}"] for message in SCHEMA}


MESSAGES = _classes()


def parse(message: str, data: bytes) -> Any:
    try:
        return MESSAGES[message].FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise FileError("the file is truncated or corrupt, or is not Paddle's") from None
