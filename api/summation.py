"""NumPy's `einsum`."""

from __future__ import annotations

import numpy as np

from fluid import numpy_calls, ufuncs
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops import summation
from fluid.tensors import Tensor, TensorLike, promote


def einsum(subscripts: str, *operands: TensorLike, optimize: object = None) -> Tensor:
    """The order of the products is always chosen for cost, whatever `optimize` says."""
    if not operands:
        raise ArgumentError("einsum: needs at least one operand")
    values = promote(operands)
    dtype = values[0].dtype
    numbers = (x.astype(ufuncs.numeric(dtype)) for x in values)
    return Tensor(summation.einsum(subscripts, *numbers).astype(dtype))


numpy_calls.COUNTERPARTS[np.einsum] = einsum
