"""Runs, times, describes and exports models: ONNX, Paddle, MLIR, or a program that fluid saved."""

from __future__ import annotations

import argparse
import math
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from fluid.tools.terminal import add_input_options, exit_status, in_bytes

PROGRAM = "fluid"


def duration(text: str) -> float:
    if not 0 <= (seconds := float(text)) < math.inf:
        raise ValueError
    return seconds


def _add_compile_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", default="cpu", help="cpu (the default) or cuda")
    parser.add_argument("--threads", type=int, help="default: the CPUs that this process may use")
    parser.add_argument("--precision", default="f32", help="f32 (default), bf16, or tf32 on a GPU")


def _add_export_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="FOLDER", help="where to write the files")
    add("--name", default="model", help="of the files, and the prefix of the functions")
    add("--target", default="cpu", help="cpu (the default) or cuda")
    add(
        "--cpu",
        default="portable",
        type=str.lower,
        help="portable (the default), native, avx2, avx512 or neon",
    )
    add("--threads", type=int, default=1, help="default: 1, which needs no pthreads")
    add("--precision", default="f32", help="f32 (default), bf16, or tf32 on a GPU")
    add("--cublas", action="store_true", help="on a GPU, give large products to cuBLAS")
    add_input_options(parser)
    add(
        "--max",
        dest="maximums",
        action="append",
        default=[],
        metavar="SIZE=N",
        help="the maximum of a run-time size, which the model or --shape names; may repeat",
    )
    add("--weights", choices=["embedded", "file"], help="default: embedded, up to 16 MiB")
    add("--writable", action="store_true", help="let C set weights that the program only reads")


def _arguments() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=PROGRAM, description=__doc__, allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    run, info, bench, report, export, cache = (
        commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for name, summary in (
            ("run", "run a model, and summarise or save its outputs"),
            ("info", "list a model's inputs, outputs, ops and size"),
            ("bench", "time a model, on random inputs unless given others"),
            ("report", "write an HTML page on what the compiler did, and where the time goes"),
            ("export", "write a model or a training step as standalone C or CUDA"),
            ("cache", "show or clear the cache of compiled programs"),
        )
    )
    for each in (run, info, bench, report, export):
        each.add_argument("model", metavar="MODEL", help="a model's file or folder")
    for each in (run, bench, report):
        add_input_options(each, allows_shapes=each is not run)
        _add_compile_options(each)
    run.add_argument(
        "-o", "--output", metavar="FILE", help="save the outputs as .npz, or the only one as .npy"
    )
    bench.add_argument("--seconds", type=duration, default=2.0, help="how long to time it for")
    bench.add_argument(
        "--profile", action="store_true", help="also time each kernel, against the machine's limits"
    )
    report.add_argument("-o", "--output", metavar="FILE", help="default: NAME.html, here")
    report.add_argument("--seconds", type=duration, default=1.0, help="how long to profile for")
    _add_export_options(export)
    cache.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    return parser


def _cache(action: str) -> None:
    from fluid.runtime.cache import cache_folder

    count = size = 0
    with cache_folder() as folder:
        # Locks and scratch folders may be in use by a compile.
        for entry in folder.glob("*.entry"):
            with suppress(FileNotFoundError):
                count, size = count + 1, size + entry.stat().st_size
                if action == "clear":
                    entry.unlink()
    contents = f"{count} {'entry' if count == 1 else 'entries'}, {in_bytes(size)}"
    print(f"{folder}: {'removed ' if action == 'clear' else ''}{contents}")


def _work(options: argparse.Namespace) -> bool:
    if options.command == "cache":
        _cache(options.action)
    else:
        # Only now, so that --help is quick.
        from fluid.extensions import import_installed

        import_installed()
        module = "models" if options.command in ("run", "info", "bench") else options.command
        getattr(import_module(f"fluid.tools.{module}"), options.command)(options)
    return True


def main(argv: Sequence[str] | None = None) -> int:
    options = _arguments().parse_args(argv)
    return exit_status(PROGRAM, lambda: _work(options))
