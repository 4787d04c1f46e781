"""Paddle's saved models: `__model__` folders, `.pdmodel` files and 3.x `.json` files."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from fluid.dialect.errors import FileError, FluidError, reporting
from fluid.dialect.limits import graph_bytes
from fluid.dialect.spec import Array
from fluid.importers.model import MISFITS, Model, Weight
from fluid.importers.paddle import ops as ops
from fluid.importers.paddle import pir, program_desc
from fluid.importers.paddle.checking import Checked
from fluid.importers.paddle.graph import Variable
from fluid.importers.paddle.records import read_weights
from fluid.importers.paddle.running import Runner


def _weight(array: Array, declared: Variable, is_statistic: bool) -> Weight:
    if is_statistic or declared.is_buffer or array.dtype.kind != "f":
        return Weight(array, "buffer")
    return Weight(array, "frozen" if declared.is_frozen else "parameter")


def read(path: Path) -> Model:
    """`path` is the graph file."""
    with reporting(path), path.open("rb") as file:
        if not (data := graph_bytes(file)):
            raise FileError("the file is empty")
        form = pir if path.suffix.lower() == ".json" or data.startswith(b"{") else program_desc
        try:
            graph = form.read_graph(data)
            checked = Checked(graph)
            checked.refuse_unsupported()
            checked.check_boundary()
            statistics = checked.statistics
        except FluidError:
            raise
        except MISFITS as error:
            raise FileError(f"the graph is corrupt: {error!r}") from error
    variables, deciders = graph.variables, checked.deciders
    saved = {name: variable for name, variable in variables.items() if variable.is_saved}
    arrays = read_weights(path, saved, checked.weights)
    constants = {name: array for name, array in arrays.items() if name in deciders}
    weights = {
        name: _weight(array, variables[name], name in statistics)
        for name, array in arrays.items()
        if name not in constants
    }
    return Model(
        inputs={name: variables[v].port(v in deciders) for name, v in graph.inputs.items()},
        outputs={name: variables[v].port() for name, v in graph.outputs.items()},
        weights=weights,
        ops=Counter(node.kind for node in graph.nodes),
        run=Runner(graph, tuple(weights), constants),
    )
