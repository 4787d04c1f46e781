"""What `jit` and `compile` are asked for, once it has been checked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fluid.dialect.errors import ArgumentError
from fluid.targets import Target, target_named
from fluid.transforms.optional import OPTIONAL_PASSES


@dataclass(frozen=True)
class Options:
    target: Target
    passes: tuple[str, ...]

    @staticmethod
    def checked(
        target: str, threads: int | None, precision: str, passes: Sequence[str] | None
    ) -> Options:
        listed = [passes] if isinstance(passes, str) else passes
        chosen = tuple(OPTIONAL_PASSES if listed is None else listed)
        if unknown := [name for name in chosen if name not in OPTIONAL_PASSES]:
            raise ArgumentError(
                f"{unknown[0]!r} is not one of the optional passes: {', '.join(OPTIONAL_PASSES)}"
            )
        return Options(target_named(target, threads, precision), chosen)
