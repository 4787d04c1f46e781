"""Neural network layers, under PyTorch's names, with their functions beside them."""

from typing import TYPE_CHECKING

from fluid import hints
from fluid.nn import (
    activations,
    attending,
    convolution,
    dropping,
    functional,
    layers,
    losses,
    norms,
    pooling,
    resizing,
    tokens,
)
from fluid.nn.activations import *  # noqa: F403
from fluid.nn.attending import *  # noqa: F403
from fluid.nn.convolution import *  # noqa: F403
from fluid.nn.dropping import *  # noqa: F403
from fluid.nn.layers import *  # noqa: F403
from fluid.nn.losses import *  # noqa: F403
from fluid.nn.module import Module as Module
from fluid.nn.module import ModuleList as ModuleList
from fluid.nn.module import Sequential as Sequential
from fluid.nn.norms import *  # noqa: F403
from fluid.nn.pooling import *  # noqa: F403
from fluid.nn.resizing import *  # noqa: F403
from fluid.nn.tokens import *  # noqa: F403
from fluid.parameter import Buffer as Buffer
from fluid.parameter import Parameter as Parameter

if not TYPE_CHECKING:
    __all__ = ["Buffer", "Module", "ModuleList", "Parameter", "Sequential", "functional"]
    __all__ += activations.__all__ + attending.__all__ + layers.__all__
    __all__ += losses.__all__ + norms.__all__
    __all__ += convolution.__all__ + pooling.__all__ + resizing.__all__
    __all__ += dropping.__all__ + tokens.__all__

    def __dir__():
        return __all__

    def __getattr__(name):
        raise hints.missing("module 'fluid.nn'", name)
