"""coalesce-state: persistables that are coalesced on every call come to live that way.

The flat buffer becomes the function's argument, so neither gathering nor splitting moves any data.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, SSAValue

from fluid.dialect.attributes import value_spec
from fluid.dialect.operation import Builder, FluidOp, ssa
from fluid.dialect.ops.coalescing import coalesce_tensor, slot_offsets, split_like, split_tensor
from fluid.dialect.signature import Persistable, Signature, set_name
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


def _coalesce(op: FluidOp, signature: Signature) -> None:
    block, align = signature.block, op.settings["align"]
    movable = {
        p.value: p for p in signature.persistables if KEEP_PLACE not in p.keeps and not p.members
    }
    members = [movable.pop(x) for x in op.operands if x in movable]
    if len(members) < len(op.operands) or not (update := _flat_update(members, align)):
        return
    flat = block.insert_arg(op.results[0].type, len(block.args))
    set_name(flat, f"coalesced_{members[0].value.name_hint or 'state'}")
    specs = [value_spec(p.value) for p in members]
    offsets = slot_offsets([spec.size for spec in specs], align)
    placed = {p.name: offset for p, offset in zip(members, offsets, strict=False)}
    signature.persistables = [p for p in signature.persistables if p.name not in placed]
    signature.persistables.append(
        Persistable(f"coalesced({members[0].name})", flat, update, members=placed)
    )
    signature.write()

    assert block.first_op is not None
    views = split_like(Builder(block.first_op)(flat), specs, align)
    op.results[0].replace_all_uses_with(flat)
    for member, view in zip(members, map(ssa, views), strict=True):
        assert isinstance(member.value, BlockArgument)
        set_name(view, member.value.name_hint)
        member.value.replace_all_uses_with(view)
        block.erase_arg(member.value)
    erase_unused(op)
    signature.write_arguments()


@dataclass(frozen=True)
class CoalesceState(FunctionPass):
    """Makes each coalesced group of persistables one argument."""

    name = "coalesce-state"

    def run(self, function: FuncOp) -> None:
        for op in list(function.body.block.ops):
            if isinstance(op, FluidOp) and op.definition is coalesce_tensor and op.parent:
                _coalesce(op, Signature(function))
