"""How much a planned kernel computes and moves in one call, for known values of the named sizes."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

from xdsl.dialects.builtin import AnyFloat
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from fluid.dialect.access import Access
from fluid.dialect.attributes import noted_dims, noted_str, value_spec
from fluid.dialect.bodies import variation
from fluid.dialect.estimates import derived_size, strip_number
from fluid.dialect.indexing import Indexing
from fluid.dialect.kernel import ContractOp, IotaOp, KernelOp, ReduceOp
from fluid.dialect.sizes import fixed, substitute


class Work(NamedTuple):
    # The loops of one run. A kernel that works in strips has a run for each.
    extents: tuple[int, ...]
    runs: int
    flops: int
    bytes: int


def source_ops(op: KernelOp) -> tuple[str, ...]:
    """The kinds of op that a kernel was fused from."""
    return tuple(dict.fromkeys(name.partition(".")[0] for name in noted_str(op, "origin").split()))


def with_derived_sizes(function: FuncOp, sizes: Mapping[str, int]) -> dict[str, int]:
    known = dict(sizes)
    for number, dim in enumerate(noted_dims(function, "fluid.derived")):
        known[str(derived_size(number))] = fixed(substitute(dim, known))
    return known


def _runs(op: KernelOp, sizes: Mapping[str, int]) -> Iterator[tuple[Indexing, int]]:
    """Each kind of run, and how many there are. Only the last strip of an axis can be shorter."""
    counts = [fixed(substitute(count, sizes)) for count in noted_dims(op, "strips")]
    for choice in itertools.product(*(((1, count - 1), (count, 1)) for count in counts)):
        at = {str(strip_number(axis)): strip for axis, (strip, _) in enumerate(choice)}
        if repeats := math.prod(alike for _, alike in choice):
            yield op.indexing.map(partial(substitute, sizes={**sizes, **at})), repeats


def _is_fallback(op: KernelOp) -> bool:
    """Such as the plain convolution behind Winograd's, it is skipped unless a flag is set."""
    return "only_if" in op.attributes


def _flops(op: KernelOp, indexing: Indexing) -> int:
    """A multiply-add counts as two, and any other float op as one, even `exp`."""
    points, kept = math.prod(map(fixed, indexing.domain)), fixed(indexing.points(indexing.kept))
    flops = 2 * points if isinstance(op, ContractOp) and not _is_fallback(op) else 0
    varies = variation(op)
    for inner in op.body.ops:
        is_arithmetic = isinstance(inner, ReduceOp) or inner.dialect_name() in ("arith", "math")
        if is_arithmetic and inner.operands and isinstance(inner.operands[0].type, AnyFloat):
            is_outer = all(varies[x].isdisjoint(indexing.reduced) for x in inner.operands)
            flops += kept if is_outer else points
    return flops


def _elements(access: Access, indexing: Indexing) -> int:
    """Overlapping windows and a gather's repeats touch no more than lies between their ends."""
    low, high = access.bounds(indexing.domain)
    dims = [dim for dim, stride in enumerate(access.strides) if stride or not access.is_linear]
    return min(fixed(indexing.points(dims)), fixed(high - low) + 1)


def _bytes(op: KernelOp, indexing: Indexing, sizes: Mapping[str, int]) -> int:
    """Each element that it reads or writes counts once, however often it is used."""
    touched: Counter[SSAValue] = Counter()
    accesses = list(zip(op.touched, indexing.accesses, strict=True))
    for value, access in accesses[op.factors * _is_fallback(op) :]:
        if not isinstance(value.owner, IotaOp):
            touched[value] += _elements(access, indexing)
    specs = ((value_spec(value), count) for value, count in touched.items())
    return sum(
        min(count, fixed(substitute(spec.elements, sizes))) * spec.dtype.itemsize
        for spec, count in specs
    )


def work_of(op: KernelOp, sizes: Mapping[str, int]) -> Work:
    """`sizes` includes the derived ones."""
    runs = list(_runs(op, sizes))
    done = [(indexing, count) for indexing, count in runs if min(map(fixed, indexing.domain)) > 0]
    return Work(
        extents=tuple(map(fixed, runs[0][0].domain)) if runs else (),
        runs=sum(count for _, count in runs),
        flops=sum(count * _flops(op, indexing) for indexing, count in done),
        bytes=sum(count * _bytes(op, indexing, sizes) for indexing, count in done),
    )
