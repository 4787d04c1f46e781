"""C for a nest that stores its sum at each step."""

from __future__ import annotations

from fluid.codegen.c_columns import Columns
from fluid.codegen.c_nest import Accumulator, Nest
from fluid.codegen.expressions import expression


class ColumnScan(Columns):
    def emit(self) -> None:
        for _ in self.blocks():
            accumulator = Accumulator(self, *self.reductions)
            for _ in self.points([*self.reduced, self.along]):
                accumulator.add()
                accumulator.finish()
                self.store([0])


class RowScan(Nest):
    """Each vector is summed across its lanes, and its last lane carries over to the next."""

    def emit(self) -> None:
        (reduction,) = self.reductions
        for _ in self.points(self.op.indexing.kept):
            carry = Accumulator(self, reduction, is_carry=True)
            (total,), vector = carry.names, carry.vector
            for _ in self.points(self.reduced):
                parts = [f"part{half}" for half in range(carry.halves)]
                for half, part in enumerate(parts):
                    terms = carry.widened(half)
                    if carry.term.element == "f64":
                        # With no digits to spare, the order must be that of a scan down columns.
                        self.out(
                            f"const {vector} {part} = sums_in_turn_{vector}(&{total}, {terms});"
                        )
                        continue
                    within = f"running_sums_{vector}({terms})"
                    sums = expression(carry.combiner, [total, within], vector)
                    self.out(f"const {vector} {part} = {sums};")
                    self.out(f"{total} = splat_{vector}({part}[{vector.lanes - 1}]);")
                self.define(reduction.results[0], carry.narrowed(parts))
                self.store([0])
