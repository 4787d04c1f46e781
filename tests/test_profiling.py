"""`fluid.profile`. Nothing here depends on how fast the machine is."""

import json
from dataclasses import asdict

import numpy as np
import pytest
from test_constants import compiled

import fluid
from fluid import nn, optim, profiling
from fluid.dialect.ops.convolutions import conv2d
from fluid.profiles import KernelProfile, Profile
from fluid.runtime import limits


def random(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.fixture(autouse=True)
def known_limits(monkeypatch):
    monkeypatch.setattr(profiling, "peak_flops", lambda threads: 1e11 * threads)
    monkeypatch.setattr(profiling, "peak_bandwidth", lambda threads: 1e10)


def test_a_kernel_has_its_ops_and_its_work_at_the_sizes_of_the_call():
    layer = nn.Linear(16, 32)
    function = fluid.jit(lambda x: nn.relu(layer(x)), threads=1)
    for batch in (2, 3):
        function(random(batch, 16))
    named = function.source

    found = fluid.profile(function, random(7, 16), seconds=0)
    (kernel,) = found.kernels
    assert (kernel.ops, kernel.extents, kernel.runs) == (("fc",), (7, 32, 16), 1)
    assert 7 * 32 * (2 * 16 + 2) <= kernel.flops <= 7 * 32 * (2 * 16 + 3)
    assert kernel.bytes == 4 * (7 * 16 + 16 * 32 + 32 + 7 * 32)
    assert 0 < kernel.busy_seconds <= kernel.seconds == found.seconds
    assert json.loads(json.dumps(asdict(found)))["kernels"][0]["extents"] == [7, 32, 16]
    assert function.source == named and "clock_gettime" not in named


def test_the_timed_code_trains_as_the_usual_code_does():
    def trained(run):
        fluid.seed(0)
        model = nn.Linear(8, 4)
        opt = optim.SGD(model.parameters(), lr=0.1)

        @fluid.jit
        def step(x):
            opt.minimize(loss := (model(x) ** 2).mean())
            return loss

        run(step, random(5, 8))
        return step(random(5, 8))

    profiled = trained(lambda step, x: fluid.profile(step, x, seconds=0))
    plain = trained(lambda step, x: [step(x) for _ in range(1 + profiling.MIN_CALLS)])
    assert profiled == plain


def test_every_strip_and_every_thread_counts():
    heads, tokens, width = 2, 400, 8
    q = random(1, heads, tokens, width)
    found = fluid.profile(fluid.jit(nn.attention, threads=2), q, q, q, seconds=0)
    products = [k for k in found.kernels if k.runs > 1 and width in k.extents]
    assert len(products) == 2
    for kernel in products:
        assert 1 <= kernel.flops / (2 * heads * tokens * tokens * width) < 1.2
    assert found.threads == 2 and found.peak_flops == 2e11
    assert all(0 < kernel.busy_seconds <= 2 * kernel.seconds for kernel in found.kernels)


def test_the_convolution_that_winograd_skips_is_not_counted():
    model = compiled(
        lambda x, w: (conv2d(x.reshape((1, 64, 34, 34)), w["filter"]), x),
        {"filter": random(64, 64, 3, 3)},
    )
    found = fluid.profile(model, random(1, 4, 136, 136), seconds=0)
    direct = 2 * 32 * 32 * 64 * 64 * 9
    assert direct / 4 < sum(kernel.flops for kernel in found.kernels) < direct / 2


def test_the_table():
    alone = KernelProfile(0, ("fc", "[red]"), (4, 8), 1, 50_000, 2_000, 1e-6, 1e-6)
    shared = KernelProfile(1, ("softmax",), (9,), 3, 400_000, 40_000, 4e-6, 8e-6)
    text = str(Profile((alone, shared), 2, 5, peak_flops=2e11, peak_bandwidth=2e10))
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert "0 1.00 20.0% 50% 50.0 25% 2.0 10% 4x8 fc, [red]" in lines
    assert "1 4.00 80.0% 0% 100.0 50% 10.0 50% 9, 3 strips softmax" in lines
    assert "2 5.00 100.0% 10% 90.0 45% 8.4 42% whole call" in lines
    assert "threads 2, waiting for 10.0% of the call" in lines


def test_the_limits_can_be_measured():
    assert 0 < limits.peak_flops(1) < np.inf and 0 < limits.peak_bandwidth(1) < np.inf


def test_refusals(emulator):
    x = random(3)
    with pytest.raises(fluid.ArgumentError, match="only the cpu target"):
        fluid.profile(fluid.jit(fluid.exp, target=emulator), x)
    with pytest.raises(fluid.ArgumentError, match="not a function"):
        fluid.profile(lambda x: x, x)
    with pytest.raises(fluid.ArgumentError, match="seconds must be finite"):
        fluid.profile(fluid.jit(fluid.exp), x, seconds=np.inf)
