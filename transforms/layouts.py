"""pack-weights and pad-rows: matrices that products touch are stored the way their tiles want."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation, SSAValue

from fluid.dialect.access import Access, Panels
from fluid.dialect.attributes import value_spec
from fluid.dialect.kernel import ContractOp, KernelOp
from fluid.dialect.signature import Signature, retype
from fluid.dialect.sizes import Dim, Shape, Size, ceil_div, fixed, quotient
from fluid.dialect.spec import KEEP_LAYOUT, Spec
from fluid.transforms import statistics
from fluid.transforms.costs import L1_BYTES
from fluid.transforms.function_pass import FunctionPass, Machine
from fluid.transforms.lower import Lower


def _in_panels(access: Access, domain: Shape, rows: Dim, columns: int, width: int) -> Access | None:
    """The access once the matrix lies in panels of `width` columns, if it takes whole rows."""
    across = [dim for dim, stride in enumerate(access.strides) if stride % columns]
    if not access.is_linear or access.offset % columns or len(across) != 1:
        return None
    (dim,) = across
    if (access.strides[dim], domain[dim]) != (1, columns):
        return None
    strides = tuple(1 if d == dim else s // columns * width for d, s in enumerate(access.strides))
    panels = Panels(dim, width, fixed(rows) * width) if width < columns else None
    return Access(strides, access.offset // columns * width, panels)


def _store_in_panels(values: Sequence[SSAValue], columns: int, width: int) -> list[SSAValue] | None:
    """Restates every access to `values` and retypes them, or changes nothing."""
    spec = value_spec(values[0])
    rows = spec.elements // columns
    sites: list[tuple[Operation, int]] = [(u.operation, u.index) for v in values for u in v.uses]
    sites = [site for site in sites if not isinstance(site[0], ReturnOp)]
    for value in values:
        if isinstance(writer := value.owner, Operation):
            sites.append((writer, len(writer.operands) + writer.results.index(value)))
    changes = []
    for op, index in sites:
        if not isinstance(op, KernelOp):
            return None
        access = _in_panels(op.indexing.accesses[index], op.indexing.domain, rows, columns, width)
        if access is None:
            return None
        # A tile may cross panels only where it is packed, or along its own columns.
        is_along_columns = access.panels and access.panels.dim == len(access.strides) - 2
        is_crossable = (index == 1 and not op.indexing.reads[0].nested) or (
            index > 0 and is_along_columns
        )
        if isinstance(op, ContractOp) and access.panels and not is_crossable:
            return None
        changes.append((op, index, access))
    if not any(isinstance(op, ContractOp) for op, _ in sites):
        return None
    for op, index, access in changes:
        op.indexing = op.indexing.with_access(index, access)
    return [
        retype(value, Spec((ceil_div(columns, width), rows, width), spec.dtype)) for value in values
    ]


@dataclass(frozen=True)
class PackWeights(FunctionPass):
    """Stores weights, and their optimizer state, as panels one register tile wide."""

    # A product then streams each panel without packing it, and the thread that reads a panel is
    # the one that updates it. The layout depends only on the shape and the CPU, so programs that
    # share a weight agree on it.
    name = "pack-weights"

    def run(self, function: FuncOp) -> None:
        Lower().run(function)
        signature, cpu = Signature(function), Machine.of(function).cpu
        if cpu is None:
            return
        for persistable in signature.persistables:
            spec, update = value_spec(persistable.value), persistable.update
            if len(spec.shape) != 2 or spec.dtype.kind != "f" or KEEP_LAYOUT in persistable.keeps:
                continue
            (rows, columns), lanes = spec.fixed_shape, cpu.lanes(spec.dtype.itemsize)
            width = min(ceil_div(columns, lanes), cpu.tile_vectors) * lanes
            is_fine = columns % lanes == 0 and (columns == width or spec.nbytes <= L1_BYTES)
            if is_fine or min(rows, columns) <= 1:
                continue
            values = [persistable.value, *([update] if update else [])]
            if packed := _store_in_panels(values, columns, width):
                persistable.value, persistable.update = packed[0], update and packed[-1]
                persistable.panel = width
                statistics.hit(self.name)
            else:
                reason = f"{persistable.name} is not used as a product's weight, in whole rows"
                statistics.decline(self.name, function, reason)
        signature.write()


@dataclass(frozen=True)
class PadRows(FunctionPass):
    """Pads the rows of temporary matrices to whole vectors, so that every access is aligned."""

    name = "pad-rows"

    def run(self, function: FuncOp) -> None:
        Lower().run(function)
        signature, cpu = Signature(function), Machine.of(function).cpu
        if cpu is None:
            return
        returned = set(signature.terminator.operands)
        for op in [op for op in signature.block.ops if isinstance(op, KernelOp)]:
            for value, write in zip(op.results, op.indexing.writes, strict=True):
                if value in returned or 1 not in write.strides:
                    continue
                columns, spec = op.indexing.domain[write.strides.index(1)], value_spec(value)
                if isinstance(columns, Size):
                    continue
                lanes = cpu.lanes(spec.dtype.itemsize)
                width = ceil_div(columns, lanes) * lanes
                is_matrix = quotient(spec.elements, columns) not in (None, 1)
                if (
                    is_matrix
                    and columns < width <= 2 * columns
                    and _store_in_panels([value], columns, width)
                ):
                    statistics.hit(self.name)
