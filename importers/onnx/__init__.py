"""ONNX files."""

from __future__ import annotations

from collections import Counter
from functools import partial
from pathlib import Path

from fluid.dialect.errors import reporting
from fluid.importers.model import Model
from fluid.importers.onnx.planning import plan
from fluid.importers.onnx.running import run
from fluid.importers.onnx.stored import parse, port
from fluid.importers.onnx.weights import take_weights


def read(path: Path) -> Model:
    with reporting(path):
        proto = parse(path)
        graph = plan(proto, path)
    inputs = {
        each.name: port(each)._replace(is_static=each.name in graph.static)
        for each in proto.graph.input
        if each.name in graph.inputs
    }
    results = zip(proto.graph.output, graph.body.outputs, strict=True)
    outputs = {each.name: port(each, graph.dtypes[name]) for each, name in results}
    ops = Counter(node.op_type for node in proto.graph.node)
    graph, weights = take_weights(graph)
    return Model(inputs, outputs, weights, ops, partial(run, graph))
