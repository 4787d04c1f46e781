"""The safetensors file in which C saves its variables, and `fluid.load_state`, which reads it.

Every state of one model has the same header, so C copies and compares it, and parses nothing.
"""

from __future__ import annotations

import zlib
from collections.abc import Sequence

import numpy as np

from fluid import archive
from fluid.compiled_program import Compiled
from fluid.dialect.errors import ArgumentError, TraceError
from fluid.dialect.spec import Spec, spec_of
from fluid.exporting.subjects import source_of, subject_of
from fluid.interrupts import complete
from fluid.jitting import Jitted
from fluid.randomness import return_to_stream
from fluid.recorder import RECORDER
from fluid.runtime.constants import Constant
from fluid.runtime.storage import LOCK, Borrowed, Storage
from fluid.traced_sizes import Guards
from fluid.tracer import Program

_KIND, _PREFIX, _CHECKSUM = "state", "persistable.", "adler32"


def _persistables(program: Program) -> dict[str, Storage]:
    return {n: s for n, s in program.persistables.items() if not isinstance(s, Constant)}


def state_header(program: Program, variables: Sequence[tuple[str, Spec]]) -> bytes:
    """The variables follow it, row-major, and then the checksum of their bytes."""
    specs = {_PREFIX + name: spec for name, spec in variables}
    contents = {"persistables": list(_persistables(program)), "saved": [n for n, _ in variables]}
    return archive.header(_KIND, contents, specs | {_CHECKSUM: Spec((), np.dtype(np.uint32))})


def load_state(path: archive.PathLike, function: Jitted | Compiled | Program) -> None:
    """Gives `function`'s persistables the values that its export saved. An error changes nothing.

    They are matched in the order in which it reads them, since their names count up in a process.
    """
    if RECORDER.get():
        raise TraceError("a state cannot be loaded from traced code")
    if not isinstance(function, Jitted | Compiled | Program):
        raise ArgumentError(
            f"load_state needs the jitted function or the Program that was exported, not a "
            f"{type(function).__name__}"
        )
    if isinstance(function, Jitted):
        function = subject_of(source_of(function), {}, Guards({})).program
    own = _persistables(function if isinstance(function, Program) else function.program)
    with archive.reading(path, _KIND) as (contents, tensors):
        saved, checksum = {n: tensors[_PREFIX + n] for n in contents["saved"]}, zlib.adler32(b"")
        for array in saved.values():
            checksum = zlib.adler32(array.tobytes(), checksum)
        if checksum != tensors[_CHECKSUM]:
            raise ArgumentError("the file is damaged: its checksum differs")
        if len(names := contents["persistables"]) != len(own):
            raise ArgumentError(
                f"it is the state of a function with {len(names)} persistables, "
                f"but this one has {len(own)}; is the model in the mode of the export?"
            )
        if names != list(own) and set(names) == set(own):
            raise ArgumentError("it is of a function that reads these tensors in another order")
        storages = dict(zip(names, own.values(), strict=True))
        for name, array in saved.items():
            if (found := spec_of(array)) != (expected := storages[name].spec):
                raise ArgumentError(f"tensor {name!r}: expected {expected}, but found {found}")

    def apply() -> None:
        with LOCK:
            for name, array in saved.items():
                # A NumPy array that the function captured is its owner's.
                if not isinstance(storages[name], Borrowed):
                    storages[name].write(array)
            return_to_stream()

    complete(apply)
