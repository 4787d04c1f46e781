"""Kernels that are to share one loop nest: when two groups can merge, and the kernel they make."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from itertools import accumulate
from operator import mul

from xdsl.ir import Block, Operation, SSAValue

from fluid.dialect.access import Access
from fluid.dialect.attributes import annotate, noted_str
from fluid.dialect.base import replace_uses
from fluid.dialect.bodies import element_bytes
from fluid.dialect.estimates import eventual
from fluid.dialect.indexing import Indexing
from fluid.dialect.kernel import ContractOp, KernelOp, NestOp, YieldOp
from fluid.dialect.signature import set_name
from fluid.dialect.sizes import product
from fluid.transforms.history import note_merger

# Past this many kernels, a larger body only spills registers and slows the C compiler.
MAX_MEMBERS = 96

_OPAQUE = Indexing((), (), (), ())


def _outermost_first(dims: list[int], access: Access) -> list[int]:
    strides = [abs(eventual(stride)) for stride in access.strides]
    return sorted(dims, key=lambda d: -strides[d]) if all(strides[d] for d in dims) else dims


class Group:
    """Ops, each with its index maps restated in the group's loops."""

    def __init__(self, op: Operation) -> None:
        indexing = op.indexing if isinstance(op, KernelOp) else _OPAQUE
        self.members = {op: indexing}
        self.loops = indexing._replace(reads=(), writes=())
        self.contraction = op if isinstance(op, ContractOp) else None
        self.scatters = indexing.scatters
        self.width = element_bytes(op) if isinstance(op, KernelOp) else 0
        self.is_fusible = (
            isinstance(op, KernelOp)
            and op.attributes.keys().isdisjoint(("library", "strip", "unfilled", "running"))
            and not any(a.panels for a in indexing.accesses[op.factors :])
        )

    @property
    def is_map(self) -> bool:
        return self.is_fusible and not self.loops.reduced and not self.scatters

    def could_share_loops(self, other: Group) -> bool:
        if not self.is_fusible or not other.is_fusible:
            return False
        if len(self.members) + len(other.members) > MAX_MEMBERS:
            return False
        is_nest = not self.contraction and not other.contraction
        return self.is_map or other.is_map or (is_nest and self.loops == other.loops)

    def accesses(self) -> dict[SSAValue, Access]:
        return {
            value: access
            for op, indexing in self.members.items()
            for value, access in zip((*op.operands, *op.results), indexing.accesses, strict=True)
        }

    def restate(self, guest: Group) -> dict[Operation, Indexing] | None:
        """The guest's members in this group's loops: run at every point, or once per result."""
        if not guest.is_map:
            return guest.members if self.loops == guest.loops else None
        domain, reduced, *_ = self.loops
        points = product(guest.loops.domain)
        if points == product(domain) and not self.contraction:
            dims = list(range(len(domain)))
        elif points == self.loops.points(self.loops.kept) and guest.width <= self.width:
            dims = list(self.loops.kept)
        else:
            return None
        # Both sets of loops are taken in the order in which a value that they share lies.
        theirs = list(range(len(guest.loops.domain)))
        own, other = self.accesses(), guest.accesses()
        passed = (
            v for v in other if v in own and (v.owner in guest.members or v.owner in self.members)
        )
        if shared := next(passed, None):
            dims, theirs = (
                _outermost_first(dims, own[shared]),
                _outermost_first(theirs, other[shared]),
            )
        if dims == theirs and self.loops == guest.loops:
            return guest.members
        spread = [dims.index(dim) if dim in dims else None for dim in range(len(domain))]
        old, new = guest.loops.extents(theirs), self.loops.extents(dims)

        def move(access: Access) -> Access | None:
            reshaped = access.select(theirs).reshape(old, new)
            return reshaped and reshaped.select(spread)

        moved = {}
        for op, indexing in guest.members.items():
            if (restated := indexing.remap(domain, reduced, move)) is None:
                return None
            moved[op] = restated
        return moved

    def refined(self, guest: Group) -> Group | None:
        """This reduction with its loops cut up as the guest's are, if they are a finer cut."""
        old, new = self.loops.domain, guest.loops.domain
        if self.contraction or self.scatters or not guest.is_map or len(new) <= len(old):
            return None
        ends = list(accumulate(new, mul))
        if (
            not self.loops.reduced
            or not set(accumulate(old, mul)) <= set(ends)
            or ends[-1] != product(old)
        ):
            return None
        cuts = [0, *(ends.index(end) + 1 for end in accumulate(old, mul))]
        reduced = tuple(d for dim in self.loops.reduced for d in range(cuts[dim], cuts[dim + 1]))
        finer = copy.copy(self)
        finer.loops, finer.members = Indexing(new, reduced, (), ()), {}
        for op, indexing in self.members.items():
            if (moved := indexing.remap(new, reduced, lambda a: a.reshape(old, new))) is None:
                return None
            finer.members[op] = moved
        return finer

    def absorb(self, guest: Group) -> Group | None:
        """Takes the guest in, if every value that passes between them stays at its point."""
        if not self.could_share_loops(guest):
            return None
        if (moved := self.restate(guest)) is None:
            finer = self.refined(guest)
            if finer is None or not finer.absorb(guest):
                return None
            vars(self).update(vars(finer))
            return self
        members = self.members | moved
        made: dict[SSAValue, Access] = {
            value: access
            for op, indexing in members.items()
            for value, access in zip(op.results, indexing.writes, strict=True)
        }
        for op, indexing in members.items():
            assert isinstance(op, KernelOp)
            for index, (value, access) in enumerate(zip(op.operands, indexing.reads, strict=True)):
                if value in made and (index < op.factors or access != made[value] or access.reach):
                    return None
        self.members, self.width = members, max(self.width, guest.width)
        self.scatters |= guest.scatters
        return self

    def emit(self, position: Mapping[Operation, int]) -> None:
        """Replaces the members by one kernel, which stores only what is read elsewhere."""
        kernels = [
            op for op in sorted(self.members, key=position.__getitem__) if isinstance(op, KernelOp)
        ]
        lead = self.contraction or kernels[-1]
        # A copy that merges, such as one into the next layer's padding, is no longer done at all.
        computing = [op for op in kernels if len(op.body.ops) > 1]
        body = Block(arg_types=lead.body.arg_types[: bool(lead.factors)])
        factors = list(zip(lead.operands, self.members[lead].reads, strict=True))[: lead.factors]
        loads: dict[tuple[SSAValue, Access], SSAValue] = {}
        scalars: dict[SSAValue, SSAValue] = {}
        stores: dict[SSAValue, Access] = {}
        for op in kernels:
            indexing = self.members[op]
            arguments: list[SSAValue] = list(body.args[:1] if op.factors else ())
            reads = list(zip(op.operands, indexing.reads, strict=True))[op.factors :]
            for read, own in zip(reads, op.inputs, strict=True):
                if read[0] not in scalars and read not in loads:
                    loads[read] = body.insert_arg(own.type, len(body.args))
                arguments.append(scalars.get(read[0]) or loads[read])
            for own, argument in zip(op.body.args, arguments, strict=True):
                own.replace_all_uses_with(argument)
            for value, scalar, access in zip(op.results, op.yielded, indexing.writes, strict=True):
                scalars[value] = scalar
                if any(use.operation not in self.members for use in value.uses):
                    stores[value] = access
            for inner in list(op.body.ops)[:-1]:
                body.add_op(op.body.detach_op(inner))
        body.add_op(YieldOp.create(operands=[scalars[value] for value in stores]))
        reads = [*factors, *loads]
        indexing = self.loops._replace(
            reads=tuple(a for _, a in reads), writes=tuple(stores.values())
        )
        kind = ContractOp if self.contraction else NestOp
        types = [value.type for value in stores]
        fused = kind.of([value for value, _ in reads], indexing, body, types, lead.location)
        note_merger(computing, [fused])
        origins = (name for op in kernels for name in noted_str(op, "origin").split())
        annotate(fused, origin=" ".join(dict.fromkeys(origins)))
        for name in filter(lead.attributes.__contains__, ("interleave", "borders", "pairs")):
            fused.attributes[name] = lead.attributes[name]
        for old, new in zip(stores, fused.results, strict=True):
            replace_uses(old, new)
            set_name(new, old.name_hint)
        block = lead.parent
        assert block is not None
        if stores:
            block.insert_op_before(fused, lead)
        else:
            fused.erase()
        for op in reversed(kernels):
            block.erase_op(op)
