"""Adding at positions that are data, under PyTorch's names. A repeated position adds up."""

from __future__ import annotations

import operator

from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops import gathering
from fluid.dialect.ops.positions import checked
from fluid.dialect.ops.windows import pad_last
from fluid.dialect.spec import axis_index, with_dim
from fluid.tensors import Tensor, TensorLike, as_indices, promote


def scatter_add(x: TensorLike, dim: int, index: TensorLike, src: TensorLike) -> Tensor:
    """`x`, plus each element of `src` at its `index` along `dim`. The index may cover less."""
    x, src = map(Tensor, promote([x, src]))
    axis, places = axis_index(operator.index(dim), x.ndim), as_indices(index)
    covered = Tensor(places).shape
    if not x.ndim == src.ndim == places.rank or any(
        n > src.shape[a] or (n > x.shape[a] and a != axis) for a, n in enumerate(covered)
    ):
        raise ArgumentError(
            f"scatter_add: the index {places.spec} must have the rank of {x.spec} and {src.spec}, "
            f"and exceed neither, except the first along axis {axis}"
        )
    places = checked(places, x.node.shape[axis], "indices", from_end=False)
    updates = src[tuple(map(slice, covered))].node
    sums = gathering.scatter_add(updates, places, axis=axis, size=x.node.shape[axis])
    uncovered = (n - m for n, m in zip(x.node.shape, sums.shape, strict=True))
    return x + Tensor(pad_last(sums, tuple(n for after in uncovered for n in (0, after))))


def index_add(x: TensorLike, dim: int, index: TensorLike, source: TensorLike) -> Tensor:
    """`x`, plus slice `i` of `source` at `index[i]` along `dim`."""
    x, source = map(Tensor, promote([x, source]))
    axis, places = axis_index(operator.index(dim), x.ndim), as_indices(index)
    if places.rank != 1 or source.node.shape != with_dim(x.node.shape, axis, places.shape[0]):
        raise ArgumentError(
            f"index_add: {source.spec} is not one slice of {x.spec} along axis {axis} for each "
            f"element of the vector {places.spec}"
        )
    places = checked(places, x.node.shape[axis], "indices", from_end=False)
    column = places.reshape(with_dim((1,) * x.ndim, axis, places.shape[0]))
    return x + Tensor(
        gathering.scatter_add(source.node, column, axis=axis, size=x.node.shape[axis])
    )
