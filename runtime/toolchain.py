"""Finding the C compiler, and building a shared library with it."""

from __future__ import annotations

import importlib.util
import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from fluid.dialect.errors import BuildError, MissingCompilerError

if TYPE_CHECKING:
    from subprocess import Popen

_ADVICE = (
    "Install one (Debian or Ubuntu: `apt install gcc`; Fedora: `dnf install gcc`; macOS: "
    "`xcode-select --install`; without root: `pip install ziglang`, which is fluid's cc extra), "
    "or set CC to the path of gcc or clang."
)
ZIG_PACKAGE = "ziglang"
# These make zig's defaults those of clang. Otherwise it builds for the very CPU that it runs on,
# which the cache's key does not name, and first spends many seconds on libraries of its own.
_ZIG_ARGUMENTS = (
    "cc", "-mcpu=baseline", "-rtlib=none", "-fno-sanitize=undefined", "-fomit-frame-pointer", "-g0"
)  # fmt: skip
# Zig never prunes its caches, so each build has its own, in the folder that goes when it ends.
_ZIG_CACHES = {"ZIG_GLOBAL_CACHE_DIR": "zig", "ZIG_LOCAL_CACHE_DIR": "zig"}


def _packaged_zig(complaint: str) -> list[str]:
    package = importlib.util.find_spec(ZIG_PACKAGE)
    if package is None or package.origin is None:
        raise MissingCompilerError(f"{complaint}. {_ADVICE}")
    return [str(Path(package.origin).with_name("zig")), *_ZIG_ARGUMENTS]


def c_compiler() -> list[str]:
    """`CC`, which may carry arguments, or else the first of cc, gcc, clang and the cc extra."""
    if (chosen := os.environ.get("CC", "").strip()) == ZIG_PACKAGE:
        return _packaged_zig(f"CC names the package {ZIG_PACKAGE}, which is not installed")
    if chosen:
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
    return _packaged_zig("fluid needs a C compiler, and found no cc, gcc or clang")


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


def _start(command: Sequence[str], folder: Path) -> Popen[str]:
    # A warm start runs no compiler, and this import would be a tenth of it.
    import subprocess

    is_packaged_zig = tuple(command[1 : 1 + len(_ZIG_ARGUMENTS)]) == _ZIG_ARGUMENTS
    try:
        return subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | _ZIG_CACHES if is_packaged_zig else None,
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
