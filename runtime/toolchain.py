"""Finding the C compiler, and building a shared library with it."""

from __future__ import annotations

import itertools
import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fluid.dialect.errors import BuildError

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
        raise BuildError(f"CC names the C compiler {program!r}, which was not found. {_ADVICE}")
    if found := next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None):
        return [os.path.abspath(found)]
    raise BuildError(f"fluid needs a C compiler, and found no cc, gcc or clang. {_ADVICE}")


def compiler_identity() -> list[object]:
    """Changes when the compiler does, and costs no process."""
    command = c_compiler()
    programs = [Path(found).resolve() for found in map(shutil.which, command) if found]
    return [
        command,
        [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in programs],
    ]


def _run(arguments: Sequence[str], output: str, folder: Path) -> str:
    command = [*c_compiler(), *arguments, "-o", output]
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise BuildError(f"cannot run the C compiler {command[0]}: {error.strerror}") from None
    if done.returncode or not (folder / output).exists():
        raise BuildError(f"the C compiler failed: {shlex.join(command)}\n{done.stderr[:4000]}")
    return output


def build_library(sources: Sequence[str], flags: Sequence[str], folder: Path) -> bytes:
    """Compiles the sources at the same time, and links them."""

    def compile_unit(index: int, source: str) -> str:
        (folder / f"unit{index}.c").write_text(source, "utf-8")
        return _run([*flags, "-fPIC", "-pipe", "-c", f"unit{index}.c"], f"unit{index}.o", folder)

    with ThreadPoolExecutor(len(sources)) as compilers:
        objects = list(compilers.map(compile_unit, itertools.count(), sources))
    return (
        folder / _run(["-shared", "-pthread", *objects, "-lm"], "program.so", folder)
    ).read_bytes()
