"""What `fluid.compile` makes of another framework's model: `fluid.jit` of its module."""

from __future__ import annotations

import inspect
import keyword
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from fluid import ports
from fluid.dialect.spec import Array, spec_of
from fluid.imported import Imported
from fluid.jitting import Jitted, trace
from fluid.options import Options
from fluid.runtime.dlpack import is_on_device
from fluid.runtime.executable import Stats
from fluid.tape import RECORDER
from fluid.tracer import Program
from fluid.variant import Variant


def _signature(names: Iterable[str]) -> inspect.Signature:
    """Gives `jit` the names for its errors, as nearly as Python can spell them."""
    spelled: list[str] = []
    for name in names:
        name = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII) or "_"
        while name in spelled or keyword.iskeyword(name):
            name += "_"
        spelled.append(name)
    return inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in spelled]
    )


def _function(module: Imported) -> Callable[..., Any]:
    """A static input arrives as its shape and its bytes, which `jit` makes part of the trace."""

    def function(*arguments: Any) -> Any:
        inputs = list(arguments)
        for index, port in enumerate(module.inputs.values()):
            if port.is_static:
                shape, data = arguments[index]
                inputs[index] = np.frombuffer(data, ports.widened(port.dtype)).reshape(shape)
        return module(*inputs)

    vars(function)["__signature__"] = _signature(module.inputs)
    return function


class CompiledModel:
    """Call it with its inputs, by position or name. It gives an array, or a tuple of several."""

    def __init__(self, module: Imported, options: Options) -> None:
        self.inputs, self.outputs, self._module = module.inputs, module.outputs, module
        self._function = _function(module)
        self._jitted = Jitted(self._function, options)
        self._dtypes = [port.dtype for port in self.outputs.values()]
        # Whether `jit` can take this model's arguments, and give its results, as they are.
        self._is_direct = not any(port.is_static for port in self.inputs.values()) and all(
            port.dtype == ports.widened(port.dtype)
            for port in (*self.inputs.values(), *self.outputs.values())
        )
        # The shapes and types of arguments that were found to need nothing done to them.
        self._approved: object = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            is_approved = [(x.shape, x.dtype) for x in args] == self._approved
        except AttributeError:
            is_approved = False
        if is_approved and not kwargs:
            return self._jitted(*args)
        if RECORDER.get():
            return self._module(*args, **kwargs)
        results = self._jitted(*self._prepared(ports.named(self.inputs, args, kwargs)))
        if len(self._dtypes) == 1:
            return _narrowed(results, self._dtypes[0])
        return tuple(map(_narrowed, results, self._dtypes))

    def trace(self, /, *args: Any, **kwargs: Any) -> Program:
        """The model in the fluid dialect, for inputs like these."""
        return trace(self._function, *self._prepared(ports.named(self.inputs, args, kwargs)))

    def _prepared(self, arguments: Sequence[Any]) -> list[Any]:
        # The trace checks an array that is on the GPU.
        given = dict(zip(self.inputs, arguments, strict=True))
        arrays = {
            name: ports.converted_array(name, data, self.inputs[name].dtype)
            for name, data in given.items()
            if not is_on_device(data)
        }
        ports.check_shapes(self.inputs, {name: spec_of(array) for name, array in arrays.items()})
        if self._is_direct and len(arrays) == len(given):
            self._approved = [(array.shape, array.dtype) for array in arrays.values()]
        for name, array in arrays.items():
            given[name] = (array.shape, array.tobytes()) if self.inputs[name].is_static else array
        return list(given.values())

    @property
    def persistables(self) -> dict[str, Array]:
        """A copy of each weight."""
        return self._module.state_dict()

    @property
    def options(self) -> Options:
        return self._jitted.options

    @property
    def last_run(self) -> Variant:
        return self._jitted.last_run

    @property
    def stats(self) -> Stats:
        """Kernels, phases and bytes of the code that ran last."""
        return self._jitted.stats

    @property
    def source(self) -> str:
        """The C or CUDA that ran last."""
        return self._jitted.source


def _narrowed(result: Any, dtype: np.dtype[Any]) -> Any:
    """A result that stays on the GPU keeps the type that it was computed in."""
    if not isinstance(result, np.ndarray) or result.dtype == dtype:
        return result
    with np.errstate(over="ignore"):
        return result.astype(dtype)
