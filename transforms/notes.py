"""Checks the decisions that text claims passes have made, since later ones take them on trust.

It checks their form. Whether a split or a place is a sound choice is still the author's affair.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from fluid.dialect.attributes import READERS, noted_int, noted_ints, noted_str
from fluid.dialect.errors import ArgumentError
from fluid.dialect.gpu import BLOCK_THREADS
from fluid.dialect.kernel import ContractOp, JoinOp, KernelOp, ReduceOp
from fluid.dialect.syntax import blaming
from fluid.transforms.function_pass import Machine, is_planned
from fluid.transforms.nest_tiles import suits_column_blocks, suits_row_blocks, turning_loops

_PLACE = re.compile(r"(arena|fetch|state) [0-9]{1,18}|(arena|scratch) [-+*(), \w]+")
# No cache block or scratch area is larger than the largest tensor.
_ANY, _POSITIVE = range(1 << 52), range(1, 1 << 52)


def _expect(op: Operation, name: str, expected: str, *allowed: Sequence[int]) -> None:
    """The note must have one number from each of `allowed`."""
    found = noted_ints(op, name)
    if len(found) != len(allowed) or any(n not in a for n, a in zip(found, allowed, strict=True)):
        raise ArgumentError(f"{op.name}: `{name}` must be {expected}, but is {list(found)}")


def _check_tiles(op: KernelOp, is_gpu: bool) -> None:
    loops, is_product = range(len(op.indexing.domain)), isinstance(op, ContractOp)
    along = loops[-2:-1] if is_product else loops
    _expect(op, "lanes", "the vector loop and its lanes", along, (1, 2, 4, 8, 16))
    if is_product:
        _expect(op, "tile", "rows and columns", _POSITIVE, _POSITIVE)
    if is_product and is_gpu:
        _expect(op, "thread_tile", "rows, columns and depth", *[_POSITIVE] * 3)
    elif is_product:
        _expect(op, "blocks", "rows, columns and depth", *[_POSITIVE] * 3)
        _expect(op, "scratch", "two sizes in bytes", _ANY, _ANY)
    elif is_gpu and noted_int(op, "sharers") not in [
        1 << n for n in range(BLOCK_THREADS.bit_length())
    ]:
        raise ArgumentError(f"{op.name}: `sharers` must be a power of two, at most {BLOCK_THREADS}")


def _is_running_sum(op: KernelOp) -> bool:
    sums = [noted_str(inner, "by") for inner in op.body.ops if isinstance(inner, ReduceOp)]
    is_sum = sums in (["arith.addf"], ["arith.addi"]) and isinstance(op.yielded[0].owner, ReduceOp)
    return is_sum and len(op.indexing.reduced) == len(op.results) == 1


def _check_kernel(
    op: KernelOp, strip: Sequence[Operation], is_scheduled: bool, is_gpu: bool
) -> None:
    if is_scheduled:
        _check_tiles(op, is_gpu)
    if "split" in op.attributes:
        cuts = len(noted_ints(op, "split")) // 2 if is_gpu or "strip" in op.attributes else 1
        _expect(op, "split", "a kept loop and a granule", *[op.indexing.kept, _POSITIVE] * cuts)
    for name in filter(op.attributes.__contains__, ("edge_rows", "row_block", "column_block")):
        if noted_int(op, name) < 1:
            raise ArgumentError(f"{op.name}: `{name}` must be positive")
    last = len(op.indexing.domain) - 1
    if "squares" in op.attributes and (
        is_gpu or turning_loops(op, op.indexing) != (last - 1, last)
    ):
        raise ArgumentError(f"{op.name}: `squares` is for a transposing map, on a CPU")
    if (width := noted_int(op, "column_block")) and (
        is_gpu or not suits_column_blocks(op) or width % noted_ints(op, "lanes")[-1]
    ):
        raise ArgumentError(f"{op.name}: `column_block` is whole vectors across rows, on a CPU")
    if "running" in op.attributes and (is_gpu or not _is_running_sum(op)):
        raise ArgumentError(f"{op.name}: `running` is for a sum along one loop, on a CPU")
    if "running" in op.attributes and is_scheduled and suits_column_blocks(op) and not width:
        raise ArgumentError(f"{op.name}: a `running` sum down columns needs a `column_block`")
    if "row_block" in op.attributes and (is_gpu or not suits_row_blocks(op)):
        raise ArgumentError(f"{op.name}: `row_block` is for stages over rows, on a CPU")
    if "inplace" in op.attributes:
        operands = range(-1, len(op.operands))
        _expect(op, "inplace", "an operand or -1 for each result", *[operands] * len(op.results))
    if noted_int(op, "only_if") not in range(len(op.operands) or 1):
        raise ArgumentError(f"{op.name}: `only_if` must be the number of an operand")
    _expect(op, "warm", "accesses", *[range(len(op.touched))] * len(noted_ints(op, "warm")))
    if upstream := noted_ints(op, "upstream"):
        operands = range(len(strip[upstream[0]].operands) if 0 <= upstream[0] < len(strip) else 0)
        _expect(op, "upstream", "a kernel of its strip, an operand and bytes", _ANY, operands, _ANY)
    for name, count in (("prefetch", len(op.touched)), ("lookahead", op.factors)):
        pairs = [range(count), _ANY] * (len(noted_ints(op, name)) // 2)
        _expect(op, name, "pairs of an access and a step", *pairs)


def _check_places(op: Operation) -> None:
    places = (
        READERS["tuple[str, ...]"](op.attributes["places"]) if "places" in op.attributes else ()
    )
    if len(places) != len(op.results) or not all(map(_PLACE.fullmatch, places)):
        raise ArgumentError(f'{op.name}: `places` must have one like "arena 0" for each result')


def check_notes(function: FuncOp) -> None:
    planned = is_planned(function)
    with blaming(function):
        if planned and "fluid.target" not in function.attributes:
            raise ArgumentError("a function whose memory is planned must name its `fluid.target`")
        is_gpu = Machine.of(function).cpu is None
    *ops, _ = function.body.block.ops
    strips: defaultdict[object, list[Operation]] = defaultdict(list)
    for op in [op for op in ops if "strip" in op.attributes]:
        strips[op.attributes["strip"]].append(op)
    for op in ops:
        with blaming(op):
            noted_str(op, "origin")
            noted_int(op, "phase")
            if planned and op.dialect_name() != "kernel":
                raise ArgumentError(f"{op.name} cannot be in a function whose memory is planned")
            if isinstance(op, KernelOp):
                strip = strips[op.attributes.get("strip")]
                _check_kernel(op, strip, planned or "phase" in op.attributes, is_gpu)
            if "places" in op.attributes or (planned and isinstance(op, KernelOp | JoinOp)):
                _check_places(op)
