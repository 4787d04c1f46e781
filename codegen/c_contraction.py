"""C for `kernel.contract`: cache blocks, packed operands, register tiles and their epilogue."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from fluid.codegen.c_body import Body, c_type, nested_position, position
from fluid.codegen.expressions import expression
from fluid.codegen.library import Vector
from fluid.codegen.writer import Tile, Writer, integer, scaled, total
from fluid.dialect.attributes import noted_dim, noted_dims, noted_int, noted_ints, value_spec
from fluid.dialect.cpus import CACHE_LINE
from fluid.dialect.indexing import pairs
from fluid.dialect.kernel import KernelOp
from fluid.dialect.sizes import Dim, Size, fixed, most, surely
from fluid.dialect.spec import F32, F64

# A longer epilogue, or one at an edge, stays a loop: unrolling it costs more compile time than the
# tile's trip through memory costs at run time.
MAX_UNROLLED_EPILOGUE = 8
MAX_TAPS = 9
# How much of the depth a tile packs at a time, if it packs for itself.
LATE_STEPS = 32


class Contraction(Body):
    def __init__(self, op: KernelOp, out: Writer) -> None:
        super().__init__(op, out)
        self.row, self.column, self.inner = range(self.along - 1, self.along + 2)
        self.indices[self.row :] = "m", "n", "k0"
        self.rows, self.columns, self.depth = op.indexing.domain[self.row :]
        self.height, self.width = noted_ints(op, "tile")
        self.block_rows, self.block_columns, self.block_depth = noted_ints(op, "blocks")
        self.lhs, self.rhs = op.indexing.reads[:2]
        dtype = value_spec(op.operands[0]).dtype
        self.scalar, self.product = c_type(op.operands[0]), self.vector(dtype)
        self.add = f"arith.add{dtype.kind}"
        # 1 or 0, perhaps only at run time.
        self.is_wide = noted_dim(op, "wide_sums") if dtype == F32 else 0
        self.packs, self.has_partials = noted_ints(op, "scratch")
        if self.packs:
            out(f"{self.scalar} *const packed = (void *)scratch;")
        along_columns, along_depth = self.rhs.strides[self.column :]
        self.transposes = along_depth == 1 and along_columns != 1
        # A panel that only one tile reads is packed in pieces, which stay in the first-level cache.
        is_read_once = surely(self.height - self.rows) and not self.lhs.nested
        self.packs_late = bool(self.packs) and self.transposes and is_read_once
        self.is_needed = f"*in{flag}" if (flag := noted_int(op, "only_if")) else ""
        self.multiply_add = "dot_bf16" if noted_int(op, "pairs") else "fma"
        self.terms = noted_int(op, "interleave") or 1
        self.streams_weights = "streams" in op.attributes
        self.prefetches = dict(pairs(noted_ints(op, "prefetch")))
        self.lookaheads = [index for index, _ in pairs(noted_ints(op, "lookahead"))]

    @contextmanager
    def block(self, name: str, dim: int, size: int) -> Iterator[tuple[int | str, int | str]]:
        """Loops over cache blocks of one dimension, and gives the bounds of the current one."""
        start, end = self.bounds(dim)
        if surely(size - (extent := self.op.indexing.domain[dim])):
            yield start, end
            return
        # A sum of no terms has a result too.
        limit = integer(most(extent, 1)) if dim == self.inner else end
        if dim == self.inner and self.is_needed:
            start = f"{self.is_needed} ? 0 : {integer((most(extent, 1) - 1) // size * size)}"
        with self.out.loop(f"{name}0", start, limit, size):
            self.out(f"const int64_t {name}1 = least({name}0 + {size}, {end});")
            yield f"{name}0", f"{name}1"

    def emit(self) -> None:
        self.hoist_within()
        for _ in self.points(range(self.row)):
            with (
                self.block("n", self.column, self.block_columns) as columns,
                self.block("m", self.row, self.block_rows) as rows,
                self.block("k", self.inner, self.block_depth) as (k0, k1),
            ):
                self.indices[self.inner] = str(k0)
                self.corner = rows[0], columns[0]
                self.run = f"{k1} - {k0}" if self.has_partials else integer(self.depth)
                edge = noted_int(self.op, "edge_rows")
                if self.lhs.strides[self.column] and not self.packs:
                    # The left factor is read once, so it is read in the order in which it lies.
                    for height in self.out.tiles("m", *rows, self.height, self.rows, edge):
                        for width in self.out.tiles("n", *columns, self.width, self.columns):
                            self.tile(height, width)
                    continue
                for width in self.out.tiles("n", *columns, self.width, self.columns, self.lanes):
                    if self.packs and not self.packs_late:
                        self.pack(width.real, self.indices[self.inner], self.run)
                    if 1 in self.prefetches:
                        self.find_next_block(rows[1], columns, k1)
                    for height in self.out.tiles("m", *rows, self.height, self.rows, edge):
                        self.tile(height, width)

    def factor(self, index: int, **moved: str) -> str:
        """The address of a factor's element, at the current point with some indices replaced."""
        names = {"m": self.row, "n": self.column, "k": self.inner}
        indices = list(self.indices)
        for name, text in moved.items():
            indices[names[name]] = text
        return f"in{index} + {position(self.op.indexing.reads[index], indices)}"

    def find_next_block(
        self, bottom: int | str, columns: tuple[int | str, int | str], k1: int | str
    ) -> None:
        """Where the right factor's next block starts, in the order of the loops around this."""
        (left, right), out = columns, self.out
        out(f"int64_t next_n = n + {self.width}, next_k = {self.indices[self.inner]}, asked = 0;")
        out(f"if (next_n >= {right}) next_n = {left}, next_k = {k1};")
        end = self.bounds(self.row)[1]
        after = right if bottom == end else f"{bottom} < {end} ? {left} : {right}"
        out(f"if (next_k >= {integer(self.depth)}) next_n = {after}, next_k = 0;")

    def streams(self) -> Iterator[tuple[str, int | str]]:
        """Declares where this tile's prefetches start, and gives each one's name and step."""
        for index, step in self.prefetches.items():
            access = self.op.indexing.accesses[index]
            start = f"{self.pointer(index)} + {position(access, self.indices)}"
            if index == 1:
                start = f"{self.factor(1, n='next_n', k='next_k')} + asked"
                if access.panels and access.panels.dim == self.inner:
                    # The block is one square of each of several panels.
                    square = self.width * fixed(access.panels.width)
                    start += f" + asked / {square} * {access.panels.stride - square}"
                if self.streams_weights:
                    start = f"next_n < {self.bounds(self.column)[1]} ? {start} : afterwards + asked"
            self.out(f"const char *const soon{index} = (const char *)({start});")
            if index == 1:
                self.out(f"asked += ({self.run}) * {step} / (int)sizeof *in1;")
            yield f"soon{index}", step
        for index in self.lookaheads:
            self.out(f"const char *const later{index} = ahead{index};")
            self.out(f"ahead{index} += ({self.run}) * ahead{index}_step;")
            yield f"later{index}", f"ahead{index}_step"

    def pointer(self, index: int) -> str:
        operands = len(self.op.operands)
        return f"in{index}" if index < operands else f"out{index - operands}"

    def pack(self, width: int | str, start: str, run: str) -> None:
        """Copies a run of one panel to scratch with its columns adjacent, padded with zeros."""
        out, vector, lanes = self.out, self.product, self.lanes
        along_columns = self.rhs.strides[self.column]
        source = self.factor(1, n="(n + j)", k=f"({start} + k)")
        target, left = f"packed + k * {self.width} + j", f"{width} - j"
        if self.transposes:
            with out.loop("j", 0, width, lanes), out.loop("k", 0, run, lanes):
                square = f"{target}, {self.width}, {source}, {integer(along_columns)}"
                if isinstance(width, str) or width % lanes or self.depth % lanes:
                    out(f"transpose_part_{vector}({square}, {left}, {run} - k);")
                else:
                    out(f"transpose_{vector}({square});")
            return
        unroll = isinstance(width, int)
        with out.loop("k", 0, run), out.loop("j", 0, width, lanes, unroll):
            load = f"load_part_{vector}({source}, {left})"
            if along_columns != 1:
                load = f"gather_{vector}({source}, {integer(along_columns)}, {left})"
            out(f"store_{vector}({target}, {load});")

    @contextmanager
    def cells(self, height: int | str, vectors: int, unroll: bool = True) -> Iterator[None]:
        with (
            self.out.loop("r", 0, height, unroll=unroll),
            self.out.loop("j", 0, vectors, unroll=unroll),
        ):
            yield

    @contextmanager
    def along_depth(self, width: int | str, rhs_depth: Dim) -> Iterator[tuple[str, str]]:
        """Opens the innermost loop, over `k`. Gives the names of the factors where it starts."""
        out, k0 = self.out, self.indices[self.inner]
        if self.packs_late:
            with out.loop("done", 0, self.run, LATE_STEPS):
                out(f"const int64_t steps = least({self.run} - done, {LATE_STEPS});")
                self.pack(width, f"{k0} + done", "steps")
                start = total("a", scaled("done", self.lhs.strides[self.inner]))
                out(f"const {self.scalar} *const a_run = {start};")
                with out.loop("k", 0, "steps"):
                    yield "a_run", "b"
            return
        if not self.lhs.nested:
            with out.loop("k", 0, self.run, self.terms):
                yield "a", "b"
            return
        length = self.lhs.nested[0]
        is_cut = bool(self.has_partials and self.block_depth % length)
        with out.block(f"for (int64_t done = 0, steps; done < {self.run}; done += steps)"):
            out(f"const uint64_t run = (uint64_t)({k0} + done) / {integer(length)};")
            if is_cut:
                # A block may start and end within a run.
                out(f"const int64_t skipped = {k0} + done - run * {integer(length)};")
                out(f"steps = least({integer(length)} - skipped, {self.run} - done);")
            else:
                out(f"steps = {integer(length)};")
            for name, access in zip("ab", (self.lhs, self.rhs), strict=True):
                start = scaled("done", rhs_depth)
                if access.nested:
                    within = scaled("skipped", access.strides[self.inner]) * is_cut
                    start = total(nested_position(access, self.depth, "run"), within)
                out(f"const {self.scalar} *const {name}_run = {total(name, start)};")
            bounds = self.skip_borders("skipped" if is_cut else "0")
            is_window = not is_cut and self.lhs.strides[self.column] and surely(MAX_TAPS - length)
            bounds = ("0", integer(length)) if is_window else bounds
            with out.loop("k", *bounds, self.terms, unroll=bool(is_window)):
                yield "a_run", "b_run"

    def skip_borders(self, skipped: str) -> tuple[str, str]:
        """Leaves out a run that lies in the padding. Gives the steps of one that do not."""
        borders, bounds = noted_dims(self.op, "borders"), ("0", "steps")
        length, between_runs = self.lhs.nested[:2]
        for stride, before, after in zip(borders[::3], borders[1::3], borders[2::3], strict=True):
            if stride not in self.lhs.strides[: self.row]:
                continue
            dim = self.lhs.strides.index(stride)
            taps = self.depth // length if stride == between_runs else length // stride
            end = self.op.indexing.domain[dim] + taps - 1 - after
            first, last = (f"({integer(n)} - {self.indices[dim]})" for n in (before, end))
            if stride == between_runs:
                self.out(f"if ((int64_t)run < {first} || (int64_t)run >= {last}) continue;")
            else:
                first, last = (f"{scaled(n, stride)} - {skipped}" for n in (first, last))
                bounds = f"most({first}, 0)", f"least({last}, steps)"
        return bounds

    def if_needed(self) -> AbstractContextManager[None]:
        return self.out.block(f"if ({self.is_needed})") if self.is_needed else nullcontext()

    def real_lanes(self, real: int | str, vectors: int) -> int | str:
        """How many lanes of vector `j` are among the first `real`."""
        return self.lanes if real == vectors * self.lanes else f"{real} - j * {self.lanes}"

    def multiply(self, height: Tile, width: Tile) -> None:
        """Declares `sum`, the tile's products over the current block of the depth."""
        out, vector, lanes, terms = self.out, self.product, self.lanes, self.terms
        vectors = -(-width.size * terms // lanes)
        count = self.real_lanes(width.real if terms == 1 else width.size * terms, vectors)
        lhs_row, is_lanewise, lhs_depth = self.lhs.strides[self.row :]
        rhs_depth = self.width if self.packs else self.rhs.strides[self.inner]
        if terms > 1 and self.rhs.panels:
            rhs_depth = self.rhs.panels.stride // terms
        # Rows that do not exist repeat the last that does.
        row = "r" if height.real == height.size else f"least(r, {height.real} - 1)"
        row_start = scaled(row, lhs_row)
        if is_chained := self.lhs.panels:
            only_rows = ["0"] * self.row + [f"(m + {row})", "0", "0"]
            out(f"int64_t starts[{height.size}];")
            with out.loop("r", 0, height.size, unroll=True):
                out(f"starts[r] = {position(self.lhs, only_rows)};")
            row_start = "starts[r]"
        for index, (name, access) in enumerate(zip("ab", (self.lhs, self.rhs), strict=True)):
            moved = {"k": "0"} if access.nested else {}
            start = self.factor(index, **moved, **({"m": "0"} if is_chained else {}))
            start = "packed" if index and self.packs else start
            out(f"const {self.scalar} *const {name} = {start};")
        out(f"{vector} sum[{height.size}][{vectors}], right[{vectors}];")
        with self.cells(height.size, vectors):
            out(f"sum[r][j] = splat_{vector}(0);")

        def load(at: str, is_padded: object = False) -> str:
            is_whole = count == lanes or is_padded
            return f"load_{vector}({at})" if is_whole else f"load_part_{vector}({at}, {count})"

        streams = list(self.streams())
        with self.if_needed(), self.along_depth(width.real, rhs_depth) as (a, b):
            k = "(done + k)" if self.lhs.nested or self.packs_late else "k"
            for start, step in streams:
                is_far = (
                    self.streams_weights if start == "soon1" else "upstream" in self.op.attributes
                )
                # A block of the right factor, or a strip, is too large for the first-level cache.
                level = ", 0, 2" * is_far
                for line in range(0, step if isinstance(step, int) else 1, CACHE_LINE):
                    ahead = total(start, f"{k} * {step}", str(line or ""))
                    out(f"__builtin_prefetch({ahead}{level});")
            with out.loop("j", 0, vectors, unroll=True):
                at = total(b, scaled("k", rhs_depth), f"j * {lanes}")
                out(f"right[j] = {load(at, self.packs or (terms == 1 and self.rhs.panels))};")
            with out.loop("r", 0, height.size, unroll=True):
                at = total(row_start, scaled("k", lhs_depth))
                if terms > 1:
                    out(f"const {vector} left = repeat{terms}_{vector}({a} + {at});")
                elif not is_lanewise:
                    out(f"const {vector} left = splat_{vector}({a}[{at}]);")
                with out.loop("j", 0, vectors, unroll=True):
                    left = load(f"{a} + {at} + j * {lanes}") if is_lanewise else "left"
                    out(f"sum[r][j] = {self.multiply_add}_{vector}({left}, right[j], sum[r][j]);")
        for _ in range(terms.bit_length() - 1):
            with self.cells(height.size, -(-vectors // 2)):
                pair = f"sum[r][2 * j], sum[r][least(2 * j + 1, {vectors - 1})]"
                out(f"sum[r][j] = add_neighbours_{vector}({pair});")
            vectors = -(-vectors // 2)

    def tile(self, height: Tile, width: Tile) -> None:
        out, vector, vectors = self.out, self.product, -(-width.size // self.lanes)
        count = self.real_lanes(width.real, vectors)
        if warm := noted_ints(self.op, "warm"):
            is_last = f"if (k1 == {integer(self.depth)})" if self.has_partials else ""
            with out.block(is_last), self.cells(height.size, vectors):
                self.steps[self.row : self.inner] = "r", f"j * {self.lanes}"
                for index in warm:
                    at = self.at(self.op.indexing.accesses[index])
                    out(f"__builtin_prefetch({self.pointer(index)} + {at});")
        self.multiply(height, width)
        if not self.has_partials:
            self.epilogue(height, vectors, count)
            return
        with self.if_needed():
            if isinstance(self.is_wide, Size):
                with out.block(f"if ({integer(self.is_wide)})"):
                    self.carry(height.size, vectors, self.vector(F64))
                with out.block(f"else if ({integer(self.depth)} > {self.block_depth})"):
                    self.carry(height.size, vectors, vector)
            else:
                self.carry(height.size, vectors, self.vector(F64) if self.is_wide else vector)
        with out.block(f"if (k1 == {integer(self.depth)})"):
            self.epilogue(height, vectors, count)

    def carry(self, height: int, vectors: int, partial: Vector) -> None:
        """Adds this run of the depth to the earlier ones."""
        out, (top, left) = self.out, self.corner
        start = f"(n - {left}) / {self.lanes} * {self.block_rows} + (m - {top}) * {vectors}"
        partials = f"({partial} *)({total('scratch', str(self.packs or ''))})"
        out(f"{partial} (*const earlier)[{vectors}] = (void *)({partials} + {start});")
        is_wide = partial != self.product
        widened = f"CONVERT({partial}, sum[r][j])" if is_wide else "sum[r][j]"
        added = expression(self.add, ["earlier[r][j]", "run"], partial)
        narrowed = f"CONVERT({self.product}, earlier[r][j])" if is_wide else "earlier[r][j]"
        if is_wide:
            # This is rare, and slow to compile when unrolled.
            out(f"{self.product} tile[{height}][{vectors}];")
            self.copy(height, vectors, "tile", "sum")
            widened = widened.replace("sum", "tile")
        with self.cells(height, vectors, unroll=not is_wide):
            out(f"const {partial} run = {widened};")
            out(f"earlier[r][j] = k0 > 0 ? {added} : run;")
            out(f"{'tile' if is_wide else 'sum'}[r][j] = {narrowed};")
        if is_wide:
            self.copy(height, vectors, "sum", "tile")

    def copy(self, height: int, vectors: int, to: str, source: str) -> None:
        """Loops that are not unrolled work on a copy, so that the sums stay in registers."""
        with self.cells(height, vectors):
            self.out(f"{to}[r][j] = {source}[r][j];")

    def epilogue(self, height: Tile, vectors: int, count: int | str) -> None:
        out, source = self.out, "sum"
        is_edge = height.real != self.height or vectors * self.lanes < self.width
        unroll = len(self.op.body.ops) <= MAX_UNROLLED_EPILOGUE and not is_edge
        if not unroll:
            out(f"{self.product} {(source := 'finished')}[{height.size}][{vectors}];")
            self.copy(height.size, vectors, source, "sum")
        self.steps[self.row : self.inner], self.count = ("r", f"j * {self.lanes}"), count
        with self.cells(height.real, vectors, unroll), self.scope():
            self.names[self.op.body.args[0]] = f"{source}[r][j]"
            self.store(range(len(self.op.results)))
