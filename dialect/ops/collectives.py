"""Ops that the ranks of a job do together."""

from __future__ import annotations

from fluid.dialect.definition import primitive
from fluid.dialect.errors import ArgumentError
from fluid.dialect.spec import Spec, common_dtype

# MPI counts in a C int.
MAX_ELEMENTS = 2**31 - 1


@primitive
def all_reduce(x: Spec, *, label: str = "", bucket: int = -1) -> Spec:
    """The sum of `x` over the ranks, on each of them. They must all give the same `label`.

    `bucket` is its place among the program's exchanges, once `bucket-exchanges` has settled that.
    """
    common_dtype(x, kinds="fi")
    if x.size > MAX_ELEMENTS:
        raise ArgumentError(f"{x} has more than {MAX_ELEMENTS:,} elements")
    return x


# On one rank. The tape replaces this, since the dialect knows nothing of MPI.
all_reduce.meaning(lambda x, **_: x)
all_reduce.gradient(lambda index, g, y, x, label, bucket: all_reduce(g, label=f"d({label})"))


def described(spec: Spec, label: str) -> str:
    """What ranks compare before they sum, and show if they differ."""
    return f"{label or 'all_reduce'}: {spec}"
