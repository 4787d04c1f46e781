"""inplace: a result takes over the buffer of an operand that nothing needs afterwards.

It marks ops, fluid's or kernels, with `inplace`: for each result, the operand that it overwrites,
or -1. It never reorders, so it cannot make a cycle.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from fluid.dialect.attributes import annotate, noted_str, value_spec
from fluid.dialect.errors import ArgumentError
from fluid.dialect.kernel import CheckOp, FinishExchangeOp, JoinOp, KernelOp
from fluid.dialect.operation import FluidOp, producer
from fluid.dialect.ops import activations, coalescing, collectives, constants, views
from fluid.dialect.signature import Signature
from fluid.transforms import statistics
from fluid.transforms.function_pass import FunctionPass
from fluid.transforms.ordering import positions
from fluid.transforms.shares import alternates, may_race

# These finish reading a row before they write it.
_ROW_WISE = (activations.softmax, activations.log_softmax)


def safe_operands(op: Operation, index: int) -> Iterator[int]:
    """The operands that the op reads, element by element, just before writing result `index`."""
    result = value_spec(op.results[index])
    for position, operand in enumerate(map(value_spec, op.operands)):
        if operand.dtype.itemsize != result.dtype.itemsize:
            continue
        if isinstance(op, KernelOp):
            write = op.indexing.writes[index]
            in_step = op.indexing.reads[position] == write and not write.reach
            if in_step and position >= op.factors and operand.elements == result.elements:
                yield position
        elif isinstance(op, FluidOp) and operand.shape == result.shape:
            definition = op.definition
            updates = definition.updates[index : index + 1] == (position,)
            if updates or definition.is_elementwise or definition in _ROW_WISE:
                yield position


def skip_set(function: FuncOp) -> set[str]:
    """The names of the values whose buffers are never reused, by this pass or by the plan."""
    return set(noted_str(function, "fluid.skip").split())


class Liveness:
    """The buffer behind each value, and the last op to read each buffer."""

    def __init__(self, signature: Signature) -> None:
        self.position = positions(signature.block)
        self.buffer: dict[SSAValue, SSAValue] = {arg: arg for arg in signature.block.args}
        self.readers: defaultdict[SSAValue, list[tuple[Operation, SSAValue]]] = defaultdict(list)
        self.last_check = -1
        for op in signature.block.ops:
            is_view = isinstance(op, FluidOp) and (
                op.definition.index_map or op.definition is coalescing.split_tensor
            )
            self.buffer |= {r: self.buffer[op.operands[0]] if is_view else r for r in op.results}
            for value in op.operands:
                self.readers[self.buffer[value]].append((op, value))
            may_fail = getattr(op, "definition", None) in (views.require, collectives.all_reduce)
            if may_fail or isinstance(op, CheckOp | FinishExchangeOp):
                self.last_check = self.position[op]
        skip = skip_set(signature.function)
        self.skipped = {self.buffer[v] for v in self.buffer if v.name_hint in skip}
        self.feeds, self.updated = set(signature.feeds), signature.updated
        self.returned = {self.buffer[value] for value in signature.terminator.operands}

    def objection(self, op: Operation, result: SSAValue, operand: SSAValue, safe: list[int]) -> str:
        """Why `result` may not take over `operand`'s buffer; empty if it may."""
        buffer = self.buffer[operand]
        if buffer in self.feeds:
            return "is a feed"
        if buffer in self.returned:
            return "is fetched"
        if buffer in self.skipped or result in self.skipped:
            return "is in the skip set, or its taker is"
        if buffer is not operand:
            return "is a view"
        if not isinstance(buffer.owner, Operation):
            if self.updated.get(buffer) is not result:
                return "is a persistable, and the result is not its new value"
            if self.position[op] < self.last_check:
                return "is a persistable, and a check that could fail comes later"
        elif not isinstance(buffer.owner, KernelOp) and producer(buffer) in (
            None,
            constants.constant,
        ):
            return "is a constant or a concatenation"
        last, seen_as = self.readers[buffer][-1]
        if last is not op:
            return "is read later" if seen_as is buffer else "is still seen through a view"
        if any(
            self.buffer[x] is buffer and (i not in safe or x is not buffer)
            for i, x in enumerate(op.operands)
        ):
            return "is also read in another order"
        others = [reader for reader, _ in self.readers[buffer]]
        others += [buffer.owner] if isinstance(buffer.owner, Operation) else []
        is_shared = alternates(op, op.operands.index(operand))
        if is_shared or any(other is not op and may_race(other, op, buffer) for other in others):
            return "may still be in use on another thread"
        return ""


@dataclass(frozen=True)
class Inplace(FunctionPass):
    """Lets results overwrite dead operands. `inplace{skip=a,b}` pins %a and %b."""

    name = "inplace"
    skip: tuple[str, ...] = ()

    def run(self, function: FuncOp) -> None:
        signature = Signature(function)
        values = [*function.args, *(result for op in signature.block.ops for result in op.results)]
        if unknown := set(self.skip) - {value.name_hint for value in values}:
            raise ArgumentError(
                f"inplace: the skip set names %{min(unknown)}, which does not exist"
            )
        if self.skip:
            annotate(
                function, **{"fluid.skip": " ".join(sorted({*self.skip, *skip_set(function)}))}
            )
        liveness = Liveness(signature)
        new_states = set(liveness.updated.values())
        for op in signature.block.ops:
            op.attributes.pop("inplace", None)
            if not isinstance(op, FluidOp | KernelOp) or "strip" in op.attributes:
                continue
            taken = [-1] * len(op.results)
            for index, result in sorted(
                enumerate(op.results), key=lambda r: r[1] not in new_states
            ):
                if any(isinstance(use.operation, JoinOp) for use in result.uses):
                    continue
                safe = list(safe_operands(op, index))
                # State goes home first: any other buffer would need a copy afterwards.
                for position in sorted(safe, key=lambda p: op.operands[p] not in liveness.updated):
                    operand = op.operands[position]
                    if any(op.operands[other] is operand for other in taken if other >= 0):
                        continue
                    if objection := liveness.objection(op, result, operand, safe):
                        name = (
                            f"%{operand.name_hint}" if operand.name_hint else f"operand {position}"
                        )
                        statistics.decline(self.name, op, f"{name} {objection}")
                        continue
                    taken[index] = position
                    statistics.hit(self.name)
                    break
            if max(taken, default=-1) >= 0:
                annotate(op, inplace=taken)
