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

from fluid.dialect.errors import ArgumentError, FileError, reporting
from fluid.dialect.sizes import Shape, parse_dim
from fluid.dialect.spec import Array, Spec
from fluid.importers.contents import check_present
from fluid.importers.model import Port
from fluid.ports import completed_shapes, widened
from fluid.tools.terminal import printable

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


def given_shapes(
    ports: Sequence[str], options: Sequence[str], allows_names: bool = False
) -> dict[str, Shape]:
    shapes: dict[str, Shape] = {}
    for option in options:
        name, text = _split(option, ports)
        dims = re.split(r"\s*,\s*|(?<=\d)\s*x\s*(?=\d)|(?<=\w)\s+(?=\w)", text.strip("[](), "))
        if not allows_names and not all(map(str.isdecimal, dims)):
            raise ArgumentError(f"--shape {option}: expected whole numbers, such as 1,3,224,224")
        name = name or next((each for each in ports if each not in shapes), None)
        if name is None:
            raise ArgumentError(f"--shape {option}: every input of the model is already given")
        shapes[name] = tuple(int(dim) if dim.isdecimal() else parse_dim(dim) for dim in dims)
    return shapes


def _note_shape(text: str) -> None:
    print(printable(f"note: {text}; --shape changes that"), file=sys.stderr)


def made_up_inputs(ports: Mapping[str, Port], options: argparse.Namespace) -> dict[str, Array]:
    """Those that files give. Other floats are random, and the rest 1, which suits a mask or id."""
    given = given_inputs(ports, options.inputs)
    wanted = {name: port for name, port in ports.items() if name not in given}
    shapes = given_shapes(list(wanted), options.shapes)
    for name, port in wanted.items():
        if port.is_static:
            raise ArgumentError(f"input {name} decides a shape; give it with --input {name}=FILE")
        if port.shape is None and name not in shapes:
            raise ArgumentError(
                f"the model does not declare the shape of {name}; give it with --shape"
            )
    shapes |= {name: array.shape for name, array in given.items()}
    shapes, random = completed_shapes(ports, shapes, _note_shape), np.random.default_rng(0)
    for name, port in wanted.items():
        spec = Spec(shapes[name], widened(port.dtype)).checked()
        shape, is_float = spec.fixed_shape, spec.dtype.kind == "f"
        given[name] = (
            random.random(shape).astype(spec.dtype) if is_float else np.ones(shape, port.dtype)
        )
    return given
