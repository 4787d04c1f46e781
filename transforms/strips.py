"""strips: kernels that pass a large temporary among themselves make it one strip at a time.

Attention's scores are such a value. Each thread runs all of the kernels on a strip of it, and then
on its next, so the whole never exists: memory is linear in the tokens, and a strip stays in cache.

The kernels of a group share a `strip` number. `strips` counts the strips along each cut axis, and
their index maps name the current one, from 1. Results listed in `local` hold one strip.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from fluid.dialect.access import Access
from fluid.dialect.attributes import annotate, value_spec
from fluid.dialect.cpus import CACHE_LINE
from fluid.dialect.estimates import eventual, strip_number, typical
from fluid.dialect.kernel import ContractOp, KernelOp
from fluid.dialect.signature import Signature, retype
from fluid.dialect.sizes import Dim, ceil_div, least, product, quotient, surely
from fluid.dialect.spec import Spec
from fluid.transforms import statistics
from fluid.transforms.function_pass import FunctionPass, Machine
from fluid.transforms.lower import Lower
from fluid.transforms.ordering import positions, producers

# A block is a poor way to run a large product, so a GPU makes strips only to save much memory.
LARGE_BYTES, LARGE_GPU_BYTES = 1 << 20, 64 << 20
STRIP_BYTES = 256 << 10
# What every strip reads again must stay in cache beside it.
SHARED_BYTES = 640 << 10
ENOUGH_STRIPS = 12
# Only a product of two named sizes gets this large.
QUADRATIC_BYTES = 1 << 44
MOST_KERNELS = 12
# Of a product's rows or columns.
STRIP_WIDTH, SHORT_STRIP = 64, 16


class Cut(NamedTuple):
    """One axis, in pieces of `granule`. `loops` has the loop that runs along it in each kernel."""

    loops: dict[KernelOp, int]
    extent: Dim
    granule: int


def _sites(value: SSAValue) -> Iterator[tuple[KernelOp, int]]:
    """The kernels that touch a value, its writer first, each with the number of its access."""
    if isinstance(writer := value.owner, KernelOp):
        yield writer, len(writer.operands) + writer.results.index(value)
    yield from ((u.operation, u.index) for u in value.uses if isinstance(u.operation, KernelOp))


def _loop_along(op: KernelOp, index: int, stride: Dim, extent: Dim) -> int | None:
    """The loop that runs along this axis of a buffer, if all others keep within or outside it."""
    access, domain = op.indexing.accesses[index], op.indexing.domain
    loops = list(zip(access.strides, domain, strict=True))
    if (stride, extent) not in loops or not access.is_linear:
        return None
    dim = loops.index((stride, extent))
    inner = [
        1 if d == dim or quotient(step, stride * extent) is not None else n
        for d, (step, n) in enumerate(loops)
    ]
    low, high = access.bounds(tuple(inner))
    return dim if surely(low) and surely(stride - 1 - high) else None


def _bytes(value: SSAValue, estimate: Callable[[Dim], int] = eventual) -> int:
    spec = value_spec(value)
    return estimate(spec.elements) * spec.dtype.itemsize


def _reached(op: KernelOp, access: Access) -> int:
    """The elements that a kernel touches, at most. An operand may be a slice of its buffer."""
    moving = zip(op.indexing.domain, access.strides, strict=True)
    return eventual(product([extent for extent, stride in moving if stride]))


def _writes_lines_along(op: KernelOp, dim: int) -> bool:
    """Single steps of such a loop, as in a transposed filter, would each write a part of a line."""
    return any(
        0 < eventual(write.strides[dim]) * value_spec(result).dtype.itemsize < CACHE_LINE
        for result, write in zip(op.results, op.indexing.writes, strict=True)
        if value_spec(result).elements == product(op.indexing.domain)
    )


def is_large(value: SSAValue, is_gpu: bool) -> bool:
    return _bytes(value) >= (LARGE_GPU_BYTES if is_gpu else LARGE_BYTES)


class Group:
    """The kernels that touch the `local` values, and how to cut those."""

    def __init__(self, local: Sequence[SSAValue]) -> None:
        self.local = local
        self.members = {op: None for value in local for op, _ in _sites(value)}
        self.largest = max(local, key=_bytes)
        self.cuts: list[Cut] = []
        self.strip_bytes, eventually = _bytes(self.largest, typical), _bytes(self.largest)
        writer, index = next(_sites(self.largest))
        strides, domain = writer.indexing.accesses[index].strides, writer.indexing.domain
        for dim in sorted(writer.indexing.kept, key=lambda dim: -eventual(strides[dim])):
            is_large = self.strip_bytes > STRIP_BYTES or eventually > QUADRATIC_BYTES
            if is_large and (loops := self._follow(writer, dim)):
                is_tiled = strides[dim] == 1 or any(
                    isinstance(op, ContractOp) and own >= len(op.indexing.domain) - 3
                    for op, own in loops.items()
                )
                if not is_tiled and any(_writes_lines_along(*each) for each in loops.items()):
                    continue
                if eventual(domain[dim]) > (
                    granule := self._granule(domain[dim]) if is_tiled else 1
                ):
                    self.cuts.append(Cut(loops, domain[dim], granule))
                    self.strip_bytes //= ceil_div(typical(domain[dim]), granule)
                    eventually //= ceil_div(eventual(domain[dim]), granule)

    def _granule(self, extent: Dim) -> int:
        """Of a product's rows or columns. A short axis is cut finer, and evenly if it can be."""
        if not isinstance(extent, int) or extent > STRIP_WIDTH:
            return STRIP_WIDTH
        return next((n for n in range(SHORT_STRIP, 7, -1) if extent % n == 0), SHORT_STRIP)

    def _follow(self, start: KernelOp, dim: int) -> dict[KernelOp, int] | None:
        """Follows one loop through every value that passes within the group."""
        loops, pending = {start: dim}, [start]
        while pending:
            domain, reduced, *_ = (op := pending.pop()).indexing
            if loops[op] in reduced:
                return None
            for value, access in op.accesses:
                if (stride := access.strides[loops[op]]) and (access.sections or access.panels):
                    return None
                for other, index in _sites(value) if value.owner in self.members else ():
                    if other not in self.members or value.owner is op is other:
                        continue
                    found = _loop_along(other, index, stride, domain[loops[op]]) if stride else None
                    pending += [other] * (other not in loops)
                    if found is None or loops.setdefault(other, found) != found:
                        return None
        return loops

    @property
    def counts(self) -> list[Dim]:
        return [ceil_div(cut.extent, cut.granule) for cut in self.cuts]

    def is_convex(self, position: Mapping[Operation, int]) -> bool:
        """Whether no other op must run between two of its kernels."""
        first = min(position[op] for op in self.members)
        pending = [p for op in self.members for p in producers(op) if p not in self.members]
        seen = set(pending)
        while pending and pending[-1] not in self.members:
            earlier = {p for p in producers(pending.pop()) if position[p] >= first} - seen
            seen |= earlier
            pending += earlier
        return not pending

    def saves_memory(self) -> bool:
        """A value of the same size, such as a mask, is there anyway and does not count."""
        size = value_spec(self.largest).elements
        rest = (
            min(_bytes(x), _reached(op, access) * value_spec(x).dtype.itemsize)
            for op in self.members
            for x, access in op.accesses
            if value_spec(x).elements != size and x not in self.local
        )
        # With named sizes, only a value that grows faster than the rest is sure to be large.
        factor = 2 if isinstance(size, int) else 1 << 10
        if not 0 < factor * max(rest, default=0) <= _bytes(self.largest):
            return False
        # Reading large weights again for each strip is worth only a large saving.
        shared = self._shared_bytes(self.cuts)
        return shared <= SHARED_BYTES or 16 * shared <= _bytes(self.largest)

    def _shared_bytes(self, cuts: Sequence[Cut]) -> int:
        """Of the operands that are the same for all the strips along these cuts."""
        shared = {
            value
            for op in self.members
            for value, read in zip(op.operands, op.indexing.reads, strict=True)
            if not any(read.strides[cut.loops[op]] for cut in cuts)
        }
        return sum(_bytes(value, typical) for value in shared)

    def stays_in_cache(self) -> bool:
        return (
            _bytes(self.largest, typical) >= 2 * LARGE_BYTES
            and typical(product(self.counts)) >= ENOUGH_STRIPS
            and self._shared_bytes(self.cuts[-1:]) <= SHARED_BYTES
        )

    def narrow(self) -> None:
        """Restates the kernels for one strip."""
        for op in self.members:
            op.attributes.pop("borders", None)
            annotate(op, local=[i for i, x in enumerate(op.results) if x in self.local])
        elements = {value: value_spec(value).elements for value in self.local}
        for number, (loops, extent, granule) in enumerate(self.cuts):
            start = (strip_number(number) - 1) * granule
            length = least(extent - start, granule) if extent % granule else granule
            for op, dim in loops.items():
                before, op.indexing = op.indexing, op.indexing.part(dim, start, length)
                for index in (index for index, x in enumerate(op.touched) if x in self.local):
                    access = before.accesses[index]
                    whole = access.strides[dim] * extent
                    strides = tuple(
                        step // extent * granule if quotient(step, whole) is not None else step
                        for step in op.indexing.accesses[index].strides
                    )
                    op.indexing = op.indexing.with_access(index, Access(strides, access.offset))
            elements = {value: count // extent * granule for value, count in elements.items()}
        for value, count in elements.items():
            retype(value, Spec((count,), value_spec(value).dtype))
        for op in self.members:
            op.indexing = op.indexing.without_single_steps(keep=3 * isinstance(op, ContractOp))


@dataclass(frozen=True)
class Strips(FunctionPass):
    """Has kernels that share a large temporary, as attention's do, make it strip by strip."""

    name = "strips"

    def run(self, function: FuncOp) -> None:
        Lower().run(function)
        block, is_gpu = function.body.block, Machine.of(function).cpu is None
        position, state = positions(block), set(Signature(function).updated.values())

        def is_free(op: Operation) -> bool:
            is_taken = not op.attributes.keys().isdisjoint(("strip", "library", "unfilled"))
            return isinstance(op, KernelOp) and not is_taken and state.isdisjoint(op.results)

        def grouped(*local: SSAValue) -> Group | None:
            users = [use.operation for use in local[-1].uses]
            if not users or not all(
                isinstance(op, Operation) and is_free(op) for op in (local[-1].owner, *users)
            ):
                return None
            group = Group(local)
            return group if group.cuts and group.is_convex(position) else None

        def grown(group: Group) -> Group:
            """Takes in other large values, if that saves memory or the strips stay small."""
            for value in dict.fromkeys(x for op in group.members for x in op.touched):
                if value in group.local or 8 * _bytes(value) < _bytes(group.largest):
                    continue
                larger = grouped(*group.local, value)
                if not larger or len(larger.members) > MOST_KERNELS:
                    continue
                is_small = larger.strip_bytes <= max(2 * group.strip_bytes, STRIP_BYTES)
                if larger.saves_memory() or (
                    is_small and (is_worthwhile(larger) or not is_worthwhile(group))
                ):
                    return grown(larger)
            return group

        def is_worthwhile(group: Group) -> bool:
            return group.saves_memory() or (not is_gpu and group.stays_in_cache())

        for op in [op for op in block.ops if isinstance(op, ContractOp)]:
            if not is_large(op.results[0], is_gpu) or not is_free(op):
                continue
            if not (group := grouped(op.results[0])):
                statistics.decline(self.name, op, "its readers need more than a strip at a time")
            elif is_worthwhile(group := grown(group)):
                group.narrow()
                for member in group.members:
                    annotate(member, strip=position[op], strips=group.counts)
                statistics.hit(self.name)
