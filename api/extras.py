"""A checkpoint's `extra`, as JSON that refers to tensors by name."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fluid.dialect.errors import ArgumentError
from fluid.dialect.spec import Array
from fluid.structure import MAX_DEPTH
from fluid.tensors import Tensor


def encode(value: Any, tensors: dict[str, Array], label: str, depth: int = 0) -> Any:
    """JSON, in which an object's one key gives the type of what JSON itself lacks."""
    if depth > MAX_DEPTH:
        raise ArgumentError(f"extra is nested more than {MAX_DEPTH} deep")

    def part(key: object, item: Any) -> Any:
        return encode(item, tensors, f"{label}[{key!r}]", depth + 1)

    if isinstance(value, Tensor | np.ndarray | np.number | np.bool_):
        if value.dtype.kind not in "biuf" or value.dtype.itemsize > 8:
            raise ArgumentError(f"{label}: cannot save {value.dtype} data")
        tensors[name := f"extra.{len(tensors)}"] = np.array(value)
        return {"scalar" if isinstance(value, np.generic) else "array": name}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, int | float | str | None):
        return value
    # A tensor would come back as an array, which cannot be a key.
    if isinstance(value, Mapping) and not any(isinstance(key, Tensor) for key in value):
        return {"dict": [[part(key, key), part(key, item)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        items = [part(*each) for each in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    raise ArgumentError(
        f"{label}: cannot save a {type(value).__name__}; "
        "use numbers, strings, None and arrays, in lists, tuples and dicts"
    )


def decode(value: Any, tensors: Mapping[str, Array]) -> Any:
    if isinstance(value, list):
        return [decode(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, inner),) = value.items()
    makers: dict[str, Callable[[Any], Any]] = {
        "array": lambda name: tensors[name].copy(),
        "scalar": lambda name: tensors[name][()],
        "float": float,
        "dict": dict,
        "tuple": tuple,
    }
    return makers[tag](decode(inner, tensors))
