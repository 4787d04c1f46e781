"""PyTorch: eager with a fused optimizer, or the whole step under `torch.compile`.

Compiling the whole step beats compiling only the model. The `cpp-wrapper` variant also calls the
kernels from C++ rather than from Python, which makes calls faster and compiles slower.

On a GPU, the `graph` variants replay the step and its copies as one CUDA graph, and
`reduce-overhead` leaves the graphs to `torch.compile`.
"""

from collections.abc import Callable
from functools import partial
from itertools import chain
from types import SimpleNamespace

import torch
from torch import Tensor

from benchmarks.engines import Setup, Step, torch_models
from benchmarks.engines.torch_gpu import staged
from benchmarks.engines.torch_ranks import data_parallel
from benchmarks.operations import Operation
from benchmarks.update_rules import MOMENTS, update
from benchmarks.workloads import MOMENTUM, WEIGHT_DECAY, Array, Increment, Training

# XLA does the same, and a dead unit's momentum decays into the slow subnormal range.
torch.set_flush_denormal(True)
# No TF32.
torch.set_float32_matmul_precision("highest")
torch.backends.cudnn.allow_tf32 = False
# cuDNN times its algorithms on the first call, and keeps the fastest.
torch.backends.cudnn.benchmark = True

OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "sgd": torch.optim.SGD,
    "momentum": partial(torch.optim.SGD, momentum=MOMENTUM),
    "adam": torch.optim.Adam,
    "adamw": partial(torch.optim.AdamW, weight_decay=WEIGHT_DECAY),
}

_LIBRARY = SimpleNamespace(
    **vars(torch)
    | vars(torch.nn.functional)
    | {
        "max": torch.amax,
        "var": partial(torch.var, correction=0),
        "sigmoid": torch.sigmoid,
        "tanh": torch.tanh,
        "relu": torch.relu,
        "transpose": torch.permute,
        "take_along_axis": lambda x, at, axis: torch.gather(x, axis, at),
        "attention": torch.nn.functional.scaled_dot_product_attention,
        "copy": Tensor.contiguous,
    }
)

Function = Callable[..., Tensor]
Tensors = list[Tensor]


def train(workload: Training, setup: Setup) -> Step:
    torch.set_num_threads(setup.threads)
    parameters, statistics = (
        [_laid_out(torch.tensor(array, device=setup.peer_device), setup) for array in arrays]
        for arrays in (workload.parameters(), workload.statistics())
    )

    def loss_of(parameters: Tensors, statistics: Tensors, x: Tensor, labels: Tensor) -> Tensor:
        return torch_models.loss(workload, parameters, statistics, x, labels)

    if setup.ranks > 1:
        parameters = list(map(torch.nn.Parameter, parameters))
        shared = data_parallel(partial(loss_of, parameters, statistics), parameters, setup)
        step = _eager_step(workload, lambda _, __, *batch: shared(*batch), parameters, [], setup)
    elif setup.engine == "torch":
        step = _eager_step(workload, loss_of, parameters, statistics, setup)
    else:
        step = _compile(_traceable_step(workload, loss_of, parameters, statistics, setup), setup)

    def call(x: Array, labels: Array) -> Tensor:
        return step(torch.from_numpy(x), torch.from_numpy(labels))

    return Step(
        staged(step, workload.inputs(), setup) if setup.on_gpu else call,
        workload.inputs(),
        weights=lambda: (parameter.numpy(force=True) for parameter in parameters),
    )


def increment(workload: Increment, setup: Setup) -> Step:
    torch.set_num_threads(setup.threads)

    def add_one(x: Tensor) -> Tensor:
        return x + 1

    function = add_one if setup.engine == "torch" else _compile(add_one, setup)
    return Step(lambda x: function(torch.from_numpy(x)), workload.inputs())


def operate(workload: Operation, setup: Setup) -> Step:
    torch.set_num_threads(setup.threads)
    function, count = workload.function, workload.differentiated

    def forward(*arrays: Array) -> tuple[Tensor, ...]:
        return (function(_LIBRARY, *map(torch.from_numpy, arrays)),)

    def backward(*arrays: Array) -> tuple[Tensor, ...]:
        operands = list(map(torch.from_numpy, arrays))
        wanted = [x.requires_grad_() for x in operands[:count]]
        result = (y := function(_LIBRARY, *operands)).detach()
        return result, *torch.autograd.grad(y, wanted, result)

    return Step(backward if count else forward, workload.inputs(), outputs=list)


def _laid_out(parameter: Tensor, setup: Setup) -> Tensor:
    """A convolution's result takes the layout of its filters."""
    is_moved = parameter.ndim == 4 and "channels-last" in setup.variant
    return parameter.to(memory_format=torch.channels_last) if is_moved else parameter


def _eager_step(
    workload: Training, loss_of: Function, parameters: Tensors, statistics: Tensors, setup: Setup
) -> Function:
    for parameter in parameters:
        parameter.requires_grad_()
    # SGD counts no steps, so it can always be captured and has no such option.
    extra = {"capturable": setup.on_gpu} if workload.optimizer.startswith("adam") else {}
    make = OPTIMIZERS[workload.optimizer]
    optimizer = make(parameters, lr=workload.learning_rate, fused=True, **extra)

    def step(x: Tensor, labels: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = loss_of(parameters, statistics, x, labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def _traceable_step(
    workload: Training, loss_of: Function, parameters: Tensors, statistics: Tensors, setup: Setup
) -> Function:
    """`backward()` would break the graph; `torch.func` keeps the gradient and the update in it."""
    moments = [
        [torch.zeros_like(p) for _ in range(MOMENTS[workload.optimizer])] for p in parameters
    ]
    count = torch.zeros((), device=setup.peer_device)
    if setup.variant == "reduce-overhead":
        # It makes no graph of a step that writes to a tensor whose address may change.
        for tensor in (*parameters, *chain(*moments), count, *statistics):
            torch._dynamo.mark_static_address(tensor)

    def step(x: Tensor, labels: Tensor) -> Tensor:
        count.add_(1)
        gradients, loss = torch.func.grad_and_value(loss_of)(parameters, statistics, x, labels)
        for parameter, gradient, state in zip(parameters, gradients, moments, strict=True):
            new_parameter, new_state = update(workload, count, parameter, gradient, state)
            for old, new in zip([parameter, *state], [new_parameter, *new_state], strict=True):
                old.copy_(new)
        return loss

    return step


def _compile(function: Function, setup: Setup) -> Function:
    # Dynamo gives up on a function once it has compiled it for a few models.
    torch.compiler.reset()
    if setup.variant == "reduce-overhead":
        return torch.compile(function, fullgraph=True, dynamic=False, mode=setup.variant)
    in_cpp = "cpp-wrapper" in setup.variant
    return torch.compile(function, fullgraph=True, dynamic=False, options={"cpp_wrapper": in_cpp})
