"""Which importer a path is for, and what any of them can find wrong with a file."""

from __future__ import annotations

import hashlib
import importlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from fluid.dialect.collector import collector_paused
from fluid.dialect.errors import ArgumentError, FileError
from fluid.importers.model import Model

_LFS_POINTER = b"version https://git-lfs"
_HEAD_BYTES = 32
_NOT_GRAPHS = {
    (".pdiparams", ".pdparams"): "this holds only weights; the graph is a .json or .pdmodel file",
    (".tar", ".tgz", ".gz", ".zip"): "unpack this archive, and name the model's file or folder",
    (".pt", ".pth"): "fluid does not read PyTorch's files; convert it with torch.onnx.export",
}


class Format(NamedTuple):
    # Also the name of its importer's package, and of the extra that installs what that needs.
    name: str
    suffixes: tuple[str, ...]
    # How its graph begins, for a file whose name says nothing.
    opening: bytes


# A Paddle program opens with a block numbered 0, and an ONNX model with its version.
PADDLE = Format("paddle", (".json", ".pdmodel", "__model__"), rb"\n[\x80-\xff]*.\x08\x00\x10")
ONNX = Format("onnx", (".onnx",), rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a][^\0]")


def _head(path: Path) -> bytes:
    # Looking into a pipe would consume it.
    if os.path.isfile(path):
        with suppress(OSError), path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    return b""


def _format(path: Path) -> Format | None:
    named = (each for each in (PADDLE, ONNX) if path.name.lower().endswith(each.suffixes))
    alike = (each for each in (PADDLE, ONNX) if re.match(each.opening, _head(path), re.DOTALL))
    return next(named, None) or next(alike, None)


def _graphs_named(prefix: str) -> list[Path]:
    """Paddle's own functions take a path without its suffix."""
    return [Path(prefix + suffix) for suffix in PADDLE.suffixes if os.path.isfile(prefix + suffix)]


def _is_graph(path: Path) -> bool:
    """A folder may hold other JSON, such as a list of labels, and hidden copies from macOS."""
    if path.name.startswith("."):
        return False
    if path.suffix == ".json":
        return path.with_suffix(".pdiparams").exists() or b'"base_code"' in _head(path)
    return path.is_file() and _format(path) is not None


def _graph_in(folder: Path) -> Path:
    graphs = sorted(filter(_is_graph, folder.iterdir()))
    if not graphs:
        raise FileError("this folder holds no __model__, .pdmodel, .json or .onnx graph")
    # One model may be saved in several forms.
    if len({graph.stem for graph in graphs}) > 1:
        names = ", ".join(graph.name for graph in graphs)
        raise FileError(f"this folder holds several models; name one of {names}")
    return graphs[0]


def graph_file(path: Path) -> Path | None:
    """The graph of the model at `path`, or None if that is some other file."""
    if os.path.isdir(path):
        with reporting(path):
            return _graph_in(path)
    if _format(path):
        return path
    is_prefix = not os.path.exists(path) or path.suffix == ".pdiparams"
    if is_prefix and (graphs := _graphs_named(str(path).removesuffix(".pdiparams"))):
        return graphs[0]
    for suffixes, advice in _NOT_GRAPHS.items():
        if path.suffix.lower() in suffixes:
            raise FileError(f"{path}: {advice}")
    return None


@contextmanager
def reporting(path: Path) -> Iterator[None]:
    """What the block finds wrong with a file is reported under its name."""
    try:
        yield
    except OSError as error:
        raise FileError(f"{path}: {error.strerror or error}") from None
    except ArgumentError as error:
        raise FileError(f"{path}: {error}") from None


_contents: ContextVar[dict[str, str] | None] = ContextVar("contents", default=None)


def _digest(path: Path) -> str:
    """Of a file's bytes, or of the names in a folder that could sway Paddle's choice of weights."""
    try:
        if path.is_dir():
            swaying = (*PADDLE.suffixes, "params", "__params__")
            return repr(sorted(name for name in os.listdir(path) if name.endswith(swaying)))
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


def is_unchanged(contents: Mapping[str, str]) -> bool:
    return all(_digest(Path(path)) == digest for path, digest in contents.items())


def check_present(path: Path) -> None:
    """Fails for a file that is missing, or that stands in for one that was never fetched.

    An importer calls this for every file before it reads it, and that is how the cache knows them.
    """
    if (contents := _contents.get()) is not None and str(path.absolute()) not in contents:
        contents[str(path.absolute())] = _digest(path)
    with reporting(path), path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise FileError("this is a Git LFS pointer; fetch the file with `git lfs pull`")


@collector_paused()
def read_model(graph: Path) -> Model:
    check_present(graph)
    name = (_format(graph) or PADDLE).name
    try:
        model: Model = importlib.import_module(f"fluid.importers.{name}").read(graph)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in ("onnx", "google"):
            raise
        raise FileError(
            f"{graph}: reading this needs the {name} extra: pip install 'fluid-compiler[{name}]'"
        ) from None
    return model


def read_with_contents(graph: Path) -> tuple[Model, dict[str, str] | None]:
    """Also gives a digest for each path that it came from, unless one changed meanwhile."""
    folder = graph.absolute().parent
    contents = {} if _format(graph) is ONNX else {str(folder): _digest(folder)}
    token = _contents.set(contents)
    try:
        model = read_model(graph)
    finally:
        _contents.reset(token)
    return model, contents if is_unchanged(contents) else None
