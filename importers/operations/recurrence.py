"""Recurrent layers, unrolled. Each length of sequence is therefore a program of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fluid.dialect.definition import Value
from fluid.dialect.limits import unrolled
from fluid.dialect.ops.scalar import where
from fluid.dialect.ops.views import concat, narrow
from fluid.dialect.sizes import fixed


def unroll(
    cell: Callable[..., Sequence[Value]],
    inputs: Value,
    state: Sequence[Value],
    lengths: Value | None = None,
    is_reversed: bool = False,
) -> tuple[Value, Sequence[Value]]:
    """The output at each time, and the last state.

    `inputs` is [time, batch, features]. `cell(input, *state)` gives the next state, the first part
    of which is the output. Past a sample's length, its output is 0 and its state stays.
    """
    outputs, order = [], -1 if is_reversed else 1
    for time in range(unrolled(fixed(inputs.shape[0]), "steps of time"))[::order]:
        new = cell(narrow(inputs, 0, time, time + 1).reshape(inputs.shape[1:]), *state)
        output = new[0]
        if lengths:
            is_live = lengths.reshape((inputs.shape[1], 1)) > time
            new = [where(is_live, now, before) for now, before in zip(new, state, strict=True)]
            output = where(is_live, output, 0)
        state = new
        outputs.append(output.reshape((1, *output.shape)))
    return concat(*outputs[::order]) if outputs else inputs.full(0, (0, *state[0].shape)), state
