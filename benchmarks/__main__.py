"""Time fluid against its peers. A ratio is the best peer's figure divided by fluid's.

Figures are medians over the rounds, ± half their range. Run nothing else meanwhile.
"""

import argparse
import os
import platform
import random
import re
import sys
from collections.abc import Callable, Collection
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from benchmarks.engines import ENGINES
from benchmarks.model_files import INFERENCE
from benchmarks.options import Options
from benchmarks.process import BenchmarkError
from benchmarks.sections.ablation import ablation
from benchmarks.sections.around import around
from benchmarks.sections.bf16 import bf16
from benchmarks.sections.distributed import distributed
from benchmarks.sections.gpu import gpu
from benchmarks.sections.inference import inference, startup
from benchmarks.sections.launches import launches
from benchmarks.sections.operations import ops
from benchmarks.sections.scaling import scaling
from benchmarks.sections.sizes import sizes
from benchmarks.sections.training import neighbours, training
from benchmarks.tables import output
from benchmarks.workloads import CALL_COST, TRAINING
from fluid.dialect.errors import FluidError

CPU_SECTIONS = {
    section.__name__: section
    for section in (training, neighbours, around, sizes, ablation, inference, startup, bf16)
}
ON_REQUEST = (ops, scaling, distributed, launches, gpu)
SECTIONS = CPU_SECTIONS | {section.__name__: section for section in ON_REQUEST}
ROWS = [*(workload.name for workload in (*TRAINING, CALL_COST)), *INFERENCE]
FILE_SECTIONS = ("inference", "startup")


def main() -> None:
    sections, options = _parse()
    # The workers and the peak inherit this, so a larger machine compares the same cores too.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    output.print(_describe(options), end="\n\n")
    try:
        for section in sections:
            SECTIONS[section](options)
    except (BenchmarkError, FluidError) as error:
        sys.exit(f"error: {error}")


def _parse() -> tuple[list[str], Options]:
    cores = len(os.sched_getaffinity(0))
    installed = [name for name, engine in ENGINES.items() if find_spec(engine.package)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "sections",
        nargs="*",
        type=_among(SECTIONS),
        help=f"{', '.join(SECTIONS)} (default: {', '.join(CPU_SECTIONS)})",
    )
    add("--rows", type=_among(ROWS), default=ROWS, help=f"{','.join(ROWS)} (default: all)")
    add(
        "--engines",
        type=_among(ENGINES),
        default=installed,
        help=f"{','.join(ENGINES)} (default: those installed)",
    )
    add("--rounds", type=int, default=5, help="turns that each engine takes (default: 5)")
    add("--seconds", type=float, default=0.15, help="length of a turn (default: 0.15)")
    add("--cores", type=int, default=min(2, cores), help="peers also try one core (default: 2)")
    add("--seed", type=int, default=random.randrange(10**6), help="of neighbours (default: fresh)")
    add("--neighbours", type=int, default=6, help="how many to draw (default: 6)")
    add(
        "--model-folder",
        dest="model_folders",
        action="append",
        type=Path,
        default=[],
        metavar="FOLDER",
        help="where to look for the rows' models, before FLUID_TEST_MODELS and the cache",
    )
    add(
        "--models", nargs="+", type=Path, default=[], help="model files to time instead of the rows"
    )
    add("--batches", nargs="+", type=int, default=[1], help="for --models (default: 1)")
    add("--ops", type=re.compile, default="", help="for ops: a pattern that the rows must match")
    add("--rehearse", action="store_true", help="run the gpu section with no GPU, to test it")
    add("-v", "--verbose", action="store_true", help="also print each round of each setup")
    arguments = vars(parser.parse_args())
    sections = [name for names in arguments.pop("sections") for name in names]
    options = Options(**arguments)
    if missing := [name for name in options.engines if name not in installed]:
        parser.error(f"not installed: {', '.join(missing)}")
    if min(options.rounds, options.seconds, options.neighbours) <= 0 or options.seed < 0:
        parser.error("--rounds, --seconds and --neighbours must be positive, --seed not negative")
    if not 1 <= options.cores <= cores:
        parser.error(f"--cores must be from 1 to {cores}")
    if options.rehearse and "gpu" not in sections:
        parser.error("--rehearse is for the gpu section")
    if absent := [path for path in (*options.models, *options.model_folders) if not path.exists()]:
        parser.error(f"{absent[0]} does not exist")
    if min(options.batches) < 1 or (options.batches != [1] and not options.models):
        parser.error("--batches must be positive, and is for --models")
    if options.models and not set(sections) <= set(FILE_SECTIONS):
        parser.error(f"--models is for the sections {' and '.join(FILE_SECTIONS)}")
    return sections or (["inference"] if options.models else list(CPU_SECTIONS)), options


def _among(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = text.split(",")
        if unknown := [name for name in names if name not in choices]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(choices)}")
        return [name for name in choices if name in names]

    return parse


def _describe(options: Options) -> str:
    packages = dict.fromkeys(ENGINES[name].package for name in options.engines if name != "fluid")
    versions = [f"{package} {metadata.version(package)}" for package in packages]
    return ", ".join(
        [
            platform.machine(),
            f"cores: {options.cores}",
            f"rounds: {options.rounds}",
            f"Python {platform.python_version()}",
            *versions,
        ]
    )


if __name__ == "__main__":
    main()
