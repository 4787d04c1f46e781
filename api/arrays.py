"""NumPy data of any element type, as one of the five that fluid computes in."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fluid.dialect.errors import ArgumentError
from fluid.dialect.spec import BOOL, F32, F64, I32, I64, Array, DType, Spec, spec_of
from fluid.runtime.dlpack import is_on_device
from fluid.runtime.executable import OnDevice


@functools.lru_cache(maxsize=256)
def working_dtype(dtype: Any) -> DType:
    """The narrowest of fluid's types that holds the same values."""
    dtype = np.dtype(dtype)
    for candidate in {"b": [BOOL], "i": [I32, I64], "u": [I32, I64], "f": [F32]}.get(
        dtype.kind, []
    ):
        if np.can_cast(dtype, candidate):
            return candidate
    if dtype.kind in "uf":
        return I64 if dtype.kind == "u" else F64
    raise ArgumentError(f"expected real numbers or bools, but found {dtype} data")


def any_array(data: Any) -> Array:
    """`data` as an array of whatever type and strides it has, sharing its memory if possible."""
    if hasattr(data, "mask") and np.ma.is_masked(data):
        raise ArgumentError("a masked array's mask would be ignored; pass `array.filled(...)`")
    try:
        return np.asarray(data)
    except (ValueError, TypeError, RuntimeError) as error:
        kind = type(data).__name__
        raise ArgumentError(f"cannot make an array of this {kind}: {error}") from None


def as_array(data: Any, dtype: DType | None = None) -> Array:
    """`data` as a contiguous array, copied only if need be. No whole number may change."""
    array = any_array(data)
    own = working_dtype(array.dtype)
    dtype = own if dtype is None else dtype
    if array.dtype is dtype and array.flags.c_contiguous and array.flags.aligned:
        return array.view()
    with np.errstate(all="ignore"):
        converted = np.require(array, dtype, ["C", "A"]).view(dtype)
    may_change = dtype.kind != "f" and not np.can_cast(array.dtype, dtype)
    if may_change and not np.array_equal(converted, array):
        raise ArgumentError(
            f"expected {dtype} data, but found {array.dtype} values that do not fit"
        )
    return converted


def as_feed(data: Any, for_gpu: bool, dtype: DType | None = None) -> tuple[Any, Spec | OnDevice]:
    """`data` as the launcher takes it, and what kind of feed that is."""
    if not for_gpu or not is_on_device(data):
        return (array := as_array(data, dtype)), spec_of(array)
    from fluid.runtime.device_arrays import DeviceFeed

    feed = DeviceFeed(data)
    if dtype is not None and feed.spec.dtype != dtype:
        raise ArgumentError(f"expected {dtype} data, but found {feed.spec} on the GPU")
    return feed, OnDevice(feed.spec)
