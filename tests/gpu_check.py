"""Checks this checkout on a real GPU: the CUDA tests, compute-sanitizer, then the benchmark.

It takes under eight minutes, needs no network, and installs nothing into this interpreter. Every
stage runs, whatever became of the others. A missed speed target is shown but is not a failure.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parent.parent
SHIM = ROOT / "tests" / "cuda_shim"
REHEARSAL = "REHEARSAL: no GPU was used, nothing was sanitized, and the times mean nothing."
# The tests and the sanitizers run side by side. The benchmark runs alone, in the time that is left.
CHECK_SECONDS, TOTAL_SECONDS = 210, 460
GRACE_SECONDS = 5
SHOWN_LINES = 60

# Few, since a sanitizer's tests are built one at a time, but with every kind of kernel.
SANITIZED = [
    "tests/test_cuda_kernels.py::test_every_tile_with_ragged_edges[cuda-float32]",
    "tests/test_cuda_kernels.py::test_every_tile_that_carries_rows",
    "tests/test_cuda_kernels.py::test_transposed_products",
    "tests/test_cuda_kernels.py::test_reductions_along_rows_and_down_columns[cuda-float32]",
    "tests/test_cuda_kernels.py::test_stages_of_a_row_that_spans_warps",
    "tests/test_cuda_kernels.py::test_unaligned_and_strided_maps",
    "tests/test_cuda_kernels.py::test_a_small_step_takes_four_launches_at_any_depth",
    "tests/test_cuda_kernels.py::test_an_optimizer_group_is_one_kernel",
    "tests/test_hazards.py::test_index_out_of_range",
    "tests/test_ops.py::test_values[cuda-views-float32]",
    "tests/test_ops.py::test_values[cuda-updates-float32]",
]
# A rehearsal narrows each selection after pytest has looked it up, so a stale name still fails it.
REHEARSED = "test_an_optimizer_group_is_one_kernel or test_gpu_interop"
# In place of compute-sanitizer: drops the options and runs the command.
STAND_IN = ["bash", "-c", 'while [[ $1 == --* ]]; do shift; done; exec "$@"', "stand-in"]
# racecheck calls some hazards warnings, which need not change its exit status.
FINDINGS = re.compile(r"^=+ (?:ERROR|RACECHECK) SUMMARY: [1-9].*", re.MULTILINE)


class Stage:
    """A command that starts at once, writes to a log, and is stopped at its time limit."""

    def __init__(self, name, command, seconds, logs):
        self.name, self.seconds, self.log = name, seconds, logs / f"{name}.log"
        self.process, self.failure, self.took = None, None, None
        self.start = time.monotonic()
        print(f"== {name}: started, with {seconds:.0f} s to run")
        with self.log.open("w") as log:
            try:
                self.process = subprocess.Popen(
                    command, cwd=ROOT, stdout=log, stderr=log, start_new_session=True
                )
            except OSError as error:
                self._end(f"cannot run {command[0]}: {error.strerror}")

    def poll(self):
        if self.took is not None:
            return
        if (status := self.process.poll()) is not None:
            self._end(f"exit status {status}" if status else None)
        elif time.monotonic() - self.start > self.seconds:
            self.stop(f"not done after {self.seconds:.0f} s")

    def stop(self, reason="interrupted"):
        if self.took is None:
            # Interrupted, pytest and the benchmark still print what they have.
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(self.process.pid, signal.SIGINT)
                self.process.wait(GRACE_SECONDS)
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self._end(reason)

    def _end(self, failure):
        text = self.log.read_text("utf-8", "replace")
        found = FINDINGS.search(text)
        self.failure = found[0].strip("= ") if found else failure
        self.took = time.monotonic() - self.start
        print(f"\n== {self.name}: the end of its log", *text.splitlines()[-SHOWN_LINES:], sep="\n")

    def __str__(self):
        verdict = f"FAILED: {self.failure}" if self.failure else "passed"
        return f"{self.name:10}{self.took:4.0f} s  {verdict}"


def run_together(commands, seconds, logs):
    with ExitStack() as cleanup:
        stages = []
        for name, command in commands.items():
            stages.append(Stage(name, command, seconds, logs))
            cleanup.callback(stages[-1].stop)
        while any(stage.took is None for stage in stages):
            time.sleep(0.2)
            for stage in stages:
                stage.poll()
    return stages


def install(site, wheels):
    """Puts fluid in `site`, with whichever of its dependencies this interpreter lacks."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    # Copied rather than built, since a build would fetch setuptools.
    for package, folder in project["tool"]["setuptools"]["package-dir"].items():
        shutil.copytree(ROOT / folder, site.joinpath(*package.split(".")))
    needed = project["project"]["dependencies"]
    if missing := [each for each in needed if not find_spec(re.match(r"\w+", each)[0])]:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--target", site]
        if subprocess.run([*pip, "--find-links", wheels, *missing]).returncode:
            sys.exit(
                f"error: {sys.executable} lacks {', '.join(missing)}. Where there is a network, "
                f"run `make gpu-wheels`, and bring the wheels to {wheels}."
            )


def checks(cores, rehearse):
    pytest = [sys.executable, "-m", "pytest", "-q", "-rsfE", "--tb=short", "-p", "no:cacheprovider"]
    pytest += ["-k", f"cuda and ({REHEARSED})" if rehearse else "cuda"]
    sanitizer = [
        *(STAND_IN if rehearse else ["compute-sanitizer"]),
        "--error-exitcode=99",
        # Not nvcc, which the tests start.
        "--target-processes=application-only",
        # It would give up after 10 s, but the first CUDA call comes only after a build.
        "--launch-timeout=0",
    ]
    # fluid checks every status itself, and libraries make calls that they expect to fail.
    memcheck = ["--tool=memcheck", "--report-api-errors=no"]
    return {
        # Each worker takes GPU memory for its context, and two cores are the sanitizers'.
        "tests": [*pytest, "-n", str(max(1, min(cores - 2, 16)))],
        "memcheck": [*sanitizer, *memcheck, *pytest, *SANITIZED],
        "racecheck": [*sanitizer, "--tool=racecheck", *pytest, *SANITIZED],
    }


def benchmark(cores, rehearse):
    # Naming the engines makes a missing peer an error.
    command = [sys.executable, "-m", "benchmarks", "gpu", "--verbose", f"--cores={cores}"]
    command += ["--engines=fluid,jax,torch,torch-compile"]
    brief = ["--rehearse", "--rows=mlp-wide", "--rounds=2", "--seconds=0.01"]
    # The peers' compiles of the larger networks would not fit in the time.
    mlps = ["--rows=mlp-tiny,mlp-mnist,mlp-deep,mlp-wide"]
    return {"benchmark": command + (brief if rehearse else mlps)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--rehearse", action="store_true", help="test this script with no GPU, in the emulator")
    add("--wheels", type=Path, default=ROOT / "build/wheels", help="of missing dependencies")
    add("--logs", type=Path, default=ROOT / "build/gpu-check", help="folder for the full logs")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    # So that the stages are stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    deadline, cores = time.monotonic() + TOTAL_SECONDS, len(os.sched_getaffinity(0))
    rehearse, logs = options.rehearse, options.logs
    logs.mkdir(parents=True, exist_ok=True)
    if rehearse:
        print(REHEARSAL)
        os.environ["NVCC"] = str(SHIM / "nvcc")
    elif Path(os.environ.get("NVCC", "")).resolve().parent == SHIM:
        parser.error("NVCC names the emulator; unset it, or pass --rehearse")

    with TemporaryDirectory() as site:
        install(Path(site), options.wheels)
        path = os.pathsep.join(filter(None, [site, os.environ.get("PYTHONPATH")]))
        os.environ.update(
            PYTHONPATH=path, PYTHONUNBUFFERED="1", FLUID_TEST_GPU="1", OMP_NUM_THREADS="1"
        )
        stages = run_together(checks(cores, rehearse), CHECK_SECONDS, logs)
        stages += run_together(benchmark(cores, rehearse), deadline - time.monotonic(), logs)

    print(f"\n== Summary. The full logs are in {logs}", *stages, sep="\n")
    if rehearse:
        print(REHEARSAL)
    return int(any(stage.failure for stage in stages))


if __name__ == "__main__":
    sys.exit(main())
