"""What `fluid.compile` makes of a program that already exists, as text, a file or a trace."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fluid.arrays import as_feed
from fluid.dialect.attributes import value_spec
from fluid.dialect.errors import TraceError, about
from fluid.dialect.signature import Signature, entry_function
from fluid.dialect.sizes import Dim, Size, fixed
from fluid.dialect.spec import Array, Spec
from fluid.family import Traced
from fluid.feeds import Feeds
from fluid.naming import Pattern
from fluid.native_function import NativeFunction
from fluid.options import Options
from fluid.premises import Premises
from fluid.recorder import RECORDER
from fluid.runtime.executable import OnDevice
from fluid.runtime.storage import LOCK
from fluid.traced_sizes import Guards
from fluid.tracer import Program
from fluid.variant import Convention, Leaf, Variant, outline_of


class Compiled(NativeFunction):
    """Call it with its feeds, by position or name. It gives an array, or a tuple of several."""

    def __init__(self, program: Program, options: Options) -> None:
        super().__init__(options)
        self.program, self._feeds = program, Feeds(program)
        specs = self._feeds.specs
        if not any(isinstance(dim, Size) for spec in specs.values() for dim in spec.shape):
            with LOCK:
                self._latest = self._variant(dict(specs), {})
            self._variants[tuple(specs.values())] = [self._latest]

    @property
    def persistables(self) -> dict[str, Array]:
        """A copy of each persistable's current value."""
        return {name: storage.read() for name, storage in self.program.persistables.items()}

    def _dispatch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if RECORDER.get():
            raise TraceError("a compiled program cannot be called from traced code; use fluid.load")
        values, specs = [], {}
        leaves: dict[str, Leaf] = {}
        for name, data in self._feeds.named(args, kwargs).items():
            with about(f"argument {name}"):
                value, leaf = as_feed(
                    data, self.options.target.is_gpu, self._feeds.specs[name].dtype
                )
            values.append(value)
            leaves[name], specs[name] = leaf, leaf if isinstance(leaf, Spec) else leaf.spec
        sizes = self._feeds.sizes(specs)
        return self._call_variant(
            tuple(leaves.values()), values, lambda: self._variant(leaves, sizes), True
        )

    def _variant(self, feeds: dict[str, Leaf], sizes: Mapping[str, Dim]) -> Variant:
        on_device = tuple(isinstance(leaf, OnDevice) for leaf in feeds.values())

        def trace(pattern: Pattern, guards: Guards) -> Traced:
            program = self._feeds.specialized(dict(zip(sizes, pattern.shapes[0], strict=True)))
            signature = Signature(entry_function(program.module))
            guards.confirm(signature.block.ops)
            specs, fetches = (
                list(map(value_spec, x)) for x in (signature.feeds, signature.fetches)
            )
            leaves = (OnDevice(s) if far else s for s, far in zip(specs, on_device, strict=True))
            arguments: dict[str, Leaf] = dict(zip(feeds, leaves, strict=True))
            return Traced(program, Convention(arguments, outline_of(fetches), fetches, Premises()))

        return self._family(on_device).variant((tuple(map(fixed, sizes.values())),), trace)
