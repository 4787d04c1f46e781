"""precompute: kernels that depend only on constants move to a second function, which runs once.

That function takes the constants named by `fluid.takes` as feeds. Its results become the constants
named by `fluid.gives`. It always runs on the host.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, Region, SSAValue

from fluid.dialect.access import Access
from fluid.dialect.attributes import annotate, value_spec
from fluid.dialect.base import replace_uses
from fluid.dialect.cpus import host_cpu
from fluid.dialect.kernel import ContractOp, ExchangeOp, JoinOp, KernelOp, SizeOp
from fluid.dialect.signature import (
    Persistable,
    Signature,
    new_argument,
    retype,
    set_arguments,
    set_name,
)
from fluid.dialect.sizes import Dim, Size, fixed
from fluid.dialect.spec import Spec
from fluid.transforms import statistics
from fluid.transforms.function_pass import FunctionPass, Machine
from fluid.transforms.lower import Lower
from fluid.transforms.lowering import Lowering, View
from fluid.transforms.ordering import producers

# A large broadcast costs less to make where it is needed than to read from memory.
LARGE_ELEMENTS, MOST_GROWTH = 1 << 16, 8


def _has_named_sizes(op: Operation) -> bool:
    dims: list[Dim] = [value_spec(result).elements for result in op.results]

    def note(dim: Dim) -> Dim:
        dims.append(dim)
        return dim

    if isinstance(op, KernelOp):
        op.indexing.map(note)
    return any(isinstance(n, Size) for n in dims) or any(isinstance(o, SizeOp) for o in op.walk())


def _swells(op: Operation) -> bool:
    if not isinstance(op, KernelOp):
        return False
    read = sum(value_spec(x).size for x in op.operands)
    return fixed(op.indexing.points(op.indexing.kept)) > max(LARGE_ELEMENTS, MOST_GROWTH * read)


def _constant_ops(block: Block, constants: Collection[SSAValue]) -> list[Operation]:
    """The parts of a join write into one buffer, so they move together or not at all."""
    *ops, _ = block.ops
    found: dict[Operation, None] = {}
    for op in ops:
        if isinstance(op, ExchangeOp):
            # It overwrites its operand, which must then be made on each call.
            for maker in producers(op):
                for each in (maker, *(producers(maker) if isinstance(maker, JoinOp) else ())):
                    found.pop(each, None)
        elif all(x in constants or x.owner in found for x in op.operands):
            if not _has_named_sizes(op) and not _swells(op):
                found[op] = None
        elif isinstance(op, JoinOp):
            for part in producers(op):
                found.pop(part, None)
    return list(found)


def _is_literal(op: Operation) -> bool:
    """A table or an iota, which each function that reads it keeps for itself."""
    return not op.operands and not isinstance(op, KernelOp)


def _store_factors_as_matrices(signature: Signature, constants: Collection[SSAValue]) -> None:
    """Gives products their constant right factors in the form that `pack-weights` takes."""
    lowering, moved = Lowering(signature), set(_constant_ops(signature.block, constants))
    copies: dict[tuple[SSAValue, Access, Spec], View] = {}
    for op in [op for op in signature.block.ops if isinstance(op, ContractOp) and op not in moved]:
        factor, (_, read, *_) = op.operands[1], op.indexing.reads
        *outer, columns, depth = (
            n if stride else 1 for n, stride in zip(op.indexing.domain, read.strides, strict=True)
        )
        # The product reads depth last, but a matrix has its columns last.
        shape, order = (*outer, columns, depth), [*range(len(outer)), len(outer) + 1, len(outer)]
        spec = Spec(shape, value_spec(factor).dtype)
        is_fixed = not any(isinstance(n, Size) for n in (*shape, *read.strides, read.offset))
        is_constant = factor in constants or factor.owner in moved
        if not (is_constant and is_fixed and read.is_linear) or columns == 1:
            continue
        matrix = Spec((spec.elements // columns, columns), spec.dtype)
        is_laid_out = read == Access.in_order(shape, order) and factor.has_one_use()
        if is_laid_out and value_spec(factor) == matrix:
            continue
        if (key := (factor, read, spec)) not in copies:
            lowering.anchor = op
            copy = lowering.copy(View(factor, read, spec.dtype), spec, order)
            copies[key] = copy._replace(source=retype(copy.buffer, matrix))
        op.operands[1] = copies[key].buffer
        op.indexing = op.indexing.with_access(1, copies[key].access)


def _extract(name: str, ops: Sequence[Operation], takes: Sequence[Persistable]) -> FuncOp:
    """A function of copies of the ops, which returns what other ops read from them."""
    block = Block(arg_types=[p.value.type for p in takes])
    copies: dict[SSAValue, SSAValue] = {p.value: x for p, x in zip(takes, block.args, strict=True)}
    block.add_ops(op.clone(copies) for op in ops)
    for value, copy in copies.items():
        set_name(copy, value.name_hint)
    results = [copies[value] for value in _escaping(ops)]
    block.add_op(ReturnOp(*results))
    return FuncOp(name, (block.arg_types, [value.type for value in results]), Region(block))


def _escaping(ops: Sequence[Operation]) -> list[SSAValue]:
    moved = set(ops)
    results = (value for op in ops if not _is_literal(op) for value in op.results)
    return [value for value in results if any(use.operation not in moved for use in value.uses)]


def _replace(signature: Signature, ops: Sequence[Operation]) -> list[str]:
    """Replaces the ops by new constants, whose names it gives, and drops those left unread."""
    block, taken = signature.block, {p.name for p in signature.persistables}
    fresh = (name for n in itertools.count() if (name := f"precomputed_{n}") not in taken)
    made: dict[SSAValue, Persistable] = {}
    arguments = list(block.args)
    for value, name in zip(_escaping(ops), fresh, strict=False):
        arguments.append(argument := new_argument(block, value.type))
        set_name(argument, name)
        replace_uses(value, argument)
        made[value] = Persistable(name, argument, is_constant=True)
    for op in reversed(ops):
        if not any(value.uses for value in op.results):
            block.erase_op(op)
    unread = {p.value for p in signature.persistables if p.is_constant and not p.value.uses}
    set_arguments(block, [argument for argument in arguments if argument not in unread])
    signature.persistables = [p for p in signature.persistables if p.value not in unread]
    signature.persistables += made.values()
    signature.write_arguments()
    return [p.name for p in made.values()]


@dataclass(frozen=True)
class Precompute(FunctionPass):
    """Moves the kernels that depend only on constants to a function that runs once."""

    name = "precompute"

    def run(self, function: FuncOp) -> None:
        Lower().run(function)
        signature, cpu = Signature(function), Machine.of(function).cpu
        constants = {p.value: p for p in signature.persistables if p.is_constant}
        if not constants or "fluid.precomputed_by" in function.attributes:
            return
        if cpu:
            _store_factors_as_matrices(signature, constants)
        ops = _constant_ops(signature.block, constants)
        if not _escaping(ops):
            return
        read = {x for op in ops for x in op.operands}
        takes = [p for value, p in constants.items() if value in read]
        once = _extract(f"{function.sym_name.data}_once", ops, takes)
        gives = _replace(signature, ops)
        annotate(once, **{"fluid.takes": [p.name for p in takes], "fluid.gives": gives})
        annotate(function, **{"fluid.precomputed_by": once.sym_name.data})
        Machine(cpu or host_cpu()).mark(once)
        assert function.parent is not None
        function.parent.insert_op_after(once, function)
        statistics.hit(self.name)
