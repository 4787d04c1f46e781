"""Values that are worked out while a model is traced, so that they can decide shapes.

A file computes shapes with ordinary ops. Applied to known operands, an op here gives a known
result, whose elements may be named sizes. Only what depends on data is recorded.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fluid.dialect.definition import Definition, Settings, Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops import constants, gathering, reductions, scalar, views
from fluid.dialect.sizes import Dim, Shape, Size, fixed, product, quotient
from fluid.dialect.spec import I64, Array, DType, Spec, spec_of
from fluid.importers.model import Scope


def _truncated(a: Dim, b: Dim) -> Dim:
    if a < 0 or b <= 0:
        raise ArgumentError("rounding toward zero is flooring only without signs")
    return a // b


def _exactly(a: Dim, b: Dim) -> Dim:
    if (found := quotient(a, b)) is None:
        raise ArgumentError(f"{b} does not divide {a}")
    return found


# What scalar ops make of whole numbers, some of which are named. One that raises is recorded.
_ON_SIZES: dict[Definition, Callable[..., Any]] = {
    scalar.elementwise_add: operator.add,
    scalar.elementwise_sub: operator.sub,
    scalar.elementwise_mul: operator.mul,
    scalar.elementwise_div: _truncated,
    scalar.elementwise_fmod: lambda a, b: a - _truncated(a, b) * b,
    scalar.elementwise_max: max,
    scalar.elementwise_min: min,
    scalar.equal: lambda a, b: a >= b >= a,
    scalar.not_equal: lambda a, b: not a >= b >= a,
    scalar.less_than: operator.lt,
    scalar.less_equal: operator.le,
    scalar.greater_than: operator.gt,
    scalar.greater_equal: operator.ge,
    scalar.where: lambda condition, a, b: a if condition else b,
    scalar.abs_: lambda a: max(a, -a),
    **dict.fromkeys((scalar.floor, scalar.ceil, scalar.round_), lambda a: a),
}
# NumPy's meaning of these works on any objects.
_MOVES = (views.concat, views.reshape, views.transpose, views.expand, views.slice)


def _whole(number: Any) -> Dim:
    if isinstance(number, float) and not number.is_integer():
        raise ArgumentError(f"{number} is not a whole number")
    return number if isinstance(number, Size) else int(number)


def _sizes_among(items: Sequence[Any]) -> list[Size]:
    return [item for item in items if isinstance(item, Size)]


def _has_sizes(settings: Settings) -> bool:
    return any(_sizes_among(v if isinstance(v, tuple) else [v]) for v in settings.values())


def _with_sizes(op: Definition, arrays: list[Array], settings: Settings, result: Spec) -> Any:
    """The op's result where some elements are named sizes, or None if it has no such form."""
    if op is constants.fill_constant:
        return np.full(result.fixed_shape, settings["value"], object)
    if _has_sizes(settings):
        return None
    if op in _MOVES or (op is gathering.take_along_axis and arrays[1].dtype != object):
        return op.evaluate(arrays, settings)[0]
    if op is scalar.cast and result.dtype.kind != "b":
        return arrays[0]
    if op is reductions.reduce_prod and result.size == 1:
        return np.full(result.fixed_shape, product(map(_whole, arrays[0].ravel().tolist())), object)
    if op not in _ON_SIZES or settings.get("axis", -1) != -1:
        return None
    is_fraction = op is scalar.elementwise_div and result.dtype.kind == "f"
    rule = _exactly if is_fraction else _ON_SIZES[op]
    each = np.frompyfunc(lambda *items: rule(*map(_whole, items)), len(arrays), 1)
    try:
        return each(*arrays)
    except ArgumentError:
        return None


class Folding(Value):
    """A value of a scope, or else known elements that become one when an op needs that."""

    __slots__ = ("_recorded", "elements", "obstacle", "scope")

    def __init__(
        self, scope: Scope, spec: Spec, elements: Array | None, recorded: Value | None = None
    ) -> None:
        self.scope, self.spec, self.elements, self._recorded = scope, spec, elements, recorded
        # A named size, but for which the elements might have been known.
        self.obstacle: Size | None = None

    @staticmethod
    def unknown(scope: Scope, value: Value) -> Folding:
        return Folding(scope, value.spec, None, value)

    @staticmethod
    def known(scope: Scope, elements: Any, dtype: DType) -> Folding:
        """`elements` is an array, a number, a size or a list of those."""
        array = np.asarray(elements)
        if array.dtype != object or not _sizes_among(array.ravel().tolist()):
            array = array.astype(dtype, copy=False)
        return Folding(scope, spec_of(array)._replace(dtype=dtype).checked(), array)

    @staticmethod
    def shape_of(scope: Scope, shape: Shape) -> Folding:
        return Folding.known(scope, np.array(shape, object), I64)

    @property
    def has_sizes(self) -> bool:
        return self.elements is not None and self.elements.dtype == object

    def dims(self) -> tuple[Any, ...]:
        """The elements in order, as numbers or named sizes."""
        if self.elements is None:
            fixed(self.obstacle or 0)
            raise ArgumentError(f"a shape depends on the data in {self.spec}")
        return tuple(self.elements.ravel().tolist())

    def array(self) -> Array:
        """The elements, which must be numbers."""
        numbers = [fixed(item) if isinstance(item, Size) else item for item in self.dims()]
        return np.array(numbers, self.dtype).reshape(self.spec.fixed_shape)

    @property
    def recorded(self) -> Value:
        """As a value of the scope."""
        if self._recorded is None:
            self._recorded = self._record()
        return self._recorded

    def _record(self) -> Value:
        assert self.elements is not None
        flat = self.elements.ravel()
        if not self.has_sizes and (flat.size != 1 or not self.rank):
            return self.scope.constant(self.elements)
        like = self.scope.constant(np.zeros((), self.dtype))
        if flat.size == 1:
            return like.full(flat.item(), self.shape)
        return views.concat(*(like.full(n, (1,)) for n in flat.tolist())).reshape(self.shape)

    def apply(
        self, op: Definition, operands: Sequence[Folding], settings: Settings
    ) -> tuple[Value, ...]:
        specs = op.infer([x.spec for x in operands], settings)
        if folded := self._fold(op, operands, settings, specs):
            return folded
        values = [x.recorded for x in operands]
        like = values[-1] if values else self.scope.constant(np.zeros((), I64))
        results = tuple(Folding.unknown(self.scope, y) for y in like.apply(op, values, settings))
        suspects: list[object] = [dim for spec in specs for dim in spec.shape]
        for x in operands:
            suspects += [x.obstacle, *x.shape, *(x.dims() if x.has_sizes else ())]
        for result in results:
            result.obstacle = next(iter(_sizes_among(suspects)), None)
        return results

    def _fold(
        self, op: Definition, operands: Sequence[Folding], settings: Settings, specs: Sequence[Spec]
    ) -> tuple[Value, ...]:
        """The results if they can be known, and would not swell the program."""
        arrays = [x.elements for x in operands if x.elements is not None]
        if len(arrays) < len(operands) or _sizes_among([n for s in specs for n in s.shape]):
            return ()
        limit = max([constants.MAX_LITERAL_ELEMENTS, *(array.size for array in arrays)])
        if max(spec.size for spec in specs) > limit:
            return ()
        if not any(x.has_sizes for x in operands) and not _has_sizes(settings):
            results: Sequence[Any] = op.evaluate(arrays, settings)
        elif op.is_composite:
            return op.run_rule(operands, settings)
        else:
            results = [_with_sizes(op, arrays, settings, specs[0])]
        if results[0] is None:
            return ()
        pairs = zip(results, specs, strict=True)
        return tuple(Folding.known(self.scope, array, spec.dtype) for array, spec in pairs)
