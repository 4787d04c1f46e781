"""Many tensors as one flat buffer, and back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, chain, islice

from fluid.dialect.definition import Value, composite
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.constants import empty
from fluid.dialect.ops.views import concat, narrow
from fluid.dialect.spec import Spec


def slot_offsets(sizes: Sequence[int], align: int) -> list[int]:
    """Where each tensor starts and, last, the buffer's length."""
    if align < 1:
        raise ArgumentError(f"align must be positive, not {align}")
    return list(accumulate((size + -size % align for size in sizes), initial=0))


@composite
def coalesce_tensor(first: Value, *rest: Value, align: int = 1) -> Value:
    """Lays tensors end to end, each padded to a multiple of `align` with unspecified values."""
    tensors = (first, *rest)
    offsets = slot_offsets([x.spec.size for x in tensors], align)
    pieces = []
    for x, start, end in zip(tensors, offsets, offsets[1:], strict=False):
        pieces.append(x.reshape((x.spec.size,)))
        if padding := end - start - x.spec.size:
            pieces.append(x.make(empty, shape=(padding,), dtype=x.dtype))
    return concat(*pieces)


@composite
def split_tensor(
    flat: Value, *, ranks: tuple[int, ...], shapes: tuple[int, ...], align: int = 1
) -> list[Value]:
    """The tensors that `coalesce_tensor` laid out. `shapes` lists all their dimensions."""
    if sum(ranks) != len(shapes) or min(ranks + shapes, default=0) < 0 or not ranks:
        raise ArgumentError(f"ranks {list(ranks)} do not describe shapes {list(shapes)}")
    dims = iter(shapes)
    tensors = [tuple(islice(dims, rank)) for rank in ranks]
    *starts, length = slot_offsets([math.prod(shape) for shape in tensors], align)
    if flat.shape != (length,):
        raise ArgumentError(f"expected a vector of {length} elements, but found {flat.spec}")
    return [
        narrow(flat, 0, start, start + math.prod(shape)).reshape(shape)
        for shape, start in zip(tensors, starts, strict=True)
    ]


def split_like(flat: Value, specs: Sequence[Spec], align: int) -> tuple[Value, ...]:
    shapes = [spec.shape for spec in specs]
    return split_tensor.results(
        flat, ranks=tuple(map(len, shapes)), shapes=tuple(chain(*shapes)), align=align
    )
