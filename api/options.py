"""What `jit` and `compile` are asked for, once it has been checked."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from weakref import WeakValueDictionary

from fluid.dialect.errors import ArgumentError
from fluid.extensions import ADDED_PASSES
from fluid.runtime.cache import Entry
from fluid.runtime.executable import Executable
from fluid.targets import Target, target_named
from fluid.transforms.optional import OPTIONAL_PASSES

_loaded: WeakValueDictionary[str, Executable] = WeakValueDictionary()


@dataclass(frozen=True)
class Options:
    target: Target
    passes: tuple[str, ...]
    # Those of other packages, which run first.
    added_passes: tuple[str, ...] = ()

    @staticmethod
    def checked(
        target: str, threads: int | None, precision: str, passes: Sequence[str] | None
    ) -> Options:
        listed = [passes] if isinstance(passes, str) else passes
        known = (*ADDED_PASSES, *OPTIONAL_PASSES)
        chosen = tuple(known if listed is None else listed)
        if unknown := [name for name in chosen if name not in known]:
            raise ArgumentError(
                f"{unknown[0]!r} is not one of the optional passes: {', '.join(known)}"
            )
        return Options(
            target_named(target, threads, precision),
            tuple(name for name in chosen if name in OPTIONAL_PASSES),
            tuple(name for name in chosen if name in ADDED_PASSES),
        )

    def load(self, key: str, entry: Callable[[], Entry]) -> Executable:
        """The cache entry under `key`, which a process loads only once."""
        if (executable := _loaded.get(key)) is None:
            executable = _loaded[key] = self.target.load(entry())
            executable.key = key
        return executable
