"""Which part of a buffer each thread touches.

A kernel's `split = [loop, granule]` cuts one loop into units. On a CPU, thread `t` of `n` takes
units `[units * t / n, units * (t + 1) / n)`. On a GPU each block of a team takes one, and a split
may cut any number of loops. Two kernels with equal shares of a buffer can pass it on without
waiting for other threads or blocks.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from xdsl.ir import Operation, SSAValue

from fluid.dialect.access import Access
from fluid.dialect.attributes import noted_dim, noted_int, noted_ints, value_spec
from fluid.dialect.kernel import CheckOp, ContractOp, KernelOp
from fluid.dialect.sizes import Dim, Shape, Size, ceil_div, highest, quotient, surely

Split: TypeAlias = tuple[int, ...]
# An earlier op, and the buffer through which it matters. Without one, all of it must be done.
Dependence: TypeAlias = tuple[Operation, SSAValue | None]


class Share(NamedTuple):
    """Unit `u` stays within bytes `[u * unit_bytes, (u + 1) * unit_bytes)` of the buffer."""

    unit_bytes: Dim
    units: Dim
    team: Dim = 0


def _access_share(access: Access, domain: Shape, split: Split, itemsize: int) -> Share | None:
    dim, granule = split
    low, high = access.bounds(tuple(1 if d == dim else n for d, n in enumerate(domain)))
    if not access.is_linear or not (surely(low) and surely(access.strides[dim] - 1 - high)):
        return None
    return Share(access.strides[dim] * granule * itemsize, ceil_div(domain[dim], granule))


def units(op: Operation, split: Split) -> Dim:
    return op.indexing.units(split) if isinstance(op, KernelOp) else 1


def share(op: Operation, value: SSAValue, split: Split | None = None) -> Share | None:
    """The op's share of `value`, if its accesses to it all keep to one."""
    is_split = split is not None or "split" in op.attributes
    if not is_split or not isinstance(op, KernelOp | CheckOp):
        return None
    if "library" in op.attributes or "strip" in op.attributes:
        return None
    split, team = noted_ints(op, "split") if split is None else split, noted_dim(op, "team")
    if not isinstance(op, KernelOp) or units(op, split) == 1:
        return Share(0, 1, team)
    itemsize = value_spec(value).dtype.itemsize
    found = {
        _access_share(access, op.indexing.domain, split, itemsize) if len(split) == 2 else None
        for touched, access in op.accesses
        if touched is value
    }
    only = found.pop() if len(found) == 1 else None
    return only and only._replace(team=team)


def least_granule(op: KernelOp, dim: int) -> int:
    """What a unit of loop `dim` must be a multiple of, for tiles and vectors to stay whole."""
    along, lanes = noted_ints(op, "lanes")
    if isinstance(op, ContractOp):
        height, width = noted_ints(op, "tile")
        return {along - 1: height, along: width}.get(dim, 1)
    return lanes if dim == along or (dim == along - 1 and "squares" in op.attributes) else 1


def adopted_splits(op: KernelOp, dependences: Sequence[Dependence]) -> Iterator[Split]:
    """The splits under which the kernel would have an earlier one's share of a buffer."""
    for earlier, value in dependences:
        if value is None or (theirs := share(earlier, value)) is None or theirs.units == 1:
            continue
        for dim in op.indexing.kept:
            mine = share(op, value, (dim, 1))
            if mine is None or mine.units == 1:
                continue
            granule = quotient(theirs.unit_bytes, mine.unit_bytes)
            if not isinstance(granule, int) or granule % least_granule(op, dim):
                continue
            if 0 < granule < highest(op.indexing.domain[dim]):
                yield dim, granule


def are_aligned(
    first: Operation, second: Operation, value: SSAValue, split: Split | None = None
) -> bool:
    mine = share(second, value, split)
    return mine is not None and mine == share(first, value)


def alternates(op: Operation, index: int) -> bool:
    """Whether two threads may take turns along an operand. A vector then loads the other's too."""
    split = noted_ints(op, "split")
    if not isinstance(op, KernelOp) or len(split) != 2 or "team" in op.attributes:
        return False
    strides, along = op.indexing.reads[index].strides, noted_ints(op, "lanes")[0]
    may_skip_one = strides[along] == 2 or isinstance(strides[along], Size)
    return may_skip_one and strides[split[0]] in (1, -1)


def may_race(first: Operation, second: Operation, value: SSAValue) -> bool:
    """Whether one thread may be at `second` while another still touches `value` in `first`."""
    is_parallel = "split" in first.attributes and "split" in second.attributes
    same_phase = noted_int(first, "phase") == noted_int(second, "phase")
    return is_parallel and same_phase and not are_aligned(first, second, value)
