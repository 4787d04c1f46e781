"""C for a nest that transposes: its last two loops go one square of vectors at a time."""

from __future__ import annotations

from fluid.codegen.c_body import Body, element
from fluid.codegen.library import Vector
from fluid.codegen.writer import Writer, integer
from fluid.dialect.attributes import value_spec
from fluid.dialect.bodies import crosswise
from fluid.dialect.kernel import KernelOp


class Squares(Body):
    """The part of each buffer that lies across the vectors passes through a transposed copy."""

    def __init__(self, op: KernelOp, out: Writer) -> None:
        super().__init__(op, out)
        self.across = self.along - 1
        self.turned = {
            index: Vector(element(value_spec(op.touched[index]).dtype), self.lanes)
            for index in crosswise(op, op.indexing, self.across, self.along)
        }

    def emit(self) -> None:
        out, lanes, (start, end) = self.out, self.lanes, self.bounds(self.across)
        self.hoist_within()
        for _ in self.points(range(self.across)):
            with out.loop("top", start, end, lanes):
                out(f"const int64_t rows = least({end} - top, {lanes});")
                for _ in self.points([self.along]):
                    self.square()

    def square(self) -> None:
        out, operands, size = self.out, len(self.op.operands), f"{self.count}, rows"
        for index, vector in self.turned.items():
            out(f"{vector} square{index}[{self.lanes}];")
            if index < operands:
                square = f"(void *)square{index}, {self.lanes}"
                out(f"transpose_part_{vector}({square}, in{index} + {self.corner(index)}, {size});")
                self.names[self.op.inputs[index]] = f"square{index}[r]"
        self.indices[self.across] = "(top + r)"
        with out.loop("r", 0, "rows"):
            self.store(range(len(self.op.results)))
        for index, vector in self.turned.items():
            if index >= operands:
                place = f"out{index - operands} + {self.corner(index)}"
                out(f"store_transposed_{vector}({place}, square{index}, {size});")

    def corner(self, index: int) -> str:
        """Where the square starts in a buffer, and how far apart its lines lie there."""
        self.indices[self.across], access = "top", self.op.indexing.accesses[index]
        return f"{self.at(access)}, {integer(access.strides[self.along])}"

    def write(self, index: int, at: str, name: str) -> None:
        if (number := len(self.op.operands) + index) in self.turned:
            self.out(f"square{number}[r] = {name};")
        else:
            super().write(index, at, name)
