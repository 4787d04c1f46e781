"""Builds with the real nvcc what the tests only emulate: `python tests/nvcc_check.py FOLDER`.

FOLDER has the programs that a test run with SHIM_KEEP=FOLDER generated. Each must build for every
architecture below. The benchmark's training steps must also keep all their values in registers.
"""

import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import fluid
from fluid import nn, optim
from fluid.codegen.cuda_program import CudaSource
from fluid.dialect.errors import MissingCompilerError
from fluid.dialect.gpu import NVCC_FLAGS
from fluid.dialect.signature import entry_function
from fluid.dialect.syntax import context
from fluid.runtime.cuda_toolkit import find_cublas, nvcc
from fluid.transforms.function_pass import Machine
from fluid.transforms.pipeline import pipeline

# One PTX serves both, which halves the work.
ARCHITECTURES = ["-arch=compute_80", "-code=sm_80,sm_90"]
# nvcc takes longer to read its own headers than to compile a small program.
BATCH = 24
CUBLAS = "#include <cublas_v2.h>"


def training_step(mlp, cublas):
    layers = [(nn.Linear(*widths), nn.ReLU()) for widths in pairwise(mlp.widths)]
    model = nn.Sequential(*[module for layer in layers for module in layer][:-1])
    kind, settings = {
        "sgd": (optim.SGD, {}),
        "momentum": (optim.Momentum, {"momentum": 0.9}),
        "adam": (optim.Adam, {}),
    }[mlp.optimizer]
    optimizer = kind(model.parameters(), lr=mlp.learning_rate, **settings)

    def step(x, y):
        loss = nn.cross_entropy(model(x), y)
        optimizer.minimize(loss)
        return loss

    module = fluid.trace(step, *mlp.inputs()).module
    Machine(None, cublas=cublas).mark(entry_function(module))
    for each in pipeline():
        each.apply(context(), module)
    return str(CudaSource(entry_function(module)))


def benchmark_steps():
    sys.path.insert(0, str(Path(__file__).parent.parent))
    from benchmarks.workloads import TRAINING, Mlp

    steps = {}
    for mlp in (row for row in TRAINING if isinstance(row, Mlp)):
        steps[mlp.name] = training_step(mlp, cublas="")
        if CUBLAS in (source := training_step(mlp, cublas="f32")):
            steps[f"{mlp.name}-cublas"] = source
    return steps


def concatenated(programs):
    """One file, in which each program keeps its own names, macros and line numbers."""
    everything = "\n".join(programs.values())
    lines = list(dict.fromkeys(re.findall(r"^#include <.*>", everything, re.MULTILINE)))
    for number, (name, source) in enumerate(programs.items()):
        hooks = ["fluid_main", "fluid_open", "fluid_close", "fluid_workspace_bytes"]
        macros = re.findall(r"^#define (\w+)", source, re.MULTILINE)
        lines += [f"#define {hook} {hook}{number}" for hook in hooks]
        lines += [f"namespace program{number} {{", f'#line 1 "{name}"']
        lines += [re.sub(r"^#include <.*>", "", source, flags=re.MULTILINE), "}"]
        lines += [f"#undef {macro}" for macro in (*hooks, *macros)]
    return "\n".join(lines) + "\n"


def complaints(source, cublas, forbid_spills):
    """What nvcc has against the source, warnings included. Empty if all is well."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "batch.cu").write_text(source)
        flags = [*NVCC_FLAGS, *ARCHITECTURES, "-Werror=all-warnings"]
        flags += cublas.flags(Path(folder)) if CUBLAS in source else []
        flags += ["-Xptxas=--warn-on-spills,--warn-on-local-memory-usage"] * forbid_spills
        command = [*nvcc(), *flags, "-c", "batch.cu"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    status = f"nvcc ended with status {result.returncode}\n" * bool(result.returncode)
    return result.stdout + result.stderr + status


def main(folder):
    try:
        cublas = find_cublas()
    except MissingCompilerError:
        print("nvcc check: SKIPPED, because nvcc was not found")
        return 0
    tested = {str(path): path.read_text() for path in sorted(Path(folder).glob("*.cu"))}
    if not tested:
        print(f"nvcc check: no programs in {folder}; run pytest with SHIM_KEEP set to its path")
        return 1
    steps = benchmark_steps()
    skipped = [name for name, text in (tested | steps).items() if CUBLAS in text and not cublas]
    if skipped:
        print(f"nvcc check: SKIPPED {len(skipped)} programs, because cuBLAS was not found")
    names = [name for name in tested if name not in skipped]
    jobs = {name: (text, cublas, True) for name, text in steps.items() if name not in skipped}
    built = f"{len(names)} test programs, and {len(jobs)} benchmark steps without spills"
    for start in range(0, len(names), BATCH):
        batch = {name: tested[name] for name in names[start : start + BATCH]}
        jobs[f"the batch from {names[start]}"] = concatenated(batch), cublas, False
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        found = dict(zip(jobs, pool.map(lambda job: complaints(*job), jobs.values()), strict=True))
    for name in filter(found.get, found):
        print(f"nvcc check: FAILED on {name}\n{found[name]}")
    if any(found.values()):
        return 1
    print(f"nvcc check: built for sm_80 and sm_90: {built}")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
