"""The CPU families that fluid generates code for."""

import importlib
import os
from typing import NamedTuple

from fluid.dialect.errors import ArgumentError

CACHE_LINE = 64


class Cpu(NamedTuple):
    name: str
    vector_bytes: int
    # The largest register tile, which leaves room for one row of the right operand.
    tile_rows: int
    tile_vectors: int
    # NumPy's names for the features that the flags allow the C compiler to use.
    features: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()

    @property
    def family(self) -> str:
        return self.name.removesuffix("-bf16")

    @property
    def uses_bf16(self) -> bool:
        return self.name != self.family

    @property
    def runs_here(self) -> bool:
        """By NumPy's probe: under `-march=native`, gcc misnames CPUs newer than itself."""
        present = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
        return all(map(present.get, self.features))

    def lanes(self, itemsize: int) -> int:
        return self.vector_bytes // itemsize

    @property
    def compiler_flags(self) -> tuple[str, ...]:
        # Generated code asks for each fused multiply-add, so no rounding is the compiler's choice.
        return ("-O2", "-ffp-contract=off", "-fno-math-errno", "-Wno-psabi", *self.flags)


_AVX2_FLAGS = ("-mavx2", "-mfma")
_AVX512_FLAGS = (*_AVX2_FLAGS, "-mavx512f", "-mavx512vl", "-mavx512dq", "-mavx512bw")

# Best first.
CPUS = (
    Cpu("avx512", 64, 6, 4, ("AVX512F", "AVX512VL", "AVX512DQ", "AVX512BW"), _AVX512_FLAGS),
    Cpu("avx2", 32, 6, 2, ("AVX2", "FMA3"), _AVX2_FLAGS),
    Cpu("neon", 16, 6, 4, ("ASIMD",)),
    Cpu("plain", 16, 4, 2),
)


# Only for whoever asks for that precision.
BF16 = CPUS[0]._replace(name="avx512-bf16", features=(*CPUS[0].features, "AVX512BF16"))


def cpu_named(name: str) -> Cpu:
    for cpu in (*CPUS, BF16):
        if cpu.name == name:
            return cpu
    raise ArgumentError(f"unknown CPU {name!r}; expected one of {', '.join(c.name for c in CPUS)}")


def host_cpu(wants_bf16: bool = False) -> Cpu:
    """The best family that this machine runs, or the one that `FLUID_CPU` names."""
    usable = [cpu for cpu in (*CPUS, BF16) if cpu.runs_here]
    chosen = cpu_named(os.environ.get("FLUID_CPU", "").lower() or usable[0].name)
    if chosen not in usable:
        raise ArgumentError(f"FLUID_CPU asks for {chosen.name}, which this machine cannot run")
    return BF16 if wants_bf16 and chosen is CPUS[0] and BF16 in usable else chosen
