"""Which tensors decide shapes, and whether they can be known before a model runs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from fluid.importers.model import Port
from fluid.importers.onnx.graph import Branch, Step
from fluid.importers.onnx.ops.drawing import RANDOM_OPS

# A larger input is data, on which a program is not specialised.
MAX_STATIC_ELEMENTS = 64


def static_tensors(body: Branch) -> set[str]:
    static: set[str] = set()
    for step in reversed(list(body.walk())):
        static.update(step.sources if static.intersection(step.outputs) else step.static_inputs)
    return static


def _is_data(port: Port) -> bool:
    """Anything but a few settings, such as a shape, some axes or some scales."""
    if port.shape is None or not all(isinstance(dim, int) for dim in port.shape):
        return port.dtype.kind != "i" or len(port.shape or ()) > 1
    return (
        len(port.shape) > 1 or math.prod(map(int, filter(None, port.shape))) > MAX_STATIC_ELEMENTS
    )


def depending_on_data(body: Branch, inputs: Mapping[str, Port]) -> Iterator[tuple[Step, str]]:
    """The steps that need to know what is computed from data, each with the reason."""
    fed, data = set(inputs), {name for name, port in inputs.items() if _is_data(port)}
    for step in body.walk():
        if step.branches and (fed | data).intersection(step.static_inputs):
            yield step, "control flow that depends on data"
        elif data.intersection(step.static_inputs):
            yield step, "a shape that depends on data"
        if fed.intersection(step.sources):
            fed.update(step.outputs)
        if step.op in RANDOM_OPS or data.intersection(step.sources):
            data.update(step.outputs)
