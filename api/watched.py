"""Objects whose attributes compiled functions depend on."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from fluid.dialect.errors import TraceError
from fluid.recorder import RECORDER
from fluid.runtime.storage import invalidate
from fluid.tensors import Tensor
from fluid.traced_sizes import pin

_ABSENT = object()


def is_traced(value: object) -> bool:
    """A tensor that a trace made. Once that trace has ended, nothing can read it."""
    return type(value) is Tensor and value._node.step.recorder is not None


class Changes:
    """The modes, numbers and strings that traced code set on watched objects older than itself."""

    def __init__(self) -> None:
        self.made: dict[int, Watched] = {}
        self._before: dict[tuple[int, str], tuple[Watched, object]] = {}

    def note(self, holder: Watched, name: str, value: object) -> None:
        pin(value if isinstance(value, tuple | list) else [value])
        if id(holder) not in self.made and isinstance(value, int | float | str | np.generic):
            self._before.setdefault((id(holder), name), (holder, getattr(holder, name, _ABSENT)))

    def __bool__(self) -> bool:
        """Whether any is left with another value than it had."""
        return any(
            getattr(holder, name, _ABSENT) is not old
            for (_, name), (holder, old) in self._before.items()
        )

    def undo(self) -> None:
        for (_, name), (holder, old) in self._before.items():
            if old is _ABSENT:
                vars(holder).pop(name, None)
            else:
                vars(holder)[name] = old
            invalidate()


class Watched:
    """Announces each change, so that calls need not compare its attributes until there is one."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        if trace := RECORDER.get():
            trace.changes.made[id(self)] = self
        return self

    def __setattr__(self, name: str, value: object) -> None:
        old = vars(self).get(name)
        replaces_state = isinstance(old, Tensor) and not is_traced(old) and type(value) is Tensor
        if replaces_state and RECORDER.get():
            raise TraceError(
                f"setting {type(self).__name__}.{name} would happen only while tracing; "
                "keep state that changes in a Parameter, and use its assign method"
            )
        if is_traced(value) and (trace := RECORDER.get()):
            trace.left_tensors = True
        is_new = name not in vars(self) or old is not value
        is_property = isinstance(getattr(type(self), name, None), property)
        if not is_property and (trace := RECORDER.get()):
            trace.changes.note(self, name, value)
        super().__setattr__(name, value)
        if is_new and not is_property:
            invalidate()

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        invalidate()

    def _take_part(self) -> None:
        if trace := RECORDER.get():
            trace.participants[id(self)] = self
