"""The functions of `fluid.nn`, where PyTorch's users look for them."""

from fluid.nn.activations import *  # noqa: F403
from fluid.nn.attending import *  # noqa: F403
from fluid.nn.convolution import *  # noqa: F403
from fluid.nn.dropping import *  # noqa: F403
from fluid.nn.layers import *  # noqa: F403
from fluid.nn.losses import *  # noqa: F403
from fluid.nn.norms import *  # noqa: F403
from fluid.nn.pooling import *  # noqa: F403
from fluid.nn.resizing import *  # noqa: F403
from fluid.nn.tokens import *  # noqa: F403

__all__ = [name for name in dir() if name[0].islower()]
