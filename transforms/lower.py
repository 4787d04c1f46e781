"""lower: each primitive becomes a kernel of its own, and each view an index map."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from fluid.dialect import bodies
from fluid.dialect.access import Access
from fluid.dialect.attributes import annotate, value_spec
from fluid.dialect.definition import Definition
from fluid.dialect.errors import ArgumentError
from fluid.dialect.kernel import (
    SCALAR_OPS,
    CheckOp,
    FinishExchangeOp,
    IotaOp,
    JoinOp,
    KernelOp,
    PickOp,
    PutOp,
    ReduceOp,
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
from fluid.dialect.sizes import Dim
from fluid.dialect.spec import F64, Spec, axis_index, with_dim
from fluid.dialect.syntax import blaming
from fluid.transforms.decompose import Decompose
from fluid.transforms.function_pass import FunctionPass
from fluid.transforms.lower_products import lower_contract, lower_matmul
from fluid.transforms.lower_views import is_inner_concat, lower_concat, lower_innermost, lower_view
from fluid.transforms.lowering import Body, Lowering, View, memory_order, uniform, whole
from fluid.transforms.ordering import producers, rearrange


def _fill(lowering: Lowering, op: FluidOp, spec: Spec) -> View:
    return uniform(op.settings.get("value", 0), spec)


def _table(lowering: Lowering, op: FluidOp, spec: Spec) -> View:
    kind, held = (TableOp, op.properties) if op.definition is constants.constant else (IotaOp, {})
    return whole(
        lowering.insert(kind.create(result_types=op.result_types, attributes=held)).results[0]
    )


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


_F64_SUM_NOTES = {reductions.sum_residue: {"residue": True}, reductions.wide_sum: {"rough": True}}


def _reduction(lowering: Lowering, op: FluidOp, spec: Spec) -> View:
    (x,) = op.operands
    shape, combiner = value_spec(x).shape, op.definition.scalar[spec.dtype.kind]
    if 0 in shape:
        return uniform(bodies.identity(combiner, spec.dtype), spec)
    axes = reductions.reduced_axes(len(shape), **op.settings)
    result = lowering.nest(spec, shape, [lowering.view(x)], reduced=axes, combiner=combiner)
    assert isinstance(result.buffer.owner, KernelOp)
    reduce = result.buffer.owner.yielded[0].owner
    if isinstance(reduce, ReduceOp) and value_spec(x).dtype == F64:
        annotate(reduce, **_F64_SUM_NOTES.get(op.definition, {}))
    elif op.definition is reductions.sum_residue:
        return uniform(0, spec)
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
    views.concat: lower_concat,
    views.innermost: lower_innermost,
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
        lower_view
        if definition.index_map
        else _elementwise
        if definition.is_elementwise
        else _reduction
    )
    if (spec := value_spec(result)).elements == 0:
        lowering.views[result] = uniform(0, spec)
    elif not is_inner_concat(result):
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
