"""recover: the small ops that exporters write for one larger op become that op again.

In pieces, a layer norm and a GELU divide each element, and a GELU cannot join an `fc`. Others, such
as attention and hard swish, lower to the same kernels in either form.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp

from fluid.dialect.definition import Value
from fluid.dialect.operation import ssa
from fluid.dialect.ops.activations import gelu
from fluid.dialect.ops.norms import layer_norm
from fluid.dialect.ops.reductions import reduce_mean, reduced_axes
from fluid.dialect.ops.scalar import erf, sqrt
from fluid.dialect.ops.views import expand, reshape
from fluid.dialect.sizes import Dim, quotient
from fluid.dialect.spec import MAX_RANK
from fluid.transforms.constants import number
from fluid.transforms.function_pass import FunctionPass
from fluid.transforms.patterns import named, single_use, variables
from fluid.transforms.rules import Rule, apply_rules

x, c, centred = variables("x c centred")


def keeps_shape(x: Value, result: Value) -> bool:
    """No constant may widen the result."""
    return result.shape == x.shape


def is_root_two(c: Value) -> bool:
    """The divisor must be the square root of 2."""
    return math.isclose(number(c), math.sqrt(2), rel_tol=np.finfo(c.dtype).eps)


def is_epsilon(c: Value) -> bool:
    """The variance must have one number added to it."""
    return math.isfinite(number(c))


def are_over_rows(x: Value, mean: Value, variance: Value) -> bool:
    """Both means must be over the last axis alone, and keep it."""
    means: list[Any] = [ssa(mean).owner, ssa(variance).owner]
    return all(
        op.settings["keep_dim"] and list(reduced_axes(x.rank, **op.settings)) == [x.rank - 1]
        for op in means
    )


def _expand_once(x: Value, inner: Value, merged: Value, result: Value) -> Value | None:
    """Each axis of `merged` must be a run of `inner`'s, or else a new one."""
    if x.rank != inner.rank or merged.rank != result.rank or inner.spec.elements in (0, 1):
        return None
    axes = ((own, wide) for own, wide in zip(x.shape, inner.shape, strict=True) if wide != 1)
    pairs: list[tuple[Dim, Dim]] = []
    for length, wanted in zip(merged.shape, result.shape, strict=True):
        pairs += [(1, wanted)] * (length == 1)
        while length != 1:
            pairs.append(pair := next(axes))
            if (left := quotient(length, pair[1])) is None:
                return None
            length = left
    narrow, wide = zip(*pairs, strict=True)
    return x.reshape(narrow).expand(wide).reshape(result.shape) if len(wide) <= MAX_RANK else None


_centred = named(x - named(reduce_mean(x), "mean"), "centred")
_deviation = sqrt(single_use(reduce_mean(centred * centred), "variance") + c)
_twice_cdf = single_use(erf(x / c) + 1)

RULES = [
    Rule(
        "recover-layer-norm",
        match=_centred / single_use(_deviation),
        where=[keeps_shape, is_epsilon, are_over_rows],
        replace=lambda x, c: layer_norm.results(x, epsilon=number(c), begin_norm_axis=x.rank - 1)[
            0
        ],
    ),
    *(
        Rule("recover-gelu", spelling, lambda x: gelu(x), [keeps_shape, is_root_two])
        for spelling in (x * _twice_cdf * 0.5, x * 0.5 * _twice_cdf, x * (_twice_cdf * 0.5))
    ),
    # An image that is enlarged one axis at a time would be copied once for each.
    Rule(
        "recover-upsampling",
        match=expand(single_use(reshape(single_use(expand(x), "inner")), "merged")),
        replace=_expand_once,
    ),
]


@dataclass(frozen=True)
class Recover(FunctionPass):
    """Recognises layer norms, GELUs and upsampling that are written out in small ops."""

    name = "recover"

    def run(self, function: FuncOp) -> None:
        apply_rules(function, RULES)
