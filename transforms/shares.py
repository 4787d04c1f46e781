"""Which part of a buffer each thread touches.

A kernel's `split = [loop, granule]` cuts one loop into units, and thread `t` of `n` takes units
`[units * t / n, units * (t + 1) / n)`. Two kernels with equal shares of a buffer can therefore pass
it on without a barrier.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from xdsl.ir import Operation, SSAValue

from fluid.dialect.access import Access, Extents
from fluid.dialect.attributes import noted_int, noted_ints, value_spec
from fluid.dialect.kernel import KernelOp
from fluid.transforms.costs import ceil_div

Split: TypeAlias = tuple[int, ...]


class Share(NamedTuple):
    """Unit `u` stays within bytes `[u * unit_bytes, (u + 1) * unit_bytes)` of the buffer."""

    unit_bytes: int
    units: int


def _access_share(access: Access, domain: Extents, split: Split, itemsize: int) -> Share | None:
    dim, granule = split
    low, high = access.bounds(tuple(1 if d == dim else n for d, n in enumerate(domain)))
    if not access.is_linear or not 0 <= low <= high < access.strides[dim]:
        return None
    return Share(access.strides[dim] * granule * itemsize, ceil_div(domain[dim], granule))


def share(op: Operation, value: SSAValue, split: Split | None = None) -> Share | None:
    """The op's share of `value`, if its accesses to it all keep to one."""
    split = noted_ints(op, "split") if split is None else split
    if not split or not isinstance(op, KernelOp):
        return None
    itemsize = value_spec(value).dtype.itemsize
    found = {
        _access_share(access, op.indexing.domain, split, itemsize)
        for touched, access in zip(op.touched, op.indexing.accesses, strict=True)
        if touched is value
    }
    return found.pop() if len(found) == 1 else None


def are_aligned(
    first: Operation, second: Operation, value: SSAValue, split: Split | None = None
) -> bool:
    mine = share(second, value, split)
    return mine is not None and mine == share(first, value)


def may_race(first: Operation, second: Operation, value: SSAValue) -> bool:
    """Whether one thread may be at `second` while another still touches `value` in `first`."""
    is_parallel = "split" in first.attributes and "split" in second.attributes
    same_phase = noted_int(first, "phase") == noted_int(second, "phase")
    return is_parallel and same_phase and not are_aligned(first, second, value)
