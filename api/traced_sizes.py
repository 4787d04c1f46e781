"""What `x.shape[i]` is while that size is named: a number that notes what is asked of it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Operation

from fluid.dialect.attributes import value_spec
from fluid.dialect.errors import TraceError
from fluid.dialect.operation import FluidOp, conditions_of
from fluid.dialect.ops.activations import softmax
from fluid.dialect.ops.linear import contract, fc, matmul, mul
from fluid.dialect.sizes import Dim, NeedsFixedSize, Size, product, substitute, surely
from fluid.recorder import RECORDER


class Guards:
    """The sizes that one trace was made for, and the others for which it holds too.

    If it `keeps_bits`, those are only sizes for which a fixed shape's sums take the same order.
    """

    def __init__(self, values: Mapping[str, int], keeps_bits: bool = False) -> None:
        self.values, self.keeps_bits = values, keeps_bits
        self.not_negative: set[Size] = set()
        self.not_zero: set[Size] = set()
        # Code needed these as plain numbers, so the trace must be made again with them fixed.
        self.pinned: set[str] = set()

    @property
    def conditions(self) -> list[Dim]:
        """None of these may be negative."""
        return sorted([*self.not_negative, *(dim * dim - 1 for dim in self.not_zero)], key=str)

    def hold(self, values: Mapping[str, int]) -> bool:
        return all(substitute(dim, values) >= 0 for dim in self.conditions)

    def pin(self, dim: Dim) -> int:
        self.pinned |= dim.names if isinstance(dim, Size) else set()
        return int(substitute(dim, self.values))

    def is_not_negative(self, dim: Dim) -> bool:
        answer = substitute(dim, self.values) >= 0
        if isinstance(claim := dim if answer else -dim - 1, Size) and not surely(claim):
            self.not_negative.add(claim)
        return answer

    def is_zero(self, dim: Dim) -> bool:
        if substitute(dim, self.values) == 0:
            return self.pin(dim) == 0
        if isinstance(dim, Size) and not surely(dim - 1):
            self.not_zero.add(dim)
        return False

    def cheapest(self, costs: Sequence[Dim]) -> int:
        values = [int(substitute(cost, self.values)) for cost in costs]
        best = values.index(min(values))
        for index, cost in enumerate(costs):
            self.is_not_negative(cost - costs[best] - (index < best))
        return best

    def confirm(self, ops: Iterable[Operation]) -> None:
        """Raises unless the ops that were traced hold for the sizes that they were traced for."""
        for condition in conditions_of(ops) if self.values else ():
            if substitute(condition, self.values) < 0:
                self.pin(condition)
        for op in ops if self.values and self.keeps_bits else ():
            columns = _columns(op)
            # A product with one column has a kernel of its own.
            matters = isinstance(columns, Size) and not _only_gives_scores(op)
            if matters and not self.is_not_negative(columns - 2):
                self.pin(columns)
        if self.pinned:
            raise NeedsFixedSize(f"needs fixed sizes for {', '.join(sorted(self.pinned))}")

    def number(self, dim: Dim) -> Any:
        return TracedSize(dim, self) if isinstance(dim, Size) else dim


def _only_gives_scores(op: Operation) -> bool:
    """As in attention. The softmax of a lone score is 1, whatever its bits."""
    user = op.results[0].get_user_of_unique_use()
    if not isinstance(user, FluidOp):
        return False
    shape, found = (value_spec(each.results[0]).shape for each in (op, user))
    if user.definition is softmax:
        return user.settings["axis"] in (-1, len(shape) - 1)
    return user.definition.is_elementwise and found == shape and _only_gives_scores(user)


def _columns(op: Operation) -> Dim:
    """Of a product; 0 for any other op."""
    if not isinstance(op, FluidOp) or op.definition not in (matmul, mul, fc, contract):
        return 0
    x, y = (value_spec(operand).shape for operand in op.operands[:2])
    if op.definition is contract:
        return product(theirs for own, theirs in zip(x, y, strict=True) if own == 1)
    if op.settings.get("transpose_Y"):
        return product(y[-2:-1])
    return product(
        y[1:][-1:] if op.definition is matmul else y[op.settings.get("y_num_col_dims", 1) :]
    )


def is_traced_size(value: object) -> bool:
    return type(value) is TracedSize


def traced(dim: Dim) -> int:
    """A dimension of the current trace, as Python code sees it."""
    if isinstance(dim, int):
        return dim
    if (trace := RECORDER.get()) is None:
        raise TraceError(f"the size {dim} belongs to a trace that has ended")
    number: int = trace.guards.number(dim)
    return number


def as_dim(number: Any) -> Dim:
    """A whole number as the dialect takes it."""
    if type(number) is TracedSize and number.is_current:
        return number.dim
    return number if type(number) is Size else operator.index(number)


def pin(values: Iterable[object]) -> None:
    """For those of them that are sizes, and that will outlast the trace."""
    for value in values:
        if type(value) is TracedSize:
            value.guards.pin(value.dim)


def _on_value(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: function(self.guards.pin(self.dim), *others)


def _binary(function: Callable[..., Any], on_dims: Callable[..., Any] | None = None) -> Any:
    """The method and its reflection. With a tensor, that has its say; else the size is pinned."""

    def apply(self: TracedSize, other: Any, order: int) -> Any:
        if on_dims and self.is_current and isinstance(other, int | np.integer | Size):
            return on_dims(self.guards, *(self.dim, as_dim(other))[::order])
        if hasattr(type(other), "node") or other is None:
            return NotImplemented
        return function(*(int(self), other)[::order])

    return lambda self, other: apply(self, other, 1), lambda self, other: apply(self, other, -1)


def _arithmetic(function: Callable[[Dim, Dim], Dim]) -> Any:
    return _binary(function, lambda guards, a, b: guards.number(function(a, b)))


def _division(function: Callable[[Dim, Dim], Dim]) -> Any:
    def on_dims(guards: Guards, a: Dim, b: Dim) -> Any:
        return guards.number(function(a, b if guards.is_not_negative(b - 1) else guards.pin(b)))

    return _binary(function, on_dims)


class TracedSize:
    """Sums, products and comparisons keep it named. Any other use pins it to its value."""

    __slots__ = ("dim", "guards")

    def __init__(self, dim: Size, guards: Guards) -> None:
        self.dim, self.guards = dim, guards

    @property
    def is_current(self) -> bool:
        """Once its trace has ended, it is just the value that it had."""
        return getattr(RECORDER.get(), "guards", None) is self.guards

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        # So `isinstance(size, int)` takes the branch that it takes for a fixed size.
        return int

    def __getattr__(self, name: str) -> Any:
        getattr(0, name)
        return getattr(int(self), name)

    def __bool__(self) -> bool:
        return not self.guards.is_zero(self.dim)

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(int(self), dtype)

    def __reduce__(self) -> Any:
        return int, (int(self),)

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __floordiv__, __rfloordiv__ = _division(operator.floordiv)
    __mod__, __rmod__ = _division(operator.mod)
    __ge__, __le__ = _binary(operator.ge, lambda guards, a, b: guards.is_not_negative(a - b))
    __gt__, __lt__ = _binary(operator.gt, lambda guards, a, b: guards.is_not_negative(a - b - 1))
    __eq__, _ = _binary(operator.eq, lambda guards, a, b: guards.is_zero(a - b))
    __ne__, _ = _binary(operator.ne, lambda guards, a, b: not guards.is_zero(a - b))

    __truediv__, __rtruediv__ = _binary(operator.truediv)
    __pow__, __rpow__ = _binary(operator.pow)
    __divmod__, __rdivmod__ = _binary(divmod)
    __and__, __rand__ = _binary(operator.and_)
    __or__, __ror__ = _binary(operator.or_)
    __xor__, __rxor__ = _binary(operator.xor)
    __lshift__, __rlshift__ = _binary(operator.lshift)
    __rshift__, __rrshift__ = _binary(operator.rshift)
    __index__ = __int__ = __pos__ = __trunc__ = _on_value(int)
    __float__, __round__, __invert__ = _on_value(float), _on_value(round), _on_value(operator.inv)
    __hash__, __repr__, __format__ = _on_value(hash), _on_value(repr), _on_value(format)
