"""A map over many short rows, such as pixels less their mean colour, takes several rows a step."""

from __future__ import annotations

from fluid.dialect.access import Access
from fluid.dialect.attributes import value_spec
from fluid.dialect.kernel import NestOp
from fluid.dialect.spec import Spec
from fluid.transforms.lowering import Lowering, View

LONGEST_ROW, LEAST_ROWS, MOST_JOINED = 7, 4096, 16


def join_short_rows(op: NestOp, lowering: Lowering) -> None:
    """An operand that is the same for each row is first repeated, once for each that is joined."""
    loops = op.indexing.collapse(op.indexing.kept)
    if loops.reduced or len(loops.domain) != 2 or "strip" in op.attributes:
        return
    rows, length = loops.domain
    if not isinstance(rows, int) or not isinstance(length, int):
        return
    count = next(n for n in range(MOST_JOINED, 0, -1) if rows % n == 0)
    whole, repeated, single = (length, 1), (0, 1), (0, 0)
    if length > LONGEST_ROW or rows < LEAST_ROWS or count == 1:
        return
    if not all(a.is_linear and a.strides in (whole, repeated, single) for a in loops.accesses):
        return
    if any(write.strides != whole for write in loops.writes):
        return
    lowering.anchor = op
    for index, access in enumerate(loops.accesses):
        if access.strides == whole:
            loops = loops.with_access(index, access._replace(strides=(count * length, 1)))
        elif access.strides == repeated:
            dtype = value_spec(row := op.operands[index]).dtype
            copy = lowering.copy(View(row, access, dtype), Spec((count, length), dtype))
            op.operands[index], loops = copy.buffer, loops.with_access(index, Access(repeated))
    op.indexing = loops._replace(domain=(rows // count, count * length))
