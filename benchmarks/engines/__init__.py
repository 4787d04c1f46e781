"""The engines. Each has a module here with some of `train`, `infer`, `increment`, `operate`.

Those functions take a workload and a `Setup` and return a `Step`. Only a worker imports the
modules, so that no process holds two engines.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from benchmarks.workloads import Array


@dataclass(frozen=True)
class Engine:
    package: str  # the import name, of the library and of its module here
    variants: dict[str, tuple[str, ...]]  # by kind of workload, the ways worth trying
    cache_variable: str | None = None  # names the folder that keeps compiled code
    gpu_variants: tuple[str, ...] = ()  # the ways to train on a GPU


# The variant in which an inference peer keeps what it makes of a file, and where it does so.
CACHED, PEER_CACHE = "cached", "BENCHMARK_PEER_CACHE"
# The variant in which fluid's step has met other shapes.
NAMED_SIZES = "named"
# The variant in which it is not compiled.
EAGER = "eager"

PLAIN = dict.fromkeys(("mlp", "cnn", "gpt", "increment", "operation"), ("",))
FILES = dict.fromkeys(("increment", "onnx", "paddle"), ("",))
ENGINES = {
    "fluid": Engine("fluid", PLAIN | FILES, "FLUID_CACHE_DIR", ("",)),
    "jax": Engine(
        "jax",
        PLAIN | {"mlp": ("leaves", "flat"), "cnn": ("leaves",), "gpt": ("leaves",)},
        "JAX_COMPILATION_CACHE_DIR",
        ("leaves", "flat"),
    ),
    "torch": Engine("torch", PLAIN | {"cnn": ("", "channels-last")}, gpu_variants=("graph",)),
    "torch-compile": Engine(
        "torch",
        PLAIN | {"mlp": ("cpp-wrapper",), "cnn": ("channels-last",), "operation": ()},
        "TORCHINDUCTOR_CACHE_DIR",
        ("reduce-overhead", "graph"),
    ),
    "onnxruntime": Engine("onnxruntime", FILES | {"paddle": ()}, PEER_CACHE),
    "openvino": Engine("openvino", FILES, PEER_CACHE),
}
PEERS = tuple(name for name in ENGINES if name != "fluid")


@dataclass(frozen=True)
class Setup:
    """One way to run an engine. Each gets a process of its own."""

    engine: str
    threads: int
    variant: str = ""
    without: tuple[str, ...] = ()  # fluid's optional passes to turn off
    on_gpu: bool = False
    # The code for a GPU runs without one: fluid's in the emulator, a peer's on its CPU device.
    is_rehearsal: bool = False
    # Processes that train one model together, each on a batch of its own.
    ranks: int = 1

    @property
    def peer_device(self) -> str:
        return "cuda" if self.on_gpu and not self.is_rehearsal else "cpu"

    def __str__(self) -> str:
        without = [f"no {name}" for name in self.without]
        threads = "" if self.on_gpu else f"{self.threads}t"
        ranks = f"{self.ranks} ranks of" if self.ranks > 1 else ""
        return " ".join(filter(None, [self.engine, self.variant, *without, ranks, threads]))


@dataclass(frozen=True)
class Step:
    """A workload ready to run: `call(*inputs)` is what is timed."""

    call: Callable[..., Any]
    inputs: tuple[Any, ...]
    weights: Callable[[], Iterable[Array]] = tuple
    stats: Callable[[], dict[str, int]] = dict
    # The arrays in what a call returns.
    outputs: Callable[[Any], Iterable[Any]] = lambda result: [result]
