"""Matches each node with a converter, or with its definition, and refuses what has neither."""

from __future__ import annotations

import itertools
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto, TypeProto, helper

from fluid.dialect.errors import FileError
from fluid.dialect.limits import MAX_OPS
from fluid.dialect.spec import F32, I64, Array
from fluid.importers.model import MISFITS
from fluid.importers.onnx import ops, schemas, statics
from fluid.importers.onnx.graph import Branch, Graph, Step
from fluid.importers.onnx.rewriting import stabilised
from fluid.importers.onnx.stored import (
    damaged,
    dtype_of,
    port,
    read_attribute,
    read_sparse,
    read_tensor,
)
from fluid.importers.onnx.table import CONVERTERS, Converter

# Functions that call each other could otherwise make a small file expand without end.
MAX_DEPTH = 32
# An If's, for a condition of 0 and of 1.
_BRANCHES = ("else_branch", "then_branch")


class _Frame(NamedTuple):
    """A graph, a branch or one call of a function."""

    # The plan's name for each of its tensors. Names repeat between calls, but not in a plan.
    names: ChainMap[str, str]
    opsets: Mapping[str, int]
    steps: list[Step]
    # What its nodes' attributes may refer to.
    attributes: Mapping[str, AttributeProto] = {}
    # The file's node that it stands for, if it is an op's definition.
    caller: NodeProto | None = None
    depth: int = 0


def _name(node: NodeProto) -> str:
    return node.name or next(filter(None, node.output), "")


def _label(node: NodeProto) -> str:
    return f"node {_name(node)!r} ({node.op_type})"


def _given(names: Sequence[str]) -> Sequence[str]:
    """Without those that are left out at the end."""
    return names[: max((index + 1 for index, name in enumerate(names) if name), default=0)]


def _with_attributes(node: NodeProto, frame: _Frame) -> NodeProto:
    """The node with its caller's values for the attributes that refer to those."""
    if not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    bound = NodeProto()
    bound.CopyFrom(node)
    del bound.attribute[:]
    for attribute in node.attribute:
        reference = attribute.ref_attr_name
        if value := frame.attributes.get(reference) if reference else attribute:
            bound.attribute.append(value)
            bound.attribute[-1].name = attribute.name
    return bound


def _check_expansion(node: NodeProto, depth: int, count: int) -> None:
    if depth > MAX_DEPTH or count > MAX_OPS:
        raise FileError(
            f"{_label(node)}: its functions call each other without end, or too often; "
            f"the limits are {MAX_DEPTH} levels and {MAX_OPS:,} nodes"
        )


class _Planner:
    def __init__(self, model: onnx.ModelProto, path: Path) -> None:
        self.path, self.numbers, self.nodes = path, itertools.count(), itertools.count()
        self.sizes: dict[int, int] = {}
        self.functions = {(schemas.domain_of(f), f.name, f.overload): f for f in model.functions}
        self.declared = {each.name: each.type for each in model.graph.value_info}
        # A tensor has no type once something that it comes from has been refused.
        self.types: dict[str, TypeProto | None] = {}
        self.constants: dict[str, Array] = {}
        self.initializers: dict[str, None] = {}
        self.refusals: defaultdict[str, list[str]] = defaultdict(list)

    def define(self, frame: _Frame, name: str, type: TypeProto | None) -> str:
        if not name:
            return ""
        if name in frame.names.maps[0]:
            raise damaged(f"{name!r} is defined twice")
        unique = name
        while unique in self.types or (frame.depth and unique == name):
            unique = f"{name}#{next(self.numbers)}"
        if type and unique in self.declared:
            type = schemas.with_rank(type, self.declared[unique])
        frame.names[name], self.types[unique] = unique, type
        return unique

    def find(self, frame: _Frame, names: Iterable[str], reader: str) -> list[str]:
        try:
            return [frame.names[name] if name else "" for name in names]
        except KeyError as missing:
            raise damaged(f"{reader} needs {missing}, which nothing before it gives") from None

    def constant(self, frame: _Frame, name: str, array: Array, is_initializer: bool) -> None:
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        name = self.define(frame, name, schemas.tensor_type(element, array.shape))
        self.constants[name] = array
        if is_initializer:
            self.initializers[name] = None

    def refuse(self, frame: _Frame, node: NodeProto, reason: str | None) -> None:
        op = ".".join(filter(None, (schemas.domain_of(node), node.op_type)))
        what = f"{op} ({reason})" if reason else op
        what = f"{frame.caller.op_type}, which is defined by {what}" if frame.caller else what
        self.refusals[what].append(_name(frame.caller or node))
        self.skip(frame, node)

    def skip(self, frame: _Frame, node: NodeProto) -> None:
        for name in node.output:
            self.define(frame, name, None)

    def size(self, nodes: Iterable[NodeProto], depth: int = 0) -> int:
        """How many they expand to, found without expanding them."""
        total = 0
        for node in nodes:
            _check_expansion(node, depth, 0)
            total += 1 + sum(self.size(each.g.node, depth + 1) for each in node.attribute)
            if function := self.functions.get(
                (schemas.domain_of(node), node.op_type, node.overload)
            ):
                if id(function) not in self.sizes:
                    self.sizes[id(function)] = self.size(function.node, depth + 1)
                total += self.sizes[id(function)]
            _check_expansion(node, depth, total)
        return total

    def graph(self, frame: _Frame, graph: onnx.GraphProto) -> Branch:
        for tensor in graph.initializer:
            self.constant(frame, tensor.name, read_tensor(tensor, self.path), True)
        for sparse in graph.sparse_initializer:
            self.constant(frame, sparse.values.name, read_sparse(sparse, self.path), True)
        for node in graph.node:
            self.node(frame, node)
        outputs = self.find(frame, (y.name or "?" for y in graph.output), "an output")
        return Branch(stabilised(frame.steps), outputs)

    def node(self, frame: _Frame, node: NodeProto) -> None:
        node, domain = _with_attributes(node, frame), schemas.domain_of(node)
        label = _label(frame.caller or node)
        # ONNX's own definitions, and graphs that are passed to functions, add to the first count.
        _check_expansion(frame.caller or node, frame.depth, next(self.nodes))
        inputs = self.find(frame, _given(node.input), label)
        if function := self.functions.get((domain, node.op_type, node.overload)):
            defaults = {attribute.name: attribute for attribute in function.attribute_proto}
            return self.call(frame, node, inputs, function, defaults)
        opset = frame.opsets.get(domain, 0)
        if (schema := schemas.find_schema(node.op_type, domain, opset)) is None:
            return self.refuse(frame, node, None if domain else f"not in opset {opset}")
        if schemas.is_outdated(schema):
            return self.refuse(frame, node, f"as of opset {opset}")
        try:
            self.standard_node(frame, node, inputs, schema)
        except (
            onnx.checker.ValidationError,
            onnx.shape_inference.InferenceError,
            *MISFITS,
        ) as error:
            raise FileError(f"{label} is not valid ONNX: {error}") from None

    def standard_node(
        self, frame: _Frame, node: NodeProto, inputs: list[str], schema: onnx.defs.OpSchema
    ) -> None:
        op = "" if schema.domain else node.op_type
        attributes = schemas.checked_attributes(schema, node)
        given = {each.name: read_attribute(each, self.path) for each in attributes}
        if op == "Constant" and len(given) == len(node.output) == 1:
            ((kind, value),) = given.items()
            dtype = F32 if "float" in kind else I64 if "int" in kind else None
            return self.constant(frame, node.output[0], np.asarray(value, dtype), False)
        is_stored = op == "Identity" and not frame.depth and self.initializers.keys() & inputs
        if is_stored and len(node.output) == 1:
            # This is how PyTorch stores separate weights that happen to be equal.
            return self.constant(frame, node.output[0], self.constants[inputs[0]], True)
        defaults, objection = schemas.default_values(schema), None
        if converter := CONVERTERS.get(op):
            counts = len(inputs), len(_given(node.output))
            if not (objection := ", ".join(converter.objections(*counts, given, defaults))):
                return self.convert(frame, node, inputs, schema, converter, defaults | given)
        if op in ops.REASONS or not schemas.has_definition(schema):
            return self.refuse(frame, node, objection or ops.REASONS.get(op))
        if (types := self.input_types(node, inputs)) is None:
            return self.skip(frame, node)
        # A definition would pass over what its schema does not allow.
        schemas.output_types(schema, node, types, frame.opsets)
        if not (function := schemas.definition(schema, node, types, frame.opsets[schema.domain])):
            return self.refuse(frame, node, objection or "for these inputs")
        frame = frame._replace(caller=frame.caller or node)
        return self.call(frame, node, inputs, function, schemas.default_attributes(schema))

    def input_types(self, node: NodeProto, inputs: Sequence[str]) -> list[TypeProto] | None:
        """An input that is left out has an empty type."""
        found = (self.types[name] if name else TypeProto() for name in inputs)
        known = [type for type in found if type is not None]
        absent = [TypeProto()] * (len(node.input) - len(inputs))
        return known + absent if len(known) == len(inputs) else None

    def convert(
        self,
        frame: _Frame,
        node: NodeProto,
        inputs: Sequence[str],
        schema: onnx.defs.OpSchema,
        converter: Converter,
        attributes: Mapping[str, Any],
    ) -> None:
        branches = [self.branch(frame, attributes[n]) for n in _BRANCHES if n in attributes]
        results: list[TypeProto | None] = [None] * len(node.output)
        if (types := self.input_types(node, inputs)) is not None:
            if node.op_type == "If":
                results = self.joined(node, branches)
            else:
                results = schemas.output_types(schema, node, types, frame.opsets)
            used = (type for type in (*types, *results) if type and type.ByteSize())
            if objection := next(filter(None, map(schemas.type_objection, used)), None):
                return self.refuse(frame, node, objection)
        outputs = [self.define(frame, *both) for both in zip(node.output, results, strict=True)]
        step = Step(
            node.op_type,
            _label(frame.caller or node),
            inputs,
            _given(outputs),
            converter,
            {name: value for name, value in attributes.items() if name in converter.parameters},
            schema.since_version,
            branches,
        )
        return frame.steps.append(step)

    def branch(self, frame: _Frame, graph: onnx.GraphProto) -> Branch:
        inner = frame._replace(names=frame.names.new_child(), steps=[], depth=frame.depth + 1)
        return self.graph(inner, graph)

    def joined(self, node: NodeProto, branches: Sequence[Branch]) -> list[TypeProto | None]:
        """The types of an If's outputs, whose ranks may depend on the branch."""
        if [len(branch.outputs) for branch in branches] != [len(node.output)] * 2:
            raise damaged(f"{_label(node)} and its branches differ in their outputs")
        first, second = ([self.types[name] for name in branch.outputs] for branch in branches)
        return [
            a if a == b else a and b and schemas.without_shape(a)
            for a, b in zip(first, second, strict=True)
        ]

    def call(
        self,
        frame: _Frame,
        node: NodeProto,
        inputs: Sequence[str],
        function: onnx.FunctionProto,
        defaults: Mapping[str, AttributeProto],
    ) -> None:
        inner = frame._replace(
            names=ChainMap(dict(itertools.zip_longest(function.input, inputs, fillvalue=""))),
            opsets={**frame.opsets, **schemas.opsets_of(function)},
            attributes={**defaults, **{each.name: each for each in node.attribute}},
            depth=frame.depth + 1,
        )
        for each in function.node:
            self.node(inner, each)
        for outer, result in zip(node.output, function.output, strict=False):
            if outer:
                (frame.names[outer],) = self.find(inner, [result], _label(node))


def _listed(refusals: Mapping[str, Sequence[str]]) -> FileError:
    def line(what: str, names: Sequence[str]) -> str:
        first = f", such as {names[0]!r}" if names[0] else ""
        return f"\n  {what}: {len(names)} {'use' if len(names) == 1 else 'uses'}{first}"

    return FileError("fluid does not support:" + "".join(itertools.starmap(line, refusals.items())))


def plan(model: onnx.ModelProto, path: Path) -> Graph:
    opsets, graph, planner = schemas.opsets_of(model), model.graph, _Planner(model, path)
    if opsets.get("", 0) > (newest := min(schemas.NEWEST_OPSET, onnx.defs.onnx_opset_version())):
        raise FileError(
            f"it uses opset {opsets['']}, but fluid and the installed onnx package "
            f"know opsets only up to {newest}"
        )
    planner.size(graph.node)
    frame, inputs = _Frame(ChainMap(), opsets, []), {}
    # Old files list their initializers among their inputs.
    stored = {tensor.name for tensor in graph.initializer}
    for each in (each for each in graph.input if each.name not in stored):
        if objection := schemas.type_objection(each.type):
            planner.refusals[f"inputs with {objection}"].append(each.name)
            planner.define(frame, each.name, None)
        else:
            type = schemas.tensor_type(each.type.tensor_type.elem_type, port(each).shape)
            inputs[planner.define(frame, each.name, type)] = port(each)
    body = planner.graph(frame, graph)
    for step, reason in statics.depending_on_data(body, inputs):
        planner.refusals[f"{step.op} ({reason})"].append(step.outputs[0])
    for each, name in zip(graph.output, body.outputs, strict=True):
        if (found := planner.types[name]) and (objection := schemas.type_objection(found)):
            planner.refusals[f"outputs with {objection}"].append(each.name)
    if planner.refusals:
        raise _listed(planner.refusals)
    if untyped := [name for name, found in planner.types.items() if found is None]:
        raise damaged(f"the type of {untyped[0]!r} cannot be inferred")
    dtypes = {name: dtype_of(t.tensor_type.elem_type) for name, t in planner.types.items() if t}
    static = statics.static_tensors(body)
    return Graph(body, list(inputs), dtypes, planner.constants, list(planner.initializers), static)
