"""`fluid run`, `fluid info` and `fluid bench`."""

from __future__ import annotations

import argparse
import io
import textwrap
import time
import zipfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fluid import compiling
from fluid.archive import replace_file
from fluid.compiled_model import CompiledModel
from fluid.dialect.errors import ArgumentError
from fluid.dialect.spec import Array, Spec, spec_of
from fluid.importers.files import read_model
from fluid.importers.model import Port
from fluid.options import Options
from fluid.ports import converted_array, port_of, widened
from fluid.tools.inputs import given_inputs, made_up_inputs
from fluid.tools.terminal import in_bytes, printable, progress

if TYPE_CHECKING:  # A cached model runs without xDSL.
    from fluid.tracer import Program

# A larger output is summarised.
MAX_SHOWN_ELEMENTS = 32
MIN_TIMED_CALLS = 5


class Described(NamedTuple):
    """Another framework's model, or one of fluid's own programs."""

    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    ops: Mapping[str, int]
    weights: Sequence[Spec]


class Opened(NamedTuple):
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    compile: Callable[[], Any]


def _ports(names: Sequence[str], specs: Sequence[Spec]) -> dict[str, Port]:
    return dict(zip(names, map(port_of, specs), strict=True))


def _own_program(path: Path) -> tuple[Program, Described]:
    from fluid.dialect.attributes import value_spec
    from fluid.dialect.operation import FluidOp
    from fluid.dialect.signature import Signature, entry_function
    from fluid.reading import read_program

    program = read_program(path, None)
    signature = Signature(entry_function(program.module))
    return program, Described(
        _ports(program.feeds, list(map(value_spec, signature.feeds))),
        _ports(program.fetches, list(map(value_spec, signature.fetches))),
        Counter(op.definition.name for op in signature.block.ops if isinstance(op, FluidOp)),
        [storage.spec for storage in program.persistables.values()],
    )


def describe(source: str) -> Described:
    with progress(f"Reading {source}"):
        if (graph := compiling.model_graph(source)) is None:
            return _own_program(Path(source))[1]
        model = read_model(graph)
    weights = [spec_of(weight.array) for weight in model.weights.values()]
    return Described(model.inputs, model.outputs, model.ops, weights)


def open_model(options: argparse.Namespace) -> Opened:
    """A model file that the cache knows is not read."""
    settings = options.target, options.threads, options.precision
    with progress(f"Reading {options.model}"):
        if graph := compiling.model_graph(options.model):
            model = CompiledModel.of_file(graph, Options.checked(*settings, None), None)
            return Opened(model.inputs, model.outputs, lambda: model)
        program, own = _own_program(Path(options.model))
    return Opened(own.inputs, own.outputs, partial(compiling.compile, program, *settings))


def first_call(
    model: Opened, arrays: Sequence[Array], options: argparse.Namespace
) -> tuple[Any, Any]:
    with progress(f"Compiling {options.model}"):
        compiled = model.compile()
        return compiled, compiled(*arrays)


def show(rows: Sequence[tuple[str, str]]) -> None:
    width = max(len(label) for label, _ in rows) + 2
    for label, text in rows:
        print(label.ljust(width) + printable(text))


def _summary(array: Array) -> str:
    if array.size <= MAX_SHOWN_ELEMENTS:
        return np.array2string(array, precision=6)
    with np.errstate(all="ignore"):
        mean = array.mean(dtype=np.float64)
    return f"min {array.min():.6g}, mean {mean:.6g}, max {array.max():.6g}"


def _check_destination(path: Path, outputs: Mapping[str, Port]) -> None:
    if path.suffix.lower() not in (".npy", ".npz"):
        raise ArgumentError(f"{path}: the outputs are saved as .npz or .npy")
    if path.suffix.lower() == ".npy" and len(outputs) != 1:
        raise ArgumentError(f"{path}: the model has {len(outputs)} outputs; save them as .npz")


def _packed(path: Path, outputs: Mapping[str, Array]) -> bytes:
    file = io.BytesIO()
    if path.suffix.lower() == ".npy":
        np.save(file, next(iter(outputs.values())))
    else:
        # `np.savez` takes names as keywords, and so cannot save one such as `file`.
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    return file.getvalue()


def run(options: argparse.Namespace) -> None:
    model = open_model(options)
    given = given_inputs(model.inputs, options.inputs)
    if missing := [name for name in model.inputs if name not in given]:
        needs = ", ".join(f"{name} ({model.inputs[name]})" for name in missing)
        raise ArgumentError(f"the model needs {needs}: pass --input {missing[0]}=FILE.npy")
    if options.output:
        _check_destination(Path(options.output), model.outputs)
    _, results = first_call(model, [given[name] for name in model.inputs], options)
    listed = results if isinstance(results, tuple) else [results]
    # NumPy's files cannot hold a type such as bfloat16.
    arrays = [y.astype(widened(y.dtype)) if y.dtype.kind == "V" else y for y in listed]
    outputs = dict(zip(model.outputs, arrays, strict=True))
    if options.output:
        replace_file(options.output, _packed(Path(options.output), outputs))
    for name, array in outputs.items():
        print(printable(f"{name}: {spec_of(array)}\n{textwrap.indent(_summary(array), '  ')}"))


def info(options: argparse.Namespace) -> None:
    model = describe(options.model)
    numbers = sum(spec.size for spec in model.weights)
    size = in_bytes(sum(spec.nbytes for spec in model.weights))
    show(
        [
            *(
                ("input", f"{name}: {port}{', decides a shape' if port.is_static else ''}")
                for name, port in model.inputs.items()
            ),
            *(("output", f"{name}: {port}") for name, port in model.outputs.items()),
            ("weights", f"{numbers:,} numbers in {len(model.weights):,} tensors, {size}"),
            ("ops", f"{sum(model.ops.values()):,} of {len(model.ops):,} kinds"),
            *(("", f"{count:6,} {kind}") for kind, count in Counter(model.ops).most_common()),
        ]
    )


def _in_seconds(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.2f} {unit}"


def bench(options: argparse.Namespace) -> None:
    if options.profile:
        from fluid.profiling import profile, require_cpu

        # Before any work, and whether or not there is a GPU.
        require_cpu(is_gpu=options.target == "cuda")
    model = open_model(options)
    given = made_up_inputs(model.inputs, options)
    # Conversion is no part of what is timed.
    arrays = [converted_array(name, given[name], port.dtype) for name, port in model.inputs.items()]
    start = time.perf_counter()
    compiled, _ = first_call(model, arrays, options)
    ready, times = time.perf_counter(), list[float]()
    while len(times) < MIN_TIMED_CALLS or time.perf_counter() < ready + options.seconds:
        before = time.perf_counter()
        compiled(*arrays)
        times.append(time.perf_counter() - before)
    best, median, slow = map(_in_seconds, np.percentile(times, [0, 50, 95]))
    show(
        [
            *(("input", f"{name}: {spec_of(given[name])}") for name in model.inputs),
            ("first call", f"{_in_seconds(ready - start)}, with the compile unless it was cached"),
            ("per call", f"median {median}, best {best}, 95% under {slow} ({len(times):,} calls)"),
            ("kernels", f"{compiled.stats.kernels:,}"),
            ("workspace", in_bytes(compiled.stats.arena_bytes)),
        ]
    )
    if options.profile:
        with progress("Profiling"):
            profiled = profile(compiled, *arrays, seconds=options.seconds)
        print(printable(f"\n{profiled}"))
