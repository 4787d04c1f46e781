"""The scalar ops inside kernels, by the names that definitions use: `arith.cmpf olt`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, i64
from xdsl.dialects.math import Math
from xdsl.ir import Attribute, Block, Operation, SSAValue

from fluid.dialect.attributes import (
    ELEMENT_TYPES,
    READERS,
    dtype_of,
    noted_dim,
    to_attribute,
    value_spec,
)
from fluid.dialect.indexing import Indexing
from fluid.dialect.kernel import IotaOp, KernelOp, PackOp, ReduceOp, RemFOp, SizeOp
from fluid.dialect.ops.reductions import extremes
from fluid.dialect.sizes import Size
from fluid.dialect.spec import BOOL, DType

# Stands among a value's loops to say that it exists only once a sum is complete.
AFTER_SUM = -1

_KINDS: list[type[Operation]] = [*arith.Arith.operations, *Math.operations, RemFOp, PackOp]
_CLASSES = {kind.name: kind for kind in _KINDS}
_PREDICATES = {
    "arith.cmpf": list(arith.CMPF_COMPARISON_OPERATIONS),
    "arith.cmpi": list(arith.CMPI_COMPARISON_OPERATIONS),
}


def scalar_op(block: Block, name: str, operands: Sequence[SSAValue], dtype: DType) -> SSAValue:
    name, _, predicate = name.partition(" ")
    properties: dict[str, Attribute] = {}
    if predicate:
        properties["predicate"] = IntegerAttr(_PREDICATES[name].index(predicate), i64)
    op = _CLASSES[name].create(
        operands=operands, result_types=[ELEMENT_TYPES[dtype]], properties=properties
    )
    block.add_op(op)
    return op.results[0]


def scalar_name(op: Operation) -> str:
    if op.name in _PREDICATES:
        return f"{op.name} {_PREDICATES[op.name][READERS['int'](op.properties['predicate'])]}"
    return op.name


def literal(block: Block, value: float | Size, dtype: DType) -> SSAValue:
    if isinstance(value, Size):
        notes = {"value": to_attribute(value)}
        block.add_op(size := SizeOp.create(result_types=[ELEMENT_TYPES[dtype]], attributes=notes))
        return size.results[0]
    with np.errstate(over="ignore"):
        number = np.array(value, dtype).item()
    element = ELEMENT_TYPES[dtype]
    attribute = FloatAttr(number, element) if dtype.kind == "f" else IntegerAttr(+number, element)
    op = arith.ConstantOp.create(result_types=[element], properties={"value": attribute})
    block.add_op(op)
    return op.result


def literal_value(value: SSAValue) -> Any:
    """The number, if the value is a literal."""
    if isinstance(value.owner, arith.ConstantOp):
        return READERS["float"](value.owner.value)
    return noted_dim(value.owner, "value") if isinstance(value.owner, SizeOp) else None


def convert(block: Block, value: SSAValue, to: DType) -> SSAValue:
    source = dtype_of(value.type)
    if source == to:
        return value
    if to == BOOL:
        name = "arith.cmpf une" if source.kind == "f" else "arith.cmpi ne"
        return scalar_op(block, name, [value, literal(block, 0, source)], to)
    if source == BOOL:
        choices = [literal(block, number, to) for number in (1, 0)]
        return scalar_op(block, "arith.select", [value, *choices], to)
    widens = to.itemsize > source.itemsize
    names = {
        "ff": "extf" if widens else "truncf",
        "ii": "extsi" if widens else "trunci",
        "fi": "fptosi",
        "if": "sitofp",
    }
    return scalar_op(block, f"arith.{names[source.kind + to.kind]}", [value], to)


def identity(combiner: str, dtype: DType) -> float:
    """What a reduction by the arith op `combiner` starts from."""
    if combiner.startswith(("arith.max", "arith.min")):
        low, high = extremes(dtype)
        return low if combiner.startswith("arith.max") else high
    return 1 if combiner.startswith(("arith.mul", "arith.and")) else 0


def element_bytes(kernel: KernelOp) -> int:
    """The widest element in the body, which decides how many lanes a vector has."""
    ops = (op for op in kernel.body.ops if not isinstance(op, ReduceOp))
    values = [*kernel.body.args, *(result for op in ops for result in op.results)]
    return 8 if any(getattr(value.type, "bitwidth", 0) == 64 for value in values) else 4


def crosswise(op: KernelOp, loops: Indexing, across: int, along: int) -> list[int]:
    """The accesses that run through memory with loop `across` and leap with loop `along`.

    Only those to the kernel's widest elements count, since only they fill a vector.
    """
    width = element_bytes(op)
    return [
        index
        for index, (value, access) in enumerate(zip(op.touched, loops.accesses, strict=True))
        if access.strides[across] == 1 and access.strides[along] not in (0, 1)
        if value_spec(value).dtype.itemsize == width and not isinstance(value.owner, IotaOp)
    ]


def stages(op: KernelOp) -> dict[SSAValue, int]:
    """For each value in the body, how many reductions must end, one after another, before it."""
    stage: dict[SSAValue, int] = dict.fromkeys(op.body.args, 0)
    for inner in op.body.ops:
        after = max((stage[x] for x in inner.operands), default=0)
        stage |= dict.fromkeys(inner.results, after + isinstance(inner, ReduceOp))
    return stage


def variation(op: KernelOp) -> dict[SSAValue, frozenset[int]]:
    """For each value in the body, the loops that it varies along."""
    summed = frozenset([*op.indexing.kept, AFTER_SUM])
    varies: dict[SSAValue, frozenset[int]] = dict.fromkeys(op.body.args, summed)
    for value, read in op.input_reads.items():
        moving = [dim for dim, stride in enumerate(read.strides) if stride]
        varies[value] = frozenset([*moving, read.panels.dim] if read.panels else moving)
    for inner in op.body.ops:
        dims = frozenset[int]().union(*(varies[x] for x in inner.operands))
        varies |= dict.fromkeys(inner.results, summed if isinstance(inner, ReduceOp) else dims)
    return varies


def spread_results(op: KernelOp) -> list[int]:
    """Those that are written at each step of the reduced loops."""
    writes, reduced = enumerate(op.indexing.writes), op.indexing.reduced
    return [i for i, write in writes if any(write.strides[d] or write.reach for d in reduced)]
