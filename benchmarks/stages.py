"""The CPU time of each stage of the compiler, on one program."""

import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import fluid
from benchmarks.graphs import EXAMPLE, Graph
from benchmarks.pace import Cost, measuring
from benchmarks.process import BenchmarkError
from fluid.codegen.c_program import CSource
from fluid.compiled_model import CompiledModel
from fluid.dialect.cpus import host_cpu
from fluid.dialect.signature import cloned, entry_function
from fluid.tools import opt
from fluid.tracer import Program
from fluid.transforms.function_pass import Machine
from fluid.transforms.history import run_passes
from fluid.transforms.pipeline import pipeline

T = TypeVar("T")


def _imported(path: Path) -> Program:
    model = fluid.compile(path)
    assert isinstance(model, CompiledModel)
    return model.trace(EXAMPLE)


def stage_costs(function: Callable[[Any], Any], threads: int, folder: Path) -> dict[str, Cost]:
    costs = {}

    def timed(stage: str, work: Callable[..., T], *arguments: object) -> T:
        gc.collect()
        with measuring() as costs[stage]:
            return work(*arguments)

    program = timed("trace", fluid.trace, function, EXAMPLE)
    if isinstance(function, Graph):
        timed("ONNX", _imported, function.save_onnx(folder))
        # From here on the weights are constants.
        program = timed("Paddle", _imported, function.save_paddle(folder))
    (text := folder / "program.mlir").write_text(str(program), "utf-8")
    if timed("fluid-opt", opt.main, [str(text), "--pass=fc-fuse", f"--output={text}"]):
        raise BenchmarkError("fluid-opt failed")
    timed("export", fluid.export, program, folder / "export")
    Machine(host_cpu(), threads).mark(planned := cloned(entry_function(program.module)))
    timed("passes", run_passes, pipeline(), planned)
    timed("emit", lambda: str(CSource(planned)))
    return costs
