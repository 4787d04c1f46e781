"""What `fluid.compile` makes of another framework's model.

The model is imported, and the compiler is loaded, only for a call that the cache cannot serve.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fluid import ports
from fluid.arrays import as_feed
from fluid.dialect.collector import collector_paused
from fluid.dialect.errors import about
from fluid.dialect.spec import Array, Spec, spec_of
from fluid.importers.files import read_with_contents
from fluid.importers.model import Model, Port
from fluid.model_cache import ModelCache
from fluid.naming import Pattern, Shapes
from fluid.native_function import NativeFunction
from fluid.options import Options
from fluid.recorder import RECORDER
from fluid.runtime.dlpack import is_on_device
from fluid.runtime.executable import OnDevice, feed_spec
from fluid.variant import Variant

if TYPE_CHECKING:
    from fluid.family import Traced
    from fluid.imported import Imported
    from fluid.traced_sizes import Guards
    from fluid.tracer import Program

# The name, shape and bytes of each input that decides a shape. They are part of the trace.
Statics = tuple[tuple[str, tuple[int, ...], bytes], ...]


def _frozen(model: Model, replacements: Mapping[str, Any] | None = None) -> Imported:
    from fluid.imported import Imported

    return Imported(model, replacements, is_frozen=True)


def _function(module: Imported, statics: Statics) -> Callable[..., Any]:
    def function(*feeds: Any) -> Any:
        given = {
            name: np.frombuffer(data, ports.widened(module.inputs[name].dtype)).reshape(shape)
            for name, shape, data in statics
        }
        names = (name for name in module.inputs if name not in given)
        return module(**given, **dict(zip(names, feeds, strict=True)))

    return function


class CompiledModel(NativeFunction):
    """Call it with its inputs, by position or name. It gives an array, or a tuple of several."""

    def __init__(
        self,
        ports_of: Imported | ModelCache,
        options: Options,
        module: Callable[[], Imported],
        cache: ModelCache | None,
    ) -> None:
        super().__init__(options)
        self.inputs: Mapping[str, Port] = ports_of.inputs
        self.outputs: Mapping[str, Port] = ports_of.outputs
        self._import, self._cache = module, cache
        # For each kind of call, the shapes of one that the cache served.
        self._served: dict[object, Shapes] = {}
        # Whether the launcher can take this model's arguments, and give its results, as they are.
        self._is_direct = not any(port.is_static for port in self.inputs.values()) and all(
            port.dtype == ports.widened(port.dtype)
            for port in (*self.inputs.values(), *self.outputs.values())
        )

    @staticmethod
    def of_model(
        model: Model,
        options: Options,
        replacements: Mapping[str, Any] | None = None,
        cache: ModelCache | None = None,
    ) -> CompiledModel:
        module = _frozen(model, replacements)
        return CompiledModel(module, options, lambda: module, cache)

    @staticmethod
    @collector_paused()
    def of_file(
        graph: Path, options: Options, replacements: Mapping[str, Any] | None
    ) -> CompiledModel:
        # Replaced weights are in no file, so only the code of such a model is cached.
        path, is_cacheable = graph.absolute(), replacements is None
        if is_cacheable and (known := ModelCache.open(path)):
            return CompiledModel(known, options, lambda: _frozen(known.model()), known)
        model, contents = read_with_contents(graph)
        if not is_cacheable or contents is None:
            return CompiledModel.of_model(model, options, replacements)
        cache = ModelCache(path, contents, model.inputs, model.outputs)
        return CompiledModel.of_model(model, options, cache=cache)

    @cached_property
    def _module(self) -> Imported:
        return self._import()

    def _dispatch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if RECORDER.get():
            return self._module(*args, **kwargs)
        statics, given = self._prepared(args, kwargs)
        values, feeds = [], {}
        for name, data in given.items():
            with about(f"argument {name}"):
                value, feeds[name] = as_feed(data, self.options.target.is_gpu)
            values.append(value)
        make = partial(self._variant, statics, feeds)
        results = self._call_variant((statics, *feeds.values()), values, make, self._is_direct)
        dtypes = [port.dtype for port in self.outputs.values()]
        if len(dtypes) == 1:
            return _narrowed(results, dtypes[0])
        return tuple(map(_narrowed, results, dtypes))

    def _prepared(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Statics, dict[str, Any]]:
        # The trace checks an array that is on the GPU.
        given = dict(zip(self.inputs, ports.named(self.inputs, args, kwargs), strict=True))
        arrays = {
            name: ports.converted_array(name, data, self.inputs[name].dtype)
            for name, data in given.items()
            if self.inputs[name].is_static or not is_on_device(data)
        }
        ports.check_shapes(self.inputs, {name: spec_of(array) for name, array in arrays.items()})
        statics = {name: array for name, array in arrays.items() if self.inputs[name].is_static}
        feeds = {name: data for name, data in (given | arrays).items() if name not in statics}
        return tuple((name, x.shape, x.tobytes()) for name, x in statics.items()), feeds

    def _variant(self, statics: Statics, feeds: Mapping[str, Spec | OnDevice]) -> Variant:
        specs = list(map(feed_spec, feeds.values()))
        shapes = tuple(spec.fixed_shape for spec in specs)
        places = tuple(isinstance(feed, OnDevice) for feed in feeds.values())
        key = statics, places, *((len(spec.shape), spec.dtype.name) for spec in specs)

        def trace(pattern: Pattern, guards: Guards) -> Traced:
            from fluid.jitting import Call, traced

            call = Call.of_feeds(feeds).reshaped(pattern.shapes)
            return traced(_function(self._module, statics), call, guards)

        def retrace(pattern: Pattern) -> Variant:
            return self._family(key).exactly(pattern, trace)

        if self._cache and (variant := self._cache.restore(key, shapes, self.options, retrace)):
            self._served[key] = shapes
            return variant
        family = self._family(key)
        family.open_axes = [
            self.inputs[n].open_axes(len(s)) for n, s in zip(feeds, shapes, strict=True)
        ]
        if key in self._served:
            family.remember(self._served.pop(key))
        if variant := family.known(shapes):
            return variant
        variant = family.variant(shapes, trace)
        if self._cache:
            self._cache.record(key, variant, self.options)
        return variant

    def trace(self, /, *args: Any, **kwargs: Any) -> Program:
        """The model in the fluid dialect, for inputs like these."""
        from fluid.jitting import trace

        statics, feeds = self._prepared(args, kwargs)
        return trace(_function(self._module, statics), *feeds.values())

    @property
    def persistables(self) -> dict[str, Array]:
        """A copy of each weight."""
        return self._module.state_dict()


def _narrowed(result: Any, dtype: np.dtype[Any]) -> Any:
    """A result that stays on the GPU keeps the type that it was computed in."""
    if not isinstance(result, np.ndarray) or result.dtype == dtype:
        return result
    with np.errstate(over="ignore"):
        return result.astype(dtype)
