"""coalesce-state: persistables that are coalesced on every call come to live that way.

The flat buffer becomes the function's argument, so neither gathering nor splitting moves any data.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, SSAValue

from fluid.dialect.attributes import value_spec
from fluid.dialect.base import replace_uses
from fluid.dialect.operation import Builder, FluidOp, ssa
from fluid.dialect.ops.coalescing import coalesce_tensor, slot_offsets, split_like, split_tensor
from fluid.dialect.signature import Persistable, Signature, set_arguments, set_name
from fluid.dialect.spec import KEEP_PLACE
from fluid.transforms.function_pass import FunctionPass
from fluid.transforms.rules import erase_unused


def _flat_update(members: list[Persistable], align: int) -> SSAValue | None:
    """The buffer that the members' new values are split from, if they all are."""
    split = members[0].update and members[0].update.owner
    if not isinstance(split, FluidOp) or split.definition is not split_tensor:
        return None
    same = list(split.results) == [p.update for p in members] and split.settings["align"] == align
    return split.operands[0] if same else None


def _flat_argument(
    op: FluidOp, members: list[Persistable], update: SSAValue, block: Block
) -> Persistable:
    flat = block.insert_arg(op.results[0].type, len(block.args))
    set_name(flat, f"coalesced_{members[0].value.name_hint or 'state'}")
    offsets = slot_offsets([value_spec(p.value).size for p in members], op.settings["align"])
    placed = {p.name: offset for p, offset in zip(members, offsets, strict=False)}
    return Persistable(f"coalesced({members[0].name})", flat, update, members=placed)


def _coalesce(op: FluidOp, flat: SSAValue, block: Block) -> None:
    """Has the readers of the op, and of the arguments that it gathered, read `flat`."""
    assert block.first_op is not None
    members = list(op.operands)
    specs = list(map(value_spec, members))
    views = split_like(Builder(block.first_op)(flat), specs, op.settings["align"])
    op.results[0].replace_all_uses_with(flat)
    for member, view in zip(members, map(ssa, views), strict=True):
        set_name(view, member.name_hint)
        replace_uses(member, view)
    erase_unused(op)


@dataclass(frozen=True)
class CoalesceState(FunctionPass):
    """Makes each coalesced group of persistables one argument."""

    name = "coalesce-state"

    def run(self, function: FuncOp) -> None:
        signature = Signature(function)
        block, flats = signature.block, {}
        movable = {
            p.value: p
            for p in signature.persistables
            if KEEP_PLACE not in p.keeps and not p.members and not p.panel
        }
        for op in block.ops:
            if not isinstance(op, FluidOp) or op.definition is not coalesce_tensor:
                continue
            members = [movable[x] for x in dict.fromkeys(op.operands) if x in movable]
            is_whole = len(members) == len(op.operands)
            if is_whole and (update := _flat_update(members, op.settings["align"])):
                flats[op] = _flat_argument(op, members, update, block)
                for member in members:
                    del movable[member.value]
        if not flats:
            return
        moved = {x for op in flats for x in op.operands}
        kept = [p for p in signature.persistables if p.value not in moved]
        signature.persistables = [*kept, *flats.values()]
        signature.write()
        for op, flat in flats.items():
            _coalesce(op, flat.value, block)
        set_arguments(block, [argument for argument in block.args if argument not in moved])
        signature.write_arguments()
