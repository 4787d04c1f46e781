"""Anyone's names and bytes, as C that means nothing but them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable

# Three digits each, so that no digit after one is taken for its own. `?` could start a trigraph.
_ESCAPES = {n: f"\\{n:03o}" for n in range(256) if not 32 <= n < 127 or chr(n) in '"\\?'}
_LINE_BYTES = 64


def literal(data: str | bytes) -> str:
    """It is also safe at the end of a `//` comment."""
    data = data.encode(errors="backslashreplace") if isinstance(data, str) else data
    return '"' + data.decode("latin-1").translate(_ESCAPES) + '"'


def literals(data: bytes) -> str:
    """Lines that C joins. Compilers read these many times faster than a list of numbers."""
    lines = (data[at : at + _LINE_BYTES] for at in range(0, len(data), _LINE_BYTES))
    return "\n".join(map(literal, lines))


def word(name: str) -> str:
    """What can follow a prefix in an identifier."""
    return "_".join(re.findall(r"[A-Za-z0-9]+", name))


def words(names: Iterable[str]) -> list[str]:
    """They differ even in capitals, as macros have them."""
    found: dict[str, str] = {}
    for position, name in enumerate(names):
        base = word(name) or str(position)
        candidates = itertools.chain([base], (f"{base}_{n}" for n in itertools.count(2)))
        fresh = next(each for each in candidates if each.upper() not in found)
        found[fresh.upper()] = fresh
    return list(found.values())
