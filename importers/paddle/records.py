"""Weights: one tensor record in a file for each variable, or all of them in one file."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from fluid.dialect.errors import FileError, reporting
from fluid.dialect.spec import F32, Array, Spec
from fluid.importers.contents import check_present
from fluid.importers.formats import PADDLE
from fluid.importers.paddle.graph import ELEMENTS, Variable, dtype_of
from fluid.importers.paddle.messages import parse


class _Records:
    def __init__(self, data: bytes) -> None:
        self.data, self.offset = memoryview(data), 0

    def _take(self, count: int, name: str) -> memoryview:
        if self.offset + count > len(self.data):
            raise FileError(
                f"the file is truncated, or is another model's: it ends in {name!r}, "
                f"after {len(self.data):,} bytes"
            )
        self.offset += count
        return self.data[self.offset - count : self.offset]

    def _number(self, size: int, name: str) -> int:
        return int.from_bytes(self._take(size, name), "little")

    def _check_version(self, name: str) -> None:
        if self._number(4, name):
            raise FileError(f"the file is corrupt, or is not Paddle's weights: no tensor {name!r}")

    def read(self, name: str, declared: Variable) -> Array:
        self._check_version(name)
        for _ in range(self._number(8, name)):
            # The lengths of sequences, which mean nothing for a weight.
            self._take(self._number(8, name), name)
        self._check_version(name)
        tensor = parse("Tensor", bytes(self._take(self._number(4, name), name)))
        found = Variable(ELEMENTS.get(tensor.data_type, "unknown"), tuple(tensor.dims))
        dtype = dtype_of(found.element)
        if dtype is None or not _suits(found, declared):
            raise FileError(
                f"these weights do not match the graph: {name!r} is {found}, "
                f"but the graph declares {declared}"
            )
        Spec(found.dims, F32).checked()
        stored = np.dtype("<u2") if found.element == "bfloat16" else dtype.newbyteorder("<")
        array = np.frombuffer(self._take(math.prod(found.dims) * stored.itemsize, name), stored)
        if found.element == "bfloat16":
            array = (array.astype(np.uint32) << 16).view(dtype)
        return array.reshape(found.dims)


def _suits(found: Variable, declared: Variable) -> bool:
    if found.element != declared.element or len(found.dims) != len(declared.dims):
        return False
    return all(n >= 0 and m in (n, -1) for n, m in zip(found.dims, declared.dims, strict=True))


def _read(path: Path, variables: Mapping[str, Variable]) -> dict[str, Array]:
    check_present(path)
    with reporting(path):
        records = _Records(path.read_bytes())
        arrays = {name: records.read(name, variables[name]) for name in sorted(variables)}
        if left := len(records.data) - records.offset:
            raise FileError(f"these weights do not match the graph: {left:,} bytes are left over")
    return arrays


def _combined_file(graph: Path) -> Path | None:
    """Paddle 2 names it after the graph. Fluid left the name to the user."""
    names = [f"{graph.stem}.pdiparams", f"{graph.stem}.params", "__params__", "params"]
    unclaimed = [
        path
        for path in graph.parent.glob("*.pdiparams")
        if not any(path.with_suffix(suffix).exists() for suffix in PADDLE.suffixes[:2])
    ]
    candidates = [*map(graph.with_name, names), *(unclaimed if len(unclaimed) == 1 else [])]
    return next(filter(Path.is_file, candidates), None)


def _own_file(folder: Path, name: str) -> Path:
    if os.path.isabs(name) or ".." in Path(name).parts or "\0" in name:
        raise FileError(f"{folder}: the weight {name!r} would lie outside the model's folder")
    return folder / name


def read_weights(
    graph: Path, saved: Mapping[str, Variable], needed: Collection[str]
) -> dict[str, Array]:
    """The `needed` ones among the variables that the graph says were `saved`."""
    if not needed:
        return {}
    if combined := _combined_file(graph):
        arrays = _read(combined, saved)
        return {name: arrays[name] for name in needed}
    files = {name: _own_file(graph.parent, name) for name in needed}
    if not any(map(os.path.exists, files.values())):
        raise FileError(
            f"{graph}: its weights are missing: there is no {graph.stem}.pdiparams beside it, "
            f"nor a file for each variable, such as {min(needed)}"
        )
    return {name: _read(path, {name: saved[name]})[name] for name, path in files.items()}
