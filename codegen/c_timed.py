"""A planned function as C that times itself. Only its driver differs from the usual code.

It takes one more state pointer, to rows of counters in nanoseconds. The first row has the call's
thread count, and then each phase's time. After that, each part has a row with each kernel's time.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from fluid.codegen.c_program import CSource
from fluid.codegen.library import header
from fluid.codegen.writer import Writer
from fluid.dialect.kernel import KernelOp
from fluid.dialect.signature import Signature
from fluid.dialect.sizes import ceil_div

# No two threads' rows share a pair of cache lines.
ROW_MULTIPLE = 16


class TimedSource(CSource):
    def __init__(self, function: FuncOp) -> None:
        signature = Signature(function)
        kernels = (op for op in signature.block.ops if isinstance(op, KernelOp))
        self.columns: dict[Operation, int] = {op: index for index, op in enumerate(kernels)}
        # There are fewer phases than ops.
        self.row_length = ceil_div(len(signature.block.ops), ROW_MULTIPLE) * ROW_MULTIPLE
        self._pointer = f"state[{len(signature.persistables)}]"
        super().__init__(function)
        self.driver.insert(0, header("timing").strip())

    def _start_clock(self, out: Writer, counters: str) -> None:
        out(f"int64_t *const counters = (int64_t *){counters};")
        out("int64_t last = nanoseconds();")

    def phase(self, out: Writer, ops: list[Operation], part: str) -> None:
        self._start_clock(out, f"frame->{self._pointer} + (1 + {part or 0}) * {self.row_length}")
        super().phase(out, ops, part)

    def step(self, op: Operation, following: Mapping[Operation, KernelOp]) -> str:
        step = super().step(op, following)
        return f"{step} lap(&last, counters + {self.columns[op]});" if op in self.columns else step

    def run_phases(self, out: Writer, steps: Sequence[str]) -> None:
        self._start_clock(out, self._pointer)
        out("counters[0] = pool ? pool->threads : 1;")
        for column, step in enumerate(steps, 1):
            out(step)
            out(f"lap(&last, counters + {column});")
