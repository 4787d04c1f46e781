"""What the emitters share about a planned function: its buffers, tables, phases and kernels."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from fluid.codegen.c_body import Body, c_type, is_pointer, offset
from fluid.codegen.expressions import number
from fluid.codegen.writer import (
    SIZE_PREFIX,
    Writer,
    digits,
    identifiers,
    integer,
    scaled,
    sizes_in,
    total,
)
from fluid.dialect.attributes import (
    READERS,
    noted_dim,
    noted_dims,
    noted_int,
    value_spec,
)
from fluid.dialect.estimates import derived_size, strip_number
from fluid.dialect.kernel import CheckOp, ExchangeOp, KernelOp, StartExchangeOp, TableOp
from fluid.dialect.signature import Signature
from fluid.dialect.sizes import parse_dim, product
from fluid.dialect.syntax import blaming
from fluid.dialect.work import source_ops

_LOCATORS = {
    "arena": "workspace + {}",
    "scratch": "scratch + {}",
    "feed": "feeds[{}]",
    "fetch": "fetches[{}]",
    "state": "state[{}]",
    "table": "table{}",
}


@contextmanager
def over_strips(out: Writer, op: Operation, start: str, end: str, step: str) -> Iterator[None]:
    """Loops over some of a group's strips. The bounds may mention their number, `strips`."""
    counts = noted_dims(op, "strips")
    with out.block():
        out(f"const int64_t strips = {integer(product(counts))};")
        with out.block(f"for (int64_t strip = {start}; strip < {end}; strip += {step})"):
            for axis, digit in enumerate(digits("strip", counts)):
                out(f"const int64_t {integer(strip_number(axis))} = {digit} + 1;")
            yield


def comment(op: KernelOp) -> str:
    extents = " x ".join(text if len(text) < 30 else "?" for text in map(str, op.indexing.domain))
    return (
        "// " + re.sub(r"[^\w, ]", "_", ", ".join(source_ops(op)), flags=re.ASCII) + f": {extents}"
    )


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
        starts = (op for op in self.ops if isinstance(op, StartExchangeOp))
        self.exchanges: dict[object, int] = {op: index for index, op in enumerate(starts)}
        # Identical kernels are emitted once: each text has its name and its comment.
        self.kernels: dict[str, tuple[str, str]] = {}
        self.derived = noted_dims(function, "fluid.derived")
        names = [*signature.sizes, *(str(derived_size(n)) for n in range(len(self.derived)))]
        self.sizes = {SIZE_PREFIX + name: index for index, name in enumerate(names)}

    def declare_sizes(self, out: Writer, code: str, array: str) -> None:
        for name in filter(self.sizes.__contains__, sizes_in(code)):
            out(f"const int64_t {name} = {array}[{self.sizes[name]}];")

    def workspace(self, linkage: str, scratch_areas: str) -> str:
        """What the workspace holds. Offsets that depend on named sizes are found on each call."""
        arena, scratch = (
            noted_dim(self.function, f"fluid.{n}_bytes") for n in ("arena", "scratch")
        )
        out, given = Writer(), len(self.sizes) - len(self.derived)
        if not self.sizes:
            out(f"#define FLUID_ARENA_BYTES INT64_C({arena})")
            out(f"#define FLUID_SCRATCH_BYTES INT64_C({scratch})\n")
        else:
            with out.block("static void derive(const int64_t *sizes, int64_t *all)"):
                values = [*(f"sizes[{n}]" for n in range(given)), *map(integer, self.derived)]
                used = sizes_in(" ".join(map(integer, self.derived)))
                for (name, index), value in zip(self.sizes.items(), values, strict=True):
                    out(f"const int64_t {name} = " * (name in used) + f"all[{index}] = {value};")
            out("")
        with out.block(
            f"{linkage}int64_t fluid_workspace_bytes(const int64_t *sizes, int threads)"
        ):
            conditions = [integer(n) for n in noted_dims(self.function, "fluid.conditions")]
            conditions += [f"{name} - 1" for name in list(self.sizes)[:given]]
            out("(void)sizes, (void)threads;")
            self.derive(out, " ".join([*conditions, integer(arena), integer(scratch)]))
            for condition in conditions:
                out(f"if ({condition} < 0) return -1;")
            out(f"return {total(integer(arena), scaled(f'(int64_t){scratch_areas}', scratch))};")
        return str(out)

    def derive(self, out: Writer, code: str) -> None:
        if self.sizes:
            out(f"int64_t all_sizes[{len(self.sizes)}];")
            out("derive(sizes, all_sizes);")
            self.declare_sizes(out, code, "all_sizes")

    def scratch(self, workspace: str, owner: str) -> str:
        """Declares the scratch area of one thread or block."""
        arena, size = (noted_dim(self.function, f"fluid.{n}_bytes") for n in ("arena", "scratch"))
        start = total(workspace, integer(arena), owner and scaled(f"(int64_t){owner}", size))
        return f"char *const scratch = {start};"

    def phases(self) -> Iterator[list[Operation]]:
        running = (op for op in self.ops if isinstance(op, KernelOp | CheckOp | ExchangeOp))
        return (list(ops) for _, ops in groupby(running, lambda op: noted_int(op, "phase")))

    def name(self, value: SSAValue) -> str:
        """The model's name for a buffer. The number keeps it apart from every other name."""
        hint = re.sub(r"\W", "_", value.name_hint or "t", flags=re.ASCII)[:48]
        return f"b{self._numbers[value]}_{hint}"

    def address(self, value: SSAValue) -> str:
        area, _, index = self.places[value].partition(" ")
        is_shared = area not in ("table", "scratch")
        return self.frame * is_shared + _LOCATORS[area].format(integer(parse_dim(index)))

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
            role: total(self.name(value), offset(access) * (not access.sections))
            for role, (value, access) in zip(roles, op.accesses, strict=True)
            if role.partition("*")[2] in used
        } | dict(extra)
        arguments |= {f"int64_t {name}": name for name in sizes_in(str(body))}
        text = f"({', '.join(arguments)}) {{\n{body}\n}}"
        name, _ = self.kernels.setdefault(text, (f"kernel{len(self.kernels)}", comment(op)))
        return f"{name}({', '.join(arguments.values())});"

    def exchange(self, op: ExchangeOp) -> str:
        """An expression that hands a buffer to the host or waits for it, and gives a status."""
        if not isinstance(op, StartExchangeOp):
            return f"host ? host->finish(host, {self.exchanges[op.operands[0].owner]}) : 0"
        spec, data = value_spec(op.results[0]), self.address(op.results[0])
        kind = f"FLUID_{spec.dtype.kind.upper()}{8 * spec.dtype.itemsize}"
        return f"host ? host->start(host, {self.exchanges[op]}, {data}, {spec.size}, {kind}) : 0"

    def tables(self, qualifiers: str) -> Iterator[str]:
        for index, op in enumerate(self._tables):
            array = READERS["Dense"](op.attributes["value"]).array
            numbers = ", ".join(number(value, array.dtype) for value in array.ravel().tolist())
            aligned = f"table{index}[] __attribute__((aligned(16)))"
            yield f"{qualifiers} {c_type(op.results[0])} {aligned} = {{{numbers}}};"
