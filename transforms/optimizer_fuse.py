"""optimizer-fuse: like updates become one, over coalesced parameters, gradients and state."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from xdsl.dialects.func import FuncOp
from xdsl.ir import OpResult, SSAValue

from fluid.dialect.attributes import value_spec
from fluid.dialect.definition import Value
from fluid.dialect.operation import Builder, FluidOp, producer
from fluid.dialect.ops.coalescing import coalesce_tensor, slot_offsets, split_like, split_tensor
from fluid.dialect.ops.collectives import all_reduce
from fluid.dialect.ops.optimizers import GRAD, PARAM
from fluid.dialect.ops.views import narrow
from fluid.dialect.signature import Signature
from fluid.dialect.sizes import Size
from fluid.dialect.spec import KEEP_PLACE
from fluid.transforms.function_pass import FunctionPass
from fluid.transforms.rules import GroupRule, apply_group_rule

# In elements. Slots start on cache lines, and Adam looks up a section's powers once per slot row.
ALIGN = 64


def exchanged(grad: SSAValue) -> SSAValue | None:
    """The sum over ranks, or its part of a bucket, that `grad` is an elementwise function of."""
    pending, seen = [grad], set[SSAValue]()
    while pending:
        value = pending.pop()
        if value in seen or not isinstance(op := value.owner, FluidOp):
            continue
        seen.add(value)
        if op.definition is all_reduce or _is_bucket(op):
            return value
        if op.definition.is_elementwise:
            pending += [x for x in op.operands[::-1] if value_spec(x) == value_spec(grad)]
    return None


def _is_bucket(op: FluidOp) -> bool:
    """Whether it splits a bucket that is laid out as this pass's own buffers are."""
    is_split = op.definition is split_tensor and op.settings["align"] == ALIGN
    return is_split and producer(op.operands[0]) is all_reduce


def likeness(op: FluidOp) -> Hashable:
    """Kind, element types, settings, and the learning rate as an SSA value."""
    rate = op.operands[list(op.definition.signature.parameters).index("learning_rate")]
    dtypes = tuple(value_spec(x).dtype for x in op.operands)
    return op.definition, dtypes, tuple(sorted(op.settings.items())), rate


def _key(op: FluidOp) -> Hashable | None:
    """Like updates merge. But each bucket is a buffer of its own."""
    if not op.definition.updates:
        return None
    part = exchanged(op.operands[GRAD])
    return likeness(op), part and part.owner


def is_one_parameter(op: FluidOp) -> bool:
    """The update must be of one parameter, of a fixed size."""
    shape = value_spec(op.operands[PARAM]).shape
    return not op.settings.get("sections") and not any(isinstance(dim, Size) for dim in shape)


def _from_bucket(
    builder: Builder, column: Sequence[SSAValue], known: Mapping[tuple[SSAValue, ...], Value]
) -> Value | None:
    """The column's coalesced buffer, without gathering it from its members.

    They must be a run of a bucket, or one elementwise function of such runs, of `known` columns
    and of scalars, as when gradients are scaled, clipped or decayed.
    """
    if (flat := known.get(tuple(column))) is not None:
        return flat
    if len(set(column)) == 1:
        return None if value_spec(column[0]).shape else builder(column[0])
    ops = [x.owner for x in column if isinstance(x.owner, FluidOp)]
    kinds = {(op.definition, len(op.operands), *op.settings.items()) for op in ops}
    if len(ops) < len(column) or len(kinds) > 1:
        return None
    if _is_bucket(first := ops[0]):
        parts: list[SSAValue] = list(first.results)
        start, end = parts.index(column[0]), parts.index(column[0]) + len(column)
        if parts[start:end] != list(column):
            return None
        offsets = slot_offsets([value_spec(part).size for part in parts], ALIGN)
        return narrow(builder(first.operands[0]), 0, offsets[start], offsets[end])
    columns = list(zip(*(op.operands for op in ops), strict=True))
    shapes = [value_spec(x).shape for x in column]
    is_plain = all(len(set(c)) == 1 or [value_spec(x).shape for x in c] == shapes for c in columns)
    if not first.definition.is_elementwise or first.settings.get("axis", -1) != -1 or not is_plain:
        return None
    operands = [x for c in columns if (x := _from_bucket(builder, c, known)) is not None]
    if len(operands) < len(columns):
        return None
    return first.definition(*operands, **first.given_settings)


def fuse(builder: Builder, ops: Sequence[FluidOp]) -> Iterable[Sequence[Value]]:
    """Slots follow the order of the gradients' bucket, if they have one."""

    def slot(op: FluidOp) -> int:
        part = exchanged(op.operands[GRAD])
        return part.index if isinstance(part, OpResult) else 0

    ordered = sorted(ops, key=slot)
    results = dict(zip(ordered, _fused(builder, ordered), strict=True))
    return [results[op] for op in ops]


def _fused(builder: Builder, ops: Sequence[FluidOp]) -> Iterable[Sequence[Value]]:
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
    operands: list[Value] = []
    for role, column in columns.items():
        flat: Value | None = column[0] if role == "learning_rate" else None
        if role == "grad" and exchanged(column[0].ssa):
            params = {tuple(x.ssa for x in columns["param"]): operands[PARAM]}
            flat = _from_bucket(builder, [x.ssa for x in column], params)
            flat = flat if flat and flat.spec == operands[PARAM].spec else None
        operands.append(flat or coalesce_tensor(*column, align=aligns[role]))
    pieces = []
    for new, index in zip(update.results(*operands, **settings), update.updates, strict=True):
        role = list(columns)[index]
        pieces.append(split_like(new, [x.spec for x in columns[role]], aligns[role]))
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

        rule = GroupRule(self.name, key=_key, where=[is_one_parameter, may_move], replace=fuse)
        apply_group_rule(function, rule)
