"""What ONNX's node cases leave out: older opsets, shape arithmetic and run-time sizes."""

import numpy as np
import pytest
from onnx_graphs import assert_matches_runtime, floats, saved

import fluid

IMAGE, SEQUENCE = floats(2, 4, 5, 6), floats(5, 2, 3)
CONSTANTS = {
    "grow": np.float32([1, 1, 1.5, 2]),
    "shrink": np.float32([1, 1, 0.6, 0.5]),
    "sizes": np.int64([2, 4, 7, 9]),
    "far": np.int64([-99]),
    "back": np.int64([-1]),
    "zero": np.int64([0]),
    "endless": np.int64([2**63 - 1]),
    "two": np.int64([2]),
    "filter": floats(4, 2, 3, 2),
    "lengths": np.int32([5, 3]),
    "W": floats(2, 12, 3),
    "R": floats(2, 12, 4),
    "B": floats(2, 24),
}


@pytest.mark.parametrize(
    ("opset", "x", "body"),
    [
        (9, IMAGE, "y = Softmax<axis = 1>(x)"),
        (9, IMAGE, "y = LogSoftmax<axis = 2>(x)"),
        (9, IMAGE, "y = Clip<min = -0.5>(x)"),
        (9, IMAGE, "y = Slice<starts = [1, -4], ends = [99, -1], axes = [1, 3]>(x)"),
        (9, IMAGE, "y = Pad<pads = [0, 0, 1, -1, 0, 0, 2, 1], value = 3.0>(x)"),
        (9, IMAGE, 'y = Pad<pads = [0, 0, 1, 3, 0, 0, 2, 0], mode = "reflect">(x)'),
        (9, IMAGE, "a, y = Split<split = [1, 3], axis = 1>(x)"),
        (9, IMAGE, "y, i = TopK<k = 2, axis = 2>(x)"),
        (9, IMAGE, "a = Unsqueeze<axes = [0, 3]>(x)  y = Squeeze<axes = [3]>(a)"),
        (9, IMAGE, "y = ReduceL2<axes = [1, 3], keepdims = 0>(x)"),
        (9, IMAGE, "y = Dropout<ratio = 0.3>(x)"),
        (9, IMAGE, 'y = Upsample<mode = "linear">(x, grow)'),
        (10, IMAGE, "y = Resize(x, grow)"),
        (10, IMAGE, "y = Resize(x, shrink)"),
        (13, IMAGE, 'y = Resize<mode = "cubic">(x, "", "", sizes)'),
        (13, IMAGE, "y = Slice(x, far, far, two, back)"),
        (13, IMAGE, 'y = Conv<auto_pad = "SAME_LOWER", strides = [2, 2], group = 2>(x, filter)'),
        (13, IMAGE, 'y = ConvTranspose<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, filter)'),
        (
            19,
            IMAGE,
            "y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1], "
            "ceil_mode = 1, count_include_pad = 1>(x)",
        ),
        (
            14,
            SEQUENCE,
            'y = GRU<direction = "bidirectional", hidden_size = 4>(x, W, R, B, lengths)',
        ),
    ],
)
def test_as_onnx_runtime(tmp_path, opset, x, body):
    signature = f"(float{list(x.shape)} x) => (float[] y)"
    path = saved(tmp_path, f"{signature} {{ {body} }}", opset, **CONSTANTS)
    assert_matches_runtime(fluid.load(path), path, x)


WIDTH = "width = Shape<start = -1>(x)"


@pytest.mark.parametrize(
    "body",
    [
        'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 2], group = 2>(x, filter)',
        # PyTorch's way to round half of a size up.
        f"""{WIDTH}  a = Cast<to = 1>(width)  b = Cast<to = 1>(two)  c = Div(a, b)  d = Ceil(c)
        end = Cast<to = 7>(d)  y = Slice(x, zero, end, back)""",
        f"{WIDTH}  end = Min(width, endless)  a = Slice(x, zero, end, back)  y = Add(a, x)",
        "a = Cast<to = 7>(x)  b = CumSum<exclusive = 1, reverse = 1>(a, back)  y = Cast<to = 1>(b)",
    ],
)
def test_sizes_stay_named(tmp_path, body):
    text = f"(float[N, 4, 5, W] x) => (float[] y) {{ {body} }}"
    path = saved(tmp_path, text, **CONSTANTS)
    model, programs = fluid.compile(path), set()
    for batch, width in (2, 6), (3, 9), (1, 14), (2, 3):
        assert_matches_runtime(model, path, floats(batch, 4, 5, width))
        programs.add(model.source)
    assert len(programs) == 2


def test_a_guess_about_a_size_is_checked(tmp_path):
    text = f"""(float[W] x) => (int64[1] y) {{
        {WIDTH}  a = Sub(width, two)  b = Sub(a, two)  y = Div(b, two) }}"""
    model = fluid.compile(saved(tmp_path, text, **CONSTANTS))
    assert [model(floats(width)).item() for width in (8, 9, 1, 3, 11)] == [2, 2, -1, 0, 3]


def test_an_input_that_decides_a_shape_specialises_the_program(tmp_path):
    text = (
        "(float[12] x, int64[2] half) => (float[A, B] y) { s = Add(half, half)  y = Reshape(x, s) }"
    )
    model = fluid.compile(saved(tmp_path, text))
    assert [port.is_static for port in model.inputs.values()] == [False, True]
    assert [model(floats(12), half).shape for half in ([1, 3], [3, 1])] == [(2, 6), (6, 2)]


def test_a_branch_on_a_shape(tmp_path):
    text = """(float[A, B] x) => (float[] y) {
        width = Shape<start = 1>(x)  is_pair = Equal(width, two)
        y = If(is_pair) <
            then_branch = yes () => (float[] t) { t = ReduceSum<keepdims = 0>(x, back) },
            else_branch = no () => (float[] t) { t = Neg(x) }> }"""
    path = saved(tmp_path, text, **CONSTANTS)
    model = fluid.compile(path)
    for width in 3, 2, 4:
        assert_matches_runtime(model, path, floats(2, width))


def test_indices_are_checked(tmp_path):
    text = "(int64[2] i) => (float[2, 2, 3] y) { y = Gather(table, i) }"
    model = fluid.compile(saved(tmp_path, text, table=SEQUENCE))
    np.testing.assert_array_equal(model([-5, 4]), SEQUENCE[[0, 4]])
    with pytest.raises(fluid.IndexRangeError, match=r"\[-5, 5\)"):
        model([0, 5])


def test_updates_to_one_place_must_agree(tmp_path):
    text = "(float[2] x, int64[3] i, float[3] u) => (float[2] y) { y = ScatterElements(x, i, u) }"
    model = fluid.load(saved(tmp_path, text))
    assert model([7, 7], [1, 1, 1], [0.1] * 3).tolist() == [7, np.float32(0.1)]
    with pytest.raises(fluid.FluidError, match="must be equal"):
        model([7, 7], [0, 1, 1], [1, 2, 3])


def test_random_numbers(tmp_path):
    text = """() => (float[4000] u, float[4000] n) {
        u = RandomUniform<shape = [4000], low = 2.0, high = 4.0>()
        n = RandomNormalLike<mean = -1.0, scale = 3.0>(u) }"""
    fluid.seed(0)
    model = fluid.load(saved(tmp_path, text))
    uniform, normal = map(np.asarray, model())
    found = [uniform.min(), uniform.mean(), uniform.max(), normal.mean(), normal.std()]
    np.testing.assert_allclose(found, [2, 3, 4, -1, 3], atol=0.15)
    assert not np.array_equal(uniform, model()[0])


@pytest.mark.parametrize(
    "body",
    [
        "k = Constant<value_ints = [3]>() y, i = TopK(x, k)",
        "a, b, c, y = Split<num_outputs = 4>(x)",
    ],
)
def test_a_named_size_that_is_too_small_is_refused(tmp_path, body):
    path = saved(tmp_path, f"(float[N] x) => (float[M] y) {{ {body} }}")
    model = fluid.compile(path)
    for length in (12, 15):
        assert_matches_runtime(model, path, floats(length))
    with pytest.raises(fluid.ArgumentError, match="cannot"):
        model(floats(2))
