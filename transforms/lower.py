"""lower: each primitive becomes a kernel of its own, and each view an index map."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import inf
from operator import mul

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from fluid.dialect import bodies
from fluid.dialect.access import Access
from fluid.dialect.attributes import annotate, value_spec
from fluid.dialect.definition import Definition
from fluid.dialect.errors import ArgumentError
from fluid.dialect.estimates import eventual
from fluid.dialect.kernel import (
    SCALAR_OPS,
    CheckOp,
    FinishExchangeOp,
    IotaOp,
    JoinOp,
    KernelOp,
    PickOp,
    PutOp,
    StartExchangeOp,
    TableOp,
)
from fluid.dialect.operation import FluidOp, producer
from fluid.dialect.ops import (
    collectives,
    constants,
    gathering,
    linear,
    reductions,
    scalar,
    scans,
    views,
)
from fluid.dialect.signature import Signature, retype, set_name
from fluid.dialect.sizes import Dim, Shape
from fluid.dialect.spec import Spec, axis_index, with_dim
from fluid.dialect.syntax import blaming
from fluid.transforms.decompose import Decompose
from fluid.transforms.function_pass import FunctionPass
from fluid.transforms.lower_products import lower_contract, lower_matmul
from fluid.transforms.lowering import Body, Lowering, View, memory_order, uniform, whole
from fluid.transforms.ordering import producers, rearrange


def _fill(lowering: Lowering, op: FluidOp, spec: Spec) -> View:
    return uniform(op.settings.get("value", 0), spec)


def _table(lowering: Lowering, op: FluidOp, spec: Spec) -> View:
    kind, held = (TableOp, op.properties) if op.definition is constants.constant else (IotaOp, {})
    return whole(
        lowering.insert(kind.create(result_types=op.result_types, attributes=held)).results[0]
    )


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


def _view(lowering: Lowering, op: FluidOp, spec: Spec) -> View:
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


def _innermost(lowering: Lowering, op: FluidOp, spec: Spec) -> View:
    view, axis = lowering.view(op.operands[0]), axis_index(op.settings["axis"], len(spec.shape))
    if view.access.strides[axis] == 1 or spec.shape[axis] == 1:
        return view
    return lowering.copy(view, spec, sorted(memory_order([view]), key=lambda other: other == axis))


def _elementwise(lowering: Lowering, op: FluidOp, spec: Spec) -> View:
    shapes = [value_spec(x).shape for x in op.operands]
    lined_up = scalar.aligned(shapes, op.settings.get("axis", -1))
    inputs = []
    for operand, old, new in zip(op.operands, shapes, lined_up, strict=True):
        view = lowering.view(operand)
        access = view.access.reshape(old, new)
        assert access is not None
        inputs.append(view.through(access))

    def body(block: Block, arguments: Sequence[SSAValue]) -> SSAValue:
        if op.definition is scalar.cast:
            return bodies.convert(block, arguments[0], spec.dtype)
        name = op.definition.scalar[inputs[-1].dtype.kind]
        return bodies.scalar_op(block, name, arguments, spec.dtype)

    return lowering.nest(spec, spec.shape, inputs, body)


def _reduction(lowering: Lowering, op: FluidOp, spec: Spec) -> View:
    (x,) = op.operands
    shape, combiner = value_spec(x).shape, op.definition.scalar[spec.dtype.kind]
    if 0 in shape:
        return uniform(bodies.identity(combiner, spec.dtype), spec)
    axes = reductions.reduced_axes(len(shape), **op.settings)
    result = lowering.nest(spec, shape, [lowering.view(x)], reduced=axes, combiner=combiner)
    if not op.settings["keep_dim"]:
        return result
    kept = iter(range(len(shape)))
    return result.through(
        result.access.select([None if a in axes else next(kept) for a in range(len(shape))])
    )


def _cumsum(lowering: Lowering, op: FluidOp, spec: Spec) -> View:
    """A sum that is stored at each of its steps."""
    view, axis = lowering.view(op.operands[0]), axis_index(op.settings["axis"], len(spec.shape))
    if (length := spec.shape[axis]) == 1:
        return view

    def in_turn(access: Access) -> Access:
        if not op.settings["reverse"]:
            return access
        step = access.strides[axis]
        strides = with_dim(access.strides, axis, -step)
        return access._replace(strides=strides, offset=access.offset + step * (length - 1))

    layout, add = Access.in_order(spec.shape, memory_order([view])), f"arith.add{spec.dtype.kind}"
    terms, write = view.through(in_turn(view.access)), in_turn(layout)
    sums = lowering.nest(spec, spec.shape, [terms], write=write, reduced=(axis,), combiner=add)
    assert isinstance(sums.buffer.owner, KernelOp)
    annotate(sums.buffer.owner, running=True)
    return sums.through(layout)


def _indexed(kind: type[Operation]) -> Body:
    def body(block: Block, arguments: Sequence[SSAValue]) -> SSAValue:
        block.add_op(op := kind.create(operands=arguments, result_types=[arguments[0].type]))
        return op.results[0]

    return body


def _reaching(access: Access, axis: int, length: Dim) -> Access:
    """The access with an index, and no longer a loop, choosing the position along `axis`."""
    loops = [None if dim == axis else dim for dim in range(len(access.strides))]
    return access.select(loops)._replace(reach=(length, access.strides[axis]))


def _take(lowering: Lowering, op: FluidOp, spec: Spec) -> View:
    data, index = lowering.stored(op.operands[0]), lowering.view(op.operands[1])
    axis = axis_index(op.settings["axis"], len(spec.shape))
    reach = _reaching(data.access, axis, value_spec(op.operands[0]).shape[axis])
    inputs, order = [data.through(reach), index], memory_order([data, index])
    return lowering.nest(spec, spec.shape, inputs, _indexed(PickOp), order=order)


def _scatter(lowering: Lowering, op: FluidOp, spec: Spec) -> View:
    domain, inputs = value_spec(op.operands[0]).shape, list(map(lowering.view, op.operands))
    if 0 in domain:
        return uniform(0, spec)
    axis = axis_index(op.settings["axis"], len(domain))
    layout = Access.in_order(spec.shape, memory_order(inputs))
    write = _reaching(layout, axis, spec.shape[axis])
    return lowering.nest(
        spec, domain, inputs, _indexed(PutOp), write=write, reduced=(axis,)
    ).through(layout)


def _is_inner_concat(value: SSAValue) -> bool:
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
        if isinstance(piece.owner, FluidOp) and _is_inner_concat(piece):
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


def _concat(lowering: Lowering, op: FluidOp, spec: Spec) -> View:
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


def _exchange(lowering: Lowering, op: FluidOp, spec: Spec) -> View:
    """The sum overwrites a concatenation, or else a copy that fusion has the producer write."""
    (x,) = op.operands
    view = lowering.view(x)
    is_own = producer(x) is views.concat and x.has_one_use() and len(spec.shape) == 1
    operands = [(view if is_own else lowering.copy(view, spec)).buffer]
    operands += [
        e.results[0] for e in lowering.signature.block.ops if isinstance(e, StartExchangeOp)
    ][-1:]
    start = lowering.insert(StartExchangeOp.create(operands=operands, result_types=op.result_types))
    label = op.settings["label"]
    annotate(
        start, label=label if op.settings["bucket"] >= 0 else collectives.described(spec, label)
    )
    finish = FinishExchangeOp.create(operands=start.results, result_types=op.result_types)
    return whole(lowering.insert(finish).results[0])


_LOWERINGS: dict[Definition, Callable[[Lowering, FluidOp, Spec], View]] = {
    constants.fill_constant: _fill,
    constants.empty: _fill,
    constants.constant: _table,
    constants.iota: _table,
    collectives.all_reduce: _exchange,
    views.concat: _concat,
    views.innermost: _innermost,
    linear.matmul: lower_matmul,
    linear.contract: lower_contract,
    scans.cumsum: _cumsum,
    gathering.take_along_axis: _take,
    gathering.scatter_in_order: _scatter,
}


def _check(lowering: Lowering, op: FluidOp) -> None:
    subject, flag = op.operands
    while isinstance(subject.owner, FluidOp) and subject.owner.operands:
        subject = subject.owner.operands[0]
    check = lowering.insert(CheckOp.create(operands=[lowering.buffer(flag)]))
    annotate(check, message=op.settings["message"])
    if subject in lowering.signature.feeds:
        annotate(check, subject=lowering.signature.feeds.index(subject))


def _lower(lowering: Lowering, op: FluidOp) -> None:
    definition, (result,) = op.definition, op.results
    if definition is views.require:
        _check(lowering, op)
    family = (
        _view if definition.index_map else _elementwise if definition.is_elementwise else _reduction
    )
    if (spec := value_spec(result)).elements == 0:
        lowering.views[result] = uniform(0, spec)
    elif not _is_inner_concat(result):
        lowering.views[result] = _LOWERINGS.get(definition, family)(lowering, op, spec)


def _store_results(lowering: Lowering) -> None:
    """Gives each result a buffer of its own, written by this call."""
    lowering.anchor = terminator = lowering.signature.terminator
    returned: dict[SSAValue, Spec] = {}
    for value in terminator.operands:
        buffer, spec = lowering.buffer(value), value_spec(value)
        if buffer in returned or not isinstance(buffer.owner, KernelOp | JoinOp):
            access = Access.contiguous(spec.shape)
            buffer = lowering.copy(View(buffer, access, spec.dtype), spec).buffer
        set_name(buffer, value.name_hint or buffer.name_hint)
        returned[buffer] = spec
    terminator.operands = list(returned)
    for buffer, spec in returned.items():
        if value_spec(buffer) != spec:
            retype(buffer, spec)


def _hoist_scalars(block: Block) -> None:
    """Scalars such as a step size go first, so that no large kernel waits for their turn."""
    scalars: dict[Operation, None] = {}
    for op in block.ops:
        is_scalar = isinstance(op, KernelOp) and op.indexing.domain == (1,)
        if is_scalar and all(earlier in scalars for earlier in producers(op)):
            scalars[op] = None
    *ops, _ = block.ops
    rearrange(block, sorted(ops, key=lambda op: op not in scalars))


@dataclass(frozen=True)
class Lower(FunctionPass):
    """Turns fluid ops into kernels, one for each primitive."""

    name = "lower"

    def run(self, function: FuncOp) -> None:
        Decompose().run(function)
        lowering = Lowering(Signature(function))
        *ops, _ = function.body.block.ops
        for op in ops:
            lowering.anchor = op
            # Every pass that changes kernels starts here, and leaves their schedule out of date.
            op.attributes.pop("phase", None)
            with blaming(op):
                if isinstance(op, FluidOp):
                    _lower(lowering, op)
                elif op.dialect_name() != "kernel" or isinstance(op, SCALAR_OPS):
                    raise ArgumentError(f"{op.name} is not an op that fluid can compile")
                elif any(producer(x) for x in op.operands):
                    op.operands = [lowering.buffer(x) for x in op.operands]
        with blaming(function):
            _store_results(lowering)
        if lowered := [op for op in ops if isinstance(op, FluidOp)]:
            for op in reversed(lowered):
                function.body.block.erase_op(op)
            _hoist_scalars(function.body.block)
