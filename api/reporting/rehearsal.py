"""Times a variant without a real call: on stand-in arguments, and a copy of what it writes."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp

from fluid.dialect.errors import ArgumentError
from fluid.dialect.signature import Signature
from fluid.dialect.spec import Array, Spec, spec_of
from fluid.ports import converted_array
from fluid.profiles import Profile
from fluid.profiling import timed
from fluid.reporting.nodes import sized_spec
from fluid.runtime.native import ffi
from fluid.runtime.storage import LOCK, allocate
from fluid.variant import Variant

# For a Python float, which is most often a learning rate.
SMALL_FLOAT = 0.01
# Training on one batch for long leaves subnormal numbers, which are slow, so the state starts over.
CALLS_PER_COPY = 32


class Rejected(Exception):
    """A check in the program failed."""


def _made_up(spec: Spec, whole: int) -> Array:
    if spec.dtype.kind != "f":
        return np.full(spec.fixed_shape, whole, spec.dtype)
    return np.asarray(np.random.default_rng(0).random(spec.fixed_shape), spec.dtype)


class Rehearsal:
    def __init__(self, variant: Variant, planned: FuncOp, inputs: Mapping[str, Any]) -> None:
        self._variant, self._planned, self._signature = variant, planned, Signature(planned)
        specs = (sized_spec(value, variant.sizes) for value in self._signature.feeds)
        self._specs = dict(zip(variant.feeds, specs, strict=True))
        self._given = {name: self._checked(name, data) for name, data in inputs.items()}

    def _checked(self, name: str, data: Any) -> Array:
        if name not in self._specs:
            known = ", ".join(self._specs) or "none"
            raise ArgumentError(f"the code has no input {name!r}; it has {known}")
        array, spec = converted_array(name, data, self._specs[name].dtype), self._specs[name]
        if spec_of(array) != spec:
            raise ArgumentError(
                f"argument {name}: the last call had {spec}, but found {spec_of(array)}"
            )
        return array

    def _feed(self, name: str, whole: int) -> Array | float:
        if self._variant.feeds[name] is None:
            return float(self._given.get(name, SMALL_FLOAT))
        return self._given[name] if name in self._given else _made_up(self._specs[name], whole)

    def profile(self, seconds: float) -> Profile:
        """Whole numbers are 1, which suits a mask or an id, or 0 if a check rejects that."""
        try:
            return self._profile(seconds, whole=1)
        except Rejected:
            return self._profile(seconds, whole=0)

    def _profile(self, seconds: float, whole: int) -> Profile:
        variant, calls = self._variant, itertools.count()
        feeds = (self._feed(name, whole) for name in self._specs)
        values = (*feeds, *(np.empty(spec.fixed_shape, spec.dtype) for spec in variant.fetches))
        with LOCK:
            binding, copies = variant.binding, list[tuple[Array, Array]]()
            state = list(binding.state)
            for index, slot in enumerate(binding.executable.slots):
                if self._signature.persistables[index].update:
                    storage = variant.storages[slot.members[0][0]]
                    real = storage.group if slot.size > storage.buffer.size else storage.buffer
                    assert isinstance(real, np.ndarray)
                    copies.append((copy := allocate(real.size, real.dtype), real))
                    state[index] = binding.address(copy)

            def call() -> None:
                if next(calls) % CALLS_PER_COPY == 0:
                    for copy, real in copies:
                        copy[:] = real
                if status := binding.launch(binding.call, id(values)):
                    assert status > 0, "the launcher refused the arguments"
                    raise Rejected(binding.executable.checks[status - 1][0])

            # Without a host, the code waits for no other rank.
            host, binding.call.host = binding.call.host, ffi().NULL
            try:
                return timed(self._planned, binding, state, call, seconds)
            finally:
                binding.call.host = host
