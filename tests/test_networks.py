"""The benchmark's networks train as they do in PyTorch."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import fluid
from benchmarks.engines import fluid_models, torch_models
from benchmarks.workloads import TRAINING
from fluid import nn, optim

STEPS = 50

# Its threads wait for each other by spinning, which is ruinous beside other tests.
torch.set_num_threads(1)


@pytest.mark.parametrize(
    ("row", "rate"), [("lenet", 1e-3), ("resnet-small", 1e-2), ("gpt-mini", 1e-4)]
)
def test_losses_follow_pytorch(row, rate):
    (workload,) = (each for each in TRAINING if each.name == row)
    model = fluid_models.build(workload)
    parameters = [torch.tensor(array, requires_grad=True) for array in workload.parameters()]
    statistics = list(map(torch.tensor, workload.statistics()))
    if workload.optimizer == "adam":
        ours, theirs = optim.Adam(model.parameters(), rate), torch.optim.Adam(parameters, rate)
    else:
        ours = optim.Momentum(model.parameters(), rate, 0.9)
        theirs = torch.optim.SGD(parameters, rate, 0.9)

    @fluid.jit
    def step(x, labels):
        loss = nn.cross_entropy(model(x), labels)
        ours.minimize(loss)
        return loss

    def torch_step(*inputs):
        theirs.zero_grad()
        loss = torch_models.loss(workload, parameters, statistics, *map(torch.tensor, inputs))
        loss.backward()
        theirs.step()
        return loss.item()

    inputs = workload.inputs()
    expected = [torch_step(*inputs) for _ in range(STEPS)]
    assert expected[-1] < 0.8 * expected[0]
    assert_allclose([step(*inputs) for _ in range(STEPS)], expected, rtol=1e-3, atol=1e-4)
    running = [array for name, array in model.state_dict().items() if "running" in name]
    for found, wanted in zip(running, statistics, strict=True):
        assert_allclose(found, wanted, rtol=1e-3, atol=3e-3)


def test_the_floors_count_the_right_work():
    gigaflops = {workload.name: workload.flops / 1e9 for workload in TRAINING}
    found = [gigaflops[row] for row in ("lenet", "resnet-small", "gpt-mini")]
    assert np.round(found, 2).tolist() == [0.69, 4.74, 3.96]
