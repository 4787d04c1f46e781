"""Repeating a tensor, or each of its elements, as views."""

from __future__ import annotations

from fluid.dialect.definition import Value
from fluid.dialect.sizes import Dim, Shape, product
from fluid.dialect.spec import with_dim


def repeat_each(x: Value, axis: int, times: Dim) -> Value:
    """Each element along `axis`, that many times in a row."""
    column = (*x.shape[: axis + 1], 1, *x.shape[axis + 1 :])
    copies = x.reshape(column).expand(with_dim(column, axis + 1, times))
    return copies.reshape(with_dim(x.shape, axis, x.shape[axis] * times))


def tile(x: Value, counts: Shape) -> Value:
    """As NumPy's."""
    rank = max(x.rank, len(counts))
    shape, counts = ((1,) * (rank - len(dims)) + dims for dims in (x.shape, counts))
    # An axis gets a partner only if both are needed, which keeps the rank down.
    pairs = list(zip(counts, shape, strict=True))
    own = [(n,) if 1 in (count, n) else (1, n) for count, n in pairs]
    tiled = [(count * n,) if 1 in (count, n) else (count, n) for count, n in pairs]
    return x.reshape(sum(own, ())).expand(sum(tiled, ())).reshape(tuple(map(product, pairs)))
