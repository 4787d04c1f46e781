"""`fluid.export`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fluid import archive
from fluid.dialect.collector import collector_paused
from fluid.dialect.errors import ArgumentError, TraceError
from fluid.dialect.sizes import Dim
from fluid.dialect.spec import Spec
from fluid.distributed.ranks import alone
from fluid.exporting.c_text import word
from fluid.exporting.folders import stamped, write_files
from fluid.exporting.memory import Memory
from fluid.exporting.planning import plan, text_target
from fluid.exporting.rendering import Rendering
from fluid.exporting.subjects import Examples, size_name, source_of, subject_of
from fluid.native_function import NativeFunction
from fluid.options import Options
from fluid.recorder import RECORDER
from fluid.runtime.storage import LOCK
from fluid.traced_sizes import Guards
from fluid.tracer import Program

# Larger weights take a compiler more than a second or so.
MAX_EMBEDDED_BYTES = 16 << 20
# With these names, the export's own would clash with those of the code that it includes.
_TAKEN = ("atomic", "check", "exit", "fluid")
_ENDINGS = (".c", ".cu", "_main.c", "_main.cu", "_weights.c", ".weights")


class Exported(NamedTuple):
    files: list[Path]
    # Builds the example, in the folder.
    command: str
    inputs: dict[str, Spec]
    outputs: dict[str, Spec]
    weights_bytes: int
    variable_bytes: int
    workspace_bytes: int


def _identifier(name: str) -> str:
    if not isinstance(name, str) or not (found := word(name)):
        raise ArgumentError(f"the name needs an ASCII letter or digit, but is {name!r}")
    return f"model_{found}" if found[0].isdigit() or found.lower() in _TAKEN else found


def _checked_sizes(max_sizes: Mapping[str, int]) -> dict[str, int]:
    for name, value in max_sizes.items():
        if not isinstance(value, int | np.integer) or not 1 <= value < 1 << 31:
            raise ArgumentError(f"the maximum of {name} must be from 1 to 2^31 - 1, not {value!r}")
    return {size_name(str(name)): int(value) for name, value in max_sizes.items()}


@collector_paused()
def export(
    program_or_path: Program | archive.PathLike | Callable[..., Any],
    folder: archive.PathLike,
    name: str = "model",
    *,
    target: str = "cpu",
    cpu: str = "portable",
    threads: int = 1,
    precision: str = "f32",
    cublas: bool = False,
    examples: Examples | None = None,
    shapes: Mapping[str, Sequence[Dim | str]] | None = None,
    max_sizes: Mapping[str, int] | None = None,
    weights: str | None = None,
    writable: bool = False,
) -> Exported:
    """Writes a model or a training step as C or CUDA that needs nothing of fluid.

    It takes what `compile` takes or makes, a jitted function that has been called, or any function
    with `examples` of its arguments. A name in `shapes` is a run-time size, up to its entry in
    `max_sizes`. `weights` is "embedded" or "file". `writable` lets C set weights that the program
    only reads.
    """
    if RECORDER.get():
        raise TraceError("fluid.export cannot be called from traced code")
    if weights not in (None, "embedded", "file"):
        raise ArgumentError(f"weights must be 'embedded' or 'file', not {weights!r}")
    if not isinstance(shapes, Mapping | None) or not isinstance(max_sizes, Mapping | None):
        raise ArgumentError("shapes and max_sizes must be dicts, by the names of inputs and sizes")
    if not isinstance(examples, tuple | list | Mapping | None):
        raise ArgumentError("examples must be a tuple of arguments, or a dict of them by name")
    name, folder = _identifier(name), archive.as_path(folder)
    machine = text_target(target, cpu, threads, precision, cublas)
    source = program_or_path
    own = (
        source.options
        if isinstance(source, NativeFunction)
        else Options.checked("cpu", 1, "f32", None)
    )
    options = replace(own, target=machine)
    guards = Guards(_checked_sizes(max_sizes or {}))
    # No step on another thread may come between two tensors.
    with LOCK, alone():
        subject = subject_of(source_of(source, examples), shapes or {}, guards)
        planned = plan(subject.program, options, guards)
        memory = Memory(subject.program, planned, writable)
    rendering = Rendering(name, subject, planned, memory, machine, guards.values)
    image = memory.weights(rendering.mark)
    is_embedded = weights == "embedded" if weights else len(image) <= MAX_EMBEDDED_BYTES
    example, command = f"{name}_main.{rendering.suffix}", rendering.command(is_embedded)
    files = {
        f"{name}.h": stamped(rendering.text("model.h")),
        f"{name}.{rendering.suffix}": stamped(rendering.text("model.c")),
        example: stamped(rendering.text("main.c", is_embedded=is_embedded, command=command)),
    }
    if is_embedded:
        files[f"{name}_weights.c"] = stamped(rendering.text("weights.c", image=image))
    else:
        files[f"{name}.weights"] = image
    write_files(folder, files, example, [name + ending for ending in _ENDINGS])
    inputs, outputs = ({a.label: a.spec for a in x} for x in (rendering.inputs, rendering.outputs))
    sizes = len(image), memory.variable_bytes, rendering.workspace_bytes
    return Exported([folder / each for each in files], command, inputs, outputs, *sizes)
