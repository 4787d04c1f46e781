"""Builds the kernels of one function, and knows where each tensor's elements lie.

This is also where layouts come from. A kernel loops, and lays out its result, in the order in which
its input lies in memory. So a transpose costs nothing, and channels that a convolution puts last
stay last through everything that follows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from fluid.dialect import bodies
from fluid.dialect.access import Access
from fluid.dialect.attributes import ELEMENT_TYPES, annotate, tensor_type, value_spec
from fluid.dialect.estimates import eventual
from fluid.dialect.indexing import Indexing
from fluid.dialect.kernel import IotaOp, JoinOp, KernelOp, NestOp, ReduceOp, YieldOp
from fluid.dialect.operation import FluidOp
from fluid.dialect.ops.reductions import kept_shape
from fluid.dialect.signature import Signature, set_name
from fluid.dialect.sizes import Shape, Size
from fluid.dialect.spec import DType, Spec
from fluid.transforms.function_pass import Machine

Body = Callable[[Block, Sequence[SSAValue]], SSAValue]


class View(NamedTuple):
    """Where a tensor's elements are: in a buffer, or all equal to one number."""

    source: SSAValue | float | Size
    access: Access
    dtype: DType

    def through(self, access: Access) -> View:
        return self._replace(access=access)

    @property
    def buffer(self) -> SSAValue:
        assert isinstance(self.source, SSAValue)
        return self.source


def whole(buffer: SSAValue) -> View:
    spec = value_spec(buffer)
    return View(buffer, Access.contiguous(spec.shape), spec.dtype)


def uniform(value: float | Size, spec: Spec) -> View:
    return View(value, Access((0,) * len(spec.shape)), spec.dtype)


def memory_order(views: Sequence[View]) -> list[int]:
    """The axes, outermost first, as the view that varies along most of them has them.

    An axis along which it does not vary stays behind the one before it.
    """
    real = [v for v in views if not isinstance(getattr(v.source, "owner", None), IotaOp)] or views
    strides = max((view.access.strides for view in real), key=lambda s: sum(map(bool, s)))
    keys: list[float] = []
    for stride in strides:
        keys.append(-abs(eventual(stride)) if stride else keys[-1] if keys else float("-inf"))
    return sorted(range(len(strides)), key=keys.__getitem__)


class Lowering:
    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.cpu = Machine.of(signature.function).cpu
        self.views: dict[SSAValue, View] = {}
        # New ops go before this one, and take its name and place in the source.
        self.anchor = signature.terminator

    def view(self, value: SSAValue) -> View:
        return self.views.get(value) or whole(value)

    def insert(self, op: Operation) -> Operation:
        op.location = self.anchor.location
        self.signature.block.insert_op_before(op, self.anchor)
        if isinstance(op, KernelOp):
            annotate(op, origin="copy")
            if isinstance(self.anchor, FluidOp):
                annotate(op, origin=self.anchor.definition.name)
                op.attributes.update(self.anchor.attributes)
                op.attributes.pop("inplace", None)
                set_name(op.results[0], self.anchor.results[0].name_hint)
        return op

    def nest(
        self,
        result: Spec,
        domain: Shape,
        inputs: Sequence[View],
        body: Body = lambda _, arguments: arguments[0],
        *,
        write: Access | None = None,
        reduced: tuple[int, ...] = (),
        combiner: str = "",
        order: Sequence[int] = (),
    ) -> View:
        """A kernel over `domain`, and its result as a view over the loops that it keeps."""
        block, operands, reads = Block(), [], []
        arguments: list[SSAValue] = []
        for source, access, dtype in inputs:
            if isinstance(source, SSAValue):
                arguments.append(block.insert_arg(ELEMENT_TYPES[dtype], len(block.args)))
                operands.append(source)
                reads.append(access)
            else:
                arguments.append(bodies.literal(block, source, dtype))
        order = order or memory_order(inputs)
        write = write or Access.in_order(kept_shape(domain, reduced), order)
        indexing = Indexing(domain, reduced, tuple(reads), (write,))
        loops = indexing.select(order).without_single_steps()
        value = body(block, arguments)
        if combiner and not loops.reduced:
            value = bodies.convert(block, value, result.dtype)
        elif combiner:
            reduce = ReduceOp.create(operands=[value], result_types=[ELEMENT_TYPES[result.dtype]])
            annotate(reduce, by=combiner)
            block.add_op(reduce)
            (value,) = reduce.results
        block.add_op(YieldOp.create(operands=[value]))
        kernel = self.insert(NestOp.of(operands, loops, block, [tensor_type(result)], None))
        return View(kernel.results[0], write.select(indexing.kept), result.dtype)

    def copy(self, view: View, spec: Spec, order: Sequence[int] = ()) -> View:
        """A new buffer, with its axes in `order`; by default, row-major."""
        if spec.elements == 0:
            return whole(self.insert(JoinOp.create(result_types=[tensor_type(spec)])).results[0])
        shape = spec.shape
        write = Access.in_order(shape, order or range(len(shape)))
        return self.nest(spec, shape, [view], write=write)

    def stored(self, value: SSAValue) -> View:
        """The tensor as a plain strided view of memory."""
        view = self.view(value)
        in_memory = isinstance(view.source, SSAValue) and not isinstance(view.source.owner, IotaOp)
        return view if in_memory and view.access.is_linear else self.copy(view, value_spec(value))

    def buffer(self, value: SSAValue) -> SSAValue:
        """A buffer that holds exactly the tensor's elements, in order."""
        view, spec = self.stored(value), value_spec(value)
        fits = value_spec(view.buffer).elements == spec.elements
        is_whole = fits and view.access == Access.contiguous(spec.shape)
        return (view if is_whole else self.copy(view, spec)).buffer
