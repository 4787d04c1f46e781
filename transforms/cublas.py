"""cublas: on a GPU that has the library, large products are its work.

It runs before `fuse`, which then leaves their epilogues as kernels of their own. Long products
are split first, with or without the library, since it takes the parts as one batch.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from fluid.dialect.attributes import annotate, noted_dims, value_spec
from fluid.dialect.conditions import assume
from fluid.dialect.estimates import eventual, typical
from fluid.dialect.kernel import ContractOp, TableOp
from fluid.dialect.sizes import Dim, Shape, product, surely
from fluid.transforms import statistics
from fluid.transforms.function_pass import FunctionPass, Machine
from fluid.transforms.lower import Lower
from fluid.transforms.strips import is_large

MIN_PRODUCTS = 1 << 27
# The library's sums are in f32, so it is given the depth in runs, and not too many of them.
DEPTH_RUN, MAX_DEPTH = 1024, 1 << 18
MAX_INT = (1 << 31) - 1


def _is_matrix(strides: Shape, extents: Shape) -> bool:
    """Whether BLAS can describe it: adjacent along one axis, with rows that do not overlap."""
    return any(strides[a] == 1 and surely(strides[1 - a] - extents[a]) for a in (0, 1))


def _limits(op: ContractOp) -> list[Dim]:
    """None of these may be negative."""
    domain, strides = op.indexing.domain, [s for a in op.indexing.reads for s in a.strides[-3:]]
    batches = [a.strides[0] for a in op.indexing.reads]
    upper = [MAX_INT - n for n in (*domain, *strides)]
    return [*upper, *strides, *batches, domain[-1] - 1, MAX_DEPTH - domain[-1]]


def _is_for_strips(op: ContractOp) -> bool:
    """Attention's products stay fluid's own, so that its scores need not exist whole."""
    _, middle, large = sorted(op.touched, key=lambda x: eventual(value_spec(x).elements))
    size, rest = (eventual(value_spec(x).elements) for x in (large, middle))
    return len(op.indexing.domain) > 3 and is_large(large, is_gpu=True) and size >= 2 * rest


def _suits(op: ContractOp) -> bool:
    (*batch, rows, columns, depth), _, (lhs, rhs, *rest), (write, *others) = op.indexing
    return (
        value_spec(op.operands[0]).dtype.kind == "f"
        and len(op.body.ops) == 1
        and not (rest or others or any(isinstance(x.owner, TableOp) for x in op.operands))
        and len(batch) <= 1
        and not (lhs.nested or rhs.nested)
        and all(map(assume, _limits(op)))
        and _is_matrix((lhs.strides[-3], lhs.strides[-1]), (rows, depth))
        and _is_matrix((rhs.strides[-2], rhs.strides[-1]), (columns, depth))
        and write.strides[-3:-1] == (columns, 1)
        and (product(batch) == 1 or write.strides[0] == rows * columns)
    )


@dataclass(frozen=True)
class Cublas(FunctionPass):
    """Hands large products to cuBLAS, on a GPU that has it."""

    name = "cublas"

    def run(self, function: FuncOp) -> None:
        Lower().run(function)
        if not Machine.of(function).cublas:
            return
        for op in function.body.block.ops:
            if isinstance(op, ContractOp) and typical(product(op.indexing.domain)) >= MIN_PRODUCTS:
                op.indexing = op.indexing.collapse(range(len(op.indexing.domain) - 2))
                if _suits(op) and not _is_for_strips(op):
                    known = noted_dims(function, "fluid.conditions")
                    if new := [n for n in _limits(op) if not surely(n) and n not in known]:
                        annotate(function, **{"fluid.conditions": [*known, *new]})
                    annotate(op, library="cublas", depth_run=DEPTH_RUN)
                    statistics.hit(self.name)
                else:
                    statistics.decline(self.name, op, "BLAS cannot describe the product")
