"""Loading libraries with cffi, and the one library that every program shares."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import cffi

from fluid.dialect.errors import BuildError
from fluid.runtime.cache import Entry, cache_folder, cache_key, cached, scratch_folder
from fluid.runtime.toolchain import build_library

_HERE = Path(__file__).parent


@functools.cache
def ffi() -> cffi.FFI:
    interface = cffi.FFI()
    interface.cdef((_HERE / "launcher.h").read_text("utf-8") + "int fluid_main();")
    return interface


def load(library: bytes, flags: int = 0) -> Any:
    """Loads a private copy, so that what was checked is what runs, whatever befalls the cache."""
    with cache_folder() as folder, scratch_folder(folder) as private:
        path = Path(private, "program.so")
        path.write_bytes(library)
        return ffi().dlopen(str(path), flags)


def launcher_entry() -> Entry:
    flags = [
        *("-O2", "-pthread", f"-I{_HERE}", f"-I{_HERE.parent / 'codegen' / 'headers'}"),
        *(f"-DOBJECT_BYTES={object.__basicsize__}", f"-DTUPLE_BYTES={tuple.__basicsize__}"),
    ]
    source = (_HERE / "launcher.c").read_text("utf-8")
    key = cache_key(source, object.__basicsize__, tuple.__basicsize__)
    return cached(key, lambda folder: Entry(None, build_library([source], flags, folder)))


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
    # Its threads outlive every Python object, so it must never be unloaded.
    return load(launcher_entry().library, os.RTLD_NOW | os.RTLD_NODELETE)
