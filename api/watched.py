"""Objects whose attributes compiled functions depend on."""

from __future__ import annotations

from fluid.dialect.errors import TraceError
from fluid.runtime.storage import invalidate
from fluid.tape import RECORDER
from fluid.tensors import Tensor


def is_traced(value: object) -> bool:
    """A tensor that a trace made. Once that trace has ended, nothing can read it."""
    return type(value) is Tensor and value._node.step.recorder is not None


class Watched:
    """Announces each change, so that calls need not compare its attributes until there is one."""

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
        super().__setattr__(name, value)
        if is_new and not is_property:
            invalidate()

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        invalidate()

    def _take_part(self) -> None:
        if trace := RECORDER.get():
            trace.participants[id(self)] = self
