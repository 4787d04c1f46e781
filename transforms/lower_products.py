"""Every product, from a matrix's to a convolution's, becomes the same kind of kernel."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple

from xdsl.ir import Block, SSAValue

from fluid.dialect import bodies
from fluid.dialect.access import Access, Panels
from fluid.dialect.attributes import ELEMENT_TYPES, annotate, tensor_type, value_spec
from fluid.dialect.errors import ArgumentError
from fluid.dialect.estimates import eventual, typical
from fluid.dialect.indexing import Indexing
from fluid.dialect.kernel import ContractOp, YieldOp
from fluid.dialect.operation import FluidOp
from fluid.dialect.sizes import Dim, Shape, ceil_div, fixed, product
from fluid.dialect.spec import F32, Spec, axis_indices, broadcast, with_dim
from fluid.transforms.costs import L2_BYTES, best_interleave, lane_use
from fluid.transforms.lowering import Lowering, View, memory_order, uniform

# A right factor that is read this often is worth copying into the order in which it is read.
WORTH_REORDERING = 16
# The share of the terms.
WORTH_SKIPPING = 0.1
ENOUGH_IMAGES = 8


def _as_nest(
    lowering: Lowering, spec: Spec, domain: Shape, factors: Sequence[View], reduced: tuple[int, ...]
) -> View:
    """For products in which a register tile would have nothing to reuse."""

    if isinstance(op := lowering.anchor, FluidOp) and op.settings["pairs"]:
        raise ArgumentError("a product of pairs needs rows and columns")

    def multiply(block: Block, arguments: Sequence[SSAValue]) -> SSAValue:
        return bodies.scalar_op(block, f"arith.mul{spec.dtype.kind}", arguments, spec.dtype)

    add = f"arith.add{spec.dtype.kind}"
    return lowering.nest(spec, domain, factors, multiply, reduced=reduced, combiner=add)


def _as_tiles(lowering: Lowering, spec: Spec, loops: Indexing, factors: Sequence[View]) -> SSAValue:
    block = Block(arg_types=[ELEMENT_TYPES[spec.dtype]])
    block.add_op(YieldOp.create(operands=block.args))
    loops = loops.without_single_steps(keep=3)
    kernel = ContractOp.of([f.buffer for f in factors], loops, block, [tensor_type(spec)], None)
    if isinstance(op := lowering.anchor, FluidOp) and op.settings["pairs"]:
        if not lowering.cpu or not lowering.cpu.uses_bf16:
            raise ArgumentError("a product of pairs needs a CPU that is marked for bf16")
        annotate(kernel, pairs=True)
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


def _runs(accesses: Sequence[Access], domain: Shape, axes: Sequence[int]) -> list[tuple[Dim, int]]:
    """The extent and last axis of each evenly spaced stretch of `axes`, innermost first."""
    runs: list[tuple[Dim, int]] = []
    for axis in reversed(axes):
        if runs and all(a.strides[axis] == runs[-1][0] * a.strides[runs[-1][1]] for a in accesses):
            runs[-1] = runs[-1][0] * domain[axis], runs[-1][1]
        else:
            runs.append((domain[axis], axis))
    return runs


class Factor(NamedTuple):
    view: View
    spec: Spec

    def lacks(self, axis: int) -> bool:
        return self.spec.shape[axis] == 1

    def own_axes(self, other: Factor, among: Sequence[int]) -> list[int]:
        """Those that the other factor lacks, outermost first."""
        order = memory_order([self.view])
        return [a for a in order if a in among and other.lacks(a) and not self.lacks(a)]

    def adjacent(self, axes: Sequence[int]) -> Dim:
        """How many elements at the end of these axes lie next to each other."""
        if not axes or self.view.access.strides[axes[-1]] != 1:
            return 1
        return _runs([self.view.access], self.spec.shape, axes)[0][0]


def _interleaved(
    lowering: Lowering, factor: Factor, depth: Sequence[int], column: int, terms: int
) -> tuple[View, Panels]:
    """A copy in which each column has `terms` steps of the depth side by side."""
    shape, last = factor.spec.shape, depth[-1]
    split = (*with_dim(shape, last, shape[last] // terms), terms)
    strides = factor.view.access.strides
    read = (*with_dim(strides, last, strides[last] * terms), strides[last])
    # Whole vectors keep the loads aligned.
    row = ceil_div(fixed(shape[column]) * terms, 16) * 16
    padded = (*with_dim(split[:-1], column, row // terms), terms)
    outer = [axis for axis in range(len(shape)) if axis != column and axis not in depth]
    write = Access.in_order(padded, [*outer, *depth, column, len(shape)])
    source = factor.view.through(factor.view.access._replace(strides=read))
    copy = lowering.nest(Spec(padded, factor.spec.dtype), split, [source], write=write)
    return copy.through(Access(with_dim(write.strides[:-1], last, 1))), Panels(last, terms, row)


def _borders(op: FluidOp, lhs: Factor, domain: Shape, depth: Sequence[int]) -> dict[int, Shape]:
    """For each axis along which skipping zeros pays: its stride, and the zeros at its two ends."""
    listed, strides = op.settings["borders"], lhs.view.access.strides
    found: dict[int, Shape] = {}
    for axis, before, after in zip(listed[::3], listed[1::3], listed[2::3], strict=True):
        taps = sum(typical(domain[a]) for a in depth if strides[a] == strides[axis])
        wasted = sum(n * (n + 1) // 2 for n in (before, after) if n > 0)
        if (
            taps
            and (strides[depth[-1]] == 1 or strides[axis] == strides[depth[0]])
            and wasted >= WORTH_SKIPPING * taps * typical(domain[axis])
        ):
            found[axis] = (strides[axis], before, after)
    return found


def _spans_a_run(
    read: Access, axis: int, domain: Shape, depth: Sequence[int], runs: Sequence[tuple[Dim, int]]
) -> bool:
    """Whether the axis's taps number the runs, or else cut one of adjacent elements into parts."""
    if len(runs) != 2:
        return False
    (length, inner), (count, outer), stride = *runs, read.strides[axis]
    taps = sum(domain[a] for a in depth if read.strides[a] == stride)
    if read.strides[outer] == stride:
        return count == taps
    return read.strides[inner] == 1 and length == taps * stride


def lower_contract(lowering: Lowering, op: FluidOp, spec: Spec) -> View:
    """Axes that only the right factor has are columns, and go last in the result's memory.

    The left factor is read where it lies, however many axes make up the depth. So a convolution
    reads its windows straight from the image. No choice that decides the order of a sum rests on
    a layout, since sizes of 1 hide that.
    """
    if any(value_spec(x).elements == 0 for x in op.operands):
        return uniform(0, spec)
    lhs, rhs = (Factor(lowering.stored(x), value_spec(x)) for x in op.operands)
    domain, cpu = broadcast(lhs.spec.shape, rhs.spec.shape), lowering.cpu
    summed = axis_indices(op.settings["dim"], len(domain))
    kept = [axis for axis in range(len(domain)) if axis not in summed]
    depth, ones = [a for a in summed if domain[a] != 1], [a for a, n in enumerate(domain) if n == 1]
    rows, columns = lhs.own_axes(rhs, kept), rhs.own_axes(lhs, kept)
    if cpu and not columns and len(summed) > 1 and any(map(rhs.lacks, kept)):
        # As in a depthwise convolution, where each lane has a channel of both factors.
        shared = (axis for axis in kept if axis and not rhs.lacks(axis))
        columns = [axis for axis in shared if lhs.view.access.strides[axis] == 1][:1]
    if not columns or any(map(rhs.lacks, depth)):
        if typical(rhs.spec.elements) * WORTH_REORDERING <= typical(product(domain)) and rows:
            rhs = rhs._replace(view=lowering.copy(*rhs, memory_order([lhs.view])))
        return _as_nest(lowering, spec, domain, [lhs.view, rhs.view], tuple(sorted(summed)))

    terms, panels, is_swapped = 1, None, False
    width, lanes = product(domain[a] for a in columns), cpu and cpu.lanes(spec.dtype.itemsize)
    if lanes and lhs.lacks(columns[0]) and op.settings["interleave"]:
        if spec.dtype == F32 and len(columns) == 1 and lhs.adjacent(depth[-1:]) != 1:
            length = fixed(product(domain[axis] for axis in depth))
            terms = best_interleave(fixed(width), length, fixed(domain[depth[-1]]), lanes)
    elif lanes and lhs.lacks(columns[0]) and rows and not any(map(lhs.lacks, depth)):
        # As for the gradient of a filter with few outputs: a window's row fills the lanes better.
        is_long = eventual(product(domain[a] for a in depth)) > eventual(
            product(domain[a] for a in rows)
        )
        is_swapped = is_long and lane_use(lhs.adjacent(rows), lanes) > 1.1 * lane_use(width, lanes)
    if is_swapped:
        lhs, rhs, rows, columns = rhs, lhs, columns, rows
    order = [axis for axis in memory_order([(rhs if is_swapped else lhs).view]) if axis in kept]
    borders = _borders(op, lhs, domain, depth) if cpu and not is_swapped else {}
    if rows[-1:] and rows[-1] in borders and 0 in rows and typical(domain[0]) >= ENOUGH_IMAGES:
        # A tile of one pixel from several images can skip the zeros at the sides too.
        rows.sort(key=lambda axis: axis == 0)
    is_ready = rhs.view.access.strides[columns[-1]] == 1 or len(rows) < 2
    if terms > 1:
        view, panels = _interleaved(lowering, rhs, depth, columns[0], terms)
        rhs = rhs._replace(view=view)
    elif not is_swapped and (len(_runs([rhs.view.access], domain, depth)) > 1 or not is_ready):
        batch = [axis for axis in range(len(domain)) if axis not in (*depth, *columns)]
        rhs = rhs._replace(view=lowering.copy(*rhs, [*batch, *depth, *columns]))
    # Loops that are neither the tile's rows nor its columns go outside it.
    while len(_runs([rhs.view.access], domain, columns)) > 1:
        columns.pop(0)
    outer = [axis for axis in order if axis not in (*ones, *rows[-1:], *columns)]
    if typical(rhs.spec.elements) * spec.dtype.itemsize > L2_BYTES and not is_swapped:
        # Each part of a large right factor is then read once.
        outer.sort(key=rhs.lacks)
    matrices = rows[-1:], columns, depth
    loops = [*outer, *(axes[-1] if axes else None for axes in matrices)]
    extents = [domain[a] for a in outer] + [product(domain[a] for a in axes) for axes in matrices]
    write = Access.in_order(
        tuple(1 if axis in summed else n for axis, n in enumerate(domain)),
        [*summed, *(axis for axis in order if axis not in columns), *columns],
    )

    left, right = lhs.view.access, rhs.view.access
    runs = _runs([left] if panels else [left, right], domain, depth)

    def read(access: Access, is_nested: bool) -> Access:
        steps = ((run, access.strides[axis]) for (run, _), (_, axis) in pairwise(runs))
        return access.select(loops)._replace(nested=tuple(chain(*steps)) if is_nested else ())

    reads = read(left, True), read(right._replace(panels=panels), is_swapped)
    indexing = Indexing(tuple(extents), (len(loops) - 1,), reads, (write.select(loops),))
    result = _as_tiles(lowering, spec, indexing, [lhs.view, rhs.view])
    assert isinstance(result.owner, ContractOp)
    if terms > 1:
        annotate(result.owner, interleave=terms)
    skippable = (a for a in borders if a in outer and _spans_a_run(left, a, domain, depth, runs))
    if skipped := [n for a in skippable for n in borders[a]]:
        annotate(result.owner, borders=skipped)
    return View(result, write.select(kept), spec.dtype)
