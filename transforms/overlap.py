"""The order in which exchanges between ranks overlap the most work."""

from __future__ import annotations

from collections.abc import Iterable

from xdsl.ir import Block, Operation

from fluid.dialect.kernel import CheckOp, ExchangeOp, FinishExchangeOp, StartExchangeOp
from fluid.transforms.ordering import producers, rearrange
from fluid.transforms.shares import Dependence


def _after_exchanges(ops: Iterable[Operation]) -> set[Operation]:
    """The ops that cannot run before some exchange has finished."""
    found: set[Operation] = set()
    for op in ops:
        if isinstance(op, FinishExchangeOp) or not found.isdisjoint(producers(op)):
            found.add(op)
    return found


def start_early(block: Block) -> None:
    """Puts first what each exchange needs in turn, and last what must wait for one.

    Checks come before the first exchange, so that a rank can tell the others of a failed one.
    """
    *ops, _ = block.ops
    if not (starts := [op for op in ops if isinstance(op, StartExchangeOp)]):
        return
    waiting = _after_exchanges(ops)
    checks = [op for op in ops if isinstance(op, CheckOp) and op not in waiting]
    turn: dict[Operation, int] = {}
    for number, goal in [*((0, check) for check in checks), *enumerate(starts, 1)]:
        pending: list[Operation] = [goal]
        while pending:
            if (op := pending.pop()) not in turn:
                turn[op] = number
                pending += producers(op)
    last = len(starts) + 1
    rearrange(block, sorted(ops, key=lambda op: (turn.get(op, last), op in waiting)))


def hold_in_place(dependences: dict[Operation, list[Dependence]]) -> None:
    """Phases are filled from the earliest, so no op may pass an exchange in either direction."""
    fence: list[Operation] = []
    since: list[Operation] = []
    for op, needs in dependences.items():
        if isinstance(op, ExchangeOp):
            needs += [(earlier, None) for earlier in (*fence, *since)]
            fence, since = [op], []
        else:
            needs += [(exchange, None) for exchange in fence]
            since += [op] if op.operands else []
