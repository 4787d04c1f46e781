"""Finding nvcc and cuBLAS, and building a shared library with them."""

from __future__ import annotations

import importlib.util
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fluid.dialect.errors import MissingCompilerError
from fluid.dialect.gpu import NVCC_FLAGS
from fluid.runtime.toolchain import run_compiler


def nvcc() -> list[str]:
    """`NVCC`, or else the one on the path, in `CUDA_HOME` or in the usual place."""
    homes = [os.environ.get("CUDA_HOME"), "/usr/local/cuda"]
    chosen = os.environ.get("NVCC", "").strip()
    candidates = [chosen] if chosen else ["nvcc", *(f"{home}/bin/nvcc" for home in homes if home)]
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

    @property
    def flags(self) -> list[str]:
        folder = self.library.parent
        return [
            f"-I{self.include}",
            f"-L{folder}",
            f"-l:{self.library.name}",
            "-Xlinker",
            f"-rpath={folder}",
        ]


def find_cublas() -> Cublas | None:
    """The `cuda` extra's, or else the one in nvcc's toolkit."""
    packages = importlib.util.find_spec("nvidia")
    folders = packages.submodule_search_locations or [] if packages else []
    roots = [root for folder in folders for root in sorted(Path(folder).iterdir())]
    for root in [*roots, Path(nvcc()[0]).resolve().parent.parent]:
        libraries = sorted(root.glob("lib*/libcublas.so.*"))
        if libraries and (root / "include/cublas_v2.h").exists():
            return Cublas(root / "include", libraries[0])
    return None


def build_cuda_library(source: str, flags: Sequence[str], folder: Path) -> bytes:
    (folder / "program.cu").write_text(source, "utf-8")
    arguments = [*NVCC_FLAGS, "-shared", "-Xcompiler", "-fPIC", "program.cu", *flags]
    run_compiler(nvcc(), {"program.so": arguments}, folder)
    return (folder / "program.so").read_bytes()
