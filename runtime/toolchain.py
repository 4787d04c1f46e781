"""Finding the C compiler, and building a shared library with it."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from fluid.dialect.errors import BuildError, MissingCompilerError

_ADVICE = (
    "Install one (Debian or Ubuntu: `apt install gcc`; Fedora: `dnf install gcc`; macOS: "
    "`xcode-select --install`), or set CC to the path of gcc or clang."
)


def c_compiler() -> list[str]:
    """`CC`, which may carry arguments, or else the first of cc, gcc and clang."""
    if chosen := os.environ.get("CC", "").strip():
        try:
            program, *arguments = [chosen] if shutil.which(chosen) else shlex.split(chosen)
        except ValueError as error:
            raise BuildError(f"cannot read CC={chosen!r}: {error}") from None
        if found := shutil.which(program):
            return [os.path.abspath(found), *arguments]
        raise MissingCompilerError(
            f"CC names the C compiler {program!r}, which was not found. {_ADVICE}"
        )
    if found := next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None):
        return [os.path.abspath(found)]
    raise MissingCompilerError(
        f"fluid needs a C compiler, and found no cc, gcc or clang. {_ADVICE}"
    )


def compiler_identity(command: Sequence[str]) -> list[object]:
    """Changes when the compiler does, and costs no process."""
    programs = [Path(found).resolve() for found in map(shutil.which, command) if found]
    return [
        command,
        [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in programs],
    ]


def run_compiler(compiler: Sequence[str], jobs: Mapping[str, Sequence[str]], folder: Path) -> None:
    """Runs the compiler for each output file, with that file's arguments, all at the same time."""
    commands = {output: [*compiler, *jobs[output], "-o", output] for output in jobs}
    with ExitStack() as running:
        processes = [running.enter_context(_start(each, folder)) for each in commands.values()]
        for (output, command), process in zip(commands.items(), processes, strict=True):
            complaints, _ = process.communicate()
            if process.returncode or not (folder / output).exists():
                shown = f"{shlex.join(command)}\n{complaints[:4000]}"
                raise BuildError(f"the compiler failed: {shown}")


def _start(command: Sequence[str], folder: Path) -> subprocess.Popen[str]:
    try:
        return subprocess.Popen(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise BuildError(f"cannot run the compiler {command[0]}: {error.strerror}") from None


def build_library(sources: Sequence[str], flags: Sequence[str], folder: Path) -> bytes:
    """Compiles the sources at the same time, and links them."""
    objects = {}
    for index, source in enumerate(sources):
        (folder / f"unit{index}.c").write_text(source, "utf-8")
        objects[f"unit{index}.o"] = [*flags, "-fPIC", "-pipe", "-c", f"unit{index}.c"]
    run_compiler(c_compiler(), objects, folder)
    run_compiler(c_compiler(), {"program.so": ["-shared", "-pthread", *objects, "-lm"]}, folder)
    return (folder / "program.so").read_bytes()
