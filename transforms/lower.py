"""lower: each primitive becomes a kernel of its own, and each view an index map."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from fluid.dialect import bodies
from fluid.dialect.access import Access, Extents
from fluid.dialect.attributes import ELEMENT_TYPES, annotate, tensor_type, value_spec
from fluid.dialect.errors import ArgumentError
from fluid.dialect.indexing import Indexing
from fluid.dialect.kernel import (
    CheckOp,
    ContractOp,
    IotaOp,
    JoinOp,
    KernelOp,
    NestOp,
    ReduceOp,
    RemFOp,
    TableOp,
    YieldOp,
)
from fluid.dialect.operation import FluidOp, producer
from fluid.dialect.ops import constants, linear, reductions, scalar, views
from fluid.dialect.signature import Signature, retype, set_name
from fluid.dialect.sizes import fixed
from fluid.dialect.spec import DType, Spec, axis_index
from fluid.dialect.syntax import blaming
from fluid.transforms.decompose import Decompose
from fluid.transforms.function_pass import FunctionPass
from fluid.transforms.ordering import producers, rearrange

Body = Callable[[Block, Sequence[SSAValue]], SSAValue]


class View(NamedTuple):
    """Where a tensor's elements are: in a buffer, or all equal to one number."""

    source: SSAValue | float
    access: Access
    dtype: DType

    def through(self, access: Access) -> View:
        return self._replace(access=access)


def whole(buffer: SSAValue) -> View:
    spec = value_spec(buffer)
    return View(buffer, Access.contiguous(spec.fixed_shape), spec.dtype)


def uniform(value: float, spec: Spec) -> View:
    return View(value, Access((0,) * len(spec.shape)), spec.dtype)


class Lowering:
    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.views: dict[SSAValue, View] = {}
        self.anchor = signature.terminator

    def view(self, value: SSAValue) -> View:
        return self.views.get(value) or whole(value)

    def insert(self, op: Operation, name: str = "copy") -> Operation:
        op.location = self.anchor.location
        self.signature.block.insert_op_before(op, self.anchor)
        if isinstance(op, KernelOp):
            annotate(op, origin=name)
            if isinstance(self.anchor, FluidOp):
                annotate(op, origin=self.anchor.definition.name)
                op.attributes.update(self.anchor.attributes)
                op.attributes.pop("inplace", None)
                set_name(op.results[0], self.anchor.results[0].name_hint)
        return op

    def nest(
        self,
        result: Spec,
        domain: Extents,
        inputs: Sequence[View],
        body: Body = lambda _, arguments: arguments[0],
        write: Access | None = None,
        reduced: tuple[int, ...] = (),
        combiner: str = "",
    ) -> SSAValue:
        block, operands, reads = Block(), [], []
        arguments: list[SSAValue] = []
        for source, access, dtype in inputs:
            if isinstance(source, SSAValue):
                arguments.append(block.insert_arg(ELEMENT_TYPES[dtype], len(block.args)))
                operands.append(source)
                reads.append(access)
            else:
                arguments.append(bodies.literal(block, source, dtype))
        write = write or Access.contiguous(
            tuple(1 if dim in reduced else n for dim, n in enumerate(domain))
        )
        indexing = Indexing(domain, reduced, tuple(reads), (write,)).without_single_steps()
        value = body(block, arguments)
        if indexing.reduced:
            reduce = ReduceOp.create(operands=[value], result_types=[value.type])
            annotate(reduce, by=combiner)
            block.add_op(reduce)
            (value,) = reduce.results
        block.add_op(YieldOp.create(operands=[value]))
        kernel = NestOp.of(operands, indexing, block, [tensor_type(result)], None)
        return self.insert(kernel).results[0]

    def copy(self, view: View, spec: Spec) -> SSAValue:
        if spec.size == 0:
            return self.insert(JoinOp.create(result_types=[tensor_type(spec)])).results[0]
        return self.nest(spec, spec.fixed_shape, [view])

    def stored(self, value: SSAValue) -> View:
        """The tensor as a plain strided view of memory."""
        view = self.view(value)
        in_memory = isinstance(view.source, SSAValue) and not isinstance(view.source.owner, IotaOp)
        return (
            view
            if in_memory and view.access.is_linear
            else whole(self.copy(view, value_spec(value)))
        )

    def buffer(self, value: SSAValue) -> SSAValue:
        """A buffer that holds exactly the tensor's elements, in order."""
        view, spec = self.stored(value), value_spec(value)
        assert isinstance(view.source, SSAValue)
        fits = value_spec(view.source).size == spec.size
        is_whole = fits and view.access == Access.contiguous(spec.fixed_shape)
        return view.source if is_whole else self.copy(view, spec)

    def lower(self, op: FluidOp) -> View:
        definition, spec, settings = op.definition, value_spec(op.results[0]), op.settings
        if definition is views.require:
            self.check(op)
        if spec.size == 0 or definition is constants.empty:
            return uniform(0, spec)
        if definition is constants.fill_constant:
            value = settings["value"]
            return uniform(value if isinstance(value, float) else fixed(value), spec)
        if definition in (constants.constant, constants.iota):
            kind = TableOp if definition is constants.constant else IotaOp
            table = op.properties if kind is TableOp else {}
            return whole(
                self.insert(kind.create(result_types=op.result_types, attributes=table)).results[0]
            )
        if definition.index_map:
            view, before = self.view(op.operands[0]), value_spec(op.operands[0])
            shapes = before.fixed_shape, spec.fixed_shape
            if (access := definition.index_map(view.access, *shapes, **settings)) is None:
                view = whole(self.copy(view, before))
                access = definition.index_map(view.access, *shapes, **settings)
            return view.through(access)
        if definition is views.concat:
            return self.concat(op, spec)
        if definition is linear.matmul:
            return self.matmul(op, spec)
        return self.elementwise(op, spec) if definition.is_elementwise else self.reduce(op, spec)

    def elementwise(self, op: FluidOp, spec: Spec) -> View:
        shapes = [value_spec(x).fixed_shape for x in op.operands]
        lined_up = scalar.aligned(shapes, op.settings.get("axis", -1))
        inputs = []
        for operand, old, new in zip(op.operands, shapes, lined_up, strict=True):
            view = self.view(operand)
            access = view.access.reshape(old, tuple(map(fixed, new)))
            assert access is not None
            inputs.append(view.through(access))

        def body(block: Block, arguments: Sequence[SSAValue]) -> SSAValue:
            if op.definition is scalar.cast:
                return bodies.convert(block, arguments[0], spec.dtype)
            name = op.definition.scalar[inputs[-1].dtype.kind]
            return bodies.scalar_op(block, name, arguments, spec.dtype)

        return whole(self.nest(spec, spec.fixed_shape, inputs, body))

    def reduce(self, op: FluidOp, spec: Spec) -> View:
        (x,) = op.operands
        shape, combiner = value_spec(x).fixed_shape, op.definition.scalar[spec.dtype.kind]
        if 0 in shape:
            return uniform(bodies.identity(combiner, spec.dtype), spec)
        axes = reductions.reduced_axes(len(shape), **op.settings)
        return whole(self.nest(spec, shape, [self.view(x)], reduced=axes, combiner=combiner))

    def matmul(self, op: FluidOp, spec: Spec) -> View:
        x, y = (value_spec(operand).fixed_shape for operand in op.operands)
        if 0 in x:
            return uniform(0, spec)
        batch = spec.fixed_shape[: max(len(x), len(y), 2) - 2]
        factors: list[tuple[View, int, int]] = []
        for operand, shape, flag in zip(op.operands, (x, y), "XY", strict=True):
            view = self.stored(operand)
            *outer, first, second = view.access.broadcast(len(batch) + 2).strides
            extents = (1, *shape)[-2:]
            # Bring the depth to the end; a vector has nothing else.
            if len(shape) > 1 and op.settings[f"transpose_{flag}"] == (flag == "X"):
                first, second, extents = second, first, extents[::-1]
            strides = (*outer, *((first, 0) if flag == "X" else (0, first)), second)
            factors.append(
                (view.through(view.access._replace(strides=strides)), extents[0], extents[1])
            )
        (lhs, rows, depth), (rhs, columns, _) = factors
        domain = (*batch, rows, columns, depth)
        multiply, add = (f"arith.{name}{spec.dtype.kind}" for name in ("mul", "add"))
        if columns == 1 or (rows == 1 and rhs.access.strides[-1] == 1):
            # Register tiles have nothing to reuse here.
            def body(block: Block, arguments: Sequence[SSAValue]) -> SSAValue:
                return bodies.scalar_op(block, multiply, arguments, spec.dtype)

            return whole(self.nest(spec, domain, [lhs, rhs], body, None, (len(batch) + 2,), add))
        block = Block(arg_types=[ELEMENT_TYPES[spec.dtype]])
        block.add_op(YieldOp.create(operands=block.args))
        write = Access.contiguous((*domain[:-1], 1))
        indexing = Indexing(domain, (len(batch) + 2,), (lhs.access, rhs.access), (write,))
        loops = [dim for dim, n in enumerate(domain) if n > 1 or dim >= len(batch)]
        sources = [view.source for view in (lhs, rhs) if isinstance(view.source, SSAValue)]
        kernel = ContractOp.of(sources, indexing.select(loops), block, op.result_types, None)
        return whole(self.insert(kernel).results[0])

    def concat(self, op: FluidOp, spec: Spec) -> View:
        """Each piece is copied to its place. Fusion then has its producer write there instead."""
        axis = axis_index(op.settings["axis"], len(spec.shape))
        strides = Access.contiguous(spec.fixed_shape).strides
        parts, start = [], 0
        for piece in op.operands:
            shape = value_spec(piece).fixed_shape
            if 0 not in shape and producer(piece) is not constants.empty:
                write = Access(strides, start * strides[axis])
                parts.append(self.nest(spec, shape, [self.view(piece)], write=write))
            start += shape[axis]
        join = self.insert(JoinOp.create(operands=parts, result_types=op.result_types))
        set_name(join.results[0], op.results[0].name_hint)
        return whole(join.results[0])

    def check(self, op: FluidOp) -> None:
        subject, flag = op.operands
        while isinstance(subject.owner, FluidOp) and subject.owner.operands:
            subject = subject.owner.operands[0]
        check = self.insert(CheckOp.create(operands=[self.buffer(flag)]))
        annotate(check, message=op.settings["message"])
        if subject in self.signature.feeds:
            annotate(check, subject=self.signature.feeds.index(subject))

    def results(self) -> None:
        """Gives each result a buffer of its own, written by this call."""
        self.anchor = terminator = self.signature.terminator
        returned: dict[SSAValue, Spec] = {}
        for value in terminator.operands:
            buffer, spec = self.buffer(value), value_spec(value)
            if buffer in returned or not isinstance(buffer.owner, KernelOp | JoinOp):
                access = Access.contiguous(spec.fixed_shape)
                buffer = self.copy(View(buffer, access, spec.dtype), spec)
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
                    lowering.views[op.results[0]] = lowering.lower(op)
                elif op.dialect_name() != "kernel" or isinstance(op, ReduceOp | RemFOp):
                    raise ArgumentError(f"{op.name} is not an op that fluid can compile")
                elif any(producer(x) for x in op.operands):
                    op.operands = [lowering.buffer(x) for x in op.operands]
        with blaming(function):
            lowering.results()
        if lowered := [op for op in ops if isinstance(op, FluidOp)]:
            for op in reversed(lowered):
                function.body.block.erase_op(op)
            _hoist_scalars(function.body.block)
