"""Everything in the `fluid` namespace."""

from fluid import nn as nn
from fluid import optim as optim
from fluid.compiling import compile as compile
from fluid.dialect.errors import *  # noqa: F403
from fluid.functions import *  # noqa: F403
from fluid.jitting import jit as jit
from fluid.jitting import trace as trace
from fluid.parameter import Parameter as Parameter
from fluid.randomness import seed as seed
from fluid.runtime.dlpack import DeviceArray as DeviceArray
from fluid.tensors import Tensor as Tensor
from fluid.tensors import tensor as tensor
from fluid.tracer import Program as Program
from fluid.transforms.optional import OPTIONAL_PASSES as OPTIONAL_PASSES
