"""`fluid.compile`: a program that already exists, as text, a file or a trace."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from fluid.arrays import as_feed
from fluid.assumptions import Assumptions
from fluid.building import Options
from fluid.compiled_model import CompiledModel
from fluid.dialect.attributes import value_spec
from fluid.dialect.errors import ArgumentError, TraceError
from fluid.dialect.signature import Signature, entry_function
from fluid.dialect.sizes import Size
from fluid.dialect.spec import Array, Spec
from fluid.feeds import Feeds
from fluid.imported import Imported
from fluid.importers.files import read_model
from fluid.native_function import NativeFunction
from fluid.reading import model_graph, read_program
from fluid.runtime.storage import LOCK
from fluid.tape import RECORDER
from fluid.tracer import Program
from fluid.variant import Leaf, Variant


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
            try:
                value, leaf = as_feed(
                    data, self.options.target.is_gpu, self._feeds.specs[name].dtype
                )
            except ArgumentError as error:
                raise ArgumentError(f"argument {name}: {error}") from None
            values.append(value)
            leaves[name], specs[name] = leaf, leaf if isinstance(leaf, Spec) else leaf.spec
        sizes = self._feeds.sizes(specs)
        return self._call_variant(
            tuple(leaves.values()), values, lambda: self._variant(leaves, sizes), True
        )

    def _variant(self, feeds: dict[str, Leaf], sizes: dict[str, int]) -> Variant:
        program = self._feeds.specialized(sizes)
        fetches = list(map(value_spec, Signature(entry_function(program.module)).fetches))
        outline = (
            None if len(fetches) == 1 else (tuple, tuple((i, None) for i in range(len(fetches))))
        )
        return Variant(program, self.options, feeds, (outline, fetches), Assumptions([], []))


def compile(
    source: Program | str | os.PathLike[str],
    target: str = "cpu",
    threads: int | None = None,
    precision: str = "f32",
    passes: Sequence[str] | None = None,
    persistables: Mapping[str, Any] | None = None,
) -> Compiled | CompiledModel:
    """Compiles MLIR text or its file, a `Program` or its file, or an ONNX or Paddle model.

    Text holds no weights: `persistables` gives each an array to copy, or a Parameter to share.
    """
    options = Options.checked(target, threads, precision, passes)
    if graph := model_graph(source):
        module = Imported(read_model(graph), persistables)
        return CompiledModel(module, target, threads, precision, passes)
    if not isinstance(source, Program):
        return Compiled(read_program(source, persistables), options)
    if persistables:
        raise ArgumentError("a traced Program already has its persistables")
    return Compiled(source, options)
