"""A model's inputs, from the files and shapes on a command line."""

from __future__ import annotations

import argparse
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from tokenize import TokenError

import numpy as np

from fluid.dialect.errors import ArgumentError, FileError
from fluid.dialect.spec import Array, Spec
from fluid.importers.files import check_present, reporting
from fluid.importers.model import Port
from fluid.ports import widened
from fluid.tools.terminal import printable

# For a dimension that nothing gives, other than the first. Any usual stride divides it.
DEFAULT_LENGTH = 64
_OPENINGS = (np.lib.format.MAGIC_PREFIX, b"PK")


def _split(option: str, ports: Collection[str]) -> tuple[str | None, str]:
    """The name before an equals sign, if there is one, and the rest. Both may hold another."""
    for name in sorted(ports, key=len, reverse=True):
        if option.startswith(f"{name}="):
            return name, option[len(name) + 1 :]
    if "=" in option and not os.path.exists(option):
        name = option.partition("=")[0]
        raise ArgumentError(f"the model has no input {name!r}; its inputs are {', '.join(ports)}")
    return None, option


def _load(path: Path) -> Array | dict[str, Array]:
    check_present(path)
    with reporting(path), path.open("rb") as file:
        if not file.read(len(_OPENINGS[0])).startswith(_OPENINGS):
            raise FileError("this is not a NumPy file; write it with numpy.save or numpy.savez")
        file.seek(0)
        try:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        except (ValueError, EOFError, TokenError, zipfile.BadZipFile, zlib.error) as error:
            if "allow_pickle" in str(error):
                raise FileError("it holds Python objects; save an array of numbers") from None
            raise FileError(f"the file is truncated or corrupt: {error}") from None


def _matched(path: str, arrays: Mapping[str, Array], wanted: Sequence[str]) -> dict[str, Array]:
    """An archive's arrays go by their names, which may follow `in:`, or else in order."""
    keys = {name: key for name in wanted for key in (f"in:{name}", name) if key in arrays}
    if keys:
        return {name: arrays[key] for name, key in keys.items()}
    is_unnamed = list(arrays) == [f"arr_{index}" for index in range(len(arrays))]
    if len(arrays) == len(wanted) and (is_unnamed or len(arrays) == 1):
        return dict(zip(wanted, arrays.values(), strict=True))
    found = ", ".join(arrays) or "none"
    raise ArgumentError(f"{path}: expected arrays named {', '.join(wanted)}, but found {found}")


def given_inputs(ports: Mapping[str, Port], options: Sequence[str]) -> dict[str, Array]:
    """A file without a name is for the first input that has none yet."""
    given: dict[str, Array] = {}
    for name, path in sorted((_split(each, ports) for each in options), key=lambda x: not x[0]):
        if name in given:
            raise ArgumentError(f"input {name} is given twice")
        if not (wanted := [name] if name else [each for each in ports if each not in given]):
            raise ArgumentError(f"{path}: every input of the model is already given")
        loaded = _load(Path(path).expanduser())
        given |= _matched(path, loaded, wanted) if isinstance(loaded, dict) else {wanted[0]: loaded}
    return given


def _shapes(ports: Sequence[str], options: Sequence[str]) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for option in options:
        name, text = _split(option, ports)
        dims = re.split(r"\s*[,x]\s*|\s+", text.strip("[](), "))
        if not all(map(str.isdecimal, dims)):
            raise ArgumentError(f"--shape {option}: expected whole numbers, such as 1,3,224,224")
        name = name or next((each for each in ports if each not in shapes), None)
        if name is None:
            raise ArgumentError(f"--shape {option}: every input of the model is already given")
        shapes[name] = tuple(map(int, dims))
    return shapes


def _assumed_shape(name: str, port: Port, sizes: dict[str, int]) -> tuple[int, ...]:
    if port.shape is None:
        raise ArgumentError(f"the model does not declare the shape of {name}; give it with --shape")
    shape = []
    for axis, dim in enumerate(port.shape):
        default = DEFAULT_LENGTH if axis else 1
        shape.append(
            sizes.setdefault(dim, default)
            if isinstance(dim, str)
            else default
            if dim is None
            else dim
        )
    if tuple(shape[1:]) != port.shape[1:]:
        note = f"note: taking {name} to be {shape}; --shape changes that"
        print(printable(note), file=sys.stderr)
    return tuple(shape)


def made_up_inputs(ports: Mapping[str, Port], options: argparse.Namespace) -> dict[str, Array]:
    """Those that files give. Other floats are random, and the rest 1, which suits a mask or id."""
    given = given_inputs(ports, options.inputs)
    shapes = _shapes([name for name in ports if name not in given], options.shapes)
    shapes |= {name: array.shape for name, array in given.items()}
    sizes = {
        dim: length
        for name, shape in shapes.items()
        for dim, length in zip(ports[name].shape or (), shape, strict=False)
        if isinstance(dim, str)
    }
    random = np.random.default_rng(0)
    for name, port in ports.items():
        if name in given:
            continue
        if port.is_static:
            raise ArgumentError(f"input {name} decides a shape; give it with --input {name}=FILE")
        shape = shapes[name] if name in shapes else _assumed_shape(name, port, sizes)
        dtype = Spec(shape, widened(port.dtype)).checked().dtype
        is_float = dtype.kind == "f"
        given[name] = random.random(shape).astype(dtype) if is_float else np.ones(shape, port.dtype)
    return given
