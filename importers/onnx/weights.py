"""Which initializers are weights. The file does not say, so their uses decide."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fluid.dialect.ops.constants import MAX_LITERAL_ELEMENTS
from fluid.importers.model import Weight
from fluid.importers.onnx.graph import Graph
from fluid.importers.onnx.stored import WORKING_DTYPES


def take_weights(graph: Graph) -> tuple[Graph, dict[str, Weight]]:
    """The graph without its weights' values, and those weights.

    Scalars, short lists of integers and whatever decides a shape stay behind as constants.
    """
    reads = [read for step in graph.body.walk() for read in step.reads()]
    operands = {*graph.body.outputs, *(name for name, kind in reads if kind != "Statistic")}
    operands.update(name for step in graph.body.walk() for b in step.branches for name in b.outputs)
    statistics = {name for name, kind in reads if kind == "Statistic"}
    weights, used = {}, operands | statistics
    for name in graph.initializers:
        array = graph.constants[name]
        is_float = WORKING_DTYPES.get(array.dtype, array.dtype).kind == "f"
        is_setting = not array.ndim or (not is_float and array.size <= MAX_LITERAL_ELEMENTS)
        if is_setting or name in graph.static or name not in used:
            continue
        # An infinity marks a mask.
        is_learned = is_float and name not in statistics and np.isfinite(array).all()
        weights[name] = Weight(array, "parameter" if is_learned else "buffer")
    constants = {name: array for name, array in graph.constants.items() if name not in weights}
    return replace(graph, constants=constants, statistics=weights.keys() - operands), weights
