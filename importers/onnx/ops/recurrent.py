"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from fluid.dialect.definition import Value
from fluid.dialect.ops.activations import relu, sigmoid
from fluid.dialect.ops.linear import matmul
from fluid.dialect.ops.positions import checked
from fluid.dialect.ops.scalar import clamp, tanh
from fluid.dialect.ops.views import concat, narrow, pieces, transpose
from fluid.dialect.sizes import fixed
from fluid.importers.onnx.table import converts
from fluid.importers.operations.recurrence import unroll

_ACTIVATIONS = {"sigmoid": sigmoid, "tanh": tanh, "relu": relu}


def _parts(x: Value, count: int) -> list[Value]:
    return pieces(x, -1, [fixed(x.shape[-1]) // count] * count)


def _entry(x: Value, index: int) -> Value:
    return narrow(x, 0, index, index + 1).reshape(x.shape[1:])


@dataclass(frozen=True)
class _Cell:
    """One direction's recurrent weights. Each method takes the projected input and the state."""

    weights: Value
    bias: Value
    peepholes: Value | None
    activations: Sequence[Callable[[Value], Value]]
    clip: float | None
    resets_last: bool

    def _gate(self, activation: int, x: Value) -> Value:
        return self.activations[activation](clamp(x, -self.clip, self.clip) if self.clip else x)

    def _fed_back(self, hidden: Value, start: int = 0, end: int | None = None) -> Value:
        """The hidden state's share of the gates from `start` to `end`."""
        size = hidden.shape[-1]
        rows = start * size, self.weights.shape[0] if end is None else end * size
        product = matmul(hidden, narrow(self.weights, 0, *rows), transpose_Y=True)
        return product + narrow(self.bias, 0, *rows)

    def plain(self, x: Value, hidden: Value) -> list[Value]:
        return [self._gate(0, x + self._fed_back(hidden))]

    def gru(self, x: Value, hidden: Value) -> list[Value]:
        *inputs, fresh = _parts(x, 3)
        pairs = zip(inputs, _parts(self._fed_back(hidden, 0, 2), 2), strict=True)
        update, reset = (self._gate(0, own + old) for own, old in pairs)
        if self.resets_last:
            past = reset * self._fed_back(hidden, 2)
        else:
            past = self._fed_back(reset * hidden, 2)
        return [(1 - update) * self._gate(1, fresh + past) + update * hidden]

    def lstm(self, x: Value, hidden: Value, memory: Value) -> list[Value]:
        admit, emit, keep, fresh = _parts(x + self._fed_back(hidden), 4)
        peeps = _parts(self.peepholes, 3) if self.peepholes else []
        if peeps:
            admit, keep = admit + peeps[0] * memory, keep + peeps[2] * memory
        memory = self._gate(0, keep) * memory + self._gate(0, admit) * self._gate(1, fresh)
        emit = emit + peeps[1] * memory if peeps else emit
        return [self._gate(0, emit) * self.activations[2](memory), memory]


def _other_activations(attributes: Mapping[str, Any]) -> str | None:
    others = [
        name for name in attributes.get("activations", ()) if name.lower() not in _ACTIVATIONS
    ]
    return f"the activation {others[0]}" if others else None


def _add_layer(name: str, step: Callable[..., list[Value]], usual: tuple[str, ...]) -> None:
    states = 2 if name == "LSTM" else 1

    @converts(name, outputs=1 + states, guard=_other_activations)
    def layer(
        x: Value,
        w: Value,
        r: Value,
        b: Value | None = None,
        lengths: Value | None = None,
        hidden: Value | None = None,
        memory: Value | None = None,
        peepholes: Value | None = None,
        *,
        direction: Literal["forward", "reverse", "bidirectional"],
        activations: tuple[str, ...] = (),
        hidden_size: int = 0,
        clip: float | None = None,
        layout: Literal[0, 1] = 0,
        linear_before_reset: int = 0,
    ) -> list[Value]:
        """They are unrolled, so each length of sequence is a program of its own."""

        def swapped(tensor: Value) -> Value:
            return transpose(tensor, axis=(1, 0, 2)) if layout else tensor

        x, ways = swapped(x), 2 if direction == "bidirectional" else 1
        shape = (ways, x.shape[1], hidden_size or r.shape[-1])
        initial = [swapped(s) if s else x.full(0, shape) for s in (hidden, memory)[:states]]
        functions = [_ACTIVATIONS[each.lower()] for each in activations or usual * ways]
        lengths = lengths and checked(lengths, x.shape[0] + 1, "lengths", from_end=False)
        results = []
        for way in range(ways):
            own_bias, bias = _parts(_entry(b, way) if b else x.full(0, (2 * w.shape[1],)), 2)
            cell = _Cell(
                _entry(r, way),
                bias,
                peepholes and _entry(peepholes, way),
                functions[way * len(usual) :],
                clip,
                bool(linear_before_reset),
            )
            inputs = matmul(x, _entry(w, way), transpose_Y=True) + own_bias
            start = [_entry(state, way) for state in initial]
            is_reversed = way == 1 or direction == "reverse"
            y, last = unroll(partial(step, cell), inputs, start, lengths, is_reversed)
            results.append([each.reshape((1, *each.shape)) for each in (y, *last)])
        y, *last = (concat(*each) for each in zip(*results, strict=True))
        return [transpose(y, axis=(2, 1, 0, 3) if layout else (1, 0, 2, 3)), *map(swapped, last)]


_add_layer("RNN", _Cell.plain, ("Tanh",))
_add_layer("GRU", _Cell.gru, ("Sigmoid", "Tanh"))
_add_layer("LSTM", _Cell.lstm, ("Sigmoid", "Tanh", "Tanh"))
