"""Values that are worked out while a model is traced, so that they can decide shapes.

A file computes shapes with ordinary ops. Applied to known operands, an op here gives a known
result, whose elements may be named sizes. Only what depends on data is recorded.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import filterfalse
from typing import Any

import numpy as np

from fluid.dialect.definition import Definition, Settings, Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops import constants, gathering, reductions, views
from fluid.dialect.sizes import Shape, Size, fixed, product, surely
from fluid.dialect.spec import Array, DType, Spec, spec_of
from fluid.importers.model import Scope
from fluid.importers.operations.size_arithmetic import Ratio, SizeArithmetic

# NumPy's meaning of these works on any objects.
_MOVES = (views.concat, views.reshape, views.transpose, views.expand, views.slice)


def _sizes_among(items: Sequence[Any]) -> list[Size]:
    named = (item.numerator if isinstance(item, Ratio) else item for item in items)
    return [item for item in named if isinstance(item, Size)]


def _has_sizes(settings: Settings) -> bool:
    return any(_sizes_among(v if isinstance(v, tuple) else [v]) for v in settings.values())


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
        for size in _sizes_among(self.dims()):
            fixed(size)
        return np.asarray(self.elements, self.dtype)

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
        like = self._like()

        def filled(number: Any, shape: Shape) -> Value:
            if isinstance(number, Ratio):
                return like.full(number.numerator, shape) / number.denominator
            return like.full(number, shape)

        if flat.size == 1:
            return filled(flat.item(), self.shape)
        return views.concat(*(filled(n, (1,)) for n in flat.tolist())).reshape(self.shape)

    def _like(self) -> Value:
        """A value of the scope, through which to apply an op that has no operands."""
        return self.scope.constant(np.zeros((), self.dtype))

    def apply(
        self, op: Definition, operands: Sequence[Folding], settings: Settings
    ) -> tuple[Value, ...]:
        specs = op.infer([x.spec for x in operands], settings)
        if folded := self._fold(op, operands, settings, specs):
            return folded
        values = [x.recorded for x in operands]
        like = values[-1] if values else self._like()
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
        elif (found := self._with_sizes(op, arrays, settings, specs[0])) is not None:
            results = [found]
        else:
            return op.run_rule(operands, settings) if op.is_composite else ()
        pairs = zip(results, specs, strict=True)
        return tuple(Folding.known(self.scope, array, spec.dtype) for array, spec in pairs)

    def _with_sizes(
        self, op: Definition, arrays: list[Array], settings: Settings, result: Spec
    ) -> Any:
        """The result where some elements are named sizes, or None if it has no such form."""
        if op is constants.fill_constant:
            return np.full(result.fixed_shape, settings["value"], object)
        if _has_sizes(settings):
            return None
        if op in _MOVES or (op is gathering.take_along_axis and arrays[1].dtype != object):
            return op.evaluate(arrays, settings)[0]
        if op is reductions.reduce_prod and result.size == 1 and result.dtype.kind == "i":
            return np.full(result.fixed_shape, product(arrays[0].ravel().tolist()), object)
        if not op.is_elementwise or settings.get("axis", -1) != -1:
            return None
        arithmetic = SizeArithmetic()
        each = np.frompyfunc(partial(arithmetic.apply, op, result.dtype), len(arrays), 1)
        try:
            elements = each(*arrays)
        except (ValueError, OverflowError):
            return None
        for condition in filterfalse(surely, arithmetic.conditions):
            # Nothing reads this, but a program holds only for sizes at which its shapes are valid.
            self._like().make(constants.empty, shape=(condition,))
        return elements


def folding(value: Value) -> Folding:
    """Ops on these give only these, which their signatures cannot say."""
    assert isinstance(value, Folding)
    return value
