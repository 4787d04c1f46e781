"""`fluid.compile`. A cached model file needs nothing that imports xDSL."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fluid import archive
from fluid.compiled_model import CompiledModel
from fluid.dialect.errors import ArgumentError
from fluid.importers.files import graph_file
from fluid.options import Options

if TYPE_CHECKING:
    from fluid.compiled_program import Compiled
    from fluid.tracer import Program


def model_graph(source: object) -> Path | None:
    """The graph file, if `source` is a path to another framework's model."""
    if not isinstance(source, str | os.PathLike) or "\n" in str(source) or source == "":
        return None
    return None if archive.is_archive(source) else graph_file(Path(source))


def compile(
    source: Program | str | os.PathLike[str],
    target: str = "cpu",
    threads: int | None = None,
    precision: str = "f32",
    passes: Sequence[str] | None = None,
    persistables: Mapping[str, Any] | None = None,
) -> Compiled | CompiledModel:
    """Compiles MLIR text or its file, a `Program` or its file, or an ONNX or Paddle model.

    Text holds no weights: `persistables` gives each an array to copy, or a Parameter to share.
    """
    options = Options.checked(target, threads, precision, passes)
    if graph := model_graph(source):
        return CompiledModel.of_file(graph, options, persistables)
    from fluid.compiled_program import Compiled
    from fluid.reading import read_program
    from fluid.tracer import Program

    if not isinstance(source, Program):
        return Compiled(read_program(source, persistables), options)
    if persistables:
        raise ArgumentError("a traced Program already has its persistables")
    return Compiled(source, options)
