"""Neural network layers, under PyTorch's names, with their functions beside them."""

from fluid.nn.functional import *  # noqa: F403
from fluid.nn.layers import *  # noqa: F403
from fluid.nn.module import Module as Module
from fluid.nn.module import ModuleList as ModuleList
from fluid.nn.module import Sequential as Sequential
from fluid.parameter import Parameter as Parameter
