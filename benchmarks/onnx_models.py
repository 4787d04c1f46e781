"""Workloads as ONNX, for the engines that load model files."""

from onnx import TensorProto, helper

from benchmarks.workloads import Increment


def increment_model(workload: Increment) -> bytes:
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [workload.size]) for name in "xy"
    )
    one = helper.make_tensor("one", TensorProto.FLOAT, [], [1])
    graph = helper.make_graph(
        [helper.make_node("Add", ["x", "one"], ["y"])], "add", [x], [y], [one]
    )
    # The newest opset, which is the default, is often ahead of the runtimes.
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    return model.SerializeToString()
