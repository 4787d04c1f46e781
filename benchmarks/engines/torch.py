"""PyTorch: eager with a fused optimizer, or the whole step under `torch.compile`.

Compiling the whole step beats compiling only the model. The `cpp-wrapper` variant also calls the
kernels from C++ rather than from Python, which makes calls faster and compiles slower.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch.nn import functional

from benchmarks.engines import Setup, Step
from benchmarks.update_rules import MOMENTS, update
from benchmarks.workloads import MOMENTUM, WEIGHT_DECAY, Array, Increment, Mlp

# XLA does the same, and a dead unit's momentum decays into the slow subnormal range.
torch.set_flush_denormal(True)

OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "sgd": torch.optim.SGD,
    "momentum": partial(torch.optim.SGD, momentum=MOMENTUM),
    "adam": torch.optim.Adam,
    "adamw": partial(torch.optim.AdamW, weight_decay=WEIGHT_DECAY),
}

Function = Callable[..., torch.Tensor]


def train_mlp(mlp: Mlp, setup: Setup) -> Step:
    torch.set_num_threads(setup.threads)
    parameters = [torch.tensor(array) for layer in mlp.layers() for array in layer]
    if setup.engine == "torch":
        train = _eager_step(mlp, parameters)
    else:
        train = _compile(_traceable_step(mlp, parameters), setup)

    def call(x: Array, labels: Array) -> torch.Tensor:
        return train(torch.from_numpy(x), torch.from_numpy(labels))

    return Step(call, mlp.inputs(), weights=lambda: (p.detach().numpy() for p in parameters))


def increment(workload: Increment, setup: Setup) -> Step:
    torch.set_num_threads(setup.threads)

    def add_one(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    function = add_one if setup.engine == "torch" else _compile(add_one, setup)
    return Step(lambda x: function(torch.from_numpy(x)), workload.inputs())


def _loss(parameters: list[torch.Tensor], x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    *hidden, last = zip(parameters[::2], parameters[1::2], strict=True)
    for weight, bias in hidden:
        x = torch.addmm(bias, x, weight).relu_()
    return functional.cross_entropy(torch.addmm(last[1], x, last[0]), labels)


def _eager_step(mlp: Mlp, parameters: list[torch.Tensor]) -> Function:
    for parameter in parameters:
        parameter.requires_grad_()
    optimizer = OPTIMIZERS[mlp.optimizer](parameters, lr=mlp.learning_rate, fused=True)

    def train(x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        optimizer.zero_grad()
        loss = _loss(parameters, x, labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return train


def _traceable_step(mlp: Mlp, parameters: list[torch.Tensor]) -> Function:
    """`backward()` would break the graph; `torch.func` keeps the gradient and the update in it."""
    moments = [[torch.zeros_like(p) for _ in range(MOMENTS[mlp.optimizer])] for p in parameters]
    count = torch.zeros(())

    def train(x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        count.add_(1)
        gradients, loss = torch.func.grad_and_value(_loss)(parameters, x, labels)
        for parameter, gradient, state in zip(parameters, gradients, moments, strict=True):
            new_parameter, new_state = update(mlp, count, parameter, gradient, state)
            for old, new in zip([parameter, *state], [new_parameter, *new_state], strict=True):
                old.copy_(new)
        return loss

    return train


def _compile(function: Function, setup: Setup) -> Function:
    # Dynamo gives up on a function once it has compiled it for a few models.
    torch.compiler.reset()
    in_cpp = setup.variant == "cpp-wrapper"
    return torch.compile(function, fullgraph=True, dynamic=False, options={"cpp_wrapper": in_cpp})
