"""Bounds on what a file may ask for, far above real use. `docs/limits.md` lists them."""

from __future__ import annotations

from typing import BinaryIO

from fluid.dialect.errors import ArgumentError

# Of MLIR text or a Paddle graph. Neither holds weights.
MAX_GRAPH_BYTES = 256 << 20
# Of one file, once its functions are expanded.
MAX_OPS = 500_000
# The steps or pieces that one op is written out as.
MAX_UNROLLED = 1 << 16
# What a file implies without listing it: splats, and the zeros of sparse tensors.
MAX_IMPLIED_ELEMENTS = 1 << 24


def limited(count: int, limit: int, what: str) -> int:
    if count > limit:
        raise ArgumentError(f"{count:,} {what} are over the limit of {limit:,}")
    return count


def graph_bytes(file: BinaryIO) -> bytes:
    """All that it holds, which may have no end."""
    data = bytearray()
    while chunk := file.read(1 << 20):
        data += chunk
        if len(data) > MAX_GRAPH_BYTES:
            raise ArgumentError(f"the file is over the limit of {MAX_GRAPH_BYTES:,} bytes")
    return bytes(data)


def unrolled(count: int, what: str) -> int:
    return limited(count, MAX_UNROLLED, what)
