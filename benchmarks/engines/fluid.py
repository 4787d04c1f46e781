"""fluid as a user gets it: `fluid.jit` chooses its threads from the cores it is given."""

from collections.abc import Callable
from functools import partial
from typing import Any

import fluid
from benchmarks.engines import Setup, Step, fluid_models
from benchmarks.workloads import MOMENTUM, WEIGHT_DECAY, Increment, Training
from fluid import nn, optim

OPTIMIZERS: dict[str, Callable[..., Any]] = {
    "sgd": optim.SGD,
    "momentum": partial(optim.Momentum, momentum=MOMENTUM),
    "adam": optim.Adam,
    "adamw": partial(optim.AdamW, weight_decay=WEIGHT_DECAY),
}
STATS = ("kernels", "phases", "arena_bytes", "peak_live_bytes", "scratch_bytes", "launches")


def train(workload: Training, setup: Setup) -> Step:
    model, function = model_and_step(workload)
    step = fluid.jit(function, target="cuda" if setup.on_gpu else "cpu", passes=_passes(setup))
    return Step(
        step,
        workload.inputs(),
        weights=lambda: (parameter.numpy() for parameter in model.parameters()),
        stats=lambda: {name: getattr(step.stats, name) for name in STATS},
    )


def model_and_step(workload: Training) -> tuple[nn.Module, Callable[..., fluid.Tensor]]:
    model = fluid_models.build(workload)
    optimizer = OPTIMIZERS[workload.optimizer](model.parameters(), lr=workload.learning_rate)

    def step(features: fluid.Tensor, labels: fluid.Tensor) -> fluid.Tensor:
        loss = nn.cross_entropy(model(features), labels)
        optimizer.minimize(loss)
        return loss

    return model, step


def increment(workload: Increment, setup: Setup) -> Step:
    return Step(fluid.jit(lambda x: x + 1, passes=_passes(setup)), workload.inputs())


def _passes(setup: Setup) -> list[str] | None:
    if not setup.without:
        return None
    if unknown := set(setup.without) - set(fluid.OPTIONAL_PASSES):
        raise ValueError(f"not among fluid's optional passes: {', '.join(sorted(unknown))}")
    return [name for name in fluid.OPTIONAL_PASSES if name not in setup.without]
