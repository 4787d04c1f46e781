"""CUDA for kernels: the C target's bodies, with a block's threads in place of its loops."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack

from xdsl.ir import SSAValue

from fluid.codegen.c_body import Body, c_type, nested_position, position
from fluid.codegen.c_nest import Accumulator, Nest
from fluid.codegen.library import Vector
from fluid.codegen.writer import Writer, digits, integer, scaled, total
from fluid.dialect.attributes import noted_dim, noted_int, noted_ints, value_spec
from fluid.dialect.gpu import BLOCK_THREADS
from fluid.dialect.indexing import pairs
from fluid.dialect.kernel import ContractOp, KernelOp
from fluid.dialect.sizes import Dim, ceil_div, product, surely
from fluid.dialect.spec import F32


def _box(op: KernelOp, out: Writer) -> dict[int, tuple[str, Dim]]:
    """Declares where the block's unit starts. Gives each kept loop's start and length."""
    domain, granules = op.indexing.domain, dict(pairs(noted_ints(op, "split")))
    counts = [ceil_div(domain[dim], granule) for dim, granule in granules.items()]
    for (dim, granule), digit in zip(granules.items(), digits("unit", counts), strict=True):
        out(f"const int64_t first{dim} = {total(scaled(f'(int64_t)({digit})', granule))};")
    return {
        d: (f"first{d}", granules[d]) if d in granules else ("", domain[d])
        for d in op.indexing.kept
    }


def shared_bytes(op: KernelOp) -> int:
    if isinstance(op, ContractOp):
        step, itemsize = noted_ints(op, "thread_tile")[2], value_spec(op.operands[0]).dtype.itemsize
        return (sum(noted_ints(op, "tile")) + 8) * step * itemsize
    return 32 * BLOCK_THREADS


class CudaNest(Nest):
    """Each result has `sharers` threads, which take turns at its terms and then combine them."""

    def __init__(self, op: KernelOp, out: Writer) -> None:
        super().__init__(op, out)
        self.sharers = noted_int(op, "sharers")
        self.at_once = BLOCK_THREADS // self.sharers
        # Adjacent threads lie along the vector loop, so that their loads coalesce.
        self.shares_adjacently = self.along in self.reduced
        radices = (self.at_once, self.sharers)[:: 1 if self.shares_adjacently else -1]
        self.slot, self.member = digits("threadIdx.x", radices)[
            :: 1 if self.shares_adjacently else -1
        ]

    def worth_remembering(self, needs: Sequence[Sequence[SSAValue]]) -> dict[SSAValue, int]:
        """An array indexed at run time would leave the registers; computing again is cheaper."""
        return {}

    def points(self, dims: Sequence[int]) -> Iterator[None]:
        domain, out, outside = self.op.indexing.domain, self.out, self.count
        is_sweep = bool(dims) and dims[0] in self.reduced
        box = {dim: ("", domain[dim]) for dim in dims} if is_sweep else _box(self.op, out)
        steps = {dim: self.lanes if dim == self.along else 1 for dim in dims}
        radices = [ceil_div(length, steps[dim]) for dim, (_, length) in box.items()]
        count = product(radices)
        if is_sweep:
            name, start, end, stride = (
                "term",
                self.member,
                f"(is_real ? {integer(count)} : 0)",
                self.sharers,
            )
        else:
            # Every thread goes round equally often, since sums make them all meet.
            name, start, stride = "point", self.slot, self.at_once
            end = integer(ceil_div(count, stride) * stride if self.reduced else count)
        counter = "unsigned" if surely((1 << 31) - 1 - count * self.lanes) else "int64_t"
        with out.loop(name, start, end, stride, type=counter), self.scope():
            for (dim, (first, _)), digit in zip(box.items(), digits(name, radices), strict=True):
                out(f"int64_t i{dim} = {total(first, scaled(digit, steps[dim]))};")
            if not is_sweep:
                self.leave_out_unreal(
                    [f"i{d} < {integer(domain[d])}" for d, (_, n) in box.items() if domain[d] % n],
                    count,
                )
            if self.along in dims and domain[self.along] % self.lanes:
                self.count = f"least({integer(domain[self.along])} - i{self.along}, {self.lanes})"
            yield
        self.count = outside

    def leave_out_unreal(self, bounds: list[str], count: Dim) -> None:
        if self.reduced:
            self.out(f"const bool is_real = {' && '.join([f'point < {integer(count)}', *bounds])};")
            if kept := self.op.indexing.kept:
                self.out(f"if (!is_real) {' = '.join(f'i{dim}' for dim in kept)} = 0;")
        elif bounds:
            self.out(f"if (!({' && '.join(bounds)})) continue;")

    def clear(self, index: int) -> None:
        with self.out.block("if (is_real)" if self.reduced else ""):
            super().clear(index)

    def registers(self, vector: Vector) -> int:
        return 1

    def combine_shares(self, accumulator: Accumulator) -> None:
        first = 0 if self.shares_adjacently else self.at_once.bit_length() - 1
        for bit in range(first, first + self.sharers.bit_length() - 1):
            accumulator.exchange("exchange_threads", bit)

    def store_rows(self, results: Iterable[int]) -> None:
        if not self.reduced:
            self.store(results)
        elif results := list(results):
            first = f" && {self.member} == 0" * (self.sharers > 1)
            with self.out.block(f"if (is_real{first})"), self.scope():
                self.store(results)


class CudaContraction(Body):
    def emit(self) -> None:
        op, out, row = self.op, self.out, self.along - 1
        box, (*_, depth) = _box(op, out), op.indexing.domain
        ranges = {
            dim: (
                first or "0",
                f"least({first} + {length}, {integer(op.indexing.domain[dim])})"
                if first
                else integer(length),
            )
            for dim, (first, length) in box.items()
        }
        self.indices[row:] = "m", "n", "0"
        scalar, dtype = c_type(op.operands[0]), value_spec(op.operands[0]).dtype
        is_wide = noted_dim(op, "wide_sums") if dtype == F32 else 0
        rows, columns, step = noted_ints(op, "thread_tile")
        self.hoist_within()
        with ExitStack() as batches:
            for dim in range(row):
                batches.enter_context(out.loop(self.indices[dim], *ranges[dim]))
            for index, (name, size) in enumerate(zip("ab", noted_ints(op, "tile"), strict=True)):
                access = op.indexing.reads[index]
                start = position(access, [*self.indices[:row], "0", "0", "0"])
                stride, at = access.strides[row + index], scaled("(int64_t)k", access.strides[-1])
                if access.nested:
                    length = integer(access.nested[0])
                    at = scaled(f"(int64_t)(k % {length})", access.strides[-1])
                    at = total(at, nested_position(access, depth, f"k / {length}"))
                out(f"const auto {name}_at = [=](uint64_t k) -> int64_t {{ return {total(at)}; }};")
                is_along_depth = int(access.strides[-1] == 1 or stride != 1)
                kind = f"factor<{scalar}, {size}, {step}, {is_along_depth}, decltype({name}_at)>"
                out(f"const {kind} {name} = {{in{index} + {start}, {integer(stride)}, {name}_at}};")
            with out.block(f"const auto epilogue = [&](int64_t m, int64_t n, {scalar} sum)", ";"):
                self.names[op.body.args[0]] = f"splat_{self.vector(dtype)}(sum)"
                self.store(range(len(op.results)))
            bounds = ", ".join((*ranges[row], *ranges[row + 1]))
            kind = f"{scalar}, {'double' if is_wide else scalar}, {rows}, {columns}"
            out(
                f"contract<{kind}>(a, b, {bounds}, {integer(depth)}, {integer(is_wide)}, epilogue);"
            )
