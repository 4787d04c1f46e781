"""Normalisations, as functions and as layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from fluid import ufuncs
from fluid.dialect.definition import Definition, Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops import norms
from fluid.dialect.sizes import product
from fluid.dialect.spec import DType
from fluid.nn.layers import weight_dtype
from fluid.nn.module import Module
from fluid.parameter import Buffer, Parameter, unique_name
from fluid.tensors import Tensor, TensorLike, promote, tensor
from fluid.traced_sizes import traced

__all__ = [
    "BatchNorm1d", "BatchNorm2d", "GroupNorm", "LayerNorm", "RMSNorm", "batch_norm", "group_norm",
    "layer_norm", "rms_norm",
]  # fmt: skip


def _operands(x: TensorLike, *others: TensorLike | None) -> tuple[Value, list[Value | None]]:
    """All in the float type of the first of `others` that is given, or else in that of `x`."""
    tensors = [None if each is None else tensor(each) for each in (*others, x)]
    dtype = ufuncs.floating(next(each.dtype for each in tensors if each is not None))
    *rest, inputs = (None if each is None else each.node.astype(dtype) for each in tensors)
    assert inputs is not None
    return inputs, rest


def _normalise(
    op: Definition,
    x: TensorLike,
    weight: TensorLike | None,
    bias: TensorLike | None,
    **settings: Any,
) -> Tensor:
    inputs, (scale, shift) = _operands(x, weight, bias)
    scale = shift.full(1, shift.shape) if shift and not scale else scale
    return Tensor(op.results(inputs, *filter(None, (scale, shift)), **settings)[0])


def _as_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(np.atleast_1d(shape).tolist())


def _first_axis(name: str, x: Tensor, normalized_shape: int | Sequence[int]) -> int:
    shape = _as_shape(normalized_shape)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ArgumentError(f"{name}: expected a shape that ends in {list(shape)}, not {x.spec}")
    return x.ndim - len(shape)


def layer_norm(
    x: TensorLike,
    normalized_shape: int | Sequence[int],
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    axis = _first_axis("layer_norm", x := tensor(x), normalized_shape)
    return _normalise(norms.layer_norm, x, weight, bias, epsilon=float(eps), begin_norm_axis=axis)


def rms_norm(
    x: TensorLike,
    normalized_shape: int | Sequence[int],
    weight: TensorLike | None = None,
    eps: float | None = None,
) -> Tensor:
    """`eps` defaults to the machine epsilon of the float type."""
    axis = _first_axis("rms_norm", x := tensor(x), normalized_shape)
    if eps is None:
        (model,) = promote([x if weight is None else weight], ufuncs.floating)
        eps = np.finfo(model.dtype).eps
    return _normalise(norms.rms_norm, x, weight, None, epsilon=float(eps), begin_norm_axis=axis)


def group_norm(
    x: TensorLike,
    num_groups: int,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    return _normalise(norms.group_norm, x, weight, bias, groups=int(num_groups), epsilon=float(eps))


def batch_norm(
    x: TensorLike,
    running_mean: TensorLike | None,
    running_var: TensorLike | None,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """In training it updates the running statistics, which must then be Buffers, or None.

    As in PyTorch, `momentum` weighs the batch, and the running variance is unbiased.
    """
    x, running = tensor(x), [each for each in (running_mean, running_var) if each is not None]
    if x.ndim < 2:
        raise ArgumentError(f"batch_norm: {x.spec} has no axis of channels")
    if len(running) != 2 and (running or not training):
        raise ArgumentError("batch_norm: give both running statistics or, in training, neither")
    inputs, given = _operands(x, weight, bias, running_mean, running_var)
    channels = inputs.shape[1:2]
    pairs = zip(given, (1, 0, 0, 1), strict=True)
    scale, shift, mean, variance = (each or inputs.full(n, channels) for each, n in pairs)
    if not training:
        operands = (inputs, scale, shift, mean, variance)
        return Tensor(norms.batch_norm.results(*operands, epsilon=float(eps), is_test=True)[0])
    if traced(count := product((inputs.shape[0], *inputs.shape[2:]))) == 1:
        raise ArgumentError(
            f"batch_norm: training needs more than one value per channel, but found {x.spec}"
        )
    kept = [each for each in running if isinstance(each, Parameter) and each.shape == channels]
    if len(kept) != len(running):
        raise ArgumentError(
            f"batch_norm: training on {x.spec} updates the running statistics, "
            f"so they must be nn.Buffers shaped {list(channels)}"
        )
    # Fluid's op blends in a biased variance. With no past to blend, it gives the batch's own.
    zeros = inputs.full(0, channels)
    y, mean, variance, *_ = norms.batch_norm.results(
        inputs, scale, shift, zeros, zeros, momentum=0.0, epsilon=float(eps)
    )
    if kept and traced(count):
        samples = inputs.full(count)
        for old, new in zip(kept, (mean, variance * (samples / (samples - 1))), strict=True):
            share = tensor(momentum, old.dtype)
            old.assign(old * (1 - share) + Tensor(new) * share)
    else:
        # A rank with an empty batch must still average them with the other ranks.
        for old in kept:
            old.assign(old)
    return Tensor(y)


class _Norm(Module):
    def _add_affine(
        self, name: str, shape: tuple[int, ...], dtype: DType, weight: bool, bias: bool
    ) -> None:
        self.weight = Parameter(np.ones(shape, dtype), f"{name}.w_0") if weight else None
        self.bias = Parameter(np.zeros(shape, dtype), f"{name}.b_0") if weight and bias else None


class LayerNorm(_Norm):
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape = shape = _as_shape(normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        dtype = weight_dtype(self, dtype, *shape)
        self._add_affine(unique_name("layer_norm"), shape, dtype, elementwise_affine, bias)

    def forward(self, x: TensorLike) -> Tensor:
        return layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Norm):
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape = shape = _as_shape(normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        dtype = weight_dtype(self, dtype, *shape)
        self._add_affine(unique_name("rms_norm"), shape, dtype, elementwise_affine, bias=False)

    def forward(self, x: TensorLike) -> Tensor:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Norm):
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        dtype = weight_dtype(self, dtype, num_groups, num_channels)
        if not num_groups or num_channels % num_groups:
            raise ArgumentError(
                f"GroupNorm: {num_channels} channels do not make {num_groups} groups"
            )
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        self._add_affine(unique_name("group_norm"), (num_channels,), dtype, affine, bias)

    def forward(self, x: TensorLike) -> Tensor:
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class _BatchNorm(_Norm):
    """With a `momentum` of None, the running statistics are the mean over all batches."""

    ranks: ClassVar[tuple[int, ...]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        name, dtype = unique_name("batch_norm"), weight_dtype(self, dtype, num_features)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self._add_affine(name, (num_features,), dtype, affine, bias)

        def tracked(suffix: str, start: Any) -> Buffer | None:
            return Buffer(start, f"{name}.{suffix}") if track_running_stats else None

        self.running_mean = tracked("mean", np.zeros(num_features, dtype))
        self.running_var = tracked("variance", np.ones(num_features, dtype))
        self.num_batches_tracked = tracked("batches", np.int64(0))

    def reset_running_stats(self) -> None:
        statistics = (self.running_mean, self.running_var, self.num_batches_tracked)
        for statistic, start in zip(statistics, (0, 1, 0), strict=True):
            if statistic is not None:
                statistic.assign(start)

    def forward(self, x: TensorLike) -> Tensor:
        if (x := tensor(x)).ndim not in self.ranks or x.shape[1] != self.num_features:
            raise ArgumentError(
                f"{type(self).__name__}: expected {' or '.join(map(str, self.ranks))} axes, with "
                f"{self.num_features} channels along axis 1, but found {x.spec}"
            )
        running, batches = (self.running_mean, self.running_var), self.num_batches_tracked
        if not self.training and self.running_mean is not None:
            return batch_norm(x, *running, self.weight, self.bias, eps=self.eps)
        if batches is None or not self.track_running_stats:
            return batch_norm(x, None, None, self.weight, self.bias, training=True, eps=self.eps)
        momentum = 1 / (batches + 1) if self.momentum is None else self.momentum
        y = batch_norm(x, *running, self.weight, self.bias, True, momentum, self.eps)
        batches.assign(batches + 1)
        return y


class BatchNorm1d(_BatchNorm):
    ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    ranks = (4,)
