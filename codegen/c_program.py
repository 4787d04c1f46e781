"""A planned function as one self-contained C file: kernels, phases and the entry point."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import groupby, pairwise

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from fluid.codegen.c_body import c_type, is_pointer
from fluid.codegen.c_contraction import Contraction, pairs
from fluid.codegen.c_nest import Nest
from fluid.codegen.expressions import number
from fluid.codegen.library import header, helpers_for
from fluid.codegen.writer import Writer, identifiers, total
from fluid.dialect.attributes import READERS, noted_int, noted_ints, noted_str
from fluid.dialect.cpus import cpu_named
from fluid.dialect.kernel import CheckOp, ContractOp, KernelOp, TableOp
from fluid.dialect.signature import Signature
from fluid.dialect.syntax import blaming

ENTRY = "fluid_main"
# Less kernel text than this builds in about the time that another compiler takes to start.
MIN_UNIT_CHARACTERS = 6000
_LOCATORS = {
    "arena": "frame->workspace + {}",
    "feed": "frame->feeds[{}]",
    "fetch": "frame->fetches[{}]",
    "state": "frame->state[{}]",
    "table": "table{}",
}


def scratch_bytes(function: FuncOp) -> int:
    """Of each thread."""
    return max(sum(noted_ints(op, "scratch")) for op in function.body.block.ops)


def _comment(op: KernelOp) -> str:
    held = dict.fromkeys(name.partition(".")[0] for name in noted_str(op, "origin").split())
    extents = " x ".join(map(str, op.indexing.domain))
    return "// " + re.sub(r"[^\w, ]", "_", ", ".join(held), flags=re.ASCII) + f": {extents}"


class Program:
    def __init__(self, function: FuncOp) -> None:
        self.function, signature = function, Signature(function)
        self.ops = list(signature.block.ops)
        self.places = {value: f"feed {index}" for index, value in enumerate(signature.feeds)}
        self.places |= {p.value: f"state {index}" for index, p in enumerate(signature.persistables)}
        self.tables = [op for op in self.ops if isinstance(op, TableOp) and op.results[0].uses]
        self.places |= {op.results[0]: f"table {index}" for index, op in enumerate(self.tables)}
        for op in self.ops:
            if "places" in op.attributes:
                self.places |= zip(
                    op.results, READERS["tuple[str, ...]"](op.attributes["places"]), strict=True
                )
        self.numbers = {value: number for number, value in enumerate(self.places)}
        self.checks: list[Operation] = [op for op in self.ops if isinstance(op, CheckOp)]
        # Identical kernels are emitted once: each text has its name and its comment.
        self.kernels: dict[str, tuple[str, str]] = {}

    def name(self, value: SSAValue) -> str:
        """The model's name for a buffer. The number keeps it apart from every other name."""
        hint = re.sub(r"\W", "_", value.name_hint or "t", flags=re.ASCII)[:48]
        return f"b{self.numbers[value]}_{hint}"

    def call(self, op: KernelOp, following: KernelOp) -> str:
        body = Writer(depth=1)
        with blaming(op):
            (Contraction if isinstance(op, ContractOp) else Nest)(op, body).emit()
        parameters, arguments, used = [], [], identifiers(str(body))
        roles = [f"const {c_type(x)} *in{i}" for i, x in enumerate(op.operands)]
        roles += [f"{c_type(x)} *out{i}" for i, x in enumerate(op.results)]
        for role, value, access in zip(roles, op.touched, op.indexing.accesses, strict=True):
            if role.partition("*")[2] in used:
                parameters.append(role)
                offset = 0 if access.sections else access.offset
                arguments.append(total(self.name(value), str(offset or "")))
        if split := noted_ints(op, "split"):
            loop = f"{op.indexing.domain[split[0]]}, {split[1]}"
            parameters += ["int64_t begin", "int64_t end"]
            arguments += [f"share({loop}, part, parts)", f"share({loop}, part + 1, parts)"]
        if any(noted_ints(op, "scratch")):
            parameters.append("char *scratch")
            arguments.append("scratch")
        for index, step in pairs(noted_ints(op, "lookahead")):
            low, _ = following.indexing.reads[index].bounds(following.indexing.domain)
            start = total(self.name(following.operands[index]), str(low or ""))
            parameters += [f"const char *ahead{index}", f"int64_t ahead{index}_step"]
            arguments += [f"(const char *)({start})", str(step)]
        text = f"({', '.join(parameters)}) {{\n{body}\n}}"
        name, _ = self.kernels.setdefault(text, (f"kernel{len(self.kernels)}", _comment(op)))
        return f"{name}({', '.join(arguments)});"

    def phase(self, out: Writer, ops: list[Operation], part: str) -> None:
        following: dict[Operation, KernelOp] = dict(
            pairwise(op for op in ops if isinstance(op, ContractOp))
        )
        steps = [
            self.call(op, following.get(op, op))
            if isinstance(op, KernelOp)
            else f"if (*{self.name(op.operands[0])}) return {self.checks.index(op) + 1};"
            for op in ops
        ]
        used = identifiers("\n".join(steps))
        written = {result for op in ops for result in op.results}
        for value in dict.fromkeys(x for op in ops for x in (*op.operands, *op.results)):
            if is_pointer(value) and self.name(value) in used:
                area, index = self.places[value].split()
                type = f"{'' if value in written else 'const '}{c_type(value)} *"
                address = _LOCATORS[area].format(int(index))
                out(f"{type}const {self.name(value)} = ({type})({address});")
        if any(any(noted_ints(op, "scratch")) for op in ops):
            start = total(
                "frame->workspace + FLUID_ARENA_BYTES", part and f"{part} * FLUID_SCRATCH_BYTES"
            )
            out(f"char *const scratch = {start};")
        for step in steps:
            out(step)

    def phases(self) -> str:
        out, steps = Writer(), []
        running = (op for op in self.ops if isinstance(op, KernelOp | CheckOp))
        for index, (_, group) in enumerate(groupby(running, lambda op: noted_int(op, "phase"))):
            ops: list[Operation] = list(group)
            if "split" in ops[0].attributes:
                with out.block(
                    f"static void phase{index}(const void *shared, int part, int parts)"
                ):
                    out("const fluid_frame *const frame = shared;")
                    self.phase(out, ops, "part")
                steps.append(f"run(pool, phase{index}, &frame);")
            else:
                with out.block(f"static int phase{index}(const fluid_frame *frame)"):
                    self.phase(out, ops, "")
                    out("return 0;")
                steps.append(f"if ((status = phase{index}(&frame))) return status;")
            out("")
        out(f"int {ENTRY}(const void *const *feeds, void *const *fetches, void *const *state,")
        out("               void *workspace, const int64_t *sizes, const fluid_pool *pool,")
        with out.block("               const fluid_host *host)"):
            out("const fluid_frame frame = {feeds, fetches, state, workspace, sizes};")
            out("int status = 0;")
            out("(void)frame, (void)pool, (void)host;")
            for step in steps:
                out(step)
            out("return status;")
        return str(out)

    def table(self, index: int, op: TableOp) -> str:
        array = READERS["Dense"](op.attributes["value"]).array
        numbers = ", ".join(number(value, array.dtype) for value in array.ravel().tolist())
        return f"static const {c_type(op.results[0])} table{index}[] = {{{numbers}}};"


class CSource:
    """`str()` is one self-contained file. `units` is the same code as files to build at once."""

    def __init__(self, function: FuncOp) -> None:
        program = Program(function)
        self.cpu = cpu_named(noted_str(function, "fluid.cpu"))
        self.preamble = [
            f"// Generated by fluid for {self.cpu.name}. "
            f"Build with: cc {' '.join(self.cpu.compiler_flags)}",
            header("convention").strip(),
            header("prelude").strip(),
            f"#define FLUID_ARENA_BYTES INT64_C({noted_int(function, 'fluid.arena_bytes')})\n"
            f"#define FLUID_SCRATCH_BYTES INT64_C({scratch_bytes(function)})",
        ]
        tables = [program.table(index, op) for index, op in enumerate(program.tables)]
        self.driver = [*tables, program.phases()]
        self.kernels = [(comment, name + text) for text, (name, comment) in program.kernels.items()]

    def _file(self, kernels: Sequence[tuple[str, str]], linkage: str, rest: Sequence[str]) -> str:
        definitions = [f"{comment}\n{linkage} void {text}" for comment, text in kernels]
        helpers = helpers_for("\n".join(text for _, text in kernels), self.cpu)
        return "\n\n".join(filter(None, [*self.preamble, helpers, *definitions, *rest])) + "\n"

    def __str__(self) -> str:
        return self._file(self.kernels, "KERNEL", self.driver)

    def units(self, most: int) -> list[str]:
        count = min(most, sum(len(text) for _, text in self.kernels) // MIN_UNIT_CHARACTERS)
        if count < 2:
            return [str(self)]
        shares: list[list[tuple[str, str]]] = [[] for _ in range(count)]
        # The driver's many pointers cost about a third as much to compile as a kernel's text.
        sizes = [sum(map(len, self.driver)) // 3] + [0] * (count - 1)
        for kernel in sorted(self.kernels, key=lambda kernel: -len(kernel[1])):
            lightest = sizes.index(min(sizes))
            shares[lightest].append(kernel)
            sizes[lightest] += len(kernel[1])
        prototypes = [f"LINKED void {text.partition(' {')[0]};" for _, text in self.kernels]
        rests = [[*prototypes, *self.driver], *[[]] * (count - 1)]
        return [
            self._file(share, "LINKED", rest) for share, rest in zip(shares, rests, strict=True)
        ]
