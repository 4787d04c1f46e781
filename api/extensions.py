"""The ops and passes that other packages have added, and how a program is freed of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from fluid.dialect.errors import FluidError

if TYPE_CHECKING:  # A warm start imports this.
    from xdsl.passes import ModulePass

    from fluid.tracer import Program

ENTRY_POINTS = "fluid.extensions"
ADDED_PASSES: dict[str, type[ModulePass]] = {}


def import_installed() -> None:
    """For the commands, whose users have nowhere to write an import."""
    from importlib.metadata import entry_points

    for entry in sorted(entry_points(group=ENTRY_POINTS), key=lambda entry: entry.value):
        try:
            entry.load()
        except Exception as error:
            raise FluidError(
                f"cannot import the extension {entry.value}: {type(error).__name__}: {error}"
            ) from error


def in_own_ops(program: Program, added_passes: Sequence[str]) -> Program:
    """The program after these passes, with each added op replaced by its definition.

    The cache keys on the result, and no other package's code runs after this. So the key covers
    that code and whatever it reads, as no digest of its source could.
    """
    from fluid.dialect.definition import DEFINITIONS

    if not added_passes and all(op.is_own for op in DEFINITIONS.values()):
        return program
    from fluid.dialect.syntax import context
    from fluid.transforms.decompose import DecomposeAdded

    module, ctx = program.module.clone(), context()
    for name in added_passes:
        ADDED_PASSES[name]().apply(ctx, module)
    DecomposeAdded().apply(ctx, module)
    return replace(program, module=module)
