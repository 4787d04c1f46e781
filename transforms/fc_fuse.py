"""fc-fuse: a matrix product, its row bias and its activation become one `fc`."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from fluid.dialect.definition import Value
from fluid.dialect.operation import FluidOp
from fluid.dialect.ops.linear import FC_ACTIVATIONS, fc, matmul, mul
from fluid.dialect.ops.scalar import aligned, elementwise_add
from fluid.transforms.function_pass import FunctionPass
from fluid.transforms.patterns import single_use, variables
from fluid.transforms.rules import Rule, apply_rules

x, w, b, n, axis, flip_x, flip_w = variables("x w b n axis flip_x flip_w")


def is_matrix(x: Value, w: Value) -> bool:
    """The weight must be a matrix, and the input at least one."""
    return w.rank == 2 and x.rank >= 2


def is_row_bias(product: Value, b: Value, axis: int) -> bool:
    """The addend must be a row bias."""
    _, lined_up = aligned([product.shape, b.shape], axis)
    return lined_up == (1,) * (product.rank - 1) + product.shape[-1:]


def is_upright(flip_x: bool, flip_w: bool) -> bool:
    """Neither factor may be transposed."""
    return not flip_x and not flip_w


def has_default_settings(op: FluidOp) -> bool:
    """The activation must have its default settings."""
    return op.settings == op.definition.defaults


def _fc(x: Value, w: Value, b: Value, n: int) -> Value:
    row = w.shape[1:]
    return fc(x, w, b if b.shape == (1, *row) else b.reshape(row), in_num_col_dims=n)


RULES = [
    # mul(x, w) + b  ->  fc(x, w, b)
    Rule(
        "fc-fuse",
        match=elementwise_add(single_use(mul(x, w, x_num_col_dims=n), "product"), b, axis=axis),
        where=[is_matrix, is_row_bias],
        replace=_fc,
    ),
    # matmul(x, w) + b  ->  fc(x, w, b)
    Rule(
        "fc-fuse",
        match=elementwise_add(
            single_use(matmul(x, w, transpose_X=flip_x, transpose_Y=flip_w), "product"),
            b,
            axis=axis,
        ),
        where=[is_matrix, is_upright, is_row_bias],
        replace=lambda x, w, b: _fc(x, w, b, x.rank - 1),
    ),
    # activation(fc(x, w, b))  ->  fc(x, w, b) {activation_type}
    *(
        Rule(
            "fc-activation",
            match=activation(single_use(fc(x, w, b, in_num_col_dims=n, activation_type=""))),
            where=[has_default_settings],
            replace=lambda x, w, b, n, op: fc(
                x, w, b, in_num_col_dims=n, activation_type=op.definition.name
            ),
        )
        for activation in FC_ACTIVATIONS.values()
    ),
]


@dataclass(frozen=True)
class FcFuse(FunctionPass):
    """Fuses a product, its row bias and a following activation into fluid.fc."""

    name = "fc-fuse"

    def run(self, function: FuncOp) -> None:
        apply_rules(function, RULES)
