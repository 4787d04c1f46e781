"""What the commands share: options, errors and progress. It is quick to import."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fluid.dialect.errors import FluidError, ProgramError

_BYTE_UNITS = ("B", "kB", "MB", "GB", "TB")


def add_input_options(parser: argparse.ArgumentParser, allows_shapes: bool = True) -> None:
    parser.add_argument(
        "-i",
        "--input",
        dest="inputs",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a model's input as .npy, or several as .npz; may repeat",
    )
    if allows_shapes:
        parser.add_argument(
            "--shape",
            dest="shapes",
            action="append",
            default=[],
            metavar="[NAME=]N,N",
            help="the shape of a model's input that no file gives; may repeat",
        )


def printable(text: str) -> str:
    """A name from a file must not be able to steer the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)


def in_bytes(count: float) -> str:
    power = min((len(f"{count:.0f}") - 1) // 3, len(_BYTE_UNITS) - 1)
    return f"{count / 1000**power:.{1 if power else 0}f} {_BYTE_UNITS[power]}"


def report(program: str, error: Exception) -> None:
    is_located = isinstance(error, ProgramError) and ": error: " in str(error)
    print(printable(str(error) if is_located else f"{program}: error: {error}"), file=sys.stderr)


def exit_status(program: str, work: Callable[[], bool]) -> int:
    """Does the work, which says whether it succeeded. Bad input gives a message."""
    try:
        succeeded = work()
        sys.stdout.flush()
        return 0 if succeeded else 1
    except FluidError as error:
        report(program, error)
    except MemoryError as error:
        report(program, FluidError(f"out of memory: {error}"))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        report(program, FluidError(f"{error.filename or 'output'}: {error.strerror}"))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 1


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """On a terminal, shows what is being done and for how long, until it is."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:
        display.add_task(printable(activity), total=None)
        yield
