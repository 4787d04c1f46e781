"""Dropout."""

from __future__ import annotations

from fluid import functions, random, ufuncs
from fluid.dialect.errors import ArgumentError
from fluid.dialect.spec import BOOL, F32
from fluid.nn.module import Module
from fluid.tensors import Tensor, TensorLike, promote, tensor

__all__ = ["Dropout", "Dropout2d", "dropout", "dropout2d"]


def _check(p: float | Tensor) -> None:
    if not isinstance(p, Tensor) and not 0 <= p <= 1:
        raise ArgumentError(f"dropout: the probability {p} is not between 0 and 1")


def _drop(x: TensorLike, p: float | Tensor, training: bool, shared_axes: int) -> Tensor:
    _check(p)
    x = Tensor(promote([x], ufuncs.floating)[0])
    if not training or (not isinstance(p, Tensor) and p == 0):
        return x
    shape = x.shape[: x.ndim - shared_axes] + (1,) * shared_axes
    is_dropped = random.bernoulli(tensor(p, F32), shape, BOOL)
    # An infinite scale would make the gradient NaN, even though nothing is kept.
    kept = 1 - tensor(p, x.dtype)
    return functions.where(is_dropped, 0, x * (1 / functions.where(kept > 0, kept, 1)))


def dropout(
    x: TensorLike, p: float | Tensor = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Zeroes each element with probability `p`, and scales the rest to keep the mean."""
    return _drop(x, p, training, shared_axes=0)


def dropout2d(
    x: TensorLike, p: float | Tensor = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Dropout of whole channels."""
    if (x := tensor(x)).ndim != 4:
        raise ArgumentError(f"dropout2d: expected [batch, channels, height, width], not {x.spec}")
    return _drop(x, p, training, shared_axes=2)


class _Dropout(Module):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        """PyTorch's `inplace` changes nothing: the compiler decides that."""
        _check(p)
        self.p = p


class Dropout(_Dropout):
    def forward(self, x: TensorLike) -> Tensor:
        return dropout(x, self.p, self.training)


class Dropout2d(_Dropout):
    def forward(self, x: TensorLike) -> Tensor:
        return dropout2d(x, self.p, self.training)
