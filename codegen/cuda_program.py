"""A planned function as one self-contained CUDA file: kernels, launches and the entry point."""

from __future__ import annotations

from collections import defaultdict

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from fluid.codegen.c_body import c_type
from fluid.codegen.cuda_kernels import CudaContraction, CudaNest, shared_bytes
from fluid.codegen.library import header, helpers_for
from fluid.codegen.program import Program, comment
from fluid.codegen.writer import Writer, total
from fluid.dialect.attributes import noted_int, noted_ints, noted_str, value_spec
from fluid.dialect.gpu import BLOCK_THREADS, NVCC_FLAGS
from fluid.dialect.kernel import ContractOp, KernelOp
from fluid.dialect.signature import Signature
from fluid.dialect.spec import F32

_NO_LIBRARY = "\n".join(
    f'extern "C" int fluid_{hook}(fluid_pool *) {{ return 0; }}' for hook in ("open", "close")
)
_ENTRY = """
extern "C" int fluid_main(const void *const *feeds, void *const *fetches, void *const *state,
                          void *memory, const int64_t *sizes, const fluid_pool *pool,
                          const fluid_host *host) {
    char *const workspace = (char *)memory;"""
_MATH = {"f32": "CUBLAS_DEFAULT_MATH", "tf32": "CUBLAS_TF32_TENSOR_OP_MATH"}


def _blocks(op: Operation) -> int:
    return op.indexing.units(noted_ints(op, "split")) if isinstance(op, KernelOp) else 1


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
                if isinstance(op, ContractOp) and "library" in op.attributes:
                    self.call_library(op)
            if generated := [op for op in ops if "library" not in op.attributes]:
                self.launch(generated)

    def call_library(self, op: ContractOp) -> None:
        *batch, rows, columns, depth = op.indexing.domain
        scalar, arguments = c_type(op.operands[0]), []
        for index, (value, access) in enumerate(zip(op.touched, op.indexing.accesses, strict=True)):
            pointer = total(f"({scalar} *)({self.address(value)})", str(access.offset or ""))
            strides = (
                access.strides[0] if batch else 0,
                access.strides[index - 3],
                access.strides[-1],
            )
            arguments.append(
                pointer if index == 2 else f"{{{pointer}, {', '.join(map(str, strides))}}}"
            )
        gemm = f"cublas{'S' if value_spec(op.operands[0]).dtype == F32 else 'D'}gemmStridedBatched"
        extents = (*(batch or [1]), rows, columns, depth, noted_int(op, "depth_run"))
        self.entry(comment(op))
        self.entry(
            f"TRY(multiply<{scalar}>({', '.join(['pool', gemm, *arguments, *map(str, extents)])}));"
        )
        self.uses_cublas = True

    def launch(self, ops: list[Operation]) -> None:
        out, name = self.launches, f"launch{noted_int(ops[0], 'phase')}"
        teams: defaultdict[int, list[Operation]] = defaultdict(list)
        for op in ops:
            teams[noted_int(op, "team")].append(op)
        pointers = self.pointers(ops)
        passed = {
            v: type
            for v, type in pointers.items()
            if not self.places[v].startswith(("arena", "table"))
        }
        parameters = [
            "char *workspace",
            "int32_t *failures",
            *(t + self.name(v) for v, t in passed.items()),
        ]
        # Unless told that two resident blocks are enough, ptxas spills registers to fit more.
        out(f"static __global__ void __launch_bounds__(FLUID_BLOCK_THREADS, 2) {name}(")
        for parameter in parameters[:-1]:
            out(f"    {parameter},")
        with out.block(f"    {parameters[-1]})"):
            self.declare(out, {v: type for v, type in pointers.items() if v not in passed})
            if self.checks_done:
                out(f"if (has_failed(failures, {self.checks_done})) return;")
            for first, members in teams.items():
                with out.block(f"if (blockIdx.x < {first + _blocks(members[0])})"):
                    self.run_team(first, members)
        out("")
        self.checks_done += sum(op in self.checks for op in ops)
        blocks = sum(_blocks(members[0]) for members in teams.values())
        arguments = ["workspace", self.failures, *map(self.address, passed)]
        self.entry(f"TRY(launch(pool, {blocks}, {name}, {', '.join(arguments)}));")

    def run_team(self, first: int, members: list[Operation]) -> None:
        out = self.launches
        for op in members:
            if op is not members[0]:
                out("__syncthreads();")
            if isinstance(op, KernelOp):
                unit = {"unsigned unit": f"blockIdx.x - {first}"} if noted_ints(op, "split") else {}
                out(
                    self.call(op, CudaContraction if isinstance(op, ContractOp) else CudaNest, unit)
                )
            else:
                flag = self.name(op.operands[0])
                out(f"if (threadIdx.x == 0) failures[{self.checks[op]}] = *{flag};")
        out("return;")

    def __str__(self) -> str:
        kernels = [
            op for op in self.ops if isinstance(op, KernelOp) and "library" not in op.attributes
        ]
        math = _MATH[noted_str(self.function, "fluid.cublas") or "f32"]
        parts = [
            f"// Generated by fluid. Build with: nvcc {' '.join(NVCC_FLAGS)}"
            + " -lcublas" * self.uses_cublas,
            header("cuda_convention"),
            f"#define FLUID_ARENA_BYTES INT64_C({noted_int(self.function, 'fluid.arena_bytes')})\n"
            f"#define FLUID_BLOCK_THREADS {BLOCK_THREADS}\n"
            f"#define FLUID_SHARED_BYTES {max(map(shared_bytes, kernels), default=16)}",
            header("cuda_prelude"),
            header("indices"),
            header("cuda_contraction") if any(isinstance(op, ContractOp) for op in kernels) else "",
            f"#define FLUID_CUBLAS_MATH {math}\n{header('cuda_blas')}"
            if self.uses_cublas
            else _NO_LIBRARY,
            helpers_for("\n".join(self.kernels), None),
            *self.tables("static __device__ const"),
            *(f"{note}\nKERNEL void {name}{text}" for text, (name, note) in self.kernels.items()),
            str(self.launches),
            f"{_ENTRY}\n{self.entry}\n    return 0;\n}}",
        ]
        return "\n\n".join(part.strip() for part in parts if part) + "\n"
