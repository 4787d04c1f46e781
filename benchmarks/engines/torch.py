"""PyTorch: eager with a fused optimizer, or the whole step under `torch.compile`.

Compiling the whole step beats compiling only the model. The `cpp-wrapper` variant also calls the
kernels from C++ rather than from Python, which makes calls faster and compiles slower.

On a GPU, the `graph` variants replay the step and its copies as one CUDA graph, and
`reduce-overhead` leaves the graphs to `torch.compile`.
"""

from collections.abc import Callable
from functools import partial
from itertools import chain

import torch
from torch.nn import functional

from benchmarks.engines import Setup, Step
from benchmarks.engines.torch_gpu import staged
from benchmarks.update_rules import MOMENTS, update
from benchmarks.workloads import MOMENTUM, WEIGHT_DECAY, Array, Increment, Mlp

# XLA does the same, and a dead unit's momentum decays into the slow subnormal range.
torch.set_flush_denormal(True)
# No TF32.
torch.set_float32_matmul_precision("highest")

OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "sgd": torch.optim.SGD,
    "momentum": partial(torch.optim.SGD, momentum=MOMENTUM),
    "adam": torch.optim.Adam,
    "adamw": partial(torch.optim.AdamW, weight_decay=WEIGHT_DECAY),
}

Function = Callable[..., torch.Tensor]


def train_mlp(mlp: Mlp, setup: Setup) -> Step:
    torch.set_num_threads(setup.threads)
    arrays = [array for layer in mlp.layers() for array in layer]
    parameters = [torch.tensor(array, device=setup.peer_device) for array in arrays]
    if setup.engine == "torch":
        train = _eager_step(mlp, parameters, setup)
    else:
        train = _compile(_traceable_step(mlp, parameters, setup), setup)

    def call(x: Array, labels: Array) -> torch.Tensor:
        return train(torch.from_numpy(x), torch.from_numpy(labels))

    return Step(
        staged(train, mlp.inputs(), setup) if setup.on_gpu else call,
        mlp.inputs(),
        weights=lambda: (parameter.numpy(force=True) for parameter in parameters),
    )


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


def _eager_step(mlp: Mlp, parameters: list[torch.Tensor], setup: Setup) -> Function:
    for parameter in parameters:
        parameter.requires_grad_()
    # SGD counts no steps, so it can always be captured and has no such option.
    extra = {"capturable": setup.on_gpu} if mlp.optimizer.startswith("adam") else {}
    optimizer = OPTIMIZERS[mlp.optimizer](parameters, lr=mlp.learning_rate, fused=True, **extra)

    def train(x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        optimizer.zero_grad()
        loss = _loss(parameters, x, labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return train


def _traceable_step(mlp: Mlp, parameters: list[torch.Tensor], setup: Setup) -> Function:
    """`backward()` would break the graph; `torch.func` keeps the gradient and the update in it."""
    moments = [[torch.zeros_like(p) for _ in range(MOMENTS[mlp.optimizer])] for p in parameters]
    count = torch.zeros((), device=setup.peer_device)
    if setup.variant == "reduce-overhead":
        # It makes no graph of a step that writes to a tensor whose address may change.
        for tensor in (*parameters, *chain(*moments), count):
            torch._dynamo.mark_static_address(tensor)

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
    if setup.variant == "reduce-overhead":
        return torch.compile(function, fullgraph=True, dynamic=False, mode=setup.variant)
    in_cpp = setup.variant == "cpp-wrapper"
    return torch.compile(function, fullgraph=True, dynamic=False, options={"cpp_wrapper": in_cpp})
