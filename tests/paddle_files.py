"""Small Paddle files, written without Paddle, and comparing a saved model with its reference."""

import json
import struct

import numpy as np

from fluid.importers.paddle.messages import MESSAGES

TYPES = {"bool": 0, "int32": 2, "int64": 3, "float16": 4, "float32": 5, "float64": 6, "uint8": 20}
# For an attribute of each Python type, and for a list of them: its type's number, and its field.
SINGLE = {int: (0, "i"), float: (1, "f"), str: (2, "s"), bool: (6, "b")}
LISTED = {int: (3, "ints"), float: (4, "floats")}


def record(array, code=None):
    code = TYPES[array.dtype.name] if code is None else code
    header = MESSAGES["Tensor"](data_type=code, dims=array.shape).SerializeToString()
    return struct.pack("<IQIi", 0, 0, 0, len(header)) + header + array.tobytes()


class Program:
    """A ProgramDesc. A variable is its name."""

    def __init__(self):
        self.message = MESSAGES["Program"]()
        self.block = self.message.blocks.add(idx=0, parent_idx=-1)
        self.weights, self.feeds = {}, 0

    def declare(self, name, dims=(), dtype="float32", **flags):
        tensor = {"data_type": TYPES.get(dtype, dtype), "dims": dims}
        self.block.vars.add(
            name=name, type={"type": 7, "dense_tensor": {"tensor": tensor}}, **flags
        )
        return name

    def feed(self, name, dims, dtype="float32"):
        self.op("feed", {"Out": self.declare(name, dims, dtype)}, X="feed", col=self.feeds)
        self.feeds += 1
        return name

    def weight(self, name, array):
        self.weights[name] = array
        return self.declare(name, array.shape, array.dtype.name, persistable=True)

    def op(self, kind, results=None, /, **given):
        """Keywords with a capital are inputs. It gives the first result."""
        results = results or {"Out": self.declare(f"{kind}_{len(self.block.ops)}.tmp")}
        op = self.block.ops.add(type=kind)
        for slot, name in results.items():
            op.outputs.add(parameter=slot, arguments=[name])
        for name, value in given.items():
            if name[0].isupper():
                op.inputs.add(parameter=name, arguments=np.atleast_1d(value).tolist())
            else:
                number, field = (
                    LISTED[type(value[0])] if type(value) is list else SINGLE[type(value)]
                )
                op.attrs.add(name=name, type=number, **{field: value})
        return next(iter(results.values()))

    def save(self, graph, *fetches, weights=None):
        """Without a file name for the `weights`, each gets a file of its own."""
        for col, name in enumerate(fetches):
            self.op("fetch", {"Out": "fetch"}, X=name, col=col)
        graph.parent.mkdir(exist_ok=True)
        graph.write_bytes(self.message.SerializeToString())
        records = {name: record(array) for name, array in sorted(self.weights.items())}
        for name, data in ({weights: b"".join(records.values())} if weights else records).items():
            (graph.parent / name).write_bytes(data)
        return graph


W, B = np.arange(6, dtype=np.float32).reshape(3, 2) - 2, np.array([0.5, -9], np.float32)
X = np.array([[1, 2, 3], [0, -1, 4]], np.float32)
Y = np.maximum(X @ W + B, 0)


def save_layer(graph, weights=None):
    """Y from X, as Fluid wrote it."""
    p = Program()
    y = p.op("mul", X=p.feed("x", [-1, 3]), Y=p.weight("fc_0.w_0", W), x_num_col_dims=1)
    y = p.op("elementwise_add", X=y, Y=p.weight("fc_0.b_0", B), axis=1)
    y = p.op("relu", {"Out": p.declare("y", [-1, 2])}, X=y, is_test=1)
    return p.save(graph, y, weights=weights)


def pir_result(number, dims):
    return {"%": number, "TT": {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, dims, "NCHW", [], 0]}}


def pir_op(kind, operands, number, dims, **attributes):
    kinds = {str: "0.a_str", int: "0.a_i32", bool: "0.a_bool", float: "0.a_f32"}
    return {
        "#": kind,
        "A": [{"N": n, "AT": {"#": kinds[type(v)], "D": v}} for n, v in attributes.items()],
        "I": [{"%": operand} for operand in operands],
        "O": [pir_result(number, dims)],
    }


def pir_parameter(name, number, dims, is_frozen=False):
    flags = [1, int(is_frozen), int(not is_frozen)]
    return {"#": "p", "A": [0, 1, 1, name], "O": pir_result(number, dims), "OA": flags}


def save_pir(graph, ops, weights):
    program = {"regions": [{"blocks": [{"ops": ops}]}]}
    graph.write_text(json.dumps({"base_code": {"magic": "pir", "version": 4}, "program": program}))
    records = (record(array) for _, array in sorted(weights.items()))
    graph.with_suffix(".pdiparams").write_bytes(b"".join(records))
    return graph


def save_pir_layer(graph, *extra, **attributes):
    """Y from X, with a frozen bias. The `extra` ops come just before the fetch."""
    ops = [
        pir_parameter("fc_0.w_0", 1, [3, 2]),
        pir_parameter("fc_0.b_0", 2, [2], is_frozen=True),
        pir_op("1.data", [], 3, [-1, 3], name="x"),
        pir_op("1.matmul", [3, 1], 4, [-1, 2], **attributes),
        pir_op("1.add", [4, 2], 5, [-1, 2]),
        pir_op("1.relu", [5], 6, [-1, 2]),
        *extra,
        pir_op("1.fetch", [6], 99, [-1, 2], name="y", col=0),
    ]
    return save_pir(graph, ops, {"fc_0.w_0": W, "fc_0.b_0": B})


def check_reference(model, folder, tolerance):
    """The error may be `tolerance` times an output's largest finite element, or times 1."""
    reference = np.load(folder / "reference.npz")
    results = model(**{key[3:]: reference[key] for key in reference if key.startswith("in:")})
    results = results if isinstance(results, tuple) else [results]
    assert len(results) == sum(key.startswith("out:") for key in reference)
    for index, result in enumerate(results):
        expected = reference[f"out:{index}"]
        largest = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=1)
        slack = tolerance * largest if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(
            np.asarray(result), expected, 0, slack, err_msg=f"output {index}", strict=True
        )
