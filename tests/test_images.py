"""Convolution, pooling, resizing and padding agree with PyTorch, on settings drawn at random."""

import os
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from draws import Draw, by_torch, check, drawn, pick, sizes
from numpy.testing import assert_allclose, assert_array_equal
from twins import assert_same_results

import fluid
from fluid import nn, optim

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def like_torch(name, arrays, **settings):
    """If PyTorch refuses the settings, so must fluid."""
    label = f"{name}{[x.shape for x in arrays]} {settings}"
    ours, theirs = (partial(getattr(library, name), **settings) for library in (nn, F))
    try:
        result = theirs(*map(torch.tensor, arrays))
    except RuntimeError:
        with pytest.raises(fluid.ArgumentError):
            ours(*arrays)
        return None
    # A dilated window can miss the image, and PyTorch then sends its gradient astray.
    is_meaningful = result.numel() and result.isfinite().all()
    return Draw(label, ours, arrays, by_torch(theirs)) if is_meaningful else None


def image(rng, channels, rank, longest=8):
    return rng.normal(
        size=(*pick(rng, (), (1,), (2,), (3,)), channels, *sizes(rng, 1, longest, rank))
    )


def convolution(rng):
    rank, (groups, inputs, outputs) = pick(rng, 1, 2, 2), sizes(rng, 1, 3, 3)
    x = image(rng, groups * inputs, rank)
    w = rng.normal(size=(groups * outputs, inputs, *sizes(rng, 1, 4, rank)))
    return like_torch(
        f"conv{rank}d",
        [x, w, *pick(rng, [], [rng.normal(size=len(w))])],
        stride=pick(rng, 1, 2, sizes(rng, 1, 3, rank)),
        padding=pick(rng, 1, "same", "valid", sizes(rng, 0, 4, rank)),
        dilation=pick(rng, 1, sizes(rng, 1, 3, rank)),
        groups=groups,
    )


def transposed_convolution(rng):
    rank, (groups, inputs, outputs) = pick(rng, 1, 2, 2), sizes(rng, 1, 3, 3)
    x = image(rng, groups * inputs, rank, longest=5)
    window, strides = sizes(rng, 1, 4, rank), sizes(rng, 1, 3, rank)
    dilations, edges = pick(rng, (1,) * rank, sizes(rng, 1, 3, rank)), sizes(rng, 0, 3, rank)
    extras = rng.integers(np.maximum(strides, dilations))
    spans = np.multiply(dilations, np.subtract(window, 1)) + 1
    if min(np.subtract(x.shape[-rank:], 1) * strides + spans + extras - 2 * np.array(edges)) < 1:
        return None
    w = rng.normal(size=(groups * inputs, outputs, *window))
    return like_torch(
        f"conv_transpose{rank}d",
        [x, w, *pick(rng, [], [rng.normal(size=groups * outputs)])],
        stride=strides,
        padding=edges,
        output_padding=extras.tolist(),
        dilation=dilations,
        groups=groups,
    )


def many_channels(rng):
    """Enough of them, and of images, for each way of filling a vector and of skipping padding."""
    inputs, outputs = (pick(rng, 3, 8, 12, 16, 20, 24, 50, 72) for _ in range(2))
    groups, window = pick(rng, 1, 1, 1, 2, inputs), pick(rng, (1, 1), (3, 3), (5, 5), (2, 4))
    inputs, outputs = (inputs, inputs) if groups == inputs else (inputs * groups, outputs * groups)
    x = rng.normal(size=(pick(rng, 1, 2, 9), inputs, *sizes(rng, 5, 13, 2)))
    w = rng.normal(size=(outputs, inputs // groups, *window)) / np.sqrt(x[0].size)
    settings = {"stride": pick(rng, 1, 1, 2), "padding": pick(rng, 0, 1), "groups": groups}
    return like_torch("conv2d", [x / 4, w], **settings)


def pooling(rng):
    rank, kind = pick(rng, 1, 2, 2), pick(rng, "max", "avg")
    settings = {
        "kernel_size": sizes(rng, 1, 4, rank),
        "stride": pick(rng, None, 1, sizes(rng, 1, 4, rank)),
        "padding": pick(rng, 0, 1, sizes(rng, 0, 2, rank)),
        "ceil_mode": pick(rng, False, True),
    }
    if kind == "max":
        settings["dilation"] = pick(rng, 1, sizes(rng, 1, 2, rank))
    else:
        settings["count_include_pad"] = pick(rng, False, True)
        settings |= {"divisor_override": pick(rng, None, None, 3)} if rank == 2 else {}
    settings = {name: value for name, value in settings.items() if value is not None}
    # Rounding makes ties, of which the first gets the gradient.
    return like_torch(f"{kind}_pool{rank}d", [image(rng, 2, rank).round()], **settings)


def adaptive_pooling(rng):
    rank = pick(rng, 1, 2, 2)
    size = pick(rng, 1, 2, sizes(rng, 1, 9, rank), (None, 3)[-rank:])
    name = f"adaptive_{pick(rng, 'max', 'avg')}_pool{rank}d"
    return like_torch(name, [image(rng, 2, rank).round()], output_size=size)


def resizing(rng):
    rank = pick(rng, 1, 2, 2, 3)
    mode = pick(
        rng, "nearest", "nearest-exact", *[("linear", "bilinear", "trilinear")[rank - 1]] * 2
    )
    settings = pick(
        rng,
        {"size": sizes(rng, 1, 11, rank)},
        {"scale_factor": pick(rng, 2, 3, 0.5, (1.5, 2.0, 0.75)[:rank])},
        {"scale_factor": 1.7, "recompute_scale_factor": True},
    )
    settings |= {"align_corners": pick(rng, None, False, True)} if "linear" in mode else {}
    x = rng.normal(size=(2, 2, *sizes(rng, 2, 6, rank)))
    return like_torch("interpolate", [x], mode=mode, **settings)


def padding(rng):
    rank, mode = pick(rng, 1, 2), pick(rng, "constant", "reflect", "replicate", "circular")
    x = rng.normal(size=(2, 2, *sizes(rng, 4, 6, rank)))
    counts = sizes(rng, 0 if mode == "circular" else -1, 3, 2 * rank)
    value = pick(rng, None, 2.5) if mode == "constant" else None
    return like_torch("pad", [x], pad=counts, mode=mode, value=value)


FAMILIES = [convolution, transposed_convolution, pooling, adaptive_pooling, resizing, padding]


@pytest.mark.parametrize("family", FAMILIES)
def test_eager(family):
    check(drawn(family, 100))


@pytest.mark.parametrize("seed", range(int(os.environ.get("FLUID_DRAWS", 3))))
def test_many_channels(seed, monkeypatch):
    monkeypatch.setenv("FLUID_CPU", "" if seed % 3 else "plain")
    check(drawn(many_channels, 3, seed), fluid.jit)


@pytest.mark.parametrize(("channels", "side"), [(8, 1), (400, 40)])
def test_depthwise_filters_that_need_packing(channels, side):
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(1, channels, 1, side)) / 4, rng.normal(size=(channels, 1, 5, 5))
    check([like_torch("conv2d", arrays, padding=2, groups=channels)], fluid.jit)


def test_depthwise_filters_on_low_images():
    rng = np.random.default_rng(0)
    draws = [
        like_torch(
            "conv2d",
            [rng.normal(size=(batch, 20, *size)) / 4, rng.normal(size=(20, 1, *window))],
            padding=padding,
            stride=(1, across),
            groups=20,
        )
        for batch, size, window, padding, across in [
            (1, (2, 9), (5, 5), (2, 2), 1),
            (3, (3, 4), (4, 3), "same", 1),
            (9, (3, 1), (3, 3), (1, 1), 1),
            (2, (2, 7), (3, 2), (4, 0), 2),
            (2, (4, 5), (5, 1), (2, 0), 1),
        ]
    ]
    check(draws, fluid.jit)


def test_gradients_through_a_pooled_relu(jit):
    def layer(library, settings):
        return lambda x, b: library.max_pool2d(library.relu(x + b), **settings)

    # Whole numbers tie, and put zeros at the ReLU's kink.
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-3, 2, shape).astype("f4") for shape in ((3, 5, 7, 6), (5, 1, 1))]
    overlapping = {"kernel_size": 3, "stride": 2}
    kinds = {"kernel_size": 2}, overlapping, overlapping | {"padding": 1, "ceil_mode": True}
    assert_same_results(jit, [(layer(nn, each), layer(F, each), arrays) for each in kinds])


def test_gradients_that_are_large_transposes(jit):
    rng = np.random.default_rng(0)
    image, filters, x, w = (
        rng.standard_normal(shape, "f4") / 8
        for shape in ((2, 45, 4, 4), (43, 45, 3, 3), (5, 70), (50, 70))
    )
    cases = (nn.conv2d, F.conv2d, [image, filters]), (lambda x, w: x @ w.T, F.linear, [x, w])
    assert_same_results(jit, cases)


def test_compiled(jit):
    check([draw for family in FAMILIES for draw in drawn(family, 2, seed=1)], jit)


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("Conv1d", (4, 6, 4), {"padding": "same", "padding_mode": "circular"}),
        ("Conv1d", (4, 6, 3, 2, 1, 2, 2, False), {}),
        ("Conv2d", (4, 6, (3, 2), (2, 1), (1, 0), (1, 2), 2), {}),
        ("Conv2d", (4, 4, 3), {"padding": (2, 1), "padding_mode": "reflect", "groups": 4}),
        ("ConvTranspose1d", (4, 6, 3, 2, 1, 1, 2, False, 2), {}),
        ("ConvTranspose2d", (4, 2, (3, 2), 2, (1, 0), (0, 1)), {}),
        ("MaxPool1d", (3, 2, 1, 2), {}),
        ("MaxPool2d", (2,), {"ceil_mode": True}),
        ("AvgPool1d", (3, 2, 1, True, False), {}),
        ("AvgPool2d", (3, 2, 1, True, True, 2), {}),
        ("AdaptiveAvgPool1d", (3,), {}),
        ("AdaptiveAvgPool2d", (1,), {}),
        ("AdaptiveMaxPool1d", (2,), {}),
        ("AdaptiveMaxPool2d", ((3, None),), {}),
        ("Upsample", (None, 2, "bilinear", True), {}),
    ],
)
def test_layers_take_pytorch_s_arguments_and_weights(name, arguments, options):
    ours, theirs = (getattr(library, name)(*arguments, **options) for library in (nn, torch.nn))
    ours.load_state_dict({key: x.numpy() for key, x in theirs.state_dict().items()})
    x = np.random.default_rng(0).normal(size=(2, 4, 7) if "1d" in name else (2, 4, 7, 5))
    x = x.astype(np.float32)
    assert_allclose(ours(x), theirs(torch.tensor(x)).detach(), atol=1e-5, strict=True)


@pytest.mark.parametrize("name", ["Conv1d", "Conv2d", "ConvTranspose1d", "ConvTranspose2d"])
def test_filters_start_as_pytorch_s_do(name):
    fluid.seed(0)
    torch.manual_seed(0)
    ours, theirs = (getattr(library, name)(8, 400, 3, groups=2) for library in (nn, torch.nn))
    for key, x in theirs.state_dict().items():
        assert abs(ours.state_dict()[key]).max() == pytest.approx(float(x.abs().max()), rel=0.03)
    assert ours(np.ones((8, *ours.kernel_size))).dtype == np.float32


def test_a_layer_s_settings_never_go_stale():
    model = nn.Sequential(nn.Conv1d(1, 1, 1), nn.MaxPool1d(2), nn.Upsample(scale_factor=1))
    compiled, x = fluid.jit(model), np.ones((1, 1, 12), np.float32)
    assert compiled(x).shape[-1] == 6
    for layer, name, length in zip(
        model, ("stride", "stride", "scale_factor"), (2, 1, 3), strict=True
    ):
        setattr(layer, name, 3)
        assert compiled(x).shape[-1] == length


def test_an_empty_batch_changes_nothing():
    model = nn.Sequential(
        nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), nn.ConvTranspose2d(2, 2, 2, 2),
        nn.Upsample(5, mode="bilinear"), nn.AdaptiveAvgPool2d(2),
    )  # fmt: skip
    opt, before = optim.SGD(model.parameters(), lr=1.0), model.state_dict()

    def step(x):
        opt.minimize((y := model(x)).sum())
        return y

    for run in (step, fluid.jit(step)):
        assert run(np.ones((0, 1, 6, 6))).shape == (0, 2, 2, 2)
    for key, x in model.state_dict().items():
        assert_array_equal(x, before[key])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nn.Conv2d(3, 4, 3, groups=2), "2 groups do not divide 3 and 4"),
        (lambda x: nn.Conv2d(2, 4, (3, 3, 3)), "kernel_size is a whole number from 1 up, or 2"),
        (lambda x: nn.Conv2d(2, 4, 3, 2, "same"), "needs a stride of 1"),
        (lambda x: nn.Conv2d(2, 4, 3, padding="full"), "'same' or 'valid'"),
        (lambda x: nn.Conv2d(2, 4, 3, padding_mode="edge"), "padding_mode is"),
        (lambda x: nn.Conv2d(3, 4, 3)(x), "takes 3 channels"),
        (lambda x: nn.Conv2d(2, 4, 6)(x), "does not fit"),
        (lambda x: nn.Conv1d(2, 4, 3)(x), r"expected \[batch, channels, length\]"),
        (lambda x: nn.conv2d(x, np.ones((3, 2, 1, 1)), np.ones(2)), "do not match the bias"),
        (lambda x: nn.ConvTranspose2d(2, 2, 3, output_padding=1)(x), "less than stride"),
        (lambda x: nn.max_pool2d(x, 2, padding=2), "over half of kernel_size"),
        (lambda x: nn.avg_pool2d(x, 2.0), "kernel_size is a whole number"),
        (lambda x: nn.adaptive_avg_pool2d(x, 0), "output_size is a whole number"),
        (lambda x: nn.interpolate(x), "either size or scale_factor"),
        (lambda x: nn.interpolate(x, 3, mode="bicubic"), "mode is one of"),
        (lambda x: nn.interpolate(x, 3, mode="linear"), "needs 1 axes"),
        (lambda x: nn.interpolate(x, scale_factor=0.1), "cannot resize"),
        (lambda x: nn.pad(x, (1, 1, 1)), "pairs of whole numbers"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(fluid.ArgumentError, match=message):
        call(np.ones((1, 2, 5, 5)))


@pytest.mark.parametrize("name", ["avg_pool2d", "max_pool2d"])
def test_a_huge_window_costs_no_more_than_the_image(name):
    def pool(x):
        y = getattr(nn, name)(x := fluid.tensor(x), 1280, ceil_mode=True)
        return y, fluid.grad(y.sum(), [x])[0]

    compiled = fluid.jit(pool)
    for shape in (2, 24, 7, 7), (3, 24, 5, 9):
        x = torch.randn(shape, generator=torch.manual_seed(0), requires_grad=True)
        (y := getattr(F, name)(x, 1280, ceil_mode=True)).sum().backward()
        for found, expected in zip(compiled(x.detach().numpy()), (y.detach(), x.grad), strict=True):
            assert_allclose(found, expected, 1e-5, 1e-6)
        assert compiled.stats.arena_bytes < 1 << 16
