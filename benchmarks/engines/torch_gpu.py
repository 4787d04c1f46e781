"""Host arrays into a PyTorch step on the GPU, and its loss back, as cheaply as PyTorch allows."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np
import torch

from benchmarks.engines import Setup
from benchmarks.workloads import Array

# As PyTorch aligns its own tensors, so that no kernel takes a slower path.
ALIGNMENT = 512

Work = Callable[[], None]


def staged(
    train: Callable[..., torch.Tensor], examples: Sequence[Array], setup: Setup
) -> Callable[..., Array]:
    """`train` on arrays like `examples`, with one pinned copy each way and one wait."""
    is_real = setup.peer_device == "cuda"
    *starts, size = accumulate((x.nbytes + -x.nbytes % ALIGNMENT for x in examples), initial=0)

    def parts(block: torch.Tensor) -> list[torch.Tensor]:
        return [
            block[start : start + x.nbytes].view(torch.from_numpy(x).dtype).view(x.shape)
            for start, x in zip(starts, examples, strict=True)
        ]

    host_block = torch.zeros(size, dtype=torch.uint8, pin_memory=is_real)
    host_loss = torch.zeros((), pin_memory=is_real)
    device_block = torch.zeros(size, dtype=torch.uint8, device=setup.peer_device)
    slots, feeds = [part.numpy() for part in parts(host_block)], parts(device_block)
    loss = host_loss.numpy()

    def step() -> None:
        device_block.copy_(host_block, non_blocking=True)
        host_loss.copy_(train(*feeds), non_blocking=True)

    if setup.variant == "reduce-overhead":
        # Or it would copy them once more, to addresses of its own.
        for feed in feeds:
            torch._dynamo.mark_static_address(feed)
    run = _graphed(step) if setup.variant == "graph" and is_real else step
    wait = torch.cuda.current_stream().synchronize if is_real else torch.cpu.synchronize

    def call(*arrays: Array) -> Array:
        for slot, array in zip(slots, arrays, strict=True):
            np.copyto(slot, array)
        run()
        wait()
        return loss

    return call


def _graphed(step: Work) -> Work:
    """Runs `step` the first time, and replays a CUDA graph of it from then on.

    The first run compiles, and makes the optimizer's state and cuBLAS's workspace, none of which a
    capture may do. Capturing runs nothing, so each call trains once, as with the other engines.
    """
    graph, is_captured = torch.cuda.CUDAGraph(), False

    def run() -> None:
        nonlocal is_captured
        if is_captured:
            graph.replay()
            return
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            step()
        stream.synchronize()
        with torch.cuda.graph(graph, stream=stream):
            step()
        is_captured = True

    return run
