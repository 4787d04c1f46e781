"""What every importer makes of a file."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from fluid.dialect.errors import ArgumentError, FluidError
from fluid.dialect.spec import DTYPE_NAMES, Array, DType

if TYPE_CHECKING:
    from fluid.dialect.definition import Value


# What Python raises when a file's numbers and lists are not what the code that reads them expects.
MISFITS = (ArithmeticError, LookupError, TypeError, ValueError, AttributeError, RecursionError)


@contextmanager
def blaming(node: object) -> Iterator[None]:
    """What goes wrong while a node is applied is reported under its name."""
    try:
        yield
    except FluidError as error:
        # The same error, since it may say which sizes to fix before trying again.
        error.args = (f"{node}: {error}",)
        raise
    except MISFITS as error:
        raise ArgumentError(
            f"{node}: its inputs and attributes do not fit together: {error}"
        ) from error


class Port(NamedTuple):
    """An input or output as the file declares it. A dimension is a number, a name or unknown."""

    shape: tuple[int | str | None, ...] | None
    # The file's own type, which may be narrower than those that fluid computes in.
    dtype: DType
    # An input whose value decides a shape. Each value of it is a program of its own.
    is_static: bool = False

    def open_axes(self, rank: int) -> list[int]:
        """Those whose length the file leaves to each call."""
        dims = (None,) * rank if self.shape is None else self.shape
        return [axis for axis, dim in enumerate(dims) if not isinstance(dim, int)]

    def __str__(self) -> str:
        dims = ["..."] if self.shape is None else ["?" if d is None else d for d in self.shape]
        return f"{DTYPE_NAMES.get(self.dtype, self.dtype)}[{', '.join(map(str, dims))}]"


class Weight(NamedTuple):
    array: Array
    # A parameter is learned, and a buffer is not.
    role: Literal["parameter", "frozen", "buffer"] = "parameter"


class Scope(Protocol):
    """Where a model runs: eagerly, or in a trace."""

    @property
    def training(self) -> bool: ...

    def weight(self, name: str) -> Value: ...

    def assign(self, name: str, value: Value) -> None:
        """Updates a buffer, such as a batch norm's statistics."""

    def constant(self, array: Array) -> Value:
        """A fixed tensor of any size, in the narrowest of fluid's types that holds it."""

    def random_state(self) -> Value:
        """The operand for one draw of `random_bits`."""


@dataclass(frozen=True, eq=False)
class Model:
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    weights: Mapping[str, Weight]
    # How often the file uses each kind of op.
    ops: Mapping[str, int]
    # Gives the outputs, in order. A static input arrives as an array.
    run: Callable[[Scope, Mapping[str, Value | Array]], list[Value]]

    def __deepcopy__(self, memo: object) -> Model:
        """Nothing changes a model, so copies of a module share it."""
        return self
