"""The base of fluid's passes, and the machine that they plan for."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import FunctionType, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass

from fluid.dialect.attributes import (
    annotate,
    noted_int,
    noted_ints,
    noted_str,
    read_once,
    type_spec,
)
from fluid.dialect.collector import collector_paused
from fluid.dialect.cpus import Cpu, cpu_named, host_cpu
from fluid.dialect.errors import ArgumentError
from fluid.dialect.estimates import RESERVED, tuning_for
from fluid.dialect.operation import conditions_of
from fluid.dialect.signature import Signature, functions
from fluid.dialect.sizes import Size
from fluid.dialect.syntax import blaming


@dataclass(frozen=True)
class FunctionPass(ModulePass):
    """Runs on each function. One whose memory is planned is final, and is left alone."""

    @abstractmethod
    def run(self, function: FuncOp) -> None: ...

    @collector_paused()
    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            if not is_planned(function):
                with blaming(function), tuning_for(_typical_sizes(function)):
                    _note_conditions(function)
                    self.run(function)


def _typical_sizes(function: FuncOp) -> dict[str, int]:
    values = noted_ints(function, "fluid.typical")
    return dict(zip(Signature(function).sizes, values, strict=False)) if values else {}


@read_once
def _has_named_sizes(type: FunctionType) -> bool:
    return any(isinstance(n, Size) for each in type.inputs for n in type_spec(each).shape)


def _note_conditions(function: FuncOp) -> None:
    """Before any pass removes or lowers the ops that have them."""
    if not _has_named_sizes(function.function_type) or "fluid.conditions" in function.attributes:
        return
    if reserved := [name for name in Signature(function).sizes if name.startswith(RESERVED)]:
        raise ArgumentError(f"the size {reserved[0]} has a name that is kept for the compiler")
    if conditions := conditions_of(function.body.block.ops):
        annotate(function, **{"fluid.conditions": conditions})


def is_planned(function: FuncOp) -> bool:
    return "fluid.arena_bytes" in function.attributes


class Machine(NamedTuple):
    """`cpu` is None for a GPU. There, `cublas` is the library's precision, if it may be used."""

    cpu: Cpu | None
    threads: int = 1
    cublas: str = ""

    @staticmethod
    def of(function: FuncOp) -> Machine:
        """What the function is marked with; by default, one thread of this machine's CPU."""
        name = noted_str(function, "fluid.target")
        if name == "cuda":
            return Machine(None, cublas=noted_str(function, "fluid.cublas"))
        threads = max(noted_int(function, "fluid.threads"), 1)
        return Machine(cpu_named(name) if name else host_cpu(), threads)

    def mark(self, function: FuncOp) -> None:
        annotate(function, **{"fluid.target": self.cpu.name if self.cpu else "cuda"})
        if self.cpu:
            annotate(function, **{"fluid.threads": self.threads})
        elif self.cublas:
            annotate(function, **{"fluid.cublas": self.cublas})
