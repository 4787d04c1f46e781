"""Programs of any number of ops, in several shapes: as Python, and as ONNX and Paddle files."""

import json
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np

import fluid
from benchmarks.workloads import Array
from fluid import nn, optim

# Every value has this shape.
EXAMPLE = np.eye(16, dtype=np.float32)
# The ops that tracing records for a layer of `training`, with its gradient and update.
_OPS_IN_TRAINED_LAYER = 12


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
        functions: dict[str, Any] = {"Add": operator.add, "MatMul": operator.matmul}
        values = {"x": x, **self.weights}
        for name, (kind, operands) in self.ops.items():
            values[name] = functions.get(kind, fluid.tanh)(*map(values.get, operands))
        return values[self.result]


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
