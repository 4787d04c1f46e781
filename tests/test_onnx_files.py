"""What is read from an ONNX file, and what is refused."""

import os

import numpy as np
import onnx
import pytest
from onnx_graphs import floats, model_of, saved

import fluid

LINEAR = "(float[N, 3] x) => (float[N, 2] y) { y = MatMul(x, w) }"
W, X = floats(3, 2), floats(4, 3)
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 24\n"


def refusal(path):
    with pytest.raises(fluid.FluidError) as raised:
        fluid.load(path)
    return str(raised.value)


def with_external_data(folder, location):
    """The model, in a folder of its own. Nothing is at `location` yet."""
    model = model_of(LINEAR, w=W)
    (weight,) = model.graph.initializer
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=location)
    weight.external_data.add(key="offset", value="8")
    (folder / "inside").mkdir()
    (folder / "inside/model.onnx").write_bytes(model.SerializeToString())
    (folder / "data").write_bytes(bytes(8) + W.tobytes())
    return folder / "inside/model.onnx"


def test_external_data(tmp_path):
    path = with_external_data(tmp_path, "w.bin")
    assert "'w.bin', is missing" in refusal(path)
    data = (tmp_path / "data").rename(path.with_name("w.bin"))
    np.testing.assert_allclose(fluid.load(path)(X).numpy(), X @ W, 1e-6)
    os.truncate(data, 20)
    assert "truncated" in refusal(path)
    data.write_text(LFS_POINTER)
    assert "w.bin: this is a Git LFS pointer" in refusal(path)


@pytest.mark.parametrize("location", ["../data", "{folder}/data", "link", "up/data"])
def test_external_data_stays_in_the_folder(tmp_path, location):
    path = with_external_data(tmp_path, location.format(folder=tmp_path))
    path.with_name("link").symlink_to(tmp_path / "data")
    path.with_name("up").symlink_to(tmp_path)
    assert "outside the model's folder" in refusal(path)


def test_a_download_cache_may_link_both_files(tmp_path):
    path = with_external_data(tmp_path, "w.bin")
    path.symlink_to(path.rename(tmp_path / "graph"))
    path.with_name("w.bin").symlink_to(tmp_path / "data")
    np.testing.assert_allclose(fluid.load(path)(X).numpy(), X @ W, 1e-6)


def test_every_truncation_is_reported(tmp_path):
    path = saved(tmp_path, LINEAR, w=W)
    model = onnx.load(path)
    del model.opset_import[1:]
    whole = model.SerializeToString()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        assert "corrupt or truncated" in refusal(path), length


def test_no_damaged_byte_escapes_as_another_error(tmp_path):
    text = """(float[N, 3] x) => (float[N, 2] y) {
        s = Constant<value_ints = [0, -1]>()  r = Reshape(x, s)  y = Gemm<alpha = 2.0>(r, w) }"""
    path, rng, refused = saved(tmp_path, text, w=W), np.random.default_rng(0), 0
    whole = path.read_bytes()
    for place in range(len(whole)):
        for byte in 0, whole[place] ^ 1, whole[place] ^ 128, rng.integers(256):
            path.write_bytes(whole[:place] + bytes([byte]) + whole[place + 1 :])
            try:
                fluid.load(path)(X)
            except fluid.FluidError:
                refused += 1
    assert refused > len(whole)


def test_one_message_lists_all_that_is_unsupported(tmp_path):
    text = """(float[N, 4] x, bool c, float scale) => (float[N, 4] y) {
        [first] a = NonZero(x)
        b = NonZero(x)
        q, s, z = DynamicQuantizeLinear(a)
        d = DequantizeLinear(q, scale)
        e = own.Mystery(d)
        f = Cast<to = 8>(x)
        g = ArgMax<keepdims = 0>(x)
        h = Reshape(e, g)
        p = LpNormalization<p = 3>(h)
        y = If(c) <
            then_branch = yes () => (float[N, 4] t) { t = Det(x) },
            else_branch = no () => (float[N, 4] u) { u = Neg(x) }> }"""
    assert refusal(saved(tmp_path, text)).splitlines()[1:] == [
        "  NonZero (a shape that depends on data): 2 uses, such as 'first'",
        "  DynamicQuantizeLinear (quantized): 1 use, such as 'q'",
        "  DequantizeLinear (quantized): 1 use, such as 'd'",
        "  own.Mystery: 1 use, such as 'e'",
        "  Cast (string elements): 1 use, such as 'f'",
        "  LpNormalization (p=3): 1 use, such as 'p'",
        "  Det: 1 use, such as 't'",
        "  Reshape (a shape that depends on data): 1 use, such as 'h'",
        "  If (control flow that depends on data): 1 use, such as 'y'",
    ]


@pytest.mark.parametrize(
    ("body", "opset", "expected"),
    [
        ("y = Add(x, x)", 6, "Add (as of opset 6)"),
        ("y = Gelu(x)", 18, "Gelu (not in opset 18)"),
        ("y = Relu(x)", 99, "it uses opset 99"),
        ("y = Relu(z)", 18, "node 'y' (Relu) needs 'z'"),
        ("y = Relu(x)  y = Neg(x)", 18, "'y' is defined twice"),
        ("y = Add(x)", 18, "node 'y' (Add) is not valid ONNX"),
        ("y = Relu<sharpness = 2>(x)", 13, "no attribute 'sharpness'"),
        ("y = Elu<alpha = [1, 2]>(x)", 18, "no attribute 'alpha' of that type"),
    ],
)
def test_invalid_nodes(tmp_path, body, opset, expected):
    assert expected in refusal(saved(tmp_path, f"(float[2] x) => (float[2] y) {{ {body} }}", opset))


def test_an_error_while_running_names_the_node(tmp_path):
    model = fluid.load(saved(tmp_path, LINEAR.replace("y = ", "[dense] y = "), w=W.T))
    with pytest.raises(fluid.ArgumentError, match=r"node 'dense' \(MatMul\).*3 is not 2"):
        model(X)


def test_functions_are_expanded(tmp_path):
    header = '<domain: "own", opset_import: ["": 18, "own": 1]>'
    functions = f"""
        {header} Leak <slope: float = 0.5> (a) => (y) {{ y = LeakyRelu<alpha: float = @slope>(a) }}
        {header} Both (x) => (y) {{ a = own.Leak(x)  y = own.Leak<slope = 3.0>(a) }}"""
    text = "(float[2] a) => (float[2] y) { x = own.Both(a)  y = own.Both(x) }"
    assert fluid.load(saved(tmp_path, text, 18, functions))([-4, 1]).tolist() == [-9, 1]
    endless = f"{header} Both (x) => (y) {{ y = own.Both(x) }}"
    assert "without end" in refusal(saved(tmp_path, text, 18, endless))


def test_a_definition_gets_the_declared_rank(tmp_path):
    text = """(float[1, 2, 4] x, float[1, 2, 2] cos) => (float[] y) <float[1, 1, 2, 4] r> {
        s = Abs(shape)  r = Reshape(x, s)
        sin = Sub(cos, cos)  y = RotaryEmbedding(r, cos, sin) }"""
    model, x = fluid.load(saved(tmp_path, text, 23, shape=np.int64([1, 1, 2, 4]))), floats(1, 2, 4)
    np.testing.assert_array_equal(model(x, np.ones((1, 2, 2))), x[None])


@pytest.mark.parametrize("element", ["FLOAT16", "BFLOAT16"])
def test_half_precision_is_widened(tmp_path, element):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, element))
    x, w = X.astype(dtype), W.astype(dtype)
    model = fluid.compile(saved(tmp_path, LINEAR.replace("float", element.lower()), w=w))
    assert model.persistables["w"].dtype == np.float32
    np.testing.assert_array_equal(
        model(x), (x.astype("f") @ w.astype("f")).astype(dtype), strict=True
    )


@pytest.mark.parametrize("element", ["FLOAT16", "BFLOAT16"])
def test_a_cast_to_half_precision_rounds(tmp_path, element):
    code = getattr(onnx.TensorProto, element)
    text = f"(float[N] x) => (float[N] y) {{ a = Cast<to = {code}>(x)  y = Cast<to = 1>(a) }}"
    # Every exponent, and every tie of both types, with its neighbours.
    bits = np.arange(1 << 20, dtype=np.uint32)[:, None] << 12
    x = (bits + np.uint32([0, 1, 4095])).view(np.float32).ravel()
    with np.errstate(all="ignore"):
        expected = x.astype(onnx.helper.tensor_dtype_to_np_dtype(code)).astype(np.float32)
    np.testing.assert_array_equal(fluid.compile(saved(tmp_path, text))(x), expected)


def test_narrow_integers_wrap_between_nodes(tmp_path):
    text = (
        "(uint8[2] x) => (float[2] y) { a = Add(x, x)  b = Cast<to = 3>(a)  y = Cast<to = 1>(b) }"
    )
    assert fluid.load(saved(tmp_path, text))(np.uint8([200, 130])).tolist() == [-112, 4]


def test_a_sparse_initializer(tmp_path):
    model = model_of("(float[2, 2] x) => (float[2, 2] y) { y = Add(x, w) }")
    values, indices = np.float32([5, 7]), np.int64([[0, 1], [1, 0]])
    tensors = onnx.numpy_helper.from_array(values, "w"), onnx.numpy_helper.from_array(indices)
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*tensors, [2, 2]))
    onnx.save(model, tmp_path / "model.onnx")
    assert fluid.load(tmp_path / "model.onnx")(np.ones((2, 2))).tolist() == [[1, 6], [8, 1]]


def test_large_weights_are_read_from_their_place_in_the_file(tmp_path):
    w, b, x = floats(3, 20_000), floats(20_000), floats(4, 3)
    text = "(float[N, 3] x) => (float[N, 20000] y) { p = MatMul(x, w) y = Add(p, b) }"
    data, path = model_of(text, w=w, b=b).SerializeToString(), tmp_path / "a model.onnx"
    path.write_bytes(data)
    np.testing.assert_allclose(fluid.load(path)(x).numpy(), x @ w + b, 1e-5, 1e-6)
    for length in [*range(1, 120), *range(120, len(data), 9973), len(data) - 1]:
        path.write_bytes(data[:length])
        assert "truncated" in refusal(path)
