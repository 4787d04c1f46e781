"""A training step against the fastest peer's, on the fixed rows and on shapes drawn at random."""

from benchmarks.comparison import compare
from benchmarks.options import Options
from benchmarks.workloads import draw_neighbours


def training(options: Options) -> None:
    compare("Training step", options.training, options)


def neighbours(options: Options) -> None:
    workloads = draw_neighbours(options.seed, options.neighbours)
    compare(f"Neighbours (--seed {options.seed} --neighbours {len(workloads)})", workloads, options)
