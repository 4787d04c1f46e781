"""C for `kernel.nest`: loops over the kept dimensions, and inside them one pass for each stage."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from xdsl.ir import Operation, SSAValue

from fluid.codegen.c_body import Body
from fluid.codegen.expressions import expression
from fluid.codegen.library import Vector
from fluid.codegen.writer import Writer, integer, scaled, total
from fluid.dialect import bodies
from fluid.dialect.attributes import dtype_of, noted_int, noted_str, value_spec
from fluid.dialect.kernel import KernelOp, ReduceOp
from fluid.dialect.sizes import highest, surely
from fluid.dialect.spec import F32, F64

# The most vectors of one costly value that a row keeps on the stack for its later stages.
MAX_REMEMBERED = 512


class Nest(Body):
    def __init__(self, op: KernelOp, out: Writer) -> None:
        super().__init__(op, out)
        self.reduced = op.indexing.reduced
        self.stage = bodies.stages(op)
        self.reductions = [
            inner
            for inner in op.body.ops
            if isinstance(inner, ReduceOp) and inner.results[0] in self.live
        ]
        self.row_block = noted_int(op, "row_block") or 1
        self.block_steps = (
            op.indexing.vectors(self.reduced, self.along, self.lanes) * self.row_block
        )

    def emit(self) -> None:
        spread = bodies.spread_results(self.op)
        stages = [
            [r for r in self.reductions if self.stage[r.operands[0]] == stage]
            for stage in range(max(self.stage.values()) + 1)
        ]
        needs = [[r.operands[0] for r in stage] for stage in stages]
        needs[-1] = [self.op.yielded[index] for index in spread]
        remembered, room = self.worth_remembering(needs), MAX_REMEMBERED - self.block_steps
        if not remembered or surely(-room - 1):
            self.rows(stages, needs, spread, {})
        elif surely(room):
            self.rows(stages, needs, spread, remembered)
        else:
            with self.out.block(f"if ({integer(room)} >= 0)"), self.scope():
                self.rows(stages, needs, spread, remembered)
            with self.out.block("else"):
                self.rows(stages, needs, spread, {})

    def rows(
        self,
        stages: Sequence[Sequence[ReduceOp]],
        needs: Sequence[Sequence[SSAValue]],
        spread: Sequence[int],
        remembered: dict[SSAValue, int],
    ) -> None:
        writes, steps = self.op.indexing.writes, min(highest(self.block_steps), MAX_REMEMBERED)
        self.hoist_within()
        for _ in self.blocks():
            for index in (index for index, write in enumerate(writes) if write.reach):
                self.clear(index)
            for slot, value in enumerate(remembered):
                self.out(f"{self.type(value)} row{slot}[{steps}];")
            for stage, reductions in enumerate(stages):
                ready = [v for v, s in self.stage.items() if s == stage and not self.is_inner(v)]
                lasting = [*ready, *(r.results[0] for r in reductions)] if reductions else []
                step = f"step{stage}"
                with self.out.declaring(step, f"int64_t {step} = 0;"), self.each_row(lasting):
                    self.hoist(ready)
                    if needs[stage]:
                        self.sweep(stage, reductions, () if reductions else spread, remembered)
                    if stage == len(stages) - 1:
                        self.store_rows(i for i in range(len(writes)) if i not in spread)

    def blocks(self) -> Iterator[None]:
        """Opens the kept loops. With a `row_block`, the last takes that many rows at a time."""
        if self.row_block == 1:
            yield from self.points(self.op.indexing.kept)
            return
        *outer, last = self.op.indexing.kept
        start, end = self.bounds(last)
        for _ in self.points(outer):
            with self.out.loop("top", start, end, self.row_block), self.scope():
                self.out(f"const int64_t rows = least({end} - top, {self.row_block});")
                self.indices[last] = "(top + r)"
                yield

    @contextmanager
    def each_row(self, lasting: Sequence[SSAValue]) -> Iterator[None]:
        """One stage for each row of the block. Later stages find the `lasting` values in arrays."""
        if self.row_block == 1:
            yield
            return
        last = self.op.indexing.kept[-1]
        kept = [v for v in lasting if v in self.live and last in self.varies[v]]
        names = {v: f"kept{self.numbers.setdefault(v, len(self.numbers))}" for v in kept}
        names = {value: name for value, name in names.items() if value not in self.names}
        for value, name in names.items():
            self.out(f"{self.type(value)} {name}[{self.row_block}] __attribute__((unused));")
        with self.out.loop("r", 0, "rows"), self.scope():
            yield
            for value, name in names.items():
                self.out(f"{name}[r] = {self.value(value)};")
        self.names.update({value: f"{name}[r]" for value, name in names.items()})

    def clear(self, index: int) -> None:
        """Zeroes all that this point's additions to a result could reach."""
        with self.out.loop("place", 0, integer(self.op.indexing.writes[index].reach[0])):
            self.clear_place(index)

    def clear_place(self, index: int) -> None:
        access, dtype = self.op.indexing.writes[index], value_spec(self.op.results[index]).dtype
        at = total(self.at(access), scaled("place", access.reach[1]))
        self.write(index, at, self.literal(0, dtype))

    def store_rows(self, results: Iterable[int]) -> None:
        self.store(results)

    def running(self, vector: Vector, name: str, start: str) -> str:
        """Declares a reduction's running value, and gives the expression for it."""
        self.out(f"{vector} {name} = {start};")
        return name

    def combine_shares(self, accumulator: Accumulator) -> None:
        """On a CPU, one thread has all the terms of a sum."""

    def registers(self, vector: Vector) -> int:
        """How many a vector takes. C compilers keep one that takes two in memory."""
        return vector.bytes // self.mask.bytes or 1

    def is_inner(self, value: SSAValue) -> bool:
        return not self.varies[value].isdisjoint(self.reduced)

    def worth_remembering(self, needs: Sequence[Sequence[SSAValue]]) -> dict[SSAValue, int]:
        """The costly values that a later stage needs again, each with the stage that makes it."""
        first: dict[SSAValue, int] = {}
        again: dict[SSAValue, int] = {}
        for stage, roots in enumerate(needs):
            pending, seen = list(roots), set()
            while pending:
                value = pending.pop()
                if value in seen or value not in self.live or not self.is_inner(value):
                    continue
                seen.add(value)
                if isinstance(value.owner, Operation):
                    is_costly, sources = (
                        value.owner.name.startswith("math."),
                        list(value.owner.operands),
                    )
                else:
                    stride = self.op.indexing.reads[self.read_of[value]].strides[self.along]
                    is_costly, sources = stride not in (0, 1), []
                if first.setdefault(value, stage) < stage and is_costly:
                    again[value] = first[value]
                else:
                    pending += sources
        return again

    def sweep(
        self,
        stage: int,
        reductions: Sequence[ReduceOp],
        stores: Sequence[int],
        remembered: dict[SSAValue, int],
    ) -> None:
        sums = [Accumulator(self, reduction) for reduction in reductions]
        step, start = f"step{stage}", len(self.out.lines)
        rows = {value: f"row{slot}[{step}]" for slot, value in enumerate(remembered)}
        for _ in self.points(self.reduced):
            self.names.update({v: rows[v] for v, made in remembered.items() if made < stage})
            for value in (v for v, made in remembered.items() if made == stage):
                self.out(f"{rows[value]} = {self.value(value)};")
            for accumulator in sums:
                accumulator.add()
            self.store(stores)
            if self.out.mentions(step, start):
                self.out(f"{step}++;")
        for accumulator in sums:
            accumulator.finish()


class Accumulator:
    """One `kernel.reduce`: a running vector, combined across its lanes at the end if need be.

    Floats are summed in f64. That bounds the error, and leaves the rounded sum the same however
    the loops are ordered, split or vectorised. A sum that takes two registers is kept in halves,
    unless it `is_carry`: the one running value that a scan passes from each half to the next.
    A sum of f64 gets its further digits from a second value, which gathers the rounding errors,
    unless it is `rough`.
    """

    def __init__(self, nest: Nest, reduction: ReduceOp, *, is_carry: bool = False) -> None:
        self.nest, self.reduction = nest, reduction
        self.combiner = noted_str(reduction, "by")
        dtype = dtype_of(reduction.operands[0].type)
        self.term = nest.vector(dtype)
        self.identity = nest.literal(bodies.identity(self.combiner, dtype), dtype)
        self.widens = self.combiner == "arith.addf" and dtype == F32
        whole = nest.vector(F64) if self.widens else self.term
        self.halves = nest.registers(whole)
        self.vector = whole._replace(lanes=whole.lanes // self.halves)
        self.is_across_lanes = nest.along in nest.reduced
        self.extent = highest(nest.op.indexing.domain[nest.along])
        # A short loop leaves the upper lanes empty.
        self.filled = self.halves if self.extent > self.vector.lanes else 1
        count = 1 if is_carry else self.filled if self.is_across_lanes else self.halves
        name = f"total{nest.reductions.index(reduction)}"
        start = f"splat_{self.vector}(0)" if self.widens else self.identity
        suffixes = ("", "_high")[:count]
        self.names = [nest.running(self.vector, name + suffix, start) for suffix in suffixes]
        is_f64_sum = self.combiner == "arith.addf" and dtype == F64
        self.errors = [
            nest.running(self.vector, f"{name}{suffix}_error", f"splat_{self.vector}(0)")
            for suffix in suffixes
            if is_f64_sum and "running" not in nest.op.attributes
            if "rough" not in reduction.attributes
        ]

    def combine(self, other: str, half: int = 0, error: str = "") -> None:
        name, out = self.names[half], self.nest.out
        if not self.errors:
            out(f"{name} = {expression(self.combiner, [other, name], self.vector)};")
            return
        with out.block(""):
            out(f"const {self.vector} added = {other}, before = {name};")
            out(f"{name} = before + added;")
            lost = f"rounding_error_{self.vector}(before, added, {name})"
            out(f"{self.errors[half]} = {self.errors[half]} + {total(error, lost)};")

    def exchange(self, function: str, bit: int) -> None:
        """Combines the running values of lanes, or of threads, whose numbers differ in this bit."""
        theirs = [f"{function}({name}, {bit})" for name in (self.names[0], *self.errors[:1])]
        self.combine(theirs[0], 0, *theirs[1:])

    def widened(self, half: int) -> str:
        """The current terms, or half of them, in the type of the running value."""
        nest = self.nest
        term = nest.value(self.reduction.operands[0])
        if self.is_across_lanes and nest.count != nest.lanes:
            term = f"first_lanes_{self.term}({term}, {nest.count}, {self.identity})"
        if self.halves > 1:
            return f"widen_{self.term}({term}, {half})"
        return f"CONVERT({self.vector}, {term})" if self.widens else term

    def narrowed(self, halves: Sequence[str]) -> str:
        result = self.nest.type(self.reduction.results[0])
        if len(halves) > 1:
            # Without a new value here, gcc keeps an f64 sum in the memory of the joined vector.
            halves = [f"{half} + 0" if result.element == "f64" else half for half in halves]
            return f"join_{result}({', '.join(halves)})"
        return halves[0] if result == self.vector else f"CONVERT({result}, {halves[0]})"

    def add(self) -> None:
        for half in range(self.filled):
            self.combine(self.widened(half), half)

    def finish(self) -> None:
        nest, (low, *high), (result,) = self.nest, self.names, self.reduction.results
        if self.is_across_lanes:
            if high:
                self.combine(high[0], 0, *self.errors[1:])
            for bit in range((min(self.vector.lanes, self.extent) - 1).bit_length()):
                self.exchange(f"exchange_{self.vector}", bit)
        nest.combine_shares(self)
        rounded = "residue" if "residue" in self.reduction.attributes else "corrected"
        for name, error in zip(self.names, self.errors, strict=False):
            nest.out(f"{name} = {rounded}_{self.vector}({name}, {error});")
        if self.is_across_lanes and self.halves > 1:
            nest.define(result, f"splat_{nest.type(result)}({low}[0])")
        else:
            nest.define(result, self.narrowed(self.names))
