"""Scalar ops as source expressions, for any target whose helpers are named `function_type`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fluid.dialect.errors import ArgumentError
from fluid.dialect.spec import F32, I32, DType

INFIX = {
    "arith.addf": "+",
    "arith.subf": "-",
    "arith.mulf": "*",
    "arith.divf": "/",
    "arith.andi": "&",
    "arith.ori": "|",
    "arith.xori": "^",
    **dict.fromkeys(["arith.cmpf oeq", "arith.cmpi eq"], "=="),
    **dict.fromkeys(["arith.cmpf une", "arith.cmpi ne"], "!="),
    **dict.fromkeys(["arith.cmpf olt", "arith.cmpi slt"], "<"),
    **dict.fromkeys(["arith.cmpf ole", "arith.cmpi sle"], "<="),
    **dict.fromkeys(["arith.cmpf ogt", "arith.cmpi sgt"], ">"),
    **dict.fromkeys(["arith.cmpf oge", "arith.cmpi sge"], ">="),
}

# Any other op of the math dialect is the libm function of its name.
FUNCTIONS = {
    "arith.addi": "add",
    "arith.subi": "subtract",
    "arith.muli": "multiply",
    "arith.divsi": "divide",
    "arith.shli": "shift_left",
    "arith.shrsi": "shift_right",
    "arith.select": "select",
    "kernel.pack_bf16": "pack_bf16",
    "math.roundeven": "rint",
    **dict.fromkeys(["arith.remsi", "kernel.remf"], "fmod"),
    **dict.fromkeys(["arith.maximumf", "arith.maxsi"], "maximum"),
    **dict.fromkeys(["arith.minimumf", "arith.minsi"], "minimum"),
    **dict.fromkeys(["math.absf", "math.absi"], "abs"),
    **dict.fromkeys(["math.powf", "math.ipowi"], "pow"),
}

CONVERSIONS = {
    f"arith.{name}" for name in ("extf", "truncf", "extsi", "trunci", "fptosi", "sitofp")
}


def expression(name: str, operands: Sequence[str], type: object) -> str:
    """The scalar op `name` on `operands`, with a result of `type`."""
    if name in INFIX:
        return f" {INFIX[name]} ".join(operands)
    if name in CONVERSIONS:
        return f"CONVERT({type}, {operands[0]})"
    if name not in FUNCTIONS and not name.startswith("math."):
        raise ArgumentError(f"{name} cannot be emitted")
    return f"{FUNCTIONS.get(name, name.removeprefix('math.'))}_{type}({', '.join(operands)})"


def number(value: float, dtype: DType) -> str:
    """A literal that reads back with the same bits."""
    if dtype.kind != "f":
        # C reads a negative number as a negated positive one, which the least does not have.
        is_least = dtype.kind == "i" and value == np.iinfo(dtype).min
        return ("INT32_MIN" if dtype == I32 else "INT64_MIN") if is_least else str(int(value))
    suffix = "f" if dtype == F32 else ""
    if math.isfinite(value):
        return f"{dtype.type(value)!s}{suffix}"
    sign = "-" if math.copysign(1, value) < 0 else ""
    return (
        f'{sign}__builtin_nan{suffix}("")'
        if math.isnan(value)
        else f"{sign}__builtin_inf{suffix}()"
    )
