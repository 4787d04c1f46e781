"""A compiled model's weights are constants: what depends only on them is folded, and done once."""

import numpy as np
import pytest

import fluid
from fluid.compiled_model import CompiledModel
from fluid.dialect.ops import activations, gathering, norms, reductions, scalar, views
from fluid.dialect.ops.convolutions import conv2d, conv2d_transpose
from fluid.dialect.ops.linear import fc, matmul
from fluid.dialect.ops.positions import checked
from fluid.imported import Imported
from fluid.importers.model import Model, Port, Weight
from fluid.options import Options

F32 = np.dtype(np.float32)
SHAPES = {
    "grouped": (8, 2, 3, 3),
    "pointwise": (8, 8, 1, 1),
    "depthwise": (8, 1, 3, 3),
    "transposed": (8, 4, 2, 2),
    "wide": (150, 8),
    "query": (8, 8),
    "key": (8, 8),
    **dict.fromkeys(["scale", "bias", "mean", "variance"], (8,)),
    "one": (1,),
}


def draw(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(F32)


WEIGHTS = {name: draw(shape, seed) for seed, (name, shape) in enumerate(SHAPES.items())}
WEIGHTS["variance"] **= 2
IMAGE = draw((2, 4, 6, 5))


def model_of(function, weights, dtype=F32):
    def run(scope, given):
        return function(given["x"], {name: scope.weight(name) for name in weights})

    own = {n: Weight(w.astype(dtype) if w.dtype == F32 else w) for n, w in weights.items()}
    outputs = dict.fromkeys("ab", Port(None, dtype))
    return Model({"x": Port((None, 4, None, None), dtype)}, outputs, own, {}, run)


def compiled(function, weights=WEIGHTS, target="cpu"):
    options = Options.checked(target, None, "f32", None)
    return CompiledModel.of_model(model_of(function, weights), options)


def in_f64(function, x, weights=WEIGHTS):
    return [y.numpy() for y in Imported(model_of(function, weights, np.dtype(float)))(x)]


def network(x, w):
    def normalised(y):
        statistics = (w[name] for name in ("scale", "bias", "mean", "variance"))
        return norms.batch_norm.results(y, *statistics, is_test=True)[0]

    channels = w["scale"].reshape((8, 1, 1))
    y = conv2d(x, w["grouped"], paddings=(1, 1), groups=2)
    y = activations.hard_swish(normalised(scalar.elementwise_add(y, w["bias"], axis=1)))
    y = conv2d(w["one"] * y + channels, w["pointwise"])
    y = y * activations.sigmoid(reductions.reduce_mean(y, dim=(2, 3), keep_dim=True))
    y = scalar.scale(conv2d(y * channels, w["depthwise"], groups=8) - channels, scale=0.5, bias=1.0)
    rows = views.transpose(y, axis=(0, 2, 3, 1))
    q, k = (
        views.transpose(fc(rows, w[name], w["bias"], in_num_col_dims=3), axis=(0, 2, 1, 3))
        for name in ("query", "key")
    )
    scores = matmul(q * 0.25, k / 3, transpose_Y=True)
    wide = matmul(matmul(scores, k), w["wide"], transpose_Y=True) * w["one"]
    return [normalised(conv2d_transpose(y, w["transposed"], strides=(2, 2), groups=2)), wide]


def test_folded_layers_agree_with_f64_for_any_sizes_and_keep_nan(target):
    model, spoiled = compiled(network, target=target), IMAGE.copy()
    spoiled[1, 2, 3, 1] = np.inf
    for x in (IMAGE, spoiled, draw((3, 4, 5, 7))):
        for found, expected in zip(model(x), in_f64(network, x), strict=True):
            largest = abs(expected[np.isfinite(expected)]).max()
            np.testing.assert_allclose(found, expected, atol=1e-5 * largest)
        assert "batch_norm" not in model.source


def projections(x, w):
    rows = x.reshape((x.shape[0] * x.shape[2] * x.shape[3] // 2, 8))
    return [matmul(rows, w["wide"], transpose_Y=True), scalar.exp(w["bias"])]


def test_nothing_is_packed_or_computed_again_and_variants_share_constants():
    model, buffers = compiled(projections), []
    for x in (draw((2, 4, 6, 2)), draw((3, 4, 6, 2))):
        for found, expected in zip(model(x), in_f64(projections, x), strict=True):
            np.testing.assert_allclose(found, expected, 1e-5, 1e-5)
        assert "packed" not in model.source and "exp_" not in model.source
        storages, slots = model.last_run.storages, model.last_run.binding.executable.slots
        buffers.append([storages[s.members[0][0]].buffer for s in slots])
    assert [*map(id, buffers[0])] == [*map(id, buffers[1])]


def test_an_infinite_scale_is_not_folded():
    def scaled(x, w):
        return [conv2d(x, w["grouped"], groups=2) * w["one"], x]

    weights = {"grouped": WEIGHTS["grouped"], "one": np.float32([np.inf])}
    expected, _ = in_f64(scaled, IMAGE, weights)
    np.testing.assert_array_equal(compiled(scaled, weights)(IMAGE)[0], expected)


def test_a_constant_index_out_of_range_is_an_error():
    def gathered(x, w):
        return [gathering.take_along_axis(w["bias"], checked(w["index"], 8, "indices"), axis=0), x]

    model = compiled(gathered, {"bias": WEIGHTS["bias"], "index": np.int64([1, 1 << 40])})
    with pytest.raises(fluid.IndexRangeError, match="must lie in"):
        model(IMAGE)


@pytest.mark.parametrize("outputs", [1, 8, 40])
def test_a_gate_goes_into_each_image_s_weights(outputs, target):
    def gated(x, w):
        y = conv2d(x, w["low"], paddings=(2, 2), groups=4)
        gate = activations.sigmoid(reductions.reduce_mean(y, dim=(2, 3), keep_dim=True))
        return conv2d(y * gate, w["project"]), gate

    weights = {"low": draw((4, 1, 5, 5)), "project": draw((outputs, 4, 1, 1))}
    model = compiled(gated, weights, target)
    for shape in (1, 4, 2, 19), (3, 4, 3, 5), (2, 4, 1, 1):
        x = draw(shape)
        for found, expected in zip(model(x), in_f64(gated, x, weights), strict=True):
            np.testing.assert_allclose(found, expected, 1e-4, 1e-4)
