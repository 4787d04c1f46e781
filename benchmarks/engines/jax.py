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

from benchmarks.engines import Setup, Step
from benchmarks.update_rules import MOMENTS, update
from benchmarks.workloads import Array, Increment, Mlp

# On a GPU the default is TF32.
jax.config.update("jax_default_matmul_precision", "highest")
jax.config.update("jax_cpu_enable_async_dispatch", False)
# By default the persistent cache skips programs that compile as quickly as these.
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.config.update("jax_persistent_cache_min_entry_size_bytes", -1)

State = tuple[list[Any], list[list[Any]], Any]  # parameters, each one's moments, Adam's step count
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


def train_mlp(mlp: Mlp, setup: Setup) -> Step:
    jax.config.update("jax_platforms", setup.peer_device)
    parameters, unpack = PACKINGS[setup.variant](
        [array for layer in mlp.layers() for array in layer]
    )

    def loss_of(packed: list[jax.Array], x: jax.Array, labels: jax.Array) -> jax.Array:
        parameters = unpack(packed)
        *hidden, last = zip(parameters[::2], parameters[1::2], strict=True)
        for weight, bias in hidden:
            x = jax.nn.relu(x @ weight + bias)
        log_probabilities = jax.nn.log_softmax(x @ last[0] + last[1])
        return -(log_probabilities * jax.nn.one_hot(labels, mlp.widths[-1])).sum() / mlp.batch

    @partial(jax.jit, donate_argnums=0)
    def train(state: State, x: Array, labels: Array) -> tuple[State, jax.Array]:
        parameters, moments, count = state
        count = None if count is None else count + 1
        loss, gradients = jax.value_and_grad(loss_of)(parameters, x, labels)
        updated = list(map(partial(update, mlp, count), parameters, gradients, moments))
        return ([new for new, _ in updated], [new for _, new in updated], count), loss

    moments = [[np.zeros_like(p) for _ in range(MOMENTS[mlp.optimizer])] for p in parameters]
    count = np.float32(0) if mlp.optimizer.startswith("adam") else None
    state = jax.device_put((parameters, moments, count))

    def call(x: Array, labels: Array) -> Array | jax.Array:
        nonlocal state
        state, loss = train(state, x, labels)
        return np.asarray(loss) if setup.on_gpu else loss.block_until_ready()

    x, labels = mlp.inputs()
    # Handed int64 labels, JAX would narrow them on every call.
    return Step(call, (x, labels.astype(np.int32)), weights=lambda: map(np.array, state[0]))


def increment(workload: Increment, setup: Setup) -> Step:
    jax.config.update("jax_platforms", setup.peer_device)
    return Step(jax.jit(lambda x: x + 1), workload.inputs())
