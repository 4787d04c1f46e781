"""The things that the page shows and links to each other. Each has an id that the page makes up."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, TypeVar

from xdsl.ir import SSAValue

from fluid.dialect.attributes import value_spec
from fluid.dialect.sizes import substitute
from fluid.dialect.spec import Spec
from fluid.dialect.work import Work
from fluid.profiles import Figures

T = TypeVar("T")


def unique(items: Iterable[T]) -> list[T]:
    return list(dict.fromkeys(items))


def sized_spec(value: SSAValue, sizes: Mapping[str, int]) -> Spec:
    shape, dtype = value_spec(value)
    return Spec(tuple(substitute(dim, sizes) for dim in shape), dtype)


@dataclass(eq=False, kw_only=True)
class Node:
    kind: ClassVar[str] = "port"
    id: str
    title: str
    caption: str
    # The nodes whose results it reads.
    inputs: list[Node] = field(default_factory=list, repr=False)


@dataclass(eq=False, kw_only=True)
class Op(Node):
    """One op of the program as it was traced or read."""

    kind = "op"
    # Each operand's node, or else its name, and its spec.
    operands: list[tuple[Node | str, Spec]]
    settings: Mapping[str, str]
    # The persistables that it reads, directly or through ops that read nothing else,
    # with their numbers of elements.
    weights: dict[str, int]
    is_of_weights: bool
    place: str
    updates: list[str] = field(default_factory=list)
    kernels: list[Kernel] = field(default_factory=list)
    is_precomputed: bool = False
    # Each rule that declined it, and why.
    declines: list[tuple[str, str]] = field(default_factory=list)


@dataclass(eq=False, kw_only=True)
class Kernel(Node):
    kind = "kernel"
    number: int
    phase: int
    is_product: bool
    work: Work
    ops: list[Op]
    ir: str
    # The generated function that it calls. Like kernels share one.
    function: str
    buffers: list[Buffer] = field(default_factory=list)
    figures: Figures = field(default_factory=Figures)

    @property
    def weights(self) -> list[str]:
        """Largest first, since that one says best which layer this is."""
        sizes = {name: size for op in self.ops for name, size in op.weights.items()}
        return sorted(sizes, key=lambda name: -sizes[name])

    @property
    def places(self) -> list[str]:
        return unique(op.place for op in self.ops if op.place)


@dataclass(eq=False, kw_only=True)
class Buffer(Node):
    """A stretch of the arena, from the first kernel that touches it to the last."""

    kind = "buffer"
    offset: int
    size: int
    kernels: list[Kernel]
    # More than one if kernels write over their inputs, or each write a part.
    writers: list[Kernel]
