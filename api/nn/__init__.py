"""Neural network layers, under PyTorch's names, with their functions beside them."""

from typing import TYPE_CHECKING

from fluid import hints
from fluid.nn import functional, layers
from fluid.nn.functional import *  # noqa: F403
from fluid.nn.layers import *  # noqa: F403
from fluid.nn.module import Module as Module
from fluid.nn.module import ModuleList as ModuleList
from fluid.nn.module import Sequential as Sequential
from fluid.parameter import Parameter as Parameter

if not TYPE_CHECKING:
    __all__ = ["Module", "ModuleList", "Parameter", "Sequential", "functional"]
    __all__ += functional.__all__ + layers.__all__

    def __dir__():
        return __all__

    def __getattr__(name):
        raise hints.missing("module 'fluid.nn'", name)
