"""Each rank's part of the data."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fluid.dialect.errors import ArgumentError
from fluid.dialect.spec import Array
from fluid.distributed.ranks import rank, size


def shard(*arrays: Any) -> Any:
    """This rank's run of each array's rows. Together the runs hold every row once.

    Their lengths differ by at most one, and may be 0. Several arrays give a tuple.
    """
    if len(lengths := {len(array) for array in arrays}) != 1:
        raise ArgumentError(f"shard needs arrays of one length, but found {sorted(lengths)}")
    each, spare = divmod(lengths.pop(), size())
    start, end = (number * each + min(number, spare) for number in (rank(), rank() + 1))
    parts = tuple(array[start:end] for array in arrays)
    return parts[0] if len(parts) == 1 else parts


def batches(
    count: int,
    batch_size: int,
    *,
    epochs: int | None = 1,
    start: int = 0,
    shuffle: bool = True,
    seed: int = 0,
    drop_last: bool = False,
) -> Iterator[Array]:
    """For each step from `start`, this rank's indices into `count` examples.

    `batch_size` is that of all ranks together. A step's examples do not depend on the number of
    ranks, so a run can resume on another. With `epochs=None` the steps never end.
    """
    least = {"count": 1, "batch_size": 1, "epochs": 0, "start": 0, "seed": 0}
    for name, value in zip(least, (count, batch_size, epochs or 0, start, seed), strict=True):
        if not isinstance(value, int | np.integer) or value < least[name]:
            raise ArgumentError(f"{name} must be a whole number from {least[name]}, not {value!r}")
    firsts = range(0, count - batch_size + 1 if drop_last else count, batch_size)
    if not firsts:
        raise ArgumentError(f"drop_last leaves no batch of {batch_size} among {count} examples")

    def steps() -> Iterator[Array]:
        first_epoch, done = divmod(start, len(firsts))
        for epoch in itertools.count(first_epoch) if epochs is None else range(first_epoch, epochs):
            generator = np.random.default_rng([seed, epoch])
            order = generator.permutation(count) if shuffle else np.arange(count)
            for first in firsts[done if epoch == first_epoch else 0 :]:
                yield shard(order[first : first + batch_size])

    return steps()
