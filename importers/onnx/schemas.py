"""What the onnx package knows about an op: its version, its types and its definition."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import NodeProto, TypeProto, defs, helper

from fluid.importers.onnx.stored import WORKING_DTYPES, dtype_of, read_attribute

# Before the first, ops broadcast by other rules. After the last, their meaning may have changed.
OLDEST_OPSET, NEWEST_OPSET = 7, 29


def domain_of(named: Any) -> str:
    return "" if named.domain == "ai.onnx" else str(named.domain)


def opsets_of(proto: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(opset): opset.version for opset in proto.opset_import}


@functools.cache
def find_schema(op: str, domain: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


def is_outdated(schema: defs.OpSchema) -> bool:
    oldest = find_schema(schema.name, schema.domain, OLDEST_OPSET)
    return not schema.domain and oldest is not None and schema.since_version < oldest.since_version


@functools.cache
def default_attributes(schema: defs.OpSchema) -> dict[str, onnx.AttributeProto]:
    defaults = {name: attribute.default_value for name, attribute in schema.attributes.items()}
    return {name: default for name, default in defaults.items() if default.type}


@functools.cache
def default_values(schema: defs.OpSchema) -> dict[str, Any]:
    return {name: read_attribute(a, Path()) for name, a in default_attributes(schema).items()}


def checked_attributes(schema: Any, node: NodeProto) -> Iterator[onnx.AttributeProto]:
    """Those whose names start with two underscores are some tool's own notes."""
    expected = schema.attributes
    for each in (each for each in node.attribute if not each.name.startswith("__")):
        if each.name not in expected or each.type != expected[each.name].type.value:
            raise onnx.checker.ValidationError(f"it has no attribute {each.name!r} of that type")
        yield each


def tensor_type(element_type: int, shape: Sequence[int | str | None] | None) -> TypeProto:
    return helper.make_tensor_type_proto(element_type, shape)


def without_shape(type: TypeProto, keeps_rank: bool = False) -> TypeProto:
    if not type.HasField("tensor_type"):
        return type
    tensor = type.tensor_type
    has_rank = keeps_rank and tensor.HasField("shape")
    return tensor_type(tensor.elem_type, [None] * len(tensor.shape.dim) if has_rank else None)


def with_rank(inferred: TypeProto, declared: TypeProto) -> TypeProto:
    """Some definitions need a rank, which a file may declare where inference has lost it."""
    tensor, hint = inferred.tensor_type, declared.tensor_type
    is_better = hint.elem_type == tensor.elem_type and not tensor.HasField("shape")
    return without_shape(declared, keeps_rank=True) if is_better else inferred


def type_objection(type: TypeProto) -> str | None:
    if (kind := type.WhichOneof("value")) not in (None, "tensor_type"):
        return f"{kind.removesuffix('_type').replace('_', ' ')} values"
    element = type.tensor_type.elem_type
    if dtype_of(element) not in WORKING_DTYPES:
        return f"{onnx.TensorProto.DataType.Name(element).lower()} elements"
    return None


def output_types(
    schema: defs.OpSchema, node: NodeProto, types: Sequence[TypeProto], opsets: Mapping[str, int]
) -> list[TypeProto | None]:
    """Checks the node against its schema.

    Sizes are left to the dialect's rules, since ONNX's inference gets some of them wrong.
    """

    def infer(given: Iterable[TypeProto]) -> Mapping[str, TypeProto]:
        imports = [helper.make_opsetid(*opset) for opset in opsets.items()]
        named = dict(zip(node.input, given, strict=True))
        return onnx.shape_inference.infer_node_outputs(schema, node, named, opset_imports=imports)

    try:
        inferred = infer(types)
    except onnx.shape_inference.InferenceError:
        inferred = infer(map(without_shape, types))
    found = (inferred.get(name) for name in node.output)
    return [without_shape(t, keeps_rank=True) if t and t.ByteSize() else None for t in found]


def has_definition(schema: Any) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)


def definition(
    schema: Any, node: NodeProto, types: Sequence[TypeProto], opset: int
) -> onnx.FunctionProto | None:
    """The op in terms of others: as of `opset`, or else as it was first written down."""
    plain = schema.function_opset_versions
    versions = [*plain, *schema.context_dependent_function_opset_versions]
    version = max((each for each in versions if each <= opset), default=min(versions))
    if version in plain:
        body = schema.get_function_with_opset_version(version)
    else:
        body = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), [type.SerializeToString() for type in types]
        )
    function = onnx.FunctionProto.FromString(body)
    return function if function.node else None
