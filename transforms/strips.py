"""strips: kernels that pass a large temporary among themselves make it one strip at a time.

Attention's scores are such a value. Each thread runs all of the kernels on a strip of it, and then
on its next, so the whole never exists: memory is linear in the tokens, and a strip stays in cache.

The kernels of a group share a `strip` number. `strips` counts the strips along each cut axis, and
their index maps name the current one, from 1. Results listed in `local` hold one strip.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from fluid.dialect.access import Access
from fluid.dialect.attributes import annotate, value_spec
from fluid.dialect.estimates import eventual, strip_number
from fluid.dialect.kernel import ContractOp, KernelOp
from fluid.dialect.signature import Signature, retype
from fluid.dialect.sizes import Dim, ceil_div, least
from fluid.dialect.spec import Spec
from fluid.transforms import statistics
from fluid.transforms.function_pass import FunctionPass, Machine
from fluid.transforms.lower import Lower
from fluid.transforms.ordering import positions, producers

# A block is a poor way to run a large product, so a GPU makes strips only to save much memory.
LARGE_BYTES, LARGE_GPU_BYTES = 1 << 20, 64 << 20
STRIP_BYTES = 256 << 10
# Of a product's rows or columns.
STRIP_WIDTH = 64
ALIGNED_ELEMENTS = 16

# A stride and an extent.
Axis = tuple[Dim, Dim]
# The loop that each kernel gives up to one cut.
Cut = dict[KernelOp, int]


def _sites(value: SSAValue) -> Iterator[tuple[KernelOp, int]]:
    """The kernels that touch a value, its writer first, each with the number of its access."""
    if isinstance(writer := value.owner, KernelOp):
        yield writer, len(writer.operands) + writer.results.index(value)
    yield from ((u.operation, u.index) for u in value.uses if isinstance(u.operation, KernelOp))


def _axes(op: KernelOp, index: int) -> dict[Axis, int]:
    """The loop that runs along each axis of the buffer, outermost first."""
    access = op.indexing.accesses[index]
    loops = sorted(enumerate(access.strides), key=lambda loop: -eventual(loop[1]))
    found = {(stride, op.indexing.domain[dim]): dim for dim, stride in loops if stride}
    is_plain = (
        access.is_linear and not access.offset and len(found) == sum(map(bool, access.strides))
    )
    return found if is_plain else {}


def _bytes(value: SSAValue) -> int:
    spec = value_spec(value)
    return eventual(spec.elements) * spec.dtype.itemsize


@dataclass
class Group:
    """The kernels around `seed`, and the values of its size that only they touch."""

    seed: SSAValue
    members: dict[KernelOp, None] = field(default_factory=dict)
    local: dict[SSAValue, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        pending, elements = [self.seed], value_spec(self.seed).elements
        while pending:
            value = pending.pop()
            sites = list(_sites(value))
            is_internal = len(sites) == 1 + len(list(value.uses)) > 1
            if is_internal and value not in self.local and value_spec(value).elements == elements:
                self.local[value] = None
                self.members |= {op: None for op, _ in sites}
                pending += [x for op, _ in sites for x in op.touched]

    def outweighs_the_rest(self, factor: int) -> bool:
        """A feed or result of its own size, such as a mask, is there anyway and does not count."""
        size = value_spec(self.seed).elements
        rest = (x for op in self.members for x in op.touched if value_spec(x).elements != size)
        largest = max((_bytes(x) for x in rest), default=0)
        return 0 < factor * largest <= _bytes(self.seed)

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

    def cut(self, axis: Axis) -> Cut | None:
        """Follows one of the seed's axes through every value that passes within the group."""
        writer, index = next(_sites(self.seed))
        loops, pending = {writer: _axes(writer, index)[axis]}, [writer]
        while pending:
            op = pending.pop()
            if loops[op] in op.indexing.reduced or not all(
                a.is_linear or not a.strides[loops[op]] or a.nested for a in op.indexing.accesses
            ):
                return None
            for index, value in enumerate(op.touched):
                if value.owner not in self.members:
                    continue
                own = _axes(op, index)
                along = next((axis for axis, dim in own.items() if dim == loops[op]), None)
                for other, theirs in (site for site in _sites(value) if site[0] in self.members):
                    if along is None or (found := _axes(other, theirs)).keys() != own.keys():
                        return None
                    pending += [other] * (other not in loops)
                    if loops.setdefault(other, found[along]) != found[along]:
                        return None
        return loops

    def cuts(self) -> list[tuple[Cut, Dim, int]]:
        """Each with its extent and its granule, outermost first, until a strip is small."""
        found, size = [], _bytes(self.seed)
        for axis in _axes(*next(_sites(self.seed))):
            if size > STRIP_BYTES and (cut := self.cut(axis)):
                is_tiled = axis[0] == 1 or any(
                    isinstance(op, ContractOp) and dim >= len(op.indexing.domain) - 3
                    for op, dim in cut.items()
                )
                granule = STRIP_WIDTH if is_tiled else 1
                if eventual(axis[1]) > granule:
                    found.append((cut, axis[1], granule))
                    size = size * granule // eventual(axis[1])
        return found

    def narrow(self, cuts: list[tuple[Cut, Dim, int]]) -> None:
        """Restates the kernels for one strip."""
        loops = {x: [(*site, [*_axes(*site).values()]) for site in _sites(x)] for x in self.local}
        widest = {op: list(op.indexing.domain) for op in self.members}
        for number, (cut, extent, granule) in enumerate(cuts):
            start = (strip_number(number) - 1) * granule
            length = least(extent - start, granule) if extent % granule else granule
            for op, dim in cut.items():
                op.indexing, widest[op][dim] = op.indexing.part(dim, start, length), granule
        for op in self.members:
            op.attributes.pop("borders", None)
            annotate(op, local=[i for i, x in enumerate(op.results) if x in self.local])
        for value, sites in loops.items():
            for op, index, dims in sites:
                *outer, inner = (widest[op][dim] for dim in dims)
                shape = (*outer, ceil_div(inner, ALIGNED_ELEMENTS) * ALIGNED_ELEMENTS)
                axes = [dims.index(dim) if dim in dims else None for dim in range(len(widest[op]))]
                op.indexing = op.indexing.with_access(index, Access.contiguous(shape).select(axes))
            retype(value, Spec(shape, value_spec(value).dtype))
        for op in self.members:
            op.indexing = op.indexing.without_single_steps(keep=3 * isinstance(op, ContractOp))


def is_large(value: SSAValue, is_gpu: bool) -> bool:
    return _bytes(value) >= (LARGE_GPU_BYTES if is_gpu else LARGE_BYTES)


@dataclass(frozen=True)
class Strips(FunctionPass):
    """Has kernels that share a large temporary, as attention's do, make it strip by strip."""

    name = "strips"

    def run(self, function: FuncOp) -> None:
        Lower().run(function)
        block, is_gpu = function.body.block, Machine.of(function).cpu is None
        position, state = positions(block), set(Signature(function).updated.values())
        tried = {op for op in block.ops if "strip" in op.attributes or "library" in op.attributes}
        for op in [op for op in block.ops if isinstance(op, ContractOp)]:
            if op in tried or not is_large(seed := op.results[0], is_gpu):
                continue
            group = Group(seed)
            # With named sizes, only a value that grows faster than the rest is sure to be large.
            is_named = not isinstance(value_spec(seed).elements, int)
            is_worthwhile = group.outweighs_the_rest(1 << 10 if is_named else 2)
            is_free = tried.isdisjoint(group.members) and state.isdisjoint(
                result for member in group.members for result in member.results
            )
            tried.update(group.members)
            if not is_worthwhile or not is_free:
                continue
            if not group.is_convex(position) or not (cuts := group.cuts()):
                statistics.decline(self.name, op, "its readers need more than a strip at a time")
                continue
            group.narrow(cuts)
            counts = [ceil_div(extent, granule) for _, extent, granule in cuts]
            for member in group.members:
                annotate(member, strip=position[op], strips=counts)
            statistics.hit(self.name)
