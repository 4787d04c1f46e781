"""The protobuf graph of Fluid 1.x and Paddle 2.x: a `__model__` or `.pdmodel` file."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from fluid.dialect.errors import FileError
from fluid.dialect.limits import MAX_OPS, limited
from fluid.importers.paddle.graph import ELEMENTS, Graph, Node, Variable
from fluid.importers.paddle.messages import SCHEMA, parse

DENSE_TENSOR = 7
VALUE_FIELDS = tuple(SCHEMA["Attribute"])[2:]


def _text(name: str | bytes) -> str:
    """The library gives bytes for a string that is not UTF-8."""
    if isinstance(name, bytes):
        raise FileError(f"the file is corrupt: the name {name[:40]!r} is not text")
    return name


def _slots(slots: Iterable[Any]) -> dict[str | int, tuple[str, ...]]:
    return {_text(s.parameter): tuple(map(_text, s.arguments)) for s in slots if s.arguments}


def _number(scalar: Any) -> Any:
    """A complex number has none of these fields."""
    return next((value for _, value in scalar.ListFields()), None)


def _node(op: Any) -> Node:
    inputs, outputs, attributes = _slots(op.inputs), _slots(op.outputs), {}
    for attribute in op.attrs:
        name = _text(attribute.name)
        if not 0 <= attribute.type < len(VALUE_FIELDS):
            raise FileError(f"the file is corrupt: attribute {name} has type {attribute.type}")
        field = VALUE_FIELDS[attribute.type]
        is_list = SCHEMA["Attribute"][field][1].startswith("[")
        items = tuple(getattr(attribute, field) if is_list else [getattr(attribute, field)])
        items = tuple(map(_number, items)) if field.startswith("scalar") else items
        if field.startswith("var"):
            inputs[name] = tuple(map(_text, items))
        else:
            attributes[name] = items if is_list else items[0]
    place = next((names[0] for names in outputs.values()), "no result")
    for slot in ("Y", "Out"):
        place = outputs.get(slot, [place])[0]
    return Node(_text(op.type), place, inputs, outputs, attributes)


def _variable(declared: Any) -> Variable:
    tensor = declared.type.dense_tensor.tensor
    element = ELEMENTS.get(tensor.data_type, f"type {tensor.data_type}")
    return Variable(element, tuple(tensor.dims), is_saved=declared.persistable)


def read_graph(data: bytes) -> Graph:
    blocks = parse("Program", data).blocks
    if not blocks or not blocks[0].ops:
        raise FileError("the file is corrupt, or is not Paddle's: it holds no ops")
    limited(sum(len(block.ops) for block in blocks), MAX_OPS, "ops")
    graph = Graph(is_pir=False, nested=[_text(op.type) for b in blocks[1:] for op in b.ops])
    for declared in (each for block in reversed(blocks) for each in block.vars):
        if declared.type.type == DENSE_TENSOR:
            graph.variables[_text(declared.name)] = _variable(declared)
    feeds, fetches = [], []
    for node in map(_node, blocks[0].ops):
        if node.kind == "feed":
            feeds.append((node.attributes["col"], *node.outputs["Out"]))
        elif node.kind == "fetch":
            (name,) = node.inputs["X"]
            fetches.append((node.attributes["col"], name, name))
        else:
            graph.nodes.append(node)
    graph.inputs = {name: name for _, name in sorted(feeds)}
    graph.fetch(fetches)
    return graph
