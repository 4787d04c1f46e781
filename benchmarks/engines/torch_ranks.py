"""PyTorch's DistributedDataParallel, on gloo over the loopback interface."""

import os
from collections.abc import Callable

import torch
from torch import Tensor, distributed, nn

from benchmarks.engines import Setup
from benchmarks.ranks import RENDEZVOUS
from fluid.runtime.mpiexec import launched_rank


class _Loss(nn.Module):
    def __init__(self, function: Callable[..., Tensor], parameters: list[Tensor]) -> None:
        super().__init__()
        self.function, self.weights = function, nn.ParameterList(parameters)

    def forward(self, *batch: Tensor) -> Tensor:
        return self.function(*batch)


def data_parallel(
    loss_of: Callable[..., Tensor], parameters: list[Tensor], setup: Setup
) -> Callable[..., Tensor]:
    """`loss_of`, with a backward pass that averages the parameters' gradients."""
    if not distributed.is_initialized():
        store = distributed.FileStore(os.environ[RENDEZVOUS], setup.ranks)
        distributed.init_process_group(
            "gloo", store=store, rank=launched_rank(), world_size=setup.ranks
        )
    shared = nn.parallel.DistributedDataParallel(
        _Loss(loss_of, parameters),
        gradient_as_bucket_view=True,
        bucket_cap_mb=1 if setup.variant == "small-buckets" else None,
    )
    if setup.engine == "torch":
        return shared
    torch.compiler.reset()
    return torch.compile(shared, dynamic=False)
