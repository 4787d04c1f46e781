"""Where DLPack says that an array is. This needs nothing of CUDA."""

from typing import Any

import numpy as np

# DLDeviceType: ordinary and managed CUDA memory.
CUDA, CUDA_MANAGED = 2, 13


def is_on_device(value: Any) -> bool:
    where = (
        None if isinstance(value, np.ndarray) else getattr(type(value), "__dlpack_device__", None)
    )
    return where is not None and where(value)[0] in (CUDA, CUDA_MANAGED)
