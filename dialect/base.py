"""What fluid's ops add to xDSL's, so that a pass costs the same for each op of any program."""

from __future__ import annotations

from abc import ABCMeta
from typing import Any, cast

from xdsl.ir import Operation, SSAValue, SSAValues

# Copying this many operands costs less than the call that does it.
_FEW_OPERANDS = 8


class _OnlyRealSubclasses(ABCMeta):
    """Passes ask each op what it is, and the search for virtual subclasses runs in Python."""

    __instancecheck__ = type.__instancecheck__


class BaseOp(Operation, metaclass=_OnlyRealSubclasses):
    # By identity, as in xDSL, but without running any Python.
    __hash__ = object.__hash__

    def __init__(self, **parts: Any) -> None:
        super().__init__(**parts)

    def erase(self, safe_erase: bool = True, drop_references: bool = True) -> None:
        """Also breaks its cycles, so that new ops reuse its memory while the collector pauses."""
        super().erase(safe_erase, drop_references)
        self.results = SSAValues()
        for block in (block for region in self.regions for block in region.blocks):
            block._args = ()


class _EditableOperands(list[SSAValue]):
    """Stands in for an op's tuple of operands."""

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return SSAValues(found) if isinstance(index, slice) else found

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    def __eq__(self, other: object) -> bool:
        return tuple(self) == other


def replace_uses(old: SSAValue, new: SSAValue) -> None:
    """xDSL copies all of a reader's operands to change one, and a step may return thousands."""
    for use in [use for use in old.uses if len(use.operation._operands) > _FEW_OPERANDS]:
        operands: object = use.operation._operands
        if not isinstance(operands, _EditableOperands):
            operands = _EditableOperands(use.operation.operands)
            use.operation._operands = cast(SSAValues[SSAValue], operands)
        old.remove_use(use)
        new.add_use(use)
        operands[use.index] = new
    old.replace_all_uses_with(new)
