"""NumPy's functions applied to tensors. Those that fluid has too stay traced and differentiable."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

# Filled where the counterparts are defined.
COUNTERPARTS: dict[Callable[..., Any], Callable[..., Any]] = {}


def call(
    function: Callable[..., Any], kind: type[Any], args: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    """Calls the counterpart if it takes these arguments, or else `function` on plain arrays."""

    def plain(x: Any) -> Any:
        if isinstance(x, list | tuple):
            return (list if isinstance(x, list) else tuple)(map(plain, x))
        if isinstance(x, kind):
            # Writing to the copy would pass for writing to the tensor.
            x = x.numpy()
            x.flags.writeable = False
        return x

    if function in COUNTERPARTS and _takes(COUNTERPARTS[function], args, options):
        return COUNTERPARTS[function](*args, **options)
    return function(*plain(args), **{name: plain(option) for name, option in options.items()})


def _takes(function: Callable[..., Any], args: Sequence[Any], options: Mapping[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **options)
    except TypeError:
        return False
    return True
