"""`fluid export`."""

from __future__ import annotations

import argparse
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from fluid.dialect.errors import ArgumentError
from fluid.exporting import exporter
from fluid.tools.inputs import given_inputs, given_shapes
from fluid.tools.models import describe, show
from fluid.tools.terminal import in_bytes, printable, progress


def _maximums(options: Sequence[str]) -> dict[str, int]:
    pairs = [option.rpartition("=") for option in options]
    if bad := ["".join(pair) for pair in pairs if not (pair[0] and pair[2].isdecimal())]:
        raise ArgumentError(f"--max {bad[0]}: expected a name and a number, such as batch=32")
    return {name: int(number) for name, _, number in pairs}


def export(options: argparse.Namespace) -> None:
    largest, inputs = _maximums(options.maximums), describe(options.model).inputs
    examples = given_inputs(inputs, options.inputs)
    shapes = given_shapes(
        [n for n in inputs if n not in examples], options.shapes, allows_names=True
    )
    chosen = ("target", "cpu", "threads", "precision", "cublas", "weights", "writable")
    with progress(f"Exporting {options.model}"), warnings.catch_warnings(record=True) as notes:
        exported = exporter.export(
            Path(options.model),
            options.output,
            options.name,
            examples=examples,
            shapes=shapes,
            max_sizes=largest,
            **{name: getattr(options, name) for name in chosen},
        )
    for note in notes:
        print(printable(f"note: {note.message}"), file=sys.stderr)
    show(
        [
            *(("input", f"{name}: {spec}") for name, spec in exported.inputs.items()),
            *(("output", f"{name}: {spec}") for name, spec in exported.outputs.items()),
            ("weights", in_bytes(exported.weights_bytes)),
            ("variables", in_bytes(exported.variable_bytes)),
            ("workspace", in_bytes(exported.workspace_bytes)),
            ("files", f"{', '.join(path.name for path in exported.files)} in {options.output}"),
            ("build", exported.command),
        ]
    )
