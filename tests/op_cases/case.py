"""What a case is, and the parts that oracles share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

import fluid
from fluid import tape
from fluid.dialect.definition import DEFINITIONS

# Odd, and longer than a vector. A column against a row of this length meets every pair of values.
LENGTH = 19
ROW, COLUMN = (LENGTH,), (LENGTH, 1)
# Stands for the element type under test, among settings.
DTYPE = object()


class Case(NamedTuple):
    """An operand is a shape, to be filled with the type under test, or else an array."""

    name: str
    kinds: str
    operands: tuple
    oracle: Callable
    settings: dict

    def __str__(self):
        shapes = [x if isinstance(x, tuple) else x.shape for x in self.operands]
        return f"{self.name}{shapes} {self.settings}"

    def __call__(self, tensors, dtype):
        settings = {k: np.dtype(dtype) if v is DTYPE else v for k, v in self.settings.items()}
        nodes = tape.apply(DEFINITIONS[self.name], [x.node for x in tensors], settings)
        return [fluid.Tensor(node) for node in nodes]


def case(name, kinds, operands, oracle, **settings):
    return Case(name, kinds, tuple(operands), oracle, settings)


def in_torch(function, **options):
    return lambda *arrays: function(*map(torch.tensor, arrays), **options).numpy()


def softmax(x, axis):
    return in_torch(torch.softmax, dim=axis)(x)


def log_softmax(x, axis):
    return in_torch(torch.log_softmax, dim=axis)(x)
