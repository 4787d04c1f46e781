"""The `fluid` namespace, less the names that `__init__.py` loads on their own."""

from fluid import nn as nn
from fluid import optim as optim
from fluid import random as random
from fluid.checkpoints import load_checkpoint as load_checkpoint
from fluid.checkpoints import save_checkpoint as save_checkpoint
from fluid.dialect.errors import *  # noqa: F403
from fluid.functions import *  # noqa: F403
from fluid.jitting import jit as jit
from fluid.jitting import trace as trace
from fluid.loading import load as load
from fluid.padding import pad as pad
from fluid.parameter import Parameter as Parameter
from fluid.profiling import profile as profile
from fluid.randomness import seed as seed
from fluid.runtime.device_arrays import DeviceArray as DeviceArray
from fluid.scattering import index_add as index_add
from fluid.scattering import scatter_add as scatter_add
from fluid.summation import einsum as einsum
from fluid.tensors import Tensor as Tensor
from fluid.tensors import tensor as tensor
from fluid.tracer import Program as Program
from fluid.transforms.optional import OPTIONAL_PASSES as OPTIONAL_PASSES
