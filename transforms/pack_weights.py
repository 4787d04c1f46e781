"""pack-weights: a large matrix that only products touch is stored as panels one tile wide.

A product then streams each panel without packing it, and the thread that reads a panel is the one
that updates it. The layout depends only on the shape and the CPU, so programs that share a weight
agree on it.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from fluid.dialect.access import Access, Panels
from fluid.dialect.attributes import tensor_type, value_spec
from fluid.dialect.kernel import ContractOp
from fluid.dialect.signature import Persistable, Signature, set_name
from fluid.dialect.spec import KEEP_LAYOUT, Spec
from fluid.transforms import statistics
from fluid.transforms.function_pass import FunctionPass, Machine
from fluid.transforms.lower import Lower

# Smaller matrices stay in the first-level cache in any layout.
MIN_BYTES = 32 << 10


def _in_panels(op: ContractOp, index: int, shape: tuple[int, ...], width: int) -> Access | None:
    """Access `index` in the panel layout, if it runs plainly over the rows and columns."""
    access, domain = op.indexing.accesses[index], op.indexing.domain
    rows, columns = shape
    loops = {(domain[dim], stride): dim for dim, stride in enumerate(access.strides) if stride}
    is_plain = access.is_linear and not access.offset and sum(map(bool, access.strides)) == 2
    if index == 0 or not is_plain or loops.keys() != {(rows, columns), (columns, 1)}:
        return None
    if index > 1 and loops[columns, 1] != len(domain) - 2:
        return None
    strides = tuple(width if stride == columns else stride for stride in access.strides)
    return Access(strides, panels=Panels(loops[columns, 1], width, rows * width))


def _pack(persistable: Persistable, width: int) -> bool:
    spec, update = value_spec(persistable.value), persistable.update
    values = [persistable.value, *([update] if update else [])]
    sites = [(use.operation, use.index) for value in values for use in value.uses]
    if update:
        # Its one use as a result moves to the kernel that writes it.
        sites.remove(next(site for site in sites if site[0].name == "func.return"))
        if not isinstance(update.owner, ContractOp):
            return False
        sites.append((update.owner, update.owner.touched.index(update)))
    changes = []
    for op, index in sites:
        if not isinstance(op, ContractOp):
            return False
        if (access := _in_panels(op, index, spec.fixed_shape, width)) is None:
            return False
        changes.append((op, index, access))
    for op, index, access in changes:
        op.indexing = op.indexing.with_access(index, access)
    rows, columns = spec.fixed_shape
    packed = tensor_type(Spec((-(-columns // width), rows, width), spec.dtype))
    retyped: list[SSAValue] = [Rewriter.replace_value_with_new_type(v, packed) for v in values]
    for old, new in zip(values, retyped, strict=True):
        set_name(new, old.name_hint)
    persistable.value, persistable.update = retyped[0], update and retyped[-1]
    persistable.panel = width
    return True


@dataclass(frozen=True)
class PackWeights(FunctionPass):
    """Stores large weights, and their optimizer state, in the layout that products want."""

    name = "pack-weights"

    def run(self, function: FuncOp) -> None:
        Lower().run(function)
        signature, cpu = Signature(function), Machine.of(function).cpu
        for persistable in signature.persistables:
            spec = value_spec(persistable.value)
            width = cpu.tile_vectors * cpu.vector_bytes // spec.dtype.itemsize
            is_large = len(spec.shape) == 2 and spec.nbytes > MIN_BYTES
            if not is_large or spec.dtype.kind != "f" or spec.fixed_shape[1] <= width:
                continue
            if KEEP_LAYOUT in persistable.keeps:
                continue
            if _pack(persistable, width):
                statistics.hit(self.name)
            else:
                reason = f"{persistable.name} is used other than as a product's weight"
                statistics.decline(self.name, function, reason)
        signature.write()
