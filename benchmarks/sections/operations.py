"""Each family of ops alone, forward and backward, beside PyTorch and JAX."""

from benchmarks import operations
from benchmarks.comparison import compare
from benchmarks.options import Options


def ops(options: Options) -> None:
    chosen = [each for each in operations.operations() if options.ops.search(each.name)]
    compare("Single ops", chosen, options)
