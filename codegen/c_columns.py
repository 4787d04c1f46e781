"""C for a nest that sums down columns, or adds whole rows at indices.

Its vector loop goes inside the reduced ones, so that it passes through memory in order. Each of a
block of columns keeps its running values in an array.
"""

from __future__ import annotations

from collections.abc import Iterator

from fluid.codegen.c_nest import Accumulator, Nest
from fluid.codegen.library import Vector
from fluid.dialect.attributes import noted_int
from fluid.dialect.bodies import spread_results
from fluid.dialect.sizes import surely


class Columns(Nest):
    block: tuple[int | str, int | str] = 0, 0

    def emit(self) -> None:
        writes, spread = self.op.indexing.writes, spread_results(self.op)
        self.hoist_within()
        for _ in self.blocks():
            for index in (index for index in spread if writes[index].reach):
                self.clear(index)
            sums = [Accumulator(self, reduction) for reduction in self.reductions]
            for _ in self.points([*self.reduced, self.along]):
                for accumulator in sums:
                    accumulator.add()
                self.store(spread)
            for _ in self.points([self.along]) if len(spread) < len(writes) else ():
                for accumulator in sums:
                    accumulator.finish()
                self.store(index for index in range(len(writes)) if index not in spread)

    def blocks(self) -> Iterator[None]:
        width, self.block = noted_int(self.op, "column_block"), super().bounds(self.along)
        start, end = self.block
        for _ in self.points(self.op.indexing.kept[:-1]):
            if surely(width - self.op.indexing.domain[self.along]):
                yield
                continue
            with self.out.loop("left", start, end, width):
                self.out(f"const int64_t right = least(left + {width}, {end});")
                self.block = "left", "right"
                yield

    def bounds(self, dim: int) -> tuple[int | str, int | str]:
        return self.block if dim == self.along else super().bounds(dim)

    def clear_place(self, index: int) -> None:
        for _ in self.points([self.along]):
            super().clear_place(index)

    def running(self, vector: Vector, name: str, start: str) -> str:
        count = noted_int(self.op, "column_block") // self.lanes
        self.out(f"{vector} {name}[{count}];")
        with self.out.loop("j", 0, count):
            self.out(f"{name}[j] = {start};")
        return f"{name}[(uint64_t)({self.indices[self.along]} - {self.block[0]}) / {self.lanes}]"
