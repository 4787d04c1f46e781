"""affine-fold: constant scales and biases go into the constant weights of the product beside them.

A layer is a product by constant weights, perhaps plus a constant bias. Each rule takes one step
towards that form. The arithmetic that this leaves on the weights is for `precompute`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.func import FuncOp

from fluid.dialect.definition import Value
from fluid.dialect.operation import Built, FluidOp, producer, ssa
from fluid.dialect.ops import scalar
from fluid.dialect.ops.activations import hard_swish
from fluid.dialect.ops.convolutions import conv2d, conv2d_transpose
from fluid.dialect.ops.linear import contract, fc, matmul, mul
from fluid.dialect.ops.norms import batch_norm
from fluid.dialect.ops.reductions import reduce_mean, reduce_sum, reduced_axes
from fluid.dialect.ops.scalar import aligned, elementwise_add, elementwise_mul, rsqrt
from fluid.dialect.ops.views import innermost
from fluid.dialect.sizes import Shape
from fluid.dialect.spec import with_dim
from fluid.transforms.constants import has_constants, is_constant, number
from fluid.transforms.decompose import decomposition
from fluid.transforms.function_pass import FunctionPass
from fluid.transforms.patterns import named, single_use, variables
from fluid.transforms.rules import Rule, apply_rules

x, y, w, b, c, mean, variance = variables("x y w b c mean variance")
axis, b_axis, n = variables("axis b_axis n")

_CONVOLUTIONS = (conv2d, conv2d_transpose)
# An image is likely to have more pixels than this, so its weights are the less to scale.
FEW_OUTPUTS = 96


def _maker(value: Value) -> FluidOp:
    op = ssa(value).owner
    assert isinstance(op, FluidOp)
    return op


def _operands(value: Value) -> list[Value]:
    assert isinstance(value, Built)
    return list(map(value.builder, _maker(value).operands))


def _remade(value: Value, *operands: Value) -> Value:
    """What the op that made `value` gives for other operands."""
    op = _maker(value)
    return op.definition(*operands, **op.given_settings)


def _channel_axis(y: Value) -> int:
    return 1 if producer(ssa(y)) in _CONVOLUTIONS else y.rank - 1


def _lined_up(c: Value, y: Value, axis: int) -> Value:
    return c.reshape(aligned([y.shape, c.shape], axis)[1])


def _fits(c: Value, y: Value, axis: int, channels: int) -> bool:
    """Whether `c` is a constant with one number, or with one for each channel of `y`."""
    ones: Shape = (1,) * y.rank
    allowed = ones, with_dim(ones, channels, y.shape[channels])
    return aligned([y.shape, c.shape], axis)[1] in allowed and is_constant(c)


def is_product(y: Value) -> bool:
    """The operand must be a product by constant weights, with no other use."""
    kind = producer(ssa(y))
    if kind not in (*_CONVOLUTIONS, matmul, mul) or y.dtype.kind != "f":
        return False
    weights = _operands(y)[1]
    is_whole = kind in _CONVOLUTIONS or weights.rank == 2
    return is_whole and ssa(y).has_one_use() and is_constant(weights)


def is_layer(y: Value) -> bool:
    """The operand must be a product by constant weights, or one plus a bias, with no other use."""
    if producer(ssa(y)) is not elementwise_add or not ssa(y).has_one_use():
        return is_product(y)
    first, second = _operands(y)
    return any(is_product(p) and is_constant(q) for p, q in ((first, second), (second, first)))


def is_per_channel(y: Value, c: Value, axis: int) -> bool:
    """The other operand must be a finite constant, with one number or one for each channel."""
    return _fits(c, y, axis, _channel_axis(y))


def has_bias(y: Value, b: Value, b_axis: int) -> bool:
    """The bias must be a finite constant, with one number or one for each channel."""
    return is_per_channel(y, b, b_axis)


def _times(w: Value, factors: Value, groups: int, axis: int) -> Value:
    """Scales a filter whose first axis runs through the groups, along its first or second axis."""
    if factors.spec.elements == 1:
        return w * factors.reshape(())
    if axis == 0:
        return w * factors.reshape(with_dim((1,) * w.rank, 0, w.shape[0]))
    grouped = w.reshape((groups, w.shape[0] // groups, *w.shape[1:]))
    spread = factors.reshape((groups, 1, w.shape[1], *(1,) * (w.rank - 2)))
    return (grouped * spread).reshape(w.shape)


def _scaled_outputs(y: Value, c: Value) -> Value:
    (x, w), op = _operands(y), _maker(y)
    outputs_first = op.definition is conv2d or op.settings.get("transpose_Y")
    return _remade(y, x, _times(w, c, op.settings.get("groups", 1), 0 if outputs_first else 1))


def is_inference(op: FluidOp) -> bool:
    """It must use its running statistics, which like its scale and bias must be constant."""
    is_fixed = op.settings["is_test"] or op.settings["use_global_stats"]
    return is_fixed and op.settings["epsilon"] > 0 and all(map(is_constant, op.operands[1:]))


def _batch_norm(y: Value, c: Value, b: Value, mean: Value, variance: Value, op: FluidOp) -> Any:
    channels = 1 if op.settings["data_layout"] == "NCHW" else y.rank - 1
    shape = with_dim((1,) * y.rank, channels, y.shape[channels])
    inverse = rsqrt(variance + op.settings["epsilon"])
    centred = y + (-mean).reshape(shape)
    normalised = centred * (inverse * c).reshape(shape) + b.reshape(shape)
    return normalised, mean, variance, mean, inverse


def has_reciprocal(y: Value, c: Value, result: Value) -> bool:
    """The divisor must be one number, far from zero and from infinity."""
    return result.spec == y.spec and y.dtype.kind == "f" and 1e-30 < abs(number(c)) < 1e30


def has_constant_weights(w: Value) -> bool:
    """The weights must be constant."""
    return is_constant(w)


def is_unpadded(op: FluidOp) -> bool:
    """The convolution must have no padding, which would lack the bias."""
    return not any(op.settings["paddings"])


def is_rounded(x: Value) -> bool:
    """The input must come from a product. A bias may cancel most of one that is exact."""
    while (kind := producer(ssa(x))) and kind.is_elementwise:
        x = _operands(x)[0]
    return kind in (*_CONVOLUTIONS, matmul, mul)


def scales_inputs(x: Value, c: Value, axis: int) -> bool:
    """The scale must be a finite constant, with one number or one for each channel."""
    return x.rank == 4 and _fits(c, x, axis, 1)


def shifts_inputs(x: Value, b: Value, b_axis: int) -> bool:
    """The bias must be a finite constant, with one number or one for each channel."""
    return scales_inputs(x, b, b_axis)


def _scaled_inputs(x: Value, w: Value, c: Value, op: FluidOp, result: Value) -> Value:
    return _remade(result, x, _times(w, c, op.settings["groups"], 1))


def _shifted_inputs(x: Value, w: Value, c: Value, b: Value, op: FluidOp, result: Value) -> Value:
    bias = reduce_sum(_times(w, b, op.settings["groups"], 1), dim=(1, 2, 3))
    return _scaled_inputs(x, w, c, op, result) + bias.reshape((1, w.shape[0], 1, 1))


def is_number(x: Value, c: Value, scaled: Value) -> bool:
    """The scale must be one finite number, and its operand must not be constant."""
    is_plain = scaled.shape == x.shape and x.dtype.kind == "f"
    return is_plain and math.isfinite(number(c)) and not is_constant(x)


def has_constant_scale(b: Value) -> bool:
    """The outer scale must be constant."""
    return is_constant(b)


def is_pointwise(y: Value) -> bool:
    """The convolution must keep each pixel to itself, and have no fewer outputs than inputs."""
    (x, w), settings = _operands(y), _maker(y).settings
    is_plain = not any(settings["paddings"]) and settings["strides"] == (1, 1) == w.shape[2:]
    return is_plain and x.shape[1] <= w.shape[0]


def is_over_pixels(op: FluidOp) -> bool:
    """The mean must be over the height and the width."""
    return sorted(reduced_axes(4, **op.settings)) == [2, 3]


def gates_channels(x: Value, c: Value, axis: int) -> bool:
    """The scale must have one number for each channel of each image."""
    return x.rank == 4 and axis in (-1, 0) and c.shape == (*x.shape[:2], 1, 1) != x.shape


def is_narrowing(w: Value, op: FluidOp) -> bool:
    """The convolution must keep each pixel to itself, and have few outputs."""
    is_plain = not any(op.settings["paddings"]) and op.settings["strides"] == (1, 1) == w.shape[2:]
    return is_plain and op.settings["groups"] == 1 and w.spec.fixed_shape[0] <= FEW_OUTPUTS


def _gated_weights(x: Value, c: Value, w: Value) -> Value:
    (batch, channels, *size), outputs = x.shape, w.shape[0]
    filters = innermost(w.reshape((1, outputs, channels, 1, 1)), axis=1)
    gated = filters * c.reshape((batch, 1, channels, 1, 1))
    image = innermost(x, axis=1).reshape((batch, 1, channels, *size))
    return contract(image, gated, dim=(2,), interleave=True)


_biased = single_use(elementwise_add(y, b, axis=b_axis))
_scaled = single_use(elementwise_mul(x, c, axis=axis), "scaled")

RULES = [
    # Other spellings of a scale or a bias. fc-fuse puts an fc together again.
    Rule(
        "open-fc",
        match=fc(x, w, b, in_num_col_dims=n, activation_type=""),
        where=[has_constant_weights],
        replace=lambda x, w, b, n: mul(x, w, x_num_col_dims=n) + b,
    ),
    Rule(
        "open-batch-norm",
        match=batch_norm(y, c, b, mean, variance),
        where=[is_inference, is_layer],
        replace=_batch_norm,
    ),
    Rule("open-scale", scalar.scale(y), decomposition, [is_layer]),
    # It ends in a division, which the next layer can take.
    Rule("open-hard-swish", hard_swish(y), decomposition, [is_layer]),
    Rule(
        "subtract-as-add",
        match=scalar.elementwise_sub(y, c, axis=axis),
        where=[is_layer],
        replace=lambda y, c, axis: elementwise_add(y, -c, axis=axis) if is_constant(c) else None,
    ),
    Rule("divide-as-multiply", y / c, lambda y, c: y * (1 / number(c)), [has_reciprocal]),
    # (x * c) * b  ->  x * (c * b)
    Rule(
        "join-scales",
        match=_scaled * b,
        where=[is_number, has_constant_scale],
        replace=lambda x, c, b: x * (b * number(c)),
    ),
    # (y + b) + c  ->  y + (b + c)
    Rule(
        "join-biases",
        match=elementwise_add(_biased, c, axis=axis),
        where=[is_product, has_bias, is_per_channel],
        replace=lambda y, b, b_axis, c, axis: y + (_lined_up(b, y, b_axis) + _lined_up(c, y, axis)),
    ),
    # (x @ w + b) * c  ->  x @ (w * c) + b * c
    Rule(
        "scale-outputs",
        match=elementwise_mul(_biased, c, axis=axis),
        where=[is_product, has_bias, is_per_channel],
        replace=lambda y, b, b_axis, c, axis: (
            _scaled_outputs(y, c) + _lined_up(b, y, b_axis) * _lined_up(c, y, axis)
        ),
    ),
    Rule(
        "scale-outputs",
        match=elementwise_mul(y, c, axis=axis),
        where=[is_product, is_per_channel],
        replace=_scaled_outputs,
    ),
    # conv2d(x * c + b, w)  ->  conv2d(x, w * c) + sum(w * b)
    Rule(
        "scale-inputs",
        match=conv2d(single_use(elementwise_add(_scaled, b, axis=b_axis)), w),
        where=[has_constant_weights, scales_inputs, shifts_inputs, is_unpadded, is_rounded],
        replace=_shifted_inputs,
    ),
    Rule("scale-inputs", conv2d(_scaled, w), _scaled_inputs, [has_constant_weights, scales_inputs]),
    # (x * c) @ y  ->  (x @ y) * c, as in attention, where x is a slice and so offers no epilogue
    Rule(
        "scale-product",
        match=matmul(_scaled, y),
        where=[is_number],
        replace=lambda x, y, c, result: _remade(result, x, y) * number(c),
    ),
    Rule(
        "scale-product",
        match=matmul(y, _scaled),
        where=[is_number],
        replace=lambda x, y, c, result: _remade(result, y, x) * number(c),
    ),
    # mean(conv2d(x, w))  ->  conv2d(mean(x), w), so that squeeze-excite can be an epilogue
    Rule(
        "pool-first",
        match=reduce_mean(named(conv2d(x, w), "y")),
        where=[is_pointwise, is_over_pixels, has_constant_weights],
        replace=lambda x, w, y, result: _remade(
            y, reduce_mean(x, dim=(2, 3), keep_dim=True), w
        ).reshape(result.shape),
    ),
]

# conv2d(x * c, w)  ->  conv2d(x, w * c) for each image, as after squeeze-excite. It comes last,
# since nothing folds into such weights.
GATE = Rule(
    "gate-weights",
    match=conv2d(_scaled, w),
    where=[has_constant_weights, gates_channels, is_narrowing],
    replace=_gated_weights,
)


@dataclass(frozen=True)
class AffineFold(FunctionPass):
    """Folds batch norms, scales and biases into constant weights."""

    name = "affine-fold"

    def run(self, function: FuncOp) -> None:
        if has_constants(function):
            apply_rules(function, RULES)
            apply_rules(function, [GATE])
