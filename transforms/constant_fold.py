"""constant-fold: ops on constants run at compile time, by their NumPy meaning."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from xdsl.dialects.func import FuncOp

from fluid.dialect.attributes import value_spec
from fluid.dialect.definition import Value
from fluid.dialect.errors import IndexRangeError
from fluid.dialect.operation import FluidOp, producer
from fluid.dialect.ops.collectives import all_reduce
from fluid.dialect.ops.constants import MAX_LITERAL_ELEMENTS, Dense, constant, fill_constant
from fluid.dialect.ops.views import require
from fluid.dialect.sizes import Size
from fluid.dialect.spec import Array, Spec
from fluid.transforms.function_pass import FunctionPass
from fluid.transforms.patterns import Pattern
from fluid.transforms.rules import Rule, apply_rules


def _literal(like: Value, array: Array, spec: Spec) -> Value:
    first = array.ravel()[:1]
    if array.size and array.tobytes() == first.tobytes() * array.size:
        return like.make(fill_constant, value=first.item(), shape=spec.shape, dtype=spec.dtype)
    return like.make(constant, value=Dense.of(array))


def fold(op: FluidOp, result: Value) -> list[Value] | None:
    kinds = set(map(producer, op.operands))
    if not kinds or not kinds <= {fill_constant, constant} or op.definition is all_reduce:
        return None
    sources = [x.owner for x in op.operands if isinstance(x.owner, FluidOp)]
    specs = [value_spec(value) for value in (*op.operands, *op.results)]
    numbers = [source.settings["value"] for source in sources]
    if any(isinstance(n, Size) for n in (*numbers, *(dim for s in specs for dim in s.shape))):
        return None
    definition, settings = op.definition, dict(op.given_settings)
    is_view = definition.index_map is not None and definition is not require
    if constant not in kinds and (definition.is_elementwise or is_view):
        # One element stands for all, however large the tensors are.
        with np.errstate(over="ignore"):
            arrays = [np.array(n, spec.dtype) for n, spec in zip(numbers, specs, strict=False)]
        settings.pop("axis", None)
        (array,) = arrays if is_view else definition.evaluate(arrays, settings)
        return [_literal(result, array, result.spec)]
    if max(spec.size for spec in specs) > MAX_LITERAL_ELEMENTS:
        return None
    arrays = [source.definition.evaluate((), source.given_settings)[0] for source in sources]
    try:
        folded = definition.evaluate(arrays, settings)
    except IndexRangeError:
        return None  # The call reports it.
    return [_literal(result, *pair) for pair in zip(folded, specs[len(sources) :], strict=True)]


@dataclass(frozen=True)
class ConstantFold(FunctionPass):
    """Evaluates ops whose operands are all constants."""

    name = "constant-fold"

    def run(self, function: FuncOp) -> None:
        apply_rules(function, [Rule(self.name, match=Pattern(), replace=fold)])
