"""Nested tuples, lists and dicts, taken apart into leaves and put back together."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from fluid.dialect.errors import ArgumentError

# None for a leaf; otherwise a container's type, and each item's key and outline.
Outline = tuple[Any, ...] | None

MAX_DEPTH = 32
_DICTS = (dict, OrderedDict)


def flatten(tree: Any, leaves: dict[str, Any], path: str) -> Outline:
    """Adds the leaves under their paths, such as `batch['x']`, and gives the tree's outline."""
    is_sequence = type(tree) in (tuple, list) or (
        isinstance(tree, tuple) and hasattr(tree, "_fields")
    )
    if not is_sequence and type(tree) not in _DICTS:
        leaves[path] = tree
        return None
    if path.count("[") > MAX_DEPTH:
        raise ArgumentError(f"{path.partition('[')[0]} is nested more than {MAX_DEPTH} deep")
    items = enumerate(tree) if is_sequence else tree.items()
    return type(tree), tuple(
        (key, flatten(item, leaves, f"{path}[{key!r}]")) for key, item in items
    )


def unflatten(outline: Any, leaves: Iterator[Any]) -> Any:
    if outline is None:
        return next(leaves)
    kind, children = outline
    items = {key: unflatten(child, leaves) for key, child in children}
    make: Callable[..., Any] = getattr(kind, "_make", kind)
    return make(items if kind in _DICTS else items.values())
