"""fluid-opt: runs passes over MLIR or a model file, and prints the IR or the C that it becomes."""

from __future__ import annotations

import argparse
import difflib
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from fluid.archive import replace_file
from fluid.codegen.c_program import CSource
from fluid.codegen.cuda_program import CudaSource
from fluid.dialect import syntax
from fluid.dialect.collector import collector_paused
from fluid.dialect.cpus import BF16, CPUS, cpu_named
from fluid.dialect.errors import ArgumentError, FluidError
from fluid.dialect.signature import entry_function, functions
from fluid.extensions import ADDED_PASSES, import_installed
from fluid.importers.files import graph_file
from fluid.tools.terminal import add_input_options, exit_status, report
from fluid.transforms import statistics
from fluid.transforms.function_pass import Machine, is_planned
from fluid.transforms.notes import check_notes
from fluid.transforms.pipeline import PASSES, pipeline

PROGRAM = "fluid-opt"
SEPARATOR = "// -----"
EMITTERS = {"c": CSource, "cuda": CudaSource}


def _arguments() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=PROGRAM, description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add(
        "files",
        nargs="*",
        metavar="FILE",
        help="MLIR, ONNX or Paddle; MLIR on stdin if absent or -",
    )
    add(
        "-p",
        "--pass",
        dest="passes",
        action="append",
        default=[],
        metavar="NAME[,NAME]",
        help="passes to run, in order; may repeat",
    )
    add("--list-passes", action="store_true", help="list the passes and exit")
    add(
        "--emit",
        choices=["mlir", "c", "cuda"],
        default="mlir",
        type=str.lower,
        help="c and cuda finish the pipeline and print one self-contained file",
    )
    add(
        "--cpu",
        choices=[cpu.name for cpu in (BF16, *CPUS)],
        type=str.lower,
        help="the CPU to plan for (default: this one)",
    )
    add("--gpu", action="store_true", help="plan for a GPU, as --emit=cuda does")
    add(
        "--cublas",
        choices=["f32", "tf32", "bf16"],
        help="on a GPU, give large products to cuBLAS, at this precision",
    )
    add("--threads", type=int, help="the number of threads to plan for (default: 1)")
    add(
        "--stats",
        action="store_true",
        help="count each rule's hits, and say why it declined near matches, on stderr",
    )
    add(
        "--print-between-passes",
        action="store_true",
        help="print the IR after each pass, on stderr",
    )
    add(
        "--split-input-file",
        action="store_true",
        help=f"treat the pieces between '{SEPARATOR}' lines separately",
    )
    add_input_options(parser)
    add("--print-op-generic", action="store_true", help="print ops in MLIR's generic form")
    add("--print-debuginfo", action="store_true", help="print source locations")
    add("-o", "--output", type=Path, metavar="FILE", help="write here, and only if nothing failed")
    return parser


def _passes(lists: Sequence[str]) -> Iterator[ModulePass]:
    known = ADDED_PASSES | PASSES
    try:
        for spec in parse_pipeline(
            ",".join(re.sub(r"\s*,\s*", ",", each.strip()) for each in lists)
        ):
            if spec.name not in known:
                close = difflib.get_close_matches(spec.name.lower(), known, 1)
                hint = f"did you mean {close[0]}?" if close else "see --list-passes"
                raise ArgumentError(f"unknown pass {spec.name!r}; {hint}")
            yield known[spec.name].from_spec(spec)
    except (ArgSpecParseError, ValueError) as error:
        raise ArgumentError(f"--pass: {str(error).strip()}") from None


def _traced(file: str, options: argparse.Namespace) -> ModuleOp:
    from fluid.compiled_model import CompiledModel
    from fluid.compiling import compile
    from fluid.tools.inputs import made_up_inputs

    model = compile(file)
    assert isinstance(model, CompiledModel)
    return model.trace(**made_up_inputs(model.inputs, options)).module


def _pieces(file: str, options: argparse.Namespace) -> Iterator[Callable[[], ModuleOp]]:
    """For each program in the file, a function that reads it."""
    if file != "-" and graph_file(Path(file)):
        yield partial(_traced, file, options)
        return
    name = "<stdin>" if file == "-" else file
    text = syntax.decode(sys.stdin.buffer, name) if file == "-" else syntax.read(Path(file))
    line, split = 1, options.split_input_file
    for piece in re.split(rf"(?m)^[ \t]*{SEPARATOR}[ \t]*$", text) if split else [text]:
        yield partial(syntax.parse, piece, name, line)
        line += piece.count("\n")


def _mark(function: FuncOp, options: argparse.Namespace) -> None:
    """Records the machine that the options ask for."""
    wants_gpu = options.gpu or options.cublas or options.emit == "cuda"
    wants_cpu = options.cpu or options.threads is not None or options.emit == "c"
    if wants_gpu and wants_cpu:
        raise ArgumentError("the options ask for both a CPU and a GPU")
    cpu, threads, cublas = Machine.of(function)
    if "fluid.target" in function.attributes and (wants_gpu if cpu else wants_cpu):
        with syntax.blaming(function):
            raise ArgumentError(f"this function is already marked for a {'CPU' if cpu else 'GPU'}")
    if is_planned(function):
        return
    if wants_gpu:
        Machine(None, cublas=options.cublas or cublas).mark(function)
    elif wants_cpu:
        if options.threads is not None:
            # Only now, since the runtime refuses some systems.
            from fluid.runtime.threads import thread_count

            threads = thread_count(options.threads)
        Machine(cpu_named(options.cpu) if options.cpu else cpu, threads).mark(function)


@collector_paused()
def _transform(module: ModuleOp, passes: Sequence[ModulePass], options: argparse.Namespace) -> str:
    def text() -> str:
        return syntax.to_text(module, options.print_op_generic, options.print_debuginfo)

    for function in functions(module):
        check_notes(function)
        _mark(function, options)
    context = syntax.context()
    if options.emit != "mlir":
        passes = [*passes, *(kind() for kind in ADDED_PASSES.values()), *pipeline()]
    for each in passes:
        each.apply(context, module)
        if options.print_between_passes:
            print(f"// IR after {each.name}\n{text()}", file=sys.stderr)
    syntax.verify(module)
    if options.emit not in EMITTERS:
        return text()
    with syntax.blaming(module):
        return str(EMITTERS[options.emit](entry_function(module)))


def _run(options: argparse.Namespace) -> bool:
    import_installed()
    if options.list_passes:
        for name, kind in (ADDED_PASSES | PASSES).items():
            print(f"{name:17} {kind.__doc__}")
        return True
    passes, outputs, failed = list(_passes(options.passes)), [], False
    with statistics.collecting() as collected:
        for file in options.files or ["-"]:
            for read in _pieces(file, options):
                try:
                    outputs.append(_transform(read(), passes, options))
                except FluidError as error:
                    report(PROGRAM, error)
                    failed = True
    output = f"{SEPARATOR}\n".join(outputs)
    if options.output is None:
        sys.stdout.buffer.write(output.encode())
        sys.stdout.flush()
    elif not failed:
        # A device or a pipe has nothing to lose, and cannot be replaced.
        is_stream = options.output.exists() and not options.output.is_file()
        (Path.write_bytes if is_stream else replace_file)(options.output, output.encode())
    if options.stats:
        print(collected, file=sys.stderr)
    return not failed


def main(argv: Sequence[str] | None = None) -> int:
    options = _arguments().parse_intermixed_args(argv)
    return exit_status(PROGRAM, lambda: _run(options))
