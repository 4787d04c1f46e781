"""Normalisations, against PyTorch's."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from twins import assert_same_results, assert_same_state, share_weights

import fluid
from fluid import nn

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


X = normal(3, 4, 2, 5) * 2 + 1
CHANNELS = [normal(4), normal(4)]


def test_functions(jit):
    calls = [
        (lambda f, x, w, b: f.layer_norm(x, (2, 5), w, b), [X, normal(2, 5), normal(2, 5)]),
        (lambda f, x, b: f.layer_norm(x, (5,), None, b, 0.1), [X, normal(5)]),
        (lambda f, x, w: f.rms_norm(x, (5,), w), [X, normal(5)]),
        (lambda f, x, w, b: f.group_norm(x, 2, w, b), [X, *CHANNELS]),
        (lambda f, x, w, b: f.batch_norm(x, None, None, w, b, True), [X, *CHANNELS]),
        (lambda f, x, w: f.prelu(x, w), [X, normal(4)]),
    ]
    cases = [
        (lambda *x, call=call: call(nn, *x), lambda *x, call=call: call(F, *x), arrays)
        for call, arrays in calls
    ]
    assert_same_results(jit, cases)


def test_layers():
    cases = []
    for name, args, options in [
        ("LayerNorm", [5], {}),
        ("LayerNorm", [[2, 5], 0.1], {"bias": False}),
        ("LayerNorm", [5], {"elementwise_affine": False}),
        ("RMSNorm", [5], {}),
        ("RMSNorm", [(2, 5), 0.1, False], {}),
        ("GroupNorm", [4, 4], {}),
        ("GroupNorm", [1, 4], {"affine": False}),
        ("BatchNorm2d", [4], {"track_running_stats": False}),
    ]:
        layer, twin = (
            getattr(library, name)(*args, **options).eval() for library in (nn, torch.nn)
        )
        assert_same_state(layer, twin)
        for p in layer.parameters():
            p.assign(normal(*p.shape))
        share_weights(layer, twin)
        cases.append((layer, twin, [X]))
    assert_same_results(fluid.jit, cases)


def test_running_statistics_follow_the_mode(jit):
    def layers(library):
        averaging = library.BatchNorm1d(4, momentum=None, affine=False)
        return library.ModuleList([library.BatchNorm2d(4, 0.01, 0.3), averaging])

    def forward(model, x):
        return model[0](x), model[1](x[:, :, 0, 0])

    model, twin = layers(nn), layers(torch.nn)
    compiled = jit(forward)
    fluid.trace(forward, model, X)
    assert_same_state(model, twin)
    for run in (compiled, forward):
        for training in (True, True, False, True):
            x = normal(*X.shape) * 3 + 2
            found, wanted = (
                run(model.train(training), x),
                forward(twin.train(training), torch.tensor(x)),
            )
            for ours, theirs in zip(found, wanted, strict=True):
                np.testing.assert_allclose(ours, theirs.detach(), 1e-5, 1e-5)
            assert_same_state(model, twin)
    assert (len(model.parameters()), len(model.buffers())) == (2, 6)
    model[0].reset_running_stats()
    assert_same_state(model[0], torch.nn.BatchNorm2d(4))


def test_an_empty_batch_leaves_the_statistics_alone():
    layer = nn.BatchNorm1d(2)
    assert layer(np.zeros((0, 2))).shape == (0, 2)
    assert (layer.running_mean.tolist(), layer.running_var.tolist()) == ([0, 0], [1, 1])


def test_a_large_mean_costs_no_precision():
    x = normal(8, 8) + 1000
    layers = [nn.LayerNorm(8), nn.GroupNorm(1, 8), nn.BatchNorm1d(8)]
    for y, axis in zip(fluid.jit(lambda x: [f(x) for f in layers])(x), (1, 1, 0), strict=True):
        np.testing.assert_allclose(y.std(axis), 1, atol=1e-4)


@pytest.mark.parametrize("kind", [nn.LayerNorm, nn.RMSNorm])
def test_a_norm_is_one_kernel_each_way(kind):
    layer, x = kind(48), normal(4, 6, 48)

    def backward(x, g):
        return fluid.grad((layer(x) * g).sum(), x)

    for function, arrays in [(layer, [x]), (backward, [x, x])]:
        compiled = fluid.jit(function)
        compiled(*arrays)
        assert compiled.stats.kernels == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.LayerNorm(4)(X), r"ends in \[4\]"),
        (lambda: nn.layer_norm(X, 5, np.ones(1)), r"the scale .* must be shaped \[5\]"),
        (lambda: nn.RMSNorm(2.5), "whole numbers"),
        (lambda: nn.GroupNorm(3, 4), "do not make 3 groups"),
        (lambda: nn.group_norm(X, 3), "do not make 3 groups"),
        (lambda: nn.BatchNorm1d(4)(X), "expected 2 or 3 axes"),
        (lambda: nn.BatchNorm2d(3)(X), "3 channels along axis 1"),
        (lambda: nn.BatchNorm1d(4)(np.ones((1, 4))), "more than one value per channel"),
        (lambda: nn.batch_norm(X, None, None), "give both running statistics"),
        (lambda: nn.batch_norm(X, *CHANNELS, training=True), "must be nn.Buffers"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(fluid.ArgumentError, match=message):
        call()


def test_f32_statistics_do_not_pay_for_the_exactness_of_f64_sums():
    step = fluid.jit(nn.BatchNorm2d(16))
    x = np.random.default_rng(0).standard_normal((16, 16, 32, 32), "f4")
    np.testing.assert_allclose(step(x).var((0, 2, 3), float), 1, 1e-4)
    assert "rounding_error" not in step.source
    step = fluid.jit(lambda x: x.sum())
    step(x.astype(float))
    assert "rounding_error" in step.source
