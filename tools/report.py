"""`fluid report`."""

from __future__ import annotations

import argparse
from pathlib import Path

# First, so that a missing extra is reported before a long compile.
import fluid.reporting.page  # noqa: F401
from fluid.dialect.errors import ArgumentError
from fluid.tools.inputs import made_up_inputs
from fluid.tools.models import first_call, open_model
from fluid.tools.terminal import printable, progress


def _check_destination(path: Path) -> None:
    if not path.parent.is_dir():
        raise ArgumentError(f"{path}: there is no folder {path.parent}")
    if path.exists() and path.suffix.lower() not in (".html", ".htm"):
        raise ArgumentError(f"{path} exists, and is not a page to replace; name an .html file")


def report(options: argparse.Namespace) -> None:
    source = Path(options.model).resolve()
    name = source.name if source.is_dir() else source.stem
    _check_destination(path := Path(options.output or f"{name}.html"))
    model = open_model(options)
    given = made_up_inputs(model.inputs, options)
    compiled, _ = first_call(model, [given[name] for name in model.inputs], options)
    # An input that decides a shape is part of the code.
    inputs = {name: given[name] for name in compiled.last_run.feeds}
    with progress("Profiling"):
        compiled.report(path, inputs=inputs, seconds=options.seconds, title=name)
    print(printable(f"wrote {path}"))
