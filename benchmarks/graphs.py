"""Programs of any number of ops, in several shapes: as Python, and as ONNX and Paddle files."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, reduce
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

import fluid
from benchmarks.onnx_models import serialized
from benchmarks.workloads import Array
from fluid import nn, optim

# Every value has this shape.
EXAMPLE = np.eye(16, dtype=np.float32)
# The ops that tracing records for a layer of `training`, with its gradient and update.
_OPS_IN_TRAINED_LAYER = 12
_FUNCTIONS: dict[str, Any] = {"Add": operator.add, "MatMul": operator.matmul, "Tanh": fluid.tanh}
_PADDLE_OPS = {"Add": "elementwise_add", "MatMul": "matmul_v2", "Tanh": "tanh"}


@dataclass
class Graph:
    """Ops under ONNX's names, from the value `x` to the last op's result."""

    # The kind and the operands of each, by the name of its result.
    ops: dict[str, tuple[str, tuple[str, ...]]] = field(default_factory=dict)
    weights: dict[str, Array] = field(default_factory=dict)

    def op(self, kind: str, *operands: str) -> str:
        self.ops[name := f"t{len(self.ops)}"] = kind, operands
        return name

    def weight(self) -> str:
        self.weights[name := f"w{len(self.weights):06}"] = EXAMPLE + len(self.weights)
        return name

    @property
    def result(self) -> str:
        return next(reversed(self.ops))

    def __call__(self, x: Any) -> Any:
        values = {"x": x, **self.weights}
        for name, (kind, operands) in self.ops.items():
            values[name] = _FUNCTIONS[kind](*map(values.get, operands))
        return values[self.result]

    def save_onnx(self, folder: Path) -> Path:
        nodes = [helper.make_node(kind, ins, [name]) for name, (kind, ins) in self.ops.items()]
        weights = [numpy_helper.from_array(array, name) for name, array in self.weights.items()]
        shape = list(EXAMPLE.shape)
        nodes[-1].output[0] = "y"
        (path := folder / "model.onnx").write_bytes(serialized(nodes, weights, shape, shape))
        return path

    def save_paddle(self, folder: Path) -> Path:
        program = import_module("tests.paddle_files").Program()
        program.feed("x", EXAMPLE.shape)
        for name, array in self.weights.items():
            program.weight(name, array)
        for name, (kind, operands) in self.ops.items():
            slots = dict(zip("XY", operands, strict=False))
            program.op(_PADDLE_OPS[kind], {"Out": program.declare(name, EXAMPLE.shape)}, **slots)
        program.save(path := folder / "model.pdmodel", self.result, weights="model.pdiparams")
        return path


def chain(ops: int) -> Graph:
    graph, x = Graph(), "x"
    while len(graph.ops) < ops:
        x = graph.op("Add", graph.op("Tanh", x), x)
    return graph


def fan(ops: int) -> Graph:
    """Many products of one value, which are then summed."""
    graph = Graph()
    shared = graph.op("Tanh", "x")
    branches = [graph.op("MatMul", shared, graph.weight()) for _ in range(ops // 2)]
    reduce(partial(graph.op, "Add"), branches)
    return graph


def layers(ops: int) -> Graph:
    graph, x = Graph(), "x"
    while len(graph.ops) < ops:
        x = graph.op("Tanh", graph.op("Add", graph.op("MatMul", x, graph.weight()), graph.weight()))
    return graph


def training(ops: int) -> Callable[[Any], Any]:
    width = len(EXAMPLE)
    pairs = ((nn.Linear(width, width), nn.Tanh()) for _ in range(ops // _OPS_IN_TRAINED_LAYER))
    model = nn.Sequential(*(layer for pair in pairs for layer in pair))
    optimizer = optim.Adam(model.parameters())
    return lambda x: optimizer.minimize(model(x).sum())
