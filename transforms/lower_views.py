"""Ops that rearrange elements become index maps, and copies only where strides cannot say it."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate
from math import inf
from operator import mul

from xdsl.ir import SSAValue

from fluid.dialect.access import Access
from fluid.dialect.attributes import value_spec
from fluid.dialect.definition import Definition
from fluid.dialect.estimates import eventual
from fluid.dialect.kernel import (
    JoinOp,
)
from fluid.dialect.operation import FluidOp, producer
from fluid.dialect.ops import (
    constants,
    views,
)
from fluid.dialect.signature import set_name
from fluid.dialect.sizes import Shape
from fluid.dialect.spec import Spec, axis_index
from fluid.transforms.lowering import Lowering, View, memory_order, uniform


def _reshapable_order(access: Access, old: Shape, new: Shape) -> list[int]:
    """An order of the old axes, close to the one in memory, in which they reshape to the new."""
    boundaries = set(accumulate(new, mul, initial=1))
    groups: list[list[int]] = []
    for axis, before in enumerate(accumulate(old[:-1], mul, initial=1)):
        if before in boundaries and (old[axis] != 1 or not groups):
            groups.append([])
        groups[-1].append(axis)
    strides = [abs(eventual(stride)) for stride in access.strides]
    closest = [min(filter(None, (strides[a] for a in g)), default=inf) for g in groups]
    return [
        axis
        for _, group in sorted(zip(closest, groups, strict=True), key=lambda g: -g[0])
        for axis in group
    ]


def lower_view(lowering: Lowering, op: FluidOp, spec: Spec) -> View:
    view, before = lowering.view(op.operands[0]), value_spec(op.operands[0])
    shape, index_map = before.shape, op.definition.index_map
    assert index_map is not None

    def restated(access: Access) -> Access | None:
        result: Access | None = index_map(access, shape, spec.shape, **op.settings)
        return result

    if restated(view.access) is None:
        order = _reshapable_order(view.access, shape, spec.shape)
        view = lowering.copy(view, before, order)
    access = restated(view.access)
    assert access is not None
    return view.through(access)


def lower_innermost(lowering: Lowering, op: FluidOp, spec: Spec) -> View:
    view, axis = lowering.view(op.operands[0]), axis_index(op.settings["axis"], len(spec.shape))
    if view.access.strides[axis] == 1 or spec.shape[axis] == 1:
        return view
    return lowering.copy(view, spec, sorted(memory_order([view]), key=lambda other: other == axis))


def is_inner_concat(value: SSAValue) -> bool:
    """Its pieces can go straight to their places in the concatenation that is its only use."""
    user = value.get_user_of_unique_use()
    return (
        producer(value) is views.concat
        and isinstance(user, FluidOp)
        and user.definition is views.concat
    )


def _pieces(op: FluidOp, corner: Shape) -> Iterator[tuple[SSAValue, Shape]]:
    axis = axis_index(op.settings["axis"], len(corner))
    for piece in op.operands:
        if isinstance(piece.owner, FluidOp) and is_inner_concat(piece):
            yield from _pieces(piece.owner, corner)
        elif value_spec(piece).elements and producer(piece) is not constants.empty:
            yield piece, corner
        length = value_spec(piece).shape[axis]
        corner = (*corner[:axis], corner[axis] + length, *corner[axis + 1 :])


def _order_for_reshape(value: SSAValue, order: list[int]) -> list[int]:
    """If a reshape is to read it, perhaps transposed, an order in which that needs no copy."""

    def reader(of: SSAValue, definition: Definition) -> FluidOp | None:
        users = (use.operation for use in of.uses)
        return next(
            (u for u in users if isinstance(u, FluidOp) and u.definition is definition), None
        )

    shape = value_spec(value).shape
    axes = list(range(len(shape)))
    if turned := reader(value, views.transpose):
        axes, value = list(turned.settings["axis"]), turned.results[0]
    if not (user := reader(value, views.reshape)):
        return order
    access, old = Access.in_order(shape, order).select(axes), tuple(shape[a] for a in axes)
    new = value_spec(user.results[0]).shape
    return (
        order
        if access.reshape(old, new)
        else [axes[a] for a in _reshapable_order(access, old, new)]
    )


def lower_concat(lowering: Lowering, op: FluidOp, spec: Spec) -> View:
    """Each piece is copied to its place. Fusion then has its producer write there instead."""
    pieces = list(_pieces(op, (0,) * len(spec.shape)))
    order = memory_order([uniform(0, spec), *(lowering.view(piece) for piece, _ in pieces)])
    order = _order_for_reshape(op.results[0], order)
    layout, parts = Access.in_order(spec.shape, order), []
    for piece, corner in pieces:
        offset = sum(start * stride for start, stride in zip(corner, layout.strides, strict=True))
        shape, write = value_spec(piece).shape, layout._replace(offset=offset)
        parts.append(
            lowering.nest(spec, shape, [lowering.view(piece)], write=write, order=order).buffer
        )
    (join,) = lowering.insert(JoinOp.create(operands=parts, result_types=op.result_types)).results
    set_name(join, op.results[0].name_hint)
    return View(join, layout, spec.dtype)
