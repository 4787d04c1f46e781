"""The generated code, kernel by kernel."""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from fluid.codegen.c_body import Body
from fluid.codegen.c_program import CSource
from fluid.codegen.cuda_program import CudaSource
from fluid.codegen.program import Program
from fluid.dialect.kernel import ContractOp, KernelOp


class Sources(Program):
    """An emitter that remembers which function each kernel calls."""

    def __init__(self, function: FuncOp) -> None:
        self.functions: dict[Operation, str] = {}
        self._library_calls: dict[str, str] = {}
        super().__init__(function)

    def call(self, op: KernelOp, emitter: type[Body], extra: Mapping[str, str]) -> str:
        statement = super().call(op, emitter, extra)
        self.functions[op] = statement.partition("(")[0]
        return statement

    def texts(self) -> dict[str, str]:
        """By the function's name."""
        own = {name: f"KERNEL void {name}{text}" for text, (name, _) in self.kernels.items()}
        return own | self._library_calls


class CSources(Sources, CSource):
    pass


class CudaSources(Sources, CudaSource):
    def call_library(self, op: ContractOp) -> None:
        super().call_library(op)
        self.functions[op] = name = f"cublas{len(self._library_calls)}"
        self._library_calls[name] = self.entry.lines[-1].strip()
