"""Another framework's model as a module."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import numpy as np

from fluid import ports
from fluid.arrays import as_array
from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError, about
from fluid.dialect.ops.constants import MAX_LITERAL_ELEMENTS
from fluid.dialect.spec import Array, DType, spec_of
from fluid.importers.model import Model, Port, Weight
from fluid.nn.module import Module
from fluid.parameter import Buffer, Parameter
from fluid.randomness import STATE
from fluid.reading import given_persistables
from fluid.recorder import RECORDER
from fluid.runtime.constants import Constant, set_aside
from fluid.runtime.storage import LOCK
from fluid.tensors import Tensor, TensorLike, tensor


def variable(array: Array, name: str, role: str) -> Parameter:
    if role == "buffer":
        return Buffer(array, name)
    return Parameter(array, name, requires_grad=role == "parameter")


def _widened(array: Array) -> Array:
    return as_array(array.astype(wide := ports.widened(array.dtype), copy=False), wide)


def _constants(arrays: Mapping[str, Array]) -> dict[str, Parameter]:
    pairs = zip(arrays, set_aside(list(map(_widened, arrays.values()))), strict=True)
    return {name: Parameter(storage, name, requires_grad=False) for name, storage in pairs}


def _weight(name: str, weight: Weight, replacement: Any) -> Parameter:
    """The file's weight, unless there is an array to copy or a Parameter to share instead."""
    array = _widened(weight.array)
    if replacement is None:
        return variable(array, name, weight.role)
    if not isinstance(replacement, Parameter):
        with about(f"persistable {name!r}"):
            replacement = variable(as_array(replacement, array.dtype), name, weight.role)
    if replacement.spec != spec_of(array):
        raise ArgumentError(
            f"persistable {name!r}: expected {spec_of(array)}, but found {replacement.spec}"
        )
    shared: Parameter = replacement
    return shared


@dataclass(frozen=True)
class _Scope:
    training: bool
    variables: Mapping[str, Parameter]
    is_frozen: bool

    def weight(self, name: str) -> Value:
        return self.variables[name].node

    def assign(self, name: str, value: Value) -> None:
        self.variables[name].assign(Tensor(value))

    def constant(self, array: Array) -> Value:
        if self.is_frozen and array.size > MAX_LITERAL_ELEMENTS:
            held = _widened(array)
            return Parameter(Constant(spec_of(held), held.ravel()), "constant").node
        # Not the array itself, which a trace would read afresh on each call.
        data: Any = as_array(array, ports.widened(array.dtype)).data
        return tensor(data).node

    def random_state(self) -> Value:
        with LOCK:
            state = tensor(STATE)
            STATE.assign(state + tensor([0, 1]))
        return state.node


def converted(name: str, data: TensorLike, dtype: DType) -> Tensor:
    """As `ports.converted_array`, but a tensor keeps its history, and a trace rereads arrays."""
    wide = ports.widened(dtype)
    with about(f"argument {name}"):
        if isinstance(data, Tensor | np.ndarray) and data.dtype.kind in "biuf":
            # A trace has no values to check, and no types narrower than fluid's own.
            is_traced = isinstance(data, Tensor) and RECORDER.get()
            if wide.kind == "f" or np.can_cast(data.dtype, wide if is_traced else dtype):
                return tensor(data, wide)
            if is_traced:
                raise ArgumentError(f"expected {dtype} data, but found {data.dtype}; use astype")
    return tensor(ports.converted_array(name, data, dtype))


def _input(name: str, port: Port, data: TensorLike) -> Value | Array:
    if not port.is_static:
        return converted(name, data, port.dtype).node
    if isinstance(data, Tensor) and RECORDER.get():
        raise ArgumentError(
            f"argument {name} decides a shape, so it cannot be a traced tensor; pass a list"
        )
    return ports.converted_array(name, data, port.dtype)


class Imported(Module):
    """Call it with its inputs, by position or name. It gives a tensor, or a tuple of several.

    It starts in eval mode. If it `is_frozen`, the weights that are not replaced are constants.
    """

    def __init__(
        self, model: Model, replacements: Mapping[str, Any] | None = None, is_frozen: bool = False
    ) -> None:
        replacements = given_persistables(replacements)
        if unknown := set(replacements) - model.weights.keys():
            raise ArgumentError(f"the model has no persistable {min(unknown)!r}")
        replaced = {
            name: _weight(name, model.weights[name], value) for name, value in replacements.items()
        }
        own = {name: weight for name, weight in model.weights.items() if name not in replaced}
        if is_frozen:
            made = _constants({name: weight.array for name, weight in own.items()})
        else:
            made = {name: _weight(name, weight, None) for name, weight in own.items()}
        made |= replaced
        # A compiled function would check the items of a dict on every call.
        self._variables = tuple((name, made[name]) for name in model.weights)
        self._is_frozen = is_frozen
        self._model = replace(model, weights={})
        self.training = False

    @property
    def inputs(self) -> Mapping[str, Port]:
        return self._model.inputs

    @property
    def outputs(self) -> Mapping[str, Port]:
        return self._model.outputs

    @property
    def persistables(self) -> Mapping[str, Parameter]:
        """Its parameters and buffers, under the file's names."""
        return MappingProxyType(dict(self._variables))

    def _own(self) -> Iterator[tuple[str, Module | Parameter]]:
        yield from self._variables
        yield from (item for item in super()._own() if not item[0].startswith("_variables."))

    def __call__(self, /, *args: TensorLike, **kwargs: TensorLike) -> Any:
        # An input may be named `self`.
        return super().__call__(*ports.named(self.inputs, args, kwargs))

    def forward(self, /, *args: TensorLike, **kwargs: TensorLike) -> Tensor | tuple[Tensor, ...]:
        given = zip(self.inputs.items(), ports.named(self.inputs, args, kwargs), strict=True)
        inputs = {name: _input(name, port, data) for (name, port), data in given}
        specs = {n: x.spec if isinstance(x, Value) else spec_of(x) for n, x in inputs.items()}
        ports.check_shapes(self.inputs, specs)
        values = self._model.run(_Scope(self.training, self.persistables, self._is_frozen), inputs)
        results = tuple(
            Tensor(value.astype(ports.widened(port.dtype)))
            for value, port in zip(values, self.outputs.values(), strict=True)
        )
        return results[0] if len(results) == 1 else results
