"""Every product, from a matrix's to a convolution's, becomes the same kind of kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain, pairwise

from xdsl.ir import Block, SSAValue

from fluid.dialect import bodies
from fluid.dialect.access import Access, Extents
from fluid.dialect.attributes import ELEMENT_TYPES, tensor_type, value_spec
from fluid.dialect.indexing import Indexing
from fluid.dialect.kernel import ContractOp, YieldOp
from fluid.dialect.operation import FluidOp
from fluid.dialect.spec import Spec, axis_indices
from fluid.transforms.lowering import Lowering, View, memory_order, uniform

# A right factor that is read this often is worth copying into the order in which it is read.
WORTH_REORDERING = 16


def _as_nest(
    lowering: Lowering, spec: Spec, domain: Extents, factors: Sequence[View], reduced: Extents
) -> View:
    """For products in which a register tile would have nothing to reuse."""

    def multiply(block: Block, arguments: Sequence[SSAValue]) -> SSAValue:
        return bodies.scalar_op(block, f"arith.mul{spec.dtype.kind}", arguments, spec.dtype)

    add = f"arith.add{spec.dtype.kind}"
    return lowering.nest(spec, domain, factors, multiply, reduced=reduced, combiner=add)


def _as_tiles(lowering: Lowering, spec: Spec, loops: Indexing, factors: Sequence[View]) -> SSAValue:
    block = Block(arg_types=[ELEMENT_TYPES[spec.dtype]])
    block.add_op(YieldOp.create(operands=block.args))
    matrix = len(loops.domain) - 3
    loops = loops.select([dim for dim, n in enumerate(loops.domain) if n > 1 or dim >= matrix])
    kernel = ContractOp.of([f.buffer for f in factors], loops, block, [tensor_type(spec)], None)
    return lowering.insert(kernel).results[0]


def lower_matmul(lowering: Lowering, op: FluidOp, spec: Spec) -> View:
    x, y = (value_spec(operand).fixed_shape for operand in op.operands)
    if 0 in x:
        return uniform(0, spec)
    batch = spec.fixed_shape[: max(len(x), len(y), 2) - 2]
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
    if columns == 1 or (rows == 1 and factors[1].access.strides[-1] == 1):
        result = _as_nest(lowering, spec, domain, factors, reduced)
    else:
        write = Access.contiguous((*domain[:-1], 1))
        loops = Indexing(domain, reduced, tuple(f.access for f in factors), (write,))
        result = View(_as_tiles(lowering, spec, loops, factors), write, spec.dtype)
    present = [*range(len(batch)), *(len(batch) + i for i, s in enumerate((x, y)) if len(s) > 1)]
    return result.through(result.access.select(present))


def _runs(access: Access, domain: Extents, axes: Sequence[int]) -> list[tuple[int, int]]:
    """The extent and stride of each evenly spaced stretch of `axes`, innermost first."""
    runs = [(domain[axes[-1]], access.strides[axes[-1]])] if axes else [(1, 0)]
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
    if any(each.size == 0 for each in specs):
        return uniform(0, spec)
    x, y = (each.fixed_shape for each in specs)
    lhs, rhs = map(lowering.stored, op.operands)
    domain, reduced = tuple(map(max, x, y)), tuple(sorted(axis_indices(op.settings["dim"], len(x))))
    order = [axis for axis in memory_order([lhs]) if domain[axis] > 1]
    depth, kept = ([a for a in order if (a in reduced) == side] for side in (True, False))
    columns = [a for a in memory_order([rhs]) if a in kept and x[a] == 1]
    rows = [a for a in kept if y[a] == 1]
    batch = [a for a in kept if a not in columns and a not in rows]
    ones = [axis for axis, n in enumerate(domain) if n == 1]
    if not rows or not columns:
        if specs[1].size * WORTH_REORDERING <= math.prod(domain) and rows:
            rhs = lowering.copy(rhs, specs[1], memory_order([lhs]))
        return _as_nest(lowering, spec, domain, [lhs, rhs], reduced)

    is_reused = math.prod(domain[a] for a in rows[:-1]) > 1
    is_ready = rhs.access.strides[columns[-1]] == 1 or not is_reused
    if len(_runs(rhs.access, domain, depth)) > 1 or not is_ready:
        if any(y[axis] == 1 for axis in depth):
            return _as_nest(lowering, spec, domain, [lhs, rhs], reduced)
        rhs = lowering.copy(rhs, specs[1], [*ones, *rows, *batch, *depth, *columns])
    # Loops that are neither the tile's rows nor its columns go outside it.
    while len(columns) > 1 and len(_runs(rhs.access, domain, columns)) > 1:
        batch.append(columns.pop(0))
    outer = [axis for axis in order if axis in batch or axis in rows[:-1]]
    write = Access.in_order(
        tuple(1 if axis in reduced else n for axis, n in enumerate(domain)),
        [*ones, *depth, *outer, rows[-1], *columns],
    )
    inner = depth[-1] if depth else None
    loops = [*outer, rows[-1], columns[-1], inner]
    runs = _runs(lhs.access, domain, depth)
    nested = tuple(chain(*((run, stride) for (run, _), (_, stride) in pairwise(runs))))
    extents = [domain[a] for a in loops[:-2] if a is not None]
    extents += [math.prod(domain[a] for a in axes) for axes in (columns, depth)]
    reads = lhs.access.select(loops)._replace(nested=nested), rhs.access.select(loops)
    indexing = Indexing(tuple(extents), (len(loops) - 1,), reads, (write.select(loops),))
    result = _as_tiles(lowering, spec, indexing, [lhs, rhs])
    return View(result, write.select([a for a in range(len(x)) if a not in reduced]), spec.dtype)
