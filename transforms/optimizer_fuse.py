"""optimizer-fuse: like updates become one, over coalesced parameters, gradients and state."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from xdsl.dialects.func import FuncOp

from fluid.dialect.attributes import value_spec
from fluid.dialect.definition import Value
from fluid.dialect.operation import Builder, FluidOp
from fluid.dialect.ops.coalescing import coalesce_tensor, slot_offsets, split_like
from fluid.dialect.ops.optimizers import PARAM
from fluid.dialect.signature import Signature
from fluid.dialect.sizes import Size
from fluid.dialect.spec import KEEP_PLACE
from fluid.transforms.function_pass import FunctionPass
from fluid.transforms.rules import GroupRule, apply_group_rule

# In elements. Slots start on cache lines, and Adam looks up a section's powers once per slot row.
ALIGN = 64


def likeness(op: FluidOp) -> Hashable | None:
    """Kind, element types, settings, and the learning rate as an SSA value."""
    if not op.definition.updates:
        return None
    rate = op.operands[list(op.definition.signature.parameters).index("learning_rate")]
    dtypes = tuple(value_spec(x).dtype for x in op.operands)
    return op.definition, dtypes, tuple(sorted(op.settings.items())), rate


def is_one_parameter(op: FluidOp) -> bool:
    """The update must be of one parameter, of a fixed size."""
    shape = value_spec(op.operands[PARAM]).shape
    return not op.settings.get("sections") and not any(isinstance(dim, Size) for dim in shape)


def fuse(builder: Builder, ops: Sequence[FluidOp]) -> Iterable[Sequence[Value]]:
    update, settings = ops[0].definition, dict(ops[0].given_settings)
    columns = {
        role: [builder(op.operands[index]) for op in ops]
        for index, role in enumerate(update.signature.parameters)
        if role not in update.settings
    }
    aligns = {role: 1 if role.endswith("_pow") else ALIGN for role in columns}
    if "sections" in update.settings:
        offsets = slot_offsets([x.spec.size for x in columns["param"]], ALIGN)
        settings["sections"] = tuple(end - start for start, end in pairwise(offsets))
    operands = [
        column[0] if role == "learning_rate" else coalesce_tensor(*column, align=aligns[role])
        for role, column in columns.items()
    ]
    pieces = []
    for flat, index in zip(update.results(*operands, **settings), update.updates, strict=True):
        role = list(columns)[index]
        pieces.append(split_like(flat, [x.spec for x in columns[role]], aligns[role]))
    return zip(*pieces, strict=True)


@dataclass(frozen=True)
class OptimizerFuse(FunctionPass):
    """Merges updates of one kind, type, settings and learning rate into one op."""

    name = "optimizer-fuse"

    def run(self, function: FuncOp) -> None:
        pinned = {p.value for p in Signature(function).persistables if KEEP_PLACE in p.keeps}

        def may_move(op: FluidOp) -> bool:
            """Its storage must be free to move into a shared buffer."""
            return pinned.isdisjoint(op.operands[index] for index in op.definition.updates)

        rule = GroupRule(self.name, key=likeness, where=[is_one_parameter, may_move], replace=fuse)
        apply_group_rule(function, rule)
