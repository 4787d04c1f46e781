"""Matching a call's arguments to the inputs that a file declares."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from fluid.arrays import any_array, as_array, working_dtype
from fluid.dialect.errors import ArgumentError, about
from fluid.dialect.sizes import Dim, Shape, Size, fixed
from fluid.dialect.spec import F32, Array, DType, Spec
from fluid.importers.model import Port

# For a dimension that nothing gives, other than the first. Any usual stride divides it.
DEFAULT_LENGTH = 64


def port_of(spec: Spec) -> Port:
    return Port(tuple(n if isinstance(n, int) else str(n) for n in spec.shape), spec.dtype)


def completed_shapes(
    ports: Mapping[str, Port],
    given: Mapping[str, Shape],
    note: Callable[[str], object],
    kept: Collection[str] = (),
) -> dict[str, Shape]:
    """A shape for every port. Of the sizes that they name, those in `kept` stay named."""
    sizes: dict[str, Dim] = {
        dim: length
        for name, shape in given.items()
        for dim, length in zip(ports[name].shape or (), shape, strict=False)
        if isinstance(dim, str)
    }
    sizes = {name: Size.named(name) for name in kept} | sizes
    known, shapes = set(sizes), dict(given)
    for name in (name for name in ports if name not in given):
        if (declared := ports[name].shape) is None:
            raise ArgumentError(f"the model does not declare the shape of {name}; give its shape")
        shape: list[Dim] = []
        for axis, dim in enumerate(declared):
            default = DEFAULT_LENGTH if axis else 1
            is_named = isinstance(dim, str)
            shape.append(
                dim
                if isinstance(dim, int)
                else sizes.setdefault(str(dim), default)
                if is_named
                else default
            )
        shapes[name] = tuple(shape)
        if any(not isinstance(dim, int) and dim not in known for dim in declared[1:]):
            note(f"taking {name} to be {shapes[name]}")
    return {name: shapes[name] for name in ports}


def named(ports: Mapping[str, Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The arguments, in the order of the ports."""
    given = {**dict(zip(ports, args, strict=False)), **kwargs}
    if len(args) + len(kwargs) != len(ports) or given.keys() != ports.keys():
        found = ", ".join([f"{len(args)} by position", *kwargs])
        raise ArgumentError(f"expected the arguments ({', '.join(ports)}), but got {found}")
    return [given[name] for name in ports]


def _is_foreign_float(dtype: DType) -> bool:
    """Such as bfloat16, which NumPy knows only as bytes that can be cast."""
    return dtype.kind == "V" and np.can_cast(dtype, F32)


def widened(dtype: DType) -> DType:
    return F32 if _is_foreign_float(dtype) else working_dtype(dtype)


def converted_array(name: str, data: Any, dtype: DType) -> Array:
    """In the type that fluid computes `dtype` in. A whole number must fit `dtype` itself."""
    with about(f"argument {name}"):
        array = any_array(data)
        array = array.astype(F32) if _is_foreign_float(array.dtype) else array
        return as_array(as_array(array, dtype) if dtype.kind in "iu" else array, widened(dtype))


def _differ(first: Dim, second: Dim) -> bool:
    """Where only the sizes' values can tell, the program is specialised on them."""
    return first != second and fixed(first) != fixed(second)


def check_shapes(ports: Mapping[str, Port], found: Mapping[str, Spec]) -> None:
    sizes: dict[str, tuple[str, Dim]] = {}
    for name, spec in found.items():
        if (declared := ports[name].shape) is None:
            continue
        mismatch = f"argument {name}: expected {ports[name]}, but found {spec}"
        if len(declared) != len(spec.shape):
            raise ArgumentError(mismatch)
        for dim, actual in zip(declared, spec.shape, strict=True):
            if isinstance(dim, int) and _differ(dim, actual):
                raise ArgumentError(mismatch)
            if isinstance(dim, str):
                owner, size = sizes.setdefault(dim, (name, actual))
                if _differ(size, actual):
                    raise ArgumentError(f"{mismatch}, and {dim} is {size} in argument {owner}")
