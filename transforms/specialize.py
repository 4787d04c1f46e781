"""Giving a program's named sizes values, or other names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from xdsl.dialects.func import FuncOp

from fluid.dialect.attributes import value_spec
from fluid.dialect.base import replace_uses
from fluid.dialect.operation import Builder, FluidOp, ssa
from fluid.dialect.signature import Signature, retype
from fluid.dialect.sizes import Dim, Size, substitute
from fluid.dialect.syntax import blaming


def _substitute(setting: Any, sizes: Mapping[str, Dim]) -> Any:
    if type(setting) is tuple:
        return tuple(_substitute(item, sizes) for item in setting)
    return substitute(setting, sizes) if isinstance(setting, Size) else setting


def specialize(function: FuncOp, sizes: Mapping[str, Dim]) -> None:
    """Rebuilds each op, so that its type rule sees the actual sizes."""
    block = function.body.block
    for argument in block.args:
        spec = value_spec(argument)
        retype(argument, spec._replace(shape=_substitute(spec.shape, sizes)))
    for op in list(block.ops):
        if isinstance(op, FluidOp):
            builder = Builder(op)
            with blaming(op):
                settings = {k: _substitute(v, sizes) for k, v in op.given_settings.items()}
                if "allow_zero" in op.definition.settings:
                    shape = _substitute(value_spec(op.results[0]).shape, sizes)
                    settings = {"shape": shape, "allow_zero": True}
                results = builder.apply(op.definition, list(map(builder, op.operands)), settings)
            for old, new in zip(op.results, map(ssa, results), strict=True):
                replace_uses(old, new)
            block.erase_op(op)
    Signature(function).write()
