"""Loading libraries with cffi, and the one library that every program shares."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import cffi

from fluid.dialect.errors import BuildError
from fluid.runtime.cache import Entry, cache_folder, cache_key, cached, scratch_folder
from fluid.runtime.toolchain import build_library, c_compiler

_HERE = Path(__file__).parent


def _parsed(headers: Sequence[str], folder: Path) -> Entry:
    from cffi import recompiler

    declared = cffi.FFI()
    declared.cdef("".join((_HERE / name).read_text("utf-8") for name in headers))
    # Python only takes the addresses of a program's functions.
    declared.cdef("int fluid_main(); int fluid_open(); int fluid_close();")
    declared.cdef("int64_t fluid_workspace_bytes(const int64_t *sizes, int threads);")
    recompiler.make_py_source(declared, "interface", str(folder / "interface.py"))
    return Entry((folder / "interface.py").read_text("utf-8"), b"")


@functools.cache
def interface(*headers: str) -> cffi.FFI:
    """By way of the cache, since parsing C would take a quarter of a small model's start."""
    entry = cached(cache_key([], headers, cffi.__version__), functools.partial(_parsed, headers))
    module: dict[str, cffi.FFI] = {}
    exec(entry.description, module)
    return module["ffi"]


def ffi() -> cffi.FFI:
    return interface("launcher.h")


def load(library: bytes, declared: cffi.FFI, flags: int = 0) -> Any:
    """Loads a private copy, so that what was checked is what runs, whatever befalls the cache."""
    with cache_folder() as folder, scratch_folder(folder) as private:
        path = Path(private, "program.so")
        path.write_bytes(library)
        return declared.dlopen(str(path), flags)


def load_for_good(library: bytes, declared: cffi.FFI) -> Any:
    """For a library whose threads or callbacks outlive every Python object."""
    return load(library, declared, os.RTLD_NOW | os.RTLD_NODELETE)


def runtime_library(
    name: str, compiler: Sequence[str], build: Callable[[str, list[str], Path], bytes]
) -> Entry:
    """One of the sources in this folder, built for this Python."""
    sizes = [f"-DOBJECT_BYTES={object.__basicsize__}", f"-DTUPLE_BYTES={tuple.__basicsize__}"]
    flags = ["-O2", f"-I{_HERE}", f"-I{_HERE.parent / 'codegen' / 'headers'}", *sizes]
    source = (_HERE / name).read_text("utf-8")
    return cached(
        cache_key(compiler, source, sizes), lambda folder: Entry(None, build(source, flags, folder))
    )


def launcher_entry() -> Entry:
    def build(source: str, flags: list[str], folder: Path) -> bytes:
        return build_library([source], ["-pthread", *flags], folder)

    return runtime_library("launcher.c", c_compiler(), build)


@contextmanager
def building_launcher() -> Iterator[None]:
    """Builds the launcher meanwhile. If that fails, `launcher` tries again and says why."""

    def build() -> None:
        with suppress(BuildError):
            launcher_entry()

    # Not concurrent.futures: it refuses work once the main thread has ended, and a fork takes its
    # lock and then waits for ours.
    thread = threading.Thread(target=build)
    with suppress(RuntimeError):
        thread.start()
    try:
        yield
    finally:
        if thread.is_alive():
            thread.join()


@functools.cache
def launcher() -> Any:
    return load_for_good(launcher_entry().library, ffi())
