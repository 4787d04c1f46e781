"""bf16: on a CPU that is marked for it, products with a matrix or a filter take bf16 factors.

Sums, weights and everything between the products stay f32. Two bf16 numbers travel as the bits of
one f32, so a product of `pairs` is a product of half the depth, and needs no layout of its own.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from fluid.dialect.definition import Value
from fluid.dialect.operation import FluidOp
from fluid.dialect.ops.convolutions import conv2d, correlate, grouped_windows
from fluid.dialect.ops.linear import matmul
from fluid.dialect.ops.pairs import pack_bf16
from fluid.dialect.ops.views import narrow
from fluid.dialect.ops.windows import pad_last
from fluid.dialect.sizes import ceil_div
from fluid.dialect.spec import F32
from fluid.transforms.decompose import Decompose
from fluid.transforms.function_pass import FunctionPass, Machine
from fluid.transforms.patterns import variables
from fluid.transforms.rules import Rule, apply_rules

# With fewer columns or channels, rounding the factors takes longer than it saves.
ENOUGH = 16

x, w = variables("x w")


def _in_pairs(x: Value, axis: int) -> Value:
    """Pairs each element with the one half the axis further on, so that no lanes are shuffled."""
    length = x.shape[axis]
    half = ceil_div(length, 2)
    paddings = (0, 2 * half - length, *(0, 0) * (x.rank - axis - 1))
    second = pad_last(narrow(x, axis, half, length), paddings)
    return pack_bf16(narrow(x, axis, 0, half), second)


def _convolution(x: Value, w: Value, op: FluidOp) -> Value | None:
    if x.dtype != F32 or op.settings["groups"] != 1 or min(w.spec.fixed_shape[:2]) < ENOUGH:
        return None
    x, w = _in_pairs(x, 1), _in_pairs(w, 1)
    return correlate(grouped_windows(x, w, **op.settings), w, pairs=True)


def _product(x: Value, w: Value, op: FluidOp) -> Value | None:
    flips = op.settings["transpose_X"], op.settings["transpose_Y"]
    if x.dtype != F32 or x.rank < 2 or w.rank != 2 or op.settings["pairs"]:
        return None
    if not isinstance(columns := w.shape[not flips[1]], int) or columns < ENOUGH:
        return None
    factors = _in_pairs(x, x.rank - 1 - flips[0]), _in_pairs(w, +flips[1])
    return matmul(*factors, **{**op.given_settings, "pairs": True})


@dataclass(frozen=True)
class Bf16(FunctionPass):
    """Rounds the factors of large products to bf16, for a CPU with such a dot instruction."""

    name = "bf16"

    def run(self, function: FuncOp) -> None:
        if (cpu := Machine.of(function).cpu) and cpu.uses_bf16:
            apply_rules(function, [Rule(self.name, conv2d(x, w), _convolution)])
            Decompose().run(function)
            apply_rules(function, [Rule(self.name, matmul(x, w), _product)])
