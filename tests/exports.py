"""Building and running what `fluid.export` wrote, with no Python in the process."""

import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from fluid.dialect.sizes import substitute

PROGRAMS = Path(__file__).parent / "export_programs"
STRICT = "-O2 -Wall -Wextra -Wpedantic -Werror"


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def sh(folder, command, *arguments, status=0):
    """What the command printed."""
    words = [*shlex.split(command), *map(str, arguments)]
    if "/" not in words[0]:
        require(words[0])
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout + done.stderr * bool(status)


def run(exported, inputs, sizes=None, steps=1, compiler="gcc", emulator="", status=0):
    """The outputs of the last step. The state is left in `state.safetensors`."""
    folder, sizes = exported.files[0].parent, sizes or {}
    outputs = [
        np.zeros([substitute(dim, sizes) for dim in spec.shape], spec.dtype)
        for spec in exported.outputs.values()
    ]
    arrays = [*map(np.asarray, inputs), *outputs]
    for number, array in enumerate(arrays):
        array.tofile(folder / str(number))
    types = {"f4": "float", "f8": "double", "i4": "int32_t", "i8": "int64_t", "b1": "uint8_t"}
    arguments = [str(sizes[name]) for name in sorted(sizes)]
    arguments += [f"({types[x.dtype.str[1:]]} *)arrays[{n}]" for n, x in enumerate(arrays)]
    macros = {"STEPS": steps, "ARRAYS": len(arrays), "ARGUMENTS": ", ".join(arguments)}
    flags = ["-I.", *(f"-D{name}={value}" for name, value in macros.items())]
    if (folder / "model.cu").exists():
        # The emulator's device is private to each file.
        parts = ["model.cu", "model_weights.c", PROGRAMS / "driver.c"]
        (folder / "all.cu").write_text("".join(f'#include "{part}"\n' for part in parts))
        sh(folder, compiler, *flags, "-DON_GPU", "all.cu", "-o", "driver")
    else:
        program, _, own = compiler.partition(" ")
        files = "model.c", "model_weights.c", PROGRAMS / "driver.c"
        sh(folder, f"{program} -std=c11 {STRICT} {own}", *flags, *files, "-lm", "-o", "driver")
    printed = sh(folder, f"{emulator} ./driver", status=status)
    if status:
        return printed.strip()
    numbered = enumerate(outputs, len(inputs))
    return [np.fromfile(folder / str(n), y.dtype).reshape(y.shape) for n, y in numbered]
