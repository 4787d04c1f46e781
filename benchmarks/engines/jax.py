"""JAX: one jitted step with donated buffers and synchronous dispatch.

XLA sizes its thread pool from the process's affinity. Which way of holding the state is fastest
depends on the model, so each packing is a variant. Stacking equal layers and closing over
`jax.new_ref` arrays are not among them: neither was the fastest on any row.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.engines import Setup, Step, jax_models, jax_ops
from benchmarks.layers import NORM_MOMENTUM
from benchmarks.operations import Operation
from benchmarks.update_rules import MOMENTS, update
from benchmarks.workloads import Array, Increment, Training

# On a GPU the default is TF32.
jax.config.update("jax_default_matmul_precision", "highest")
jax.config.update("jax_cpu_enable_async_dispatch", False)
# By default the persistent cache skips programs that compile as quickly as these.
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.config.update("jax_persistent_cache_min_entry_size_bytes", -1)

# Parameters, each one's moments, Adam's step count, and the batch norms' running statistics.
State = tuple[list[Any], list[list[Any]], Any, list[Any]]
# The arrays to hold, and how to get the model's parameters back from them.
Packing = tuple[list[Array], Callable[[list[jax.Array]], list[jax.Array]]]


def _leaves(arrays: list[Array]) -> Packing:
    """An array for each parameter, so XLA copies nothing."""
    return arrays, list


def _flat(arrays: list[Array]) -> Packing:
    """One vector for all, so dispatch handles few arguments."""
    shapes = [array.shape for array in arrays]
    ends = np.cumsum([array.size for array in arrays])

    def unpack(packed: list[jax.Array]) -> list[jax.Array]:
        return list(map(jnp.reshape, jnp.split(packed[0], ends[:-1]), shapes))

    return [np.concatenate([array.ravel() for array in arrays])], unpack


PACKINGS = {"leaves": _leaves, "flat": _flat}


def train(workload: Training, setup: Setup) -> Step:
    jax.config.update("jax_platforms", setup.peer_device)
    # Filters are held as `[height, width, in, out]`, which XLA need not transpose.
    arrays = [p.transpose(2, 3, 1, 0) if p.ndim == 4 else p for p in workload.parameters()]
    parameters, unpack = PACKINGS[setup.variant](arrays)

    @partial(jax.value_and_grad, has_aux=True)
    def loss_of(packed: list[jax.Array], x: jax.Array, labels: jax.Array) -> Any:
        return jax_models.loss(workload, unpack(packed), x, labels)

    @partial(jax.jit, donate_argnums=0)
    def step(state: State, x: Array, labels: Array) -> tuple[State, jax.Array]:
        parameters, moments, count, running = state
        count = None if count is None else count + 1
        (loss, found), gradients = loss_of(parameters, x, labels)
        updated = list(map(partial(update, workload, count), parameters, gradients, moments))
        running = jax.tree.map(lambda old, new: old + NORM_MOMENTUM * (new - old), running, found)
        return ([new for new, _ in updated], [new for _, new in updated], count, running), loss

    moments = [[np.zeros_like(p) for _ in range(MOMENTS[workload.optimizer])] for p in parameters]
    count = np.float32(0) if workload.optimizer.startswith("adam") else None
    state = jax.device_put((parameters, moments, count, workload.statistics()))

    def call(x: Array, labels: Array) -> Array | jax.Array:
        nonlocal state
        state, loss = step(state, x, labels)
        return np.asarray(loss) if setup.on_gpu else loss.block_until_ready()

    # Handed int64, JAX would narrow it on every call.
    inputs = tuple(x.astype(np.int32) if x.dtype == np.int64 else x for x in workload.inputs())
    return Step(call, inputs, weights=lambda: map(np.array, state[0]))


def increment(workload: Increment, setup: Setup) -> Step:
    jax.config.update("jax_platforms", setup.peer_device)
    return Step(jax.jit(lambda x: x + 1), workload.inputs())


def operate(workload: Operation, setup: Setup) -> Step:
    jax.config.update("jax_platforms", setup.peer_device)
    jax.config.update("jax_enable_x64", workload.dtype.endswith("64"))
    count = workload.differentiated

    def function(*operands: jax.Array) -> tuple[jax.Array, ...]:
        def forward(*wanted: jax.Array) -> jax.Array:
            return workload.function(jax_ops.LIBRARY, *wanted, *operands[count:])

        if not count:
            return (forward(),)
        y, pull_back = jax.vjp(forward, *operands[:count])
        return y, *pull_back(y)

    narrow = jax.dtypes.canonicalize_dtype
    inputs = tuple(x.astype(narrow(x.dtype), copy=False) for x in workload.inputs())
    compiled = jax.jit(function)

    def call(*arrays: Array) -> tuple[jax.Array, ...]:
        (results := compiled(*arrays))[-1].block_until_ready()
        return results

    return Step(call, inputs, outputs=list)
