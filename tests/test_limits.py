"""Small files that ask for huge amounts of work or memory, and others that mutation found."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_graphs import model_of, saved
from paddle_files import Program, pir_op, save_layer, save_pir_layer

import fluid
from fluid.dialect import limits, syntax
from fluid.importers.paddle import pir, program_desc

HUGE = 10**9
MAIN = "func.func @main() { return }"


def refusal(path, *inputs):
    with pytest.raises(fluid.FluidError) as caught:
        fluid.compile(path).trace(*inputs)
    return str(caught.value)


def constants(*literals):
    ops = (f"%{n} = arith.constant {each}" for n, each in enumerate(literals))
    return f"func.func @main() {{ {' '.join(ops)} return }}"


def aliases(count, body):
    return "#a0 = 1\n" + "".join(f"#a{n + 1} = {body.format(f'#a{n}')}\n" for n in range(count))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (constants(f"dense<0.0> : tensor<{HUGE}xf32>"), "splats are over"),
        (constants(*[f'dense<"0x00"> : tensor<{1 << 23}xi8>'] * 3), "splats are over"),
        (aliases(60, "[{0}, {0}]") + MAIN, "characters of aliases in #a1. are over"),
        (aliases(2000, "[{0}]") + MAIN, "nesting is over"),
        (constants("1 : i642147483647"), "bits of an integer are over"),
        ("{" + "%0 = " * (limits.MAX_OPS + 1), "ops are over the limit of 500,000"),
    ],
    ids=["splat", "splats", "doubling", "nesting", "width", "ops"],
)
def test_text(text, message):
    with pytest.raises(fluid.ProgramError, match=rf"^<text>:\d+:\d+: error: .*{message}"):
        fluid.compile(text)


def test_ordinary_aliases_and_splats_are_read():
    text = aliases(8, "[{0}, {0}]") + constants("dense<1.5> : tensor<64x64xf32>")
    assert "dense<1.500000e+00>" in syntax.to_text(syntax.parse(text))


def test_text_without_end(monkeypatch):
    monkeypatch.setattr(limits, "MAX_GRAPH_BYTES", 1 << 21)
    assert "over the limit of 2,097,152 bytes" in refusal("/dev/zero")


@pytest.mark.parametrize("name", ["model.onnx", "model.pdmodel", "model.json", "model.fluid"])
def test_a_huge_download_that_never_arrived(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_GRAPH_BYTES", 1 << 21)
    with (path := tmp_path / name).open("wb") as file:
        file.truncate(1 << 36)
    with pytest.raises(fluid.FileError, match=r"no number|over the limit|not a safetensors file"):
        fluid.load(path)


def test_too_many_paddle_ops(tmp_path, monkeypatch):
    for form in pir, program_desc:
        monkeypatch.setattr(form, "MAX_OPS", 4)
    assert "7 ops are over the limit of 4" in refusal(save_pir_layer(tmp_path / "m.json"))
    assert "5 ops are over the limit of 4" in refusal(save_layer(tmp_path / "__model__"))


def test_paddle_lists_that_double(tmp_path):
    ops = (pir_op("0.combine", [n, n], n + 1, []) for n in range(6, 60))
    assert "a list of lists" in refusal(save_pir_layer(tmp_path / "m.json", *ops))


def test_an_infinite_dimension(tmp_path):
    path = save_pir_layer(tmp_path / "m.json", pir_op("1.relu", [6], 7, [float("inf")]))
    assert "the graph is corrupt" in refusal(path)


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("split", {"num": HUGE}),
        ("linspace", {"start": 0.0, "stop": 1.0, "number": HUGE, "dtype": 5}),
    ],
)
def test_paddle_ops_with_huge_counts(tmp_path, kind, attributes):
    p = Program()
    x = p.feed("x", [1, 1, 3, 3])
    y = p.op(kind, **attributes, **({} if kind == "linspace" else {"X": x}))
    assert "over the limit" in refusal(p.save(tmp_path / "__model__", y), np.ones((1, 1, 3, 3)))


def test_a_huge_identity_matrix_is_not_made_while_tracing(tmp_path):
    p = Program()
    p.feed("x", [1])
    model = fluid.compile(p.save(tmp_path / "__model__", p.op("eye", num_rows=10**6)))
    assert "tensor<1000000x1000000xf32>" in str(model.trace([0]))


def test_a_huge_stride_pads_no_more_than_a_window(tmp_path):
    p, how = Program(), {"ksize": [1, 2], "ceil_mode": True, "exclusive": False}
    y = p.op("pool2d", X=p.feed("x", [1, 1, 1, 3]), strides=[1, HUGE], pooling_type="avg", **how)
    model = fluid.compile(p.save(tmp_path / "__model__", y))
    assert str(HUGE) not in str(model.trace(np.ones((1, 1, 1, 3))))
    assert model([[[[1, 2, 7]]]])[0, 0, 0, 0] == 1.5


@pytest.mark.parametrize(
    "nodes",
    [
        "e = Expand(x, long)  y = RNN<hidden_size = 1>(e, x, x)",
        'e = Expand(x, long)  y = Resize<mode = "linear", antialias = 1>(e, "", "", short)',
        f"y = Split<num_outputs = {HUGE}>(x)",
        f'y = Einsum<equation = "{",".join(["ijk"] * 500)}">({",".join("x" * 500)})',
    ],
    ids=["steps", "taps", "parts", "operands"],
)
def test_onnx_ops_with_huge_counts(tmp_path, nodes):
    text = f"(float[1, 1, 1] x) => (float y) {{ {nodes} }}"
    path = saved(tmp_path, text, long=np.array([HUGE, 1, 1]), short=np.array([1, 1, 1]))
    assert "over the limit" in refusal(path, np.ones((1, 1, 1)))


def test_onnx_functions_that_double(tmp_path):
    head = '<domain: "own", opset_import: ["": 18, "own": 1]>'
    functions = f"{head} f0 (a) => (b) {{ b = Neg(a) }}" + "".join(
        f"{head} f{n + 1} (a) => (b) {{ t = own.f{n}(a)  b = own.f{n}(t) }}" for n in range(30)
    )
    path = saved(tmp_path, "(float x) => (float y) { y = own.f30(x) }", functions=functions)
    assert "500,000 nodes" in refusal(path)


def test_a_huge_sparse_tensor(tmp_path):
    model = model_of("(float x) => (float[N] y) { y = Add(x, w) }")
    values, places = numpy_helper.from_array(np.float32([1]), "w"), np.array([0])
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(places), [HUGE])
    model.graph.sparse_initializer.append(sparse)
    onnx.save(model, path := tmp_path / "model.onnx")
    assert "elements of sparse tensors are over the limit" in refusal(path)


def test_an_attribute_that_names_no_type(tmp_path):
    path = saved(tmp_path, "(float x) => (float y) { y = Cast<to = 0>(x) }")
    assert "is not valid ONNX" in refusal(path)
