"""What a case is, and the parts that oracles share."""

from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

import numpy as np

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

    @property
    def shapes(self):
        return [x if isinstance(x, tuple) else x.shape for x in self.operands]

    def __str__(self):
        return f"{self.name}{self.shapes} {self.settings}"

    def __call__(self, tensors, dtype):
        settings = {k: np.dtype(dtype) if v is DTYPE else v for k, v in self.settings.items()}
        nodes = tape.apply(DEFINITIONS[self.name], [x.node for x in tensors], settings)
        return [fluid.Tensor(node) for node in nodes]


def case(name, kinds, operands, oracle, **settings):
    return Case(name, kinds, tuple(operands), oracle, settings)


def in_torch(name, **options):
    """The function of this name in `torch.nn.functional`, or else in `torch`."""

    def oracle(*arrays):
        # Random programs use the cases without their oracles, under sanitizers too.
        import torch

        function = getattr(torch.nn.functional, name, None) or attrgetter(name)(torch)
        return function(*map(torch.tensor, arrays), **options).numpy()

    return oracle


def softmax(x, axis):
    return in_torch("softmax", dim=axis)(x)


def log_softmax(x, axis):
    return in_torch("log_softmax", dim=axis)(x)
