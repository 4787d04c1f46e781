"""The `rnn` op: stacked LSTM, GRU and plain recurrent layers on a dense batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from fluid.dialect.definition import Value
from fluid.dialect.ops.activations import relu, sigmoid
from fluid.dialect.ops.linear import matmul
from fluid.dialect.ops.scalar import tanh
from fluid.importers.operations.recurrence import unroll
from fluid.importers.paddle.ops.layers import dropout
from fluid.importers.paddle.ops.shapes import concat, split, stack, unstack
from fluid.importers.paddle.table import Context, converts


# A cell takes what the input and the old output each add to its gates, and then the old state.
def _lstm(fed: Value, kept: Value, _: Value, memory: Value) -> list[Value]:
    take, keep, new, give = split(fed + kept, axis=1, num=4)
    memory = sigmoid(keep) * memory + sigmoid(take) * tanh(new)
    return [sigmoid(give) * tanh(memory), memory]


def _gru(fed: Value, kept: Value, output: Value) -> list[Value]:
    ours, theirs = split(fed, axis=1, num=3), split(kept, axis=1, num=3)
    reset, keep = (sigmoid(ours[gate] + theirs[gate]) for gate in range(2))
    new = tanh(ours[2] + reset * theirs[2])
    return [(output - new) * keep + new]


_CELLS: dict[str, Callable[..., Sequence[Value]]] = {
    "LSTM": _lstm,
    "GRU": _gru,
    "RNN_TANH": lambda fed, kept, _: [tanh(fed + kept)],
    "RNN_RELU": lambda fed, kept, _: [relu(fed + kept)],
}


def _step(mode: str, weight: Value, bias: Value, fed: Value, *state: Value) -> Sequence[Value]:
    return _CELLS[mode](fed, matmul(state[0], weight, transpose_Y=True) + bias, *state)


@converts(
    "rnn",
    results="Out _ State",
    x="Input",
    first_state="PreState",
    weights="WeightList",
    lengths="SequenceLength",
)
def _rnn(
    x: Value,
    first_state: list[Value],
    weights: list[Value],
    lengths: Value | None = None,
    *,
    context: Context,
    mode: Literal["LSTM", "GRU", "RNN_TANH", "RNN_RELU"],
    num_layers: int = 1,
    is_bidirec: bool = False,
    dropout_prob: float = 0.0,
) -> tuple[Value, list[Value]]:
    """`x` is [time, batch, features]. The weights of every layer come before all the biases."""
    directions, biases = 1 + is_bidirec, weights[len(weights) // 2 :]
    states = list(zip(*map(unstack, first_state), strict=True))
    for layer in range(num_layers):
        if layer:
            x = dropout(x, p=dropout_prob, context=context, is_test=True, mode="upscale_in_train")
        outputs = []
        for direction in range(directions):
            index = layer * directions + direction
            fed = matmul(x, weights[2 * index], transpose_Y=True) + biases[2 * index]
            step = partial(_step, mode, weights[2 * index + 1], biases[2 * index + 1])
            output, last = unroll(step, fed, states[index], lengths, is_reversed=direction == 1)
            states[index] = tuple(last)
            outputs.append(output)
        x = concat(outputs, 2)
    return x, [stack(list(parts)) for parts in zip(*states, strict=True)]
