"""What a slot of the interpreter's stack holds, as far as can be told without running any code.

A shadow is the object itself, `UNKNOWN`, or one of the three public classes here.
"""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fluid.dialect.spec import Array

UNKNOWN = object()
ANY_SLICE = slice(None)

# Attributes of an array that read none of its elements.
_METADATA = {"shape", "dtype", "ndim", "size", "itemsize", "nbytes"}
VIEW_METHODS = {"reshape", "transpose", "swapaxes", "squeeze", "ravel"}
_VIEWS = {"T", "mT", *VIEW_METHODS}


class OneOf:
    """One of these, such as an item of a list at an unknown index."""

    def __init__(self, *parts: object) -> None:
        self.parts = parts


class MadeOf:
    """A new container or iterator, which holds these or their items."""

    def __init__(self, *parts: object) -> None:
        self.parts = parts


class SomeView(np.ndarray):
    """A view of this memory, of this rank or more. Its shape and strides are not known."""


class _Record(NamedTuple):
    field: None


# Descriptors that run no code of their own.
_PASSIVE = (
    types.FunctionType,
    types.MethodDescriptorType,
    types.MemberDescriptorType,
    type(_Record.field),
    staticmethod,
    classmethod,
)


def alternatives(shadow: object) -> list[object]:
    if isinstance(shadow, OneOf):
        return [each for part in shadow.parts for each in alternatives(part)]
    return [shadow]


def attribute(shadow: object, name: object, lose: Callable[[object], None]) -> object:
    """`lose` is told of each object whose contents go where they cannot be followed."""
    if isinstance(shadow, OneOf):
        return OneOf(*(attribute(part, name, lose) for part in shadow.parts))
    is_plain_array = type(shadow) in (np.ndarray, SomeView)
    if is_plain_array and name in _METADATA:
        return UNKNOWN
    if isinstance(shadow, np.ndarray):
        if is_plain_array and name in _VIEWS:
            return getattr(shadow, str(name), shadow)
    elif isinstance(name, str) and not isinstance(shadow, MadeOf):
        found = inspect.getattr_static(shadow, name, UNKNOWN)
        if isinstance(found, _PASSIVE):
            return getattr(shadow, name, UNKNOWN)
        if found is not UNKNOWN and not hasattr(type(found), "__get__"):
            return found
    elif isinstance(shadow, types.ModuleType | type):
        return OneOf(*vars(shadow).values())
    lose(shadow)
    return UNKNOWN


def item(shadow: Any, key: object, lose: Callable[[object], None]) -> object:
    """As `attribute`, for `shadow[key]`."""
    if isinstance(shadow, OneOf):
        return OneOf(*(item(part, key, lose) for part in shadow.parts))
    lookup = getattr(type(shadow), "__getitem__", None)
    if lookup is np.ndarray.__getitem__:
        if (view := _view(shadow, key)) is not None:
            return view
    elif lookup in (list.__getitem__, tuple.__getitem__):
        if type(key) is int and -len(shadow) <= key < len(shadow):
            return shadow[key]
        return MadeOf(shadow) if key is ANY_SLICE else OneOf(*shadow)
    elif lookup is dict.__getitem__:
        is_known = type(key) in (int, str) and key in shadow
        return shadow[key] if is_known else OneOf(*shadow.values())
    lose(shadow)
    return UNKNOWN


def _view(array: Array, key: Any) -> Array | None:
    """None if the key may give a number or a copy."""
    parts = key if type(key) is tuple else (key,)
    if not all(type(part) in (int, slice) or part is None or part is ... for part in parts):
        return None
    try:
        view = array[key]
    except (IndexError, TypeError, ValueError):
        return None
    if not isinstance(view, np.ndarray):
        return None
    return view.view(SomeView) if any(part is ANY_SLICE for part in parts) else view


def rearranged(array: Array, lose: Callable[[object], None]) -> object:
    """What one of `VIEW_METHODS` gives. It may copy an array that is not contiguous."""
    if array.flags.c_contiguous and not isinstance(array, SomeView):
        return array.reshape(-1).view(SomeView)
    lose(array)
    return UNKNOWN
