"""The JSON graph of Paddle 3.x, whose IR is named PIR."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

from fluid.dialect.errors import FileError
from fluid.dialect.limits import MAX_OPS, limited
from fluid.importers.paddle.graph import Graph, Node, Slots, Variable

_ELEMENTS = {
    "bool": "bool", "i8": "int8", "ui8": "uint8", "i16": "int16", "i32": "int32", "i64": "int64",
    "f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64",
}  # fmt: skip


def _value(attribute: Any) -> Any:
    kind = attribute["#"]
    if "VD" in attribute:
        # JSON has no numbers for infinity and NaN.
        return float(attribute["VD"])
    data = attribute.get("D")
    if kind == "0.a_array":
        return tuple(map(_value, data))
    if kind == "1.a_scalar":
        # Its type, and then its value.
        return data[1] if len(data) == 2 else None
    return tuple(data) if isinstance(data, list) else data


def _attributes(listed: Any) -> dict[str, Any]:
    return {str(each["N"]): _value(each["AT"]) for each in listed}


def _kind(op: Any) -> str:
    """Without the number of its dialect."""
    return str(op["#"]).split(".", 1)[-1]


def _nested(op: Any) -> Iterator[str]:
    for block in (block for region in op.get("regions", ()) for block in region["blocks"]):
        for inner in block["ops"]:
            if not inner["#"].startswith("0."):
                yield _kind(inner)
            yield from _nested(inner)


class _Reader:
    def __init__(self) -> None:
        self.graph = Graph(is_pir=True)
        # The variables that each value stands for: one, or the items of a list. 0 is no value.
        self.values: dict[int, tuple[str, ...]] = {0: ()}
        self.fetches: list[tuple[int, str, str]] = []

    def declare(self, result: Any, name: str | None = None, **flags: bool) -> tuple[str, ...]:
        declared, name = result["TT"], name or f"%{result['%']}"
        items = {name: declared}
        if declared["#"] == "0.t_vec":
            items = {f"{name}.{index}": item for index, item in enumerate(declared["D"])}
        for name, item in items.items():
            if item["#"] == "0.t_dtensor":
                element, dims = item["D"][0]["#"].removeprefix("0.t_"), item["D"][1]
                element = _ELEMENTS.get(element, element)
                self.graph.variables[name] = Variable(element, tuple(map(int, dims)), **flags)
        self.values[result["%"]] = tuple(items)
        return tuple(items)

    def add_parameter(self, op: Any) -> None:
        _, is_parameter, _, name, *_ = op["A"]
        is_saved, stops_gradient, *_ = op["OA"]
        flags = {"is_frozen": bool(stops_gradient), "is_buffer": not is_parameter}
        self.declare(op["O"], str(name), is_saved=bool(is_saved), **flags)
        if not is_saved and ".dropout_state" in name:
            # Scratch memory for cuDNN's recurrent layers.
            self.values[op["O"]["%"]] = ()

    def add(self, number: int, op: Any) -> None:
        if unset := [operand["%"] for operand in op["I"] if operand["%"] not in self.values]:
            raise FileError(
                f"the graph is corrupt: op {number} reads %{unset[0]}, which is not set"
            )
        operands = [self.values[operand["%"]] for operand in op["I"]]
        results, attributes = op["O"], _attributes(op["A"])
        match op["#"]:
            case "0.combine":
                if any(len(names) > 1 for names in operands):
                    raise FileError(f"the graph is corrupt: op {number} makes a list of lists")
                self.values[results[0]["%"]] = tuple(chain(*operands))
            case "0.split":
                self.values |= {y["%"]: (x,) for y, x in zip(results, operands[0], strict=True)}
            case "0.slice":
                self.values[results[0]["%"]] = (operands[0][attributes["index"]],)
            case "1.data" if any(_attributes(op.get("OA", ())).get("persistable", ())):
                self.declare(results[0], str(attributes["name"]), is_saved=True, is_buffer=True)
            case "1.data" | "1.feed":
                (self.graph.inputs[str(attributes["name"])],) = self.declare(results[0])
            case "1.fetch":
                self.fetches.append((attributes["col"], str(attributes["name"]), operands[0][0]))
                self.values[results[0]["%"]] = operands[0]
            case _:
                place = " in ".join(filter(None, (f"op {number}", attributes.get("struct_name"))))
                inputs: Slots = {slot: names for slot, names in enumerate(operands) if names}
                outputs: Slots = dict(enumerate(map(self.declare, results)))
                self.graph.nodes.append(Node(_kind(op), place, inputs, outputs, attributes))
                self.graph.nested += _nested(op)
                if _kind(op).endswith("_") and "batch_norm" not in _kind(op) and op["I"]:
                    # It works in place, so later readers of its operand see its result.
                    stale = operands[0]
                    self.values |= {v: outputs[0] for v, x in self.values.items() if x == stale}


def read_graph(data: bytes) -> Graph:
    try:
        document = json.loads(data)
    except ValueError as error:
        raise FileError(f"the file is truncated or corrupt: {error}") from None
    if not isinstance(document, dict) or document.get("base_code", {}).get("magic") != "pir":
        raise FileError("this JSON is not a Paddle graph")
    reader = _Reader()
    limited(len(ops := document["program"]["regions"][0]["blocks"][0]["ops"]), MAX_OPS, "ops")
    for number, op in enumerate(ops):
        if op["#"] == "p":
            reader.add_parameter(op)
        else:
            reader.add(number, op)
    reader.graph.fetch(reader.fetches)
    return reader.graph
