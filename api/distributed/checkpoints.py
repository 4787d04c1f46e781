"""Checkpoints that rank 0 writes and reads for all. Any number of ranks can resume from one."""

from __future__ import annotations

import json
import tempfile
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fluid import checkpoints
from fluid.archive import PathLike, as_path
from fluid.checkpoints import Models, Optimizers
from fluid.dialect import errors
from fluid.distributed.ranks import outside_traces
from fluid.distributed.replicas import first_difference
from fluid.runtime.world import World


def _on_rank_0(ranks: World, label: str, work: Callable[[], bytes | None]) -> bytes:
    """Every rank gets its result or its error, so that all can handle the error alike."""
    result, failure = None, None
    if ranks.rank == 0:
        try:
            result = work()
        except errors.FluidError as error:
            failure = type(error).__name__, str(error)
    if failure := json.loads(ranks.broadcast(json.dumps(failure).encode(), label)):
        raise getattr(errors, failure[0])(failure[1])
    return ranks.broadcast(result or b"", label)


def save_checkpoint(
    path: PathLike,
    model: Models,
    optimizer: Optimizers = None,
    extra: Mapping[str, Any] | None = None,
) -> None:
    """As `fluid.save_checkpoint`. Every rank calls it, and when it returns the file is whole."""
    if not (ranks := outside_traces("save_checkpoint")):
        return checkpoints.save_checkpoint(path, model, optimizer, extra)
    variables = checkpoints._Run(model, optimizer).variables
    if difference := first_difference(ranks, variables, "save_checkpoint"):
        warnings.warn(f"{difference}; the checkpoint has rank 0's", stacklevel=2)
    _on_rank_0(
        ranks, "save_checkpoint", lambda: checkpoints.save_checkpoint(path, model, optimizer, extra)
    )


def load_checkpoint(
    path: PathLike,
    model: Models,
    optimizer: Optimizers = None,
    *,
    random_state: bool = True,
    missing_ok: bool = False,
) -> dict[str, Any]:
    """As `fluid.load_checkpoint`. Every rank calls it, but only rank 0 needs the file.

    With `missing_ok`, a file that does not exist changes nothing, and gives an empty dict.
    """
    extra: dict[str, Any] = {}

    def load(source: PathLike) -> None:
        extra.update(
            checkpoints.load_checkpoint(source, model, optimizer, random_state=random_state)
        )

    def load_first() -> bytes | None:
        if missing_ok and not as_path(path).exists():
            return None
        load(path)
        return as_path(path).read_bytes() if ranks else None

    if not (ranks := outside_traces("load_checkpoint")):
        load_first()
    elif (data := _on_rank_0(ranks, "load_checkpoint", load_first)) and ranks.rank:
        with tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, "checkpoint-of-rank-0")).write_bytes(data)
            load(copy)
    return extra
