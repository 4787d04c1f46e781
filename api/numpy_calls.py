"""NumPy's functions applied to tensors. Those that fluid has too stay traced and differentiable."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fluid.caller import user_line
from fluid.dialect.errors import TraceError
from fluid.dialect.spec import F32, F64
from fluid.recorder import RECORDER
from fluid.tape import Node

# Filled where the counterparts are defined.
COUNTERPARTS: dict[Callable[..., Any], Callable[..., Any]] = {}


def call(
    function: Callable[..., Any], kind: type[Any], args: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    """Calls the counterpart if it takes these arguments, or else `function` on plain arrays."""
    if function in COUNTERPARTS and _takes(COUNTERPARTS[function], args, options):
        return COUNTERPARTS[function](*args, **options)
    what = f"NumPy's {function.__name__}"
    if function in COUNTERPARTS or options:
        what += " with these arguments"
    if RECORDER.get():
        raise TraceError(f"{user_line()}: {what} cannot be traced; use fluid's functions")
    operands: list[Node] = []

    def plain(x: Any) -> Any:
        if isinstance(x, list | tuple):
            return (list if isinstance(x, list) else tuple)(map(plain, x))
        if isinstance(x, kind):
            operands.append(x.node)
            # Writing to the copy would pass for writing to the tensor.
            x = x.numpy()
            x.flags.writeable = False
        return x

    def remembered(y: Any) -> Any:
        """As a plain array, a result would pass for a constant, and gradients would be wrong."""
        if isinstance(y, list | tuple):
            return getattr(type(y), "_make", type(y))(map(remembered, y))
        if isinstance(y, np.ndarray | np.generic) and y.dtype in (F32, F64):
            return kind(Node.opaque(np.array(y), operands, what))
        return y

    result = function(*plain(args), **{name: plain(option) for name, option in options.items()})
    # Handing back `out` as a tensor would turn `array += tensor` into one.
    return result if options.get("out") is not None else remembered(result)


def _takes(function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **options)
    except TypeError:
        return False
    return True
