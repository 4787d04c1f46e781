"""Finds the graph that a path means, and hands it to its importer."""

from __future__ import annotations

import importlib
import os
from pathlib import Path

from fluid.dialect.collector import collector_paused
from fluid.dialect.errors import FileError, reporting
from fluid.importers.contents import check_present, is_unchanged, noting
from fluid.importers.formats import ONNX, PADDLE, format_of, head
from fluid.importers.model import Model

_NOT_GRAPHS = {
    (".pdiparams", ".pdparams"): "this holds only weights; the graph is a .json or .pdmodel file",
    (".tar", ".tgz", ".gz", ".zip"): "unpack this archive, and name the model's file or folder",
    (".pt", ".pth"): "fluid does not read PyTorch's files; convert it with torch.onnx.export",
}


def _graphs_named(prefix: str) -> list[Path]:
    """Paddle's own functions take a path without its suffix."""
    return [Path(prefix + suffix) for suffix in PADDLE.suffixes if os.path.isfile(prefix + suffix)]


def _is_graph(path: Path) -> bool:
    """A folder may hold other JSON, such as a list of labels, and hidden copies from macOS."""
    if path.name.startswith("."):
        return False
    if path.suffix == ".json":
        return path.with_suffix(".pdiparams").exists() or b'"base_code"' in head(path)
    return path.is_file() and format_of(path) is not None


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
    if format_of(path):
        return path
    is_prefix = not os.path.exists(path) or path.suffix == ".pdiparams"
    if is_prefix and (graphs := _graphs_named(str(path).removesuffix(".pdiparams"))):
        return graphs[0]
    for suffixes, advice in _NOT_GRAPHS.items():
        if path.suffix.lower() in suffixes:
            raise FileError(f"{path}: {advice}")
    return None


@collector_paused()
def read_model(graph: Path) -> Model:
    check_present(graph)
    name = (format_of(graph) or PADDLE).name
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
    folders = [] if format_of(graph) is ONNX else [graph.absolute().parent]
    with noting(*folders) as contents:
        model = read_model(graph)
    return model, contents if is_unchanged(contents) else None
