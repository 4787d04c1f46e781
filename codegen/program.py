"""What the emitters share about a planned function: its buffers, tables, phases and kernels."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from fluid.codegen.c_body import Body, c_type, is_pointer
from fluid.codegen.expressions import number
from fluid.codegen.writer import Writer, identifiers, total
from fluid.dialect.attributes import READERS, noted_int, noted_str
from fluid.dialect.kernel import CheckOp, KernelOp, TableOp
from fluid.dialect.signature import Signature
from fluid.dialect.syntax import blaming

_LOCATORS = {
    "arena": "workspace + {}",
    "feed": "feeds[{}]",
    "fetch": "fetches[{}]",
    "state": "state[{}]",
    "table": "table{}",
}


def comment(op: KernelOp) -> str:
    held = dict.fromkeys(name.partition(".")[0] for name in noted_str(op, "origin").split())
    extents = " x ".join(map(str, op.indexing.domain))
    return "// " + re.sub(r"[^\w, ]", "_", ", ".join(held), flags=re.ASCII) + f": {extents}"


class Program:
    # What reaches the entry's arguments from inside a phase.
    frame = ""

    def __init__(self, function: FuncOp) -> None:
        self.function, signature = function, Signature(function)
        self.ops = list(signature.block.ops)
        self.places = {value: f"feed {index}" for index, value in enumerate(signature.feeds)}
        self.places |= {p.value: f"state {index}" for index, p in enumerate(signature.persistables)}
        self._tables = [op for op in self.ops if isinstance(op, TableOp) and op.results[0].uses]
        self.places |= {op.results[0]: f"table {index}" for index, op in enumerate(self._tables)}
        for op in self.ops:
            if "places" in op.attributes:
                places = READERS["tuple[str, ...]"](op.attributes["places"])
                self.places |= zip(op.results, places, strict=True)
        self._numbers = {value: number for number, value in enumerate(self.places)}
        checks = (op for op in self.ops if isinstance(op, CheckOp))
        self.checks: dict[Operation, int] = {op: index for index, op in enumerate(checks)}
        # Identical kernels are emitted once: each text has its name and its comment.
        self.kernels: dict[str, tuple[str, str]] = {}

    def phases(self) -> Iterator[list[Operation]]:
        running = (op for op in self.ops if isinstance(op, KernelOp | CheckOp))
        return (list(ops) for _, ops in groupby(running, lambda op: noted_int(op, "phase")))

    def name(self, value: SSAValue) -> str:
        """The model's name for a buffer. The number keeps it apart from every other name."""
        hint = re.sub(r"\W", "_", value.name_hint or "t", flags=re.ASCII)[:48]
        return f"b{self._numbers[value]}_{hint}"

    def address(self, value: SSAValue) -> str:
        area, index = self.places[value].split()
        return self.frame * (area != "table") + _LOCATORS[area].format(int(index))

    def pointers(self, ops: Sequence[Operation]) -> dict[SSAValue, str]:
        """The buffers that the ops touch, each with its pointer type."""
        written = {result for op in ops for result in op.results}
        values = filter(is_pointer, (x for op in ops for x in (*op.operands, *op.results)))
        return {
            value: f"{'' if value in written else 'const '}{c_type(value)} *" for value in values
        }

    def declare(self, out: Writer, pointers: Mapping[SSAValue, str]) -> None:
        for value, type in pointers.items():
            out(f"{type}const {self.name(value)} = ({type})({self.address(value)});")

    def call(self, op: KernelOp, emitter: type[Body], extra: Mapping[str, str]) -> str:
        """Emits the kernel if it is new. `extra` maps further parameters to their arguments."""
        body = Writer(depth=1)
        with blaming(op):
            emitter(op, body).emit()
        used = identifiers(str(body))
        roles = [f"const {c_type(x)} *in{i}" for i, x in enumerate(op.operands)]
        roles += [f"{c_type(x)} *out{i}" for i, x in enumerate(op.results)]
        arguments = {
            role: total(self.name(value), str(access.offset or "") * (not access.sections))
            for role, value, access in zip(roles, op.touched, op.indexing.accesses, strict=True)
            if role.partition("*")[2] in used
        } | dict(extra)
        text = f"({', '.join(arguments)}) {{\n{body}\n}}"
        name, _ = self.kernels.setdefault(text, (f"kernel{len(self.kernels)}", comment(op)))
        return f"{name}({', '.join(arguments.values())});"

    def tables(self, qualifiers: str) -> Iterator[str]:
        for index, op in enumerate(self._tables):
            array = READERS["Dense"](op.attributes["value"]).array
            numbers = ", ".join(number(value, array.dtype) for value in array.ravel().tolist())
            aligned = f"table{index}[] __attribute__((aligned(16)))"
            yield f"{qualifiers} {c_type(op.results[0])} {aligned} = {{{numbers}}};"
