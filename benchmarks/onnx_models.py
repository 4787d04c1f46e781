"""Workloads as ONNX, for the engines that load model files."""

from collections.abc import Sequence
from itertools import pairwise

from onnx import NodeProto, TensorProto, helper, numpy_helper

from benchmarks.workloads import Increment, Mlp


def serialized(
    nodes: Sequence[NodeProto], weights: Sequence[TensorProto], x: list[int], y: list[int]
) -> bytes:
    """A graph from `x` to `y`, which have these shapes."""
    ports = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)]
        for name, shape in (("x", x), ("y", y))
    )
    graph = helper.make_graph(nodes, "benchmark", *ports, weights)
    # The newest opset, which is the default, is often ahead of the runtimes.
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    return model.SerializeToString()


def increment_model(workload: Increment) -> bytes:
    one = helper.make_tensor("one", TensorProto.FLOAT, [], [1])
    add = helper.make_node("Add", ["x", "one"], ["y"])
    return serialized([add], [one], [workload.size], [workload.size])


def policy_model(widths: tuple[int, ...]) -> bytes:
    """Dense layers with tanh between them, for one observation."""
    arrays = Mlp("policy", widths, batch=1, optimizer="sgd").parameters()
    weights = [numpy_helper.from_array(array, f"p{index}") for index, array in enumerate(arrays)]
    values = ["x", *(f"hidden{layer}" for layer in range(len(widths) - 2)), "y"]
    nodes = []
    for layer, (before, after) in enumerate(pairwise(values)):
        affine = after if after == "y" else f"affine{layer}"
        operands = [before, f"p{2 * layer}", f"p{2 * layer + 1}"]
        nodes.append(helper.make_node("Gemm", operands, [affine]))
        if after != "y":
            nodes.append(helper.make_node("Tanh", [affine], [after]))
    return serialized(nodes, weights, [1, widths[0]], [1, widths[-1]])
