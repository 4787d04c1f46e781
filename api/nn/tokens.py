"""Vectors for whole numbers: embeddings and one-hot codes."""

from __future__ import annotations

import operator
from typing import Any

from fluid import functions
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.constants import iota
from fluid.dialect.ops.positions import checked, take_unchecked
from fluid.dialect.spec import I64
from fluid.nn.images import per_axis
from fluid.nn.layers import weight_dtype
from fluid.nn.module import Module
from fluid.parameter import Parameter, unique_name
from fluid.randomness import generator
from fluid.recorder import RECORDER
from fluid.tensors import Tensor, TensorLike, as_indices, tensor

__all__ = ["Embedding", "embedding", "one_hot"]


def _padding_row(padding_idx: int, rows: int) -> int:
    if not -rows <= operator.index(padding_idx) < rows:
        raise ArgumentError(f"embedding: padding_idx {padding_idx} is not among {rows} rows")
    return int(padding_idx) % rows


def embedding(tokens: TensorLike, weight: TensorLike, padding_idx: int | None = None) -> Tensor:
    """The weight's row for each token. The row `padding_idx` gets no gradient."""
    if (weight := tensor(weight)).ndim != 2:
        raise ArgumentError(f"embedding: the weight must be a matrix, not {weight.spec}")
    rows = checked(as_indices(tokens), len(weight), "tokens", from_end=False)
    vectors = Tensor(take_unchecked(weight.node, rows, 0))
    if padding_idx is None:
        return vectors
    is_padding = Tensor(rows)[..., None] == _padding_row(padding_idx, len(weight))
    return functions.where(is_padding, vectors.detach(), vectors)


def one_hot(labels: TensorLike, num_classes: int = -1) -> Tensor:
    """int64, with the classes along a new last axis. -1 takes their number from the labels."""
    given = Tensor(as_indices(labels))
    if num_classes == -1:
        if RECORDER.get() or not given.size:
            raise ArgumentError("one_hot: give num_classes, as there are no values to take it from")
        num_classes = max(int(given.max()), 0) + 1
    (classes,) = per_axis("one_hot: num_classes", num_classes, 1, least=0)
    places = checked(given.node, classes, "labels", from_end=False)
    numbers = Tensor(places.make(iota, size=classes, dtype=places.dtype))
    return (Tensor(places)[..., None] == numbers).astype(I64)


class Embedding(Module):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: Any = None,
    ) -> None:
        (rows,) = per_axis("Embedding: num_embeddings", num_embeddings, 1, least=0)
        (columns,) = per_axis("Embedding: embedding_dim", embedding_dim, 1, least=0)
        dtype = weight_dtype(self, dtype)
        self.num_embeddings, self.embedding_dim = rows, columns
        self.padding_idx = None if padding_idx is None else _padding_row(padding_idx, rows)
        values = generator().standard_normal((rows, columns)).astype(dtype)
        if self.padding_idx is not None:
            values[self.padding_idx] = 0
        self.weight = Parameter(values, f"{unique_name('embedding')}.w_0")

    def forward(self, tokens: TensorLike) -> Tensor:
        return embedding(tokens, self.weight, self.padding_idx)
