"""Every product, from a matrix's to a convolution's, becomes the same kind of kernel."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, pairwise

from xdsl.ir import Block, SSAValue

from fluid.dialect import bodies
from fluid.dialect.access import Access
from fluid.dialect.attributes import ELEMENT_TYPES, tensor_type, value_spec
from fluid.dialect.estimates import typical
from fluid.dialect.indexing import Indexing
from fluid.dialect.kernel import ContractOp, YieldOp
from fluid.dialect.operation import FluidOp
from fluid.dialect.sizes import Dim, Shape, product
from fluid.dialect.spec import Spec, axis_indices, broadcast
from fluid.transforms.lowering import Lowering, View, memory_order, uniform

# A right factor that is read this often is worth copying into the order in which it is read.
WORTH_REORDERING = 16


def _as_nest(
    lowering: Lowering, spec: Spec, domain: Shape, factors: Sequence[View], reduced: tuple[int, ...]
) -> View:
    """For products in which a register tile would have nothing to reuse."""

    def multiply(block: Block, arguments: Sequence[SSAValue]) -> SSAValue:
        return bodies.scalar_op(block, f"arith.mul{spec.dtype.kind}", arguments, spec.dtype)

    add = f"arith.add{spec.dtype.kind}"
    return lowering.nest(spec, domain, factors, multiply, reduced=reduced, combiner=add)


def _as_tiles(lowering: Lowering, spec: Spec, loops: Indexing, factors: Sequence[View]) -> SSAValue:
    block = Block(arg_types=[ELEMENT_TYPES[spec.dtype]])
    block.add_op(YieldOp.create(operands=block.args))
    loops = loops.without_single_steps(keep=3)
    kernel = ContractOp.of([f.buffer for f in factors], loops, block, [tensor_type(spec)], None)
    return lowering.insert(kernel).results[0]


def lower_matmul(lowering: Lowering, op: FluidOp, spec: Spec) -> View:
    x, y = (value_spec(operand).shape for operand in op.operands)
    if 0 in x:
        return uniform(0, spec)
    batch = spec.shape[: max(len(x), len(y), 2) - 2]
    factors, extents = [], []
    for operand, shape, flag in zip(op.operands, (x, y), "XY", strict=True):
        view = lowering.stored(operand)
        *outer, own, inner = view.access.broadcast(len(batch) + 2).strides
        extents.append((1, *shape)[-2:])
        # Bring the depth to the end; a vector has nothing else.
        if len(shape) > 1 and op.settings[f"transpose_{flag}"] == (flag == "X"):
            own, inner, extents[-1] = inner, own, extents[-1][::-1]
        strides = (*outer, *((own, 0) if flag == "X" else (0, own)), inner)
        factors.append(view.through(view.access._replace(strides=strides)))
    (rows, depth), (columns, _) = extents
    domain, reduced = (*batch, rows, columns, depth), (len(batch) + 2,)
    # A matrix of one row is not a vector: its sums keep the order that they have for any rows.
    if columns == 1 or (len(x) == 1 and factors[1].access.strides[-1] == 1):
        result = _as_nest(lowering, spec, domain, factors, reduced)
    else:
        write = Access.contiguous((*domain[:-1], 1))
        loops = Indexing(domain, reduced, tuple(f.access for f in factors), (write,))
        result = View(_as_tiles(lowering, spec, loops, factors), write, spec.dtype)
    present = [*range(len(batch)), *(len(batch) + i for i, s in enumerate((x, y)) if len(s) > 1)]
    return result.through(result.access.select(present))


def _runs(access: Access, domain: Shape, axes: Sequence[int]) -> list[tuple[Dim, Dim]]:
    """The extent and stride of each evenly spaced stretch of `axes`, innermost first."""
    runs: list[tuple[Dim, Dim]] = (
        [(domain[axes[-1]], access.strides[axes[-1]])] if axes else [(1, 0)]
    )
    for axis in reversed(axes[:-1]):
        extent, stride = runs[-1]
        if access.strides[axis] == extent * stride:
            runs[-1] = extent * domain[axis], stride
        else:
            runs.append((domain[axis], access.strides[axis]))
    return runs


def lower_contract(lowering: Lowering, op: FluidOp, spec: Spec) -> View:
    """Axes that only the right factor has are columns, and go last in the result's memory.

    The left factor is read where it lies, however many axes make up the depth. So a convolution
    reads its windows straight from the image.
    """
    specs = [value_spec(operand) for operand in op.operands]
    if any(each.elements == 0 for each in specs):
        return uniform(0, spec)
    x, y = (each.shape for each in specs)
    lhs, rhs = map(lowering.stored, op.operands)
    domain, summed = broadcast(x, y), axis_indices(op.settings["dim"], len(x))
    reduced, ones = tuple(sorted(summed)), [axis for axis, n in enumerate(domain) if n == 1]
    # No choice that decides the order of a sum may rest on a layout, since sizes of 1 hide that.
    depth = [axis for axis in summed if axis not in ones]
    others = [axis for axis in range(len(x)) if axis not in reduced]
    columns = [a for a in memory_order([rhs]) if a in others and x[a] == 1 != y[a]]
    has_windows = len(summed) > 1 and any(y[axis] == 1 for axis in others)
    if not columns and has_windows and lowering.is_for_cpu:
        # As in a depthwise convolution, where each lane has a channel of both factors.
        columns = [a for a in others if a and y[a] != 1 and lhs.access.strides[a] == 1][:1]
    order = [axis for axis in memory_order([lhs]) if axis not in ones]
    kept = [axis for axis in order if axis in others]
    rows = [axis for axis in kept if y[axis] == 1]
    batch = [axis for axis in kept if axis not in columns and axis not in rows]
    if not columns or any(y[axis] == 1 for axis in depth):
        if typical(specs[1].elements) * WORTH_REORDERING <= typical(product(domain)) and rows:
            rhs = lowering.copy(rhs, specs[1], memory_order([lhs]))
        return _as_nest(lowering, spec, domain, [lhs, rhs], reduced)

    is_ready = rhs.access.strides[columns[-1]] == 1 or len(rows) < 2
    if len(_runs(rhs.access, domain, depth)) > 1 or not is_ready:
        rhs = lowering.copy(rhs, specs[1], [*ones, *rows, *batch, *depth, *columns])
    # Loops that are neither the tile's rows nor its columns go outside it.
    while len(columns) > 1 and len(_runs(rhs.access, domain, columns)) > 1:
        batch.append(columns.pop(0))
    write = Access.in_order(
        tuple(1 if axis in reduced else n for axis, n in enumerate(domain)),
        [*ones, *depth, *(axis for axis in kept if axis not in columns), *columns],
    )
    outer = [axis for axis in order if axis in batch or axis in rows[:-1]]
    matrices = rows[-1:], columns, depth
    loops = [*outer, *(axes[-1] if axes else None for axes in matrices)]
    extents = [domain[a] for a in outer] + [product(domain[a] for a in axes) for axes in matrices]
    runs = _runs(lhs.access, domain, depth)
    nested = tuple(chain(*((run, stride) for (run, _), (_, stride) in pairwise(runs))))
    reads = lhs.access.select(loops)._replace(nested=nested), rhs.access.select(loops)
    indexing = Indexing(tuple(extents), (len(loops) - 1,), reads, (write.select(loops),))
    result = _as_tiles(lowering, spec, indexing, [lhs, rhs])
    return View(result, write.select([a for a in range(len(x)) if a not in reduced]), spec.dtype)
