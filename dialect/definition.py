"""How an op is defined, and the values that definitions compute with.

A primitive has a type rule, a NumPy meaning and a gradient rule. A composite is a Python function
of other ops. That one function gives its type, meaning, default gradient and lowering, because it
runs on every kind of `Value`: types alone, arrays, tape nodes and IR.
"""

from __future__ import annotations

import functools
import inspect
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from fluid.dialect.conditions import assume, assuming
from fluid.dialect.errors import ArgumentError
from fluid.dialect.sizes import Dim, Shape, Size
from fluid.dialect.spec import Array, DType, Spec, spec_of

Settings: TypeAlias = Mapping[str, Any]
Operand: TypeAlias = "Value | float | Size"
Function = TypeVar("Function", bound=Callable[..., Any])

DEFINITIONS: dict[str, Definition] = {}


class Definition:
    """An op. The signature of its `rule` declares its operands and, as keywords, its settings."""

    def __init__(self, name: str, rule: Callable[..., Any], is_composite: bool) -> None:
        if name in DEFINITIONS and (other := DEFINITIONS[name].rule.__module__) != rule.__module__:
            raise ArgumentError(f"{other} and {rule.__module__} both define an op called {name}")
        self.name = name
        self.rule: Callable[..., Any] = rule
        self.is_composite = is_composite
        self.signature = inspect.signature(rule)
        self.settings = {
            p.name: p for p in self.signature.parameters.values() if p.kind is p.KEYWORD_ONLY
        }
        self.defaults = {n: p.default for n, p in self.settings.items() if p.default is not p.empty}
        self.numpy: Callable[..., Any] | None = None
        self.pullback: Callable[..., Value | None] | None = None
        self.index_map: Callable[..., Any] | None = None
        # For scalar functions and reductions: the arith or math op for each NumPy dtype kind.
        self.scalar: Mapping[str, str] = {}
        self.is_elementwise = False
        # For each result, the operand whose new value it is.
        self.updates: tuple[int, ...] = ()
        DEFINITIONS[name] = self

    def __repr__(self) -> str:
        return f"fluid.{self.name}"

    @property
    def is_own(self) -> bool:
        """Whether it comes with fluid, rather than from another package."""
        return self.rule.__module__.startswith("fluid.")

    def __call__(self, *operands: Operand, **settings: Any) -> Value:
        (result,) = self.results(*operands, **settings)
        return result

    def results(self, *operands: Operand, **settings: Any) -> tuple[Value, ...]:
        """Applies the op. A Python number takes the element type of the last tensor operand."""
        values = [x for x in operands if isinstance(x, Value)]
        model = values[-1]
        if len(values) < len(operands):
            values = [x if isinstance(x, Value) else model.full(x) for x in operands]
        return model.apply(self, values, settings)

    def meaning(self, function: Function) -> Function:
        """Decorates the op on NumPy arrays."""
        self.numpy = function
        return function

    def gradient(self, function: Function) -> Function:
        """Decorates `(index, grad, result, *operands)`: the gradient of operand `index`.

        With several results, `grad` and `result` are tuples, and an unused result's grad is None.
        A composite's rule may return NotImplemented to differentiate the decomposition instead.
        """
        self.pullback = function
        return function

    def view(self, function: Function) -> Function:
        """Decorates `(access, shape, result_shape)`: where the result lies in its operand."""
        self.index_map = function
        return function

    def run_rule(self, operands: Sequence[Any], settings: Settings) -> tuple[Any, ...]:
        results = self.rule(*operands, **settings)
        return (results,) if isinstance(results, (Spec, Value)) else tuple(results)

    def infer(self, operands: Sequence[Spec], settings: Settings) -> tuple[Spec, ...]:
        """Checks operands and settings, and gives the results' types."""
        specs, conditions = _infer(self, tuple(operands), tuple(settings.items()))
        for condition in conditions:
            assume(condition)
        return specs

    @np.errstate(all="ignore")
    def evaluate(self, arrays: Sequence[Array], settings: Settings) -> tuple[Array, ...]:
        """The op's meaning, for operands that `infer` accepts."""
        return _evaluate(self, arrays, settings)


def _evaluate(op: Definition, arrays: Sequence[Array], settings: Settings) -> tuple[Array, ...]:
    if op.numpy is None:
        results = op.run_rule([_Computed(array) for array in arrays], settings)
        return tuple([result.array for result in results])
    return (np.asarray(op.numpy(*arrays, **{**op.defaults, **settings})),)


@functools.lru_cache(maxsize=1 << 14)
def _infer(
    op: Definition, operands: tuple[Spec, ...], items: tuple[tuple[str, Any], ...]
) -> tuple[tuple[Spec, ...], tuple[Size, ...]]:
    settings = dict(items)
    try:
        op.signature.bind(*operands, **settings)
    except TypeError as error:
        expected = ", ".join(op.signature.parameters)
        raise ArgumentError(f"{op.name}: {error}; it takes ({expected})") from None
    try:
        with assuming() as conditions:
            if op.is_composite:
                specs = [r.spec for r in op.run_rule([_Typed(s) for s in operands], settings)]
            else:
                specs = [spec.checked() for spec in op.run_rule(operands, settings)]
    except ArgumentError as error:
        error.args = (f"{op.name}: {error}",)
        raise
    return tuple(specs), tuple(conditions)


def primitive(type_rule: Callable[..., Spec]) -> Definition:
    """Decorates a primitive's type rule."""
    return Definition(type_rule.__name__, type_rule, is_composite=False)


def composite(decomposition: Callable[..., Value | Sequence[Value]]) -> Definition:
    """Decorates a composite's decomposition."""
    return Definition(decomposition.__name__, decomposition, is_composite=True)


def elementwise(decomposition: Callable[..., Value]) -> Definition:
    """Decorates a composite in which each result element needs only the operands' at its place."""
    op = composite(decomposition)
    op.is_elementwise = True
    return op


def _operator(name: str, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        return DEFINITIONS[name](*((other, self) if reflected else (self, other)))

    return method


class Value:
    """A tensor inside a definition. Its operators broadcast but never promote."""

    __slots__ = ("spec",)
    spec: Spec

    @abstractmethod
    def apply(
        self, op: Definition, operands: Sequence[Any], settings: Settings
    ) -> tuple[Value, ...]:
        """Applies an op to values of this kind."""

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def rank(self) -> int:
        return len(self.spec.shape)

    def make(self, op: Definition, **settings: Any) -> Value:
        """Applies an op without operands, to get a value of the same kind as this one."""
        return self.apply(op, (), settings)[0]

    def full(self, value: float | Dim, shape: Shape = ()) -> Value:
        return self.make(DEFINITIONS["fill_constant"], value=value, shape=shape, dtype=self.dtype)

    def reshape(self, shape: Shape) -> Value:
        if shape == self.shape:
            return self
        literal = {"allow_zero": True} if 0 in shape else {}
        return DEFINITIONS["reshape"](self, shape=shape, **literal)

    def expand(self, shape: Shape) -> Value:
        return self if shape == self.shape else DEFINITIONS["expand"](self, shape=shape)

    def astype(self, dtype: DType) -> Value:
        return self if dtype == self.dtype else DEFINITIONS["cast"](self, out_dtype=dtype)

    def __neg__(self) -> Value:
        return DEFINITIONS["neg"](self)

    __add__, __radd__ = _operator("elementwise_add"), _operator("elementwise_add", True)
    __sub__, __rsub__ = _operator("elementwise_sub"), _operator("elementwise_sub", True)
    __mul__, __rmul__ = _operator("elementwise_mul"), _operator("elementwise_mul", True)
    __truediv__, __rtruediv__ = _operator("elementwise_div"), _operator("elementwise_div", True)
    __lt__, __le__ = _operator("less_than"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater_than"), _operator("greater_equal")
    __and__, __or__ = _operator("logical_and"), _operator("logical_or")


class _Typed(Value):
    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    def apply(
        self, op: Definition, operands: Sequence[Value], settings: Settings
    ) -> tuple[Value, ...]:
        return tuple(map(_Typed, op.infer([x.spec for x in operands], settings)))


class _Computed(Value):
    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.spec, self.array = spec_of(array), array

    def apply(
        self, op: Definition, operands: Sequence[_Computed], settings: Settings
    ) -> tuple[Value, ...]:
        return tuple(map(_Computed, _evaluate(op, [x.array for x in operands], settings)))
