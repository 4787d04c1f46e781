"""Making the ranks' copies of a model the same, and finding out whether they still are."""

from __future__ import annotations

import weakref
import zlib
from collections.abc import Iterable, Mapping
from itertools import count

import numpy as np
from safetensors.numpy import load, save

from fluid.dialect.errors import ArgumentError
from fluid.distributed.ranks import outside_traces
from fluid.nn.module import Module
from fluid.optim import Optimizer
from fluid.parameter import Buffer, Parameter
from fluid.runtime.world import World

# By the id of a parameter, the float buffers of the replicated modules that hold it. Their numbers
# give them one order on every rank.
_BUFFERS: dict[int, dict[int, Buffer]] = {}
_numbers = count()


def note_replica(module: Module) -> None:
    buffers = {next(_numbers): b for b in module.buffers() if b.dtype.kind == "f"}
    for p in module.parameters() if buffers else ():
        if id(p) not in _BUFFERS:
            weakref.finalize(p, _BUFFERS.pop, id(p))
        _BUFFERS.setdefault(id(p), {}).update(buffers)


def buffers_beside(parameters: Iterable[Parameter]) -> list[Buffer]:
    """Those that a forward pass through these may change, and that ranks must keep the same."""
    found: dict[int, Buffer] = {}
    for key in set(map(id, parameters)):
        found |= _BUFFERS.get(key, {})
    return list(dict.fromkeys(found[number] for number in sorted(found)))


def variables_of(thing: Module | Optimizer | Parameter) -> dict[str, Parameter]:
    if isinstance(thing, Module):
        return dict([*thing.named_parameters(), *thing.named_buffers()])
    if isinstance(thing, Optimizer):
        return {f"parameter {i}": p for i, p in enumerate(thing.state)} | thing._variables()
    if isinstance(thing, Parameter):
        return {"": thing}
    raise ArgumentError(
        f"expected a module, an optimizer or a Parameter, not {type(thing).__name__}"
    )


def copy_from_rank_0(ranks: World, variables: Mapping[str, Parameter]) -> None:
    distinct = {name: x for x, name in {x: name for name, x in variables.items()}.items()}
    ranks.agree(*(f"broadcast of {name}: {variable.spec}" for name, variable in distinct.items()))
    arrays = {name: x.numpy() for name, x in distinct.items()} if ranks.rank == 0 else {}
    received = load(ranks.broadcast(save(arrays), "broadcast"))
    for name, variable in distinct.items():
        variable.assign(received[name])


def broadcast(*things: Module | Optimizer | Parameter) -> None:
    """Gives every rank rank 0's values: of parameters and buffers, optimizer state and rates."""
    found = enumerate(map(variables_of, things))
    variables = {f"{i}.{name}": x for i, named in found for name, x in named.items()}
    if ranks := outside_traces("broadcast"):
        copy_from_rank_0(ranks, variables)
        for module in (thing for thing in things if isinstance(thing, Module)):
            note_replica(module)


def first_difference(ranks: World, variables: Mapping[str, Parameter], label: str) -> str:
    """Names a variable whose bits differ between ranks. Empty if none does."""
    own = {name: zlib.crc32(np.ravel(x.numpy()).data) for name, x in variables.items()}
    checksums = ranks.gather(own, label)
    for rank, theirs in enumerate(checksums):
        if differing := [name for name, _ in theirs.items() ^ checksums[0].items()]:
            return f"{min(differing)} differs between ranks 0 and {rank}"
    return ""
