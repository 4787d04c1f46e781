"""Finding nvcc and cuBLAS, and building a shared library with them."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fluid.dialect.errors import BuildError, MissingCompilerError
from fluid.dialect.gpu import NVCC_FLAGS
from fluid.runtime.toolchain import run_compiler

_RUNTIME_HEADER = "include/cuda_runtime_api.h"


def _homes() -> list[Path]:
    return [Path(home) for home in (os.environ.get("CUDA_HOME"), "/usr/local/cuda") if home]


def nvcc() -> list[str]:
    """`NVCC`, or else the one on the path, in `CUDA_HOME` or in the usual place."""
    chosen = os.environ.get("NVCC", "").strip()
    candidates = [chosen] if chosen else ["nvcc", *(f"{home}/bin/nvcc" for home in _homes())]
    if found := next(filter(None, map(shutil.which, candidates)), None):
        return [os.path.abspath(found)]
    problem = f"NVCC names {chosen!r}, which was not found" if chosen else "nvcc was not found"
    raise MissingCompilerError(
        f'target="cuda" needs NVIDIA\'s CUDA compiler, but {problem}. Install the CUDA toolkit, '
        "version 12 or later, and put nvcc on the PATH or set NVCC to it."
    )


class Cublas(NamedTuple):
    include: Path
    library: Path

    def flags(self, folder: Path) -> list[str]:
        """Links its files into the folder of a build.

        Wheels share their folders with another release's CUDA runtime, whose headers and archives
        would take the place of nvcc's own if those folders were searched.
        """
        for path in (*self.include.glob("cublas*.h"), self.library):
            (folder / path.name).symlink_to(path)
        return ["-I.", "-L.", f"-l:{self.library.name}"]

    def load(self) -> None:
        """For good, so that programs find it by name, and closing one does not unload it.

        A run path would not do: nvcc splits linker options at spaces and commas.
        """
        try:
            ctypes.CDLL(str(self.library))
        except OSError as error:
            raise BuildError(f"cannot load cuBLAS: {error}") from None


def _major_release(toolkit: Path) -> str:
    """As a pattern for file names, which matches any if the toolkit does not say."""
    with suppress(OSError):
        header = (toolkit / _RUNTIME_HEADER).read_bytes()
        if found := re.search(rb"#define CUDART_VERSION +(\d+)", header):
            return str(int(found[1]) // 1000)
    return "*"


def find_cublas() -> Cublas | None:
    """The `cuda` extra's, or else the toolkit's. A later release than nvcc's needs a new driver."""
    packages = importlib.util.find_spec("nvidia")
    folders = packages.submodule_search_locations or [] if packages else []
    roots = [root for folder in folders for root in sorted(Path(folder).absolute().iterdir())]
    # The nvcc on the path may be a script that starts a toolkit's.
    homes = [Path(nvcc()[0]).resolve().parent.parent, *_homes()]
    toolkit = next((home for home in homes if (home / _RUNTIME_HEADER).exists()), homes[0])
    pattern = f"lib*/libcublas.so.{_major_release(toolkit)}"
    for root in [*roots, toolkit]:
        libraries = sorted(root.glob(pattern))
        if libraries and (root / "include/cublas_v2.h").exists():
            return Cublas(root / "include", libraries[0])
    return None


def build_cuda_library(source: str, flags: Sequence[str], folder: Path) -> bytes:
    (folder / "program.cu").write_text(source, "utf-8")
    arguments = [*NVCC_FLAGS, "-shared", "-Xcompiler", "-fPIC", "program.cu", *flags]
    run_compiler(nvcc(), {"program.so": arguments}, folder)
    return (folder / "program.so").read_bytes()
