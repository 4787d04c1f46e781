"""A planned function as one self-contained CUDA file: kernels, launches and the entry point."""

from __future__ import annotations

from collections import defaultdict
from contextlib import nullcontext

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from fluid.codegen.c_body import c_type, offset
from fluid.codegen.cuda_kernels import CudaContraction, CudaNest, shared_bytes
from fluid.codegen.library import header, helpers_for
from fluid.codegen.program import Program, comment, over_strips
from fluid.codegen.writer import Writer, integer, sizes_in, total
from fluid.dialect.attributes import noted_dim, noted_int, noted_ints, noted_str, value_spec
from fluid.dialect.gpu import BLOCK_THREADS, NVCC_FLAGS, STRIP_BLOCKS
from fluid.dialect.kernel import ContractOp, ExchangeOp, KernelOp, team_blocks
from fluid.dialect.signature import Signature
from fluid.dialect.sizes import Dim
from fluid.dialect.spec import F32

_NO_LIBRARY = "\n".join(
    f'extern "C" int fluid_{hook}(fluid_pool *) {{ return 0; }}' for hook in ("open", "close")
)
_ENTRY = """
extern "C" int fluid_main(const void *const *feeds, void *const *fetches, void *const *state,
                          void *memory, const int64_t *sizes, const fluid_pool *pool,
                          const fluid_host *host) {
    char *const workspace = (char *)memory;"""
_F32_COMPUTE = {"f32": "32F", "tf32": "32F_FAST_TF32", "bf16": "32F_FAST_16BF"}


class CudaSource(Program):
    """`str()` is the file."""

    def __init__(self, function: FuncOp) -> None:
        super().__init__(function)
        self.failures = f"fetches[{len(Signature(function).fetches)}]"
        self.launches, self.entry = Writer(), Writer(depth=1)
        self.checks_done = 0
        self.uses_cublas = False
        for ops in self.phases():
            for op in ops:
                if isinstance(op, ExchangeOp):
                    self.entry(f"TRY({self.exchange(op)});")
                elif isinstance(op, ContractOp) and "library" in op.attributes:
                    self.call_library(op)
            own = (op for op in ops if not isinstance(op, ExchangeOp))
            if generated := [op for op in own if "library" not in op.attributes]:
                self.launch(generated)

    def call_library(self, op: ContractOp) -> None:
        *batch, rows, columns, depth = op.indexing.domain
        scalar, arguments = c_type(op.operands[0]), []
        for index, (value, access) in enumerate(op.accesses):
            pointer = total(f"({scalar} *)({self.address(value)})", offset(access))
            strides = (
                access.strides[0] if batch else 0,
                access.strides[index - 3],
                access.strides[-1],
            )
            arguments.append(
                pointer if index == 2 else f"{{{pointer}, {', '.join(map(integer, strides))}}}"
            )
        precision = _F32_COMPUTE[noted_str(self.function, "fluid.cublas") or "f32"]
        is_f32 = value_spec(op.operands[0]).dtype == F32
        types = (
            f"CUDA_R_32F, CUBLAS_COMPUTE_{precision}"
            if is_f32
            else "CUDA_R_64F, CUBLAS_COMPUTE_64F"
        )
        extents = (*(batch or [1]), rows, columns, depth, noted_int(op, "depth_run"))
        self.entry(comment(op))
        listed = ", ".join(["pool", types, *arguments, *map(integer, extents)])
        self.entry(f"TRY(multiply<{scalar}>({listed}));")
        self.uses_cublas = True

    def launch(self, ops: list[Operation]) -> None:
        out, name = self.launches, f"launch{noted_int(ops[0], 'phase')}"
        teams: defaultdict[Dim, list[Operation]] = defaultdict(list)
        for op in ops:
            teams[noted_dim(op, "team")].append(op)
        pointers = self.pointers(ops)
        passed = {
            v: type
            for v, type in pointers.items()
            if not self.places[v].startswith(("arena", "scratch", "table"))
        }
        body = Writer(depth=1)
        if any("strip" in op.attributes for op in ops):
            # A launch has at most one group of strips, so each of its blocks gets its own area.
            body(self.scratch("workspace", f"(blockIdx.x % {STRIP_BLOCKS})"))
        self.declare(body, {v: type for v, type in pointers.items() if v not in passed})
        if self.checks_done:
            body(f"if (has_failed(failures, {self.checks_done})) return;")
        for first, members in teams.items():
            with body.block(f"if (blockIdx.x < {integer(first + team_blocks(members[0]))})"):
                self.run_team(body, first, members)
        sizes = [name for name in sizes_in(str(body)) if name in self.sizes]
        parameters = [
            "char *workspace",
            "int32_t *failures",
            *(type + self.name(v) for v, type in passed.items()),
            *(f"int64_t {size}" for size in sizes),
        ]
        # Unless told that two resident blocks are enough, ptxas spills registers to fit more.
        out(f"static __global__ void __launch_bounds__(FLUID_BLOCK_THREADS, 2) {name}(")
        for parameter in parameters[:-1]:
            out(f"    {parameter},")
        with out.block(f"    {parameters[-1]})"):
            out.lines += body.lines
        out("")
        self.checks_done += sum(op in self.checks for op in ops)
        blocks = integer(sum(team_blocks(members[0]) for members in teams.values()))
        arguments = ["workspace", self.failures, *map(self.address, passed), *sizes]
        self.entry(f"TRY(launch(pool, {blocks}, {name}, {', '.join(arguments)}));")

    def run_team(self, out: Writer, first: Dim, members: list[Operation]) -> None:
        has_strips = "strip" in members[0].attributes
        bounds = f"blockIdx.x - {integer(first)}", "strips", integer(team_blocks(members[0]))
        with over_strips(out, members[0], *bounds) if has_strips else nullcontext():
            for op in members:
                if op is not members[0] or has_strips:
                    out("__syncthreads();")
                if isinstance(op, KernelOp):
                    unit = {"unsigned unit": bounds[0]} if noted_ints(op, "split") else {}
                    emitter = CudaContraction if isinstance(op, ContractOp) else CudaNest
                    out(self.call(op, emitter, unit))
                else:
                    flag = self.name(op.operands[0])
                    out(f"if (threadIdx.x == 0) failures[{self.checks[op]}] = *{flag};")
        out("return;")

    def __str__(self) -> str:
        kernels = [
            op for op in self.ops if isinstance(op, KernelOp) and "library" not in op.attributes
        ]
        self.derive(sizes := Writer(depth=1), str(self.entry))
        parts = [
            f"// Generated by fluid. Build with: nvcc {' '.join(NVCC_FLAGS)}"
            + " -lcublas" * self.uses_cublas,
            header("cuda_convention"),
            header("host") if self.exchanges else "",
            f"#define FLUID_BLOCK_THREADS {BLOCK_THREADS}\n"
            f"#define FLUID_SHARED_BYTES {max(map(shared_bytes, kernels), default=16)}",
            header("cuda_prelude"),
            header("indices"),
            header("cuda_contraction") if any(isinstance(op, ContractOp) for op in kernels) else "",
            header("cuda_blas") if self.uses_cublas else _NO_LIBRARY,
            helpers_for("\n".join(self.kernels), None),
            *self.tables("static __device__ const"),
            *(f"{note}\nKERNEL void {name}{text}" for text, (name, note) in self.kernels.items()),
            str(self.launches),
            self.workspace('extern "C" ', f"(threads ? {STRIP_BLOCKS} : 0)"),
            f"{_ENTRY}\n{sizes}\n{self.entry}\n    return 0;\n}}",
        ]
        return "\n\n".join(part.strip() for part in parts if part) + "\n"
