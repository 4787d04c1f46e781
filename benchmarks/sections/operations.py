"""Each family of ops alone, forward and backward, beside PyTorch and JAX."""

import re

from benchmarks import operations
from benchmarks.comparison import compare
from benchmarks.options import Options


def ops(options: Options) -> None:
    chosen = [each for each in operations.operations() if re.search(options.ops, each.name)]
    compare("Single ops", chosen, options)
