"""Calls that differ only in their shapes. Sizes that have changed among them become named."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from fluid.building import Build
from fluid.dialect.attributes import annotate
from fluid.dialect.signature import entry_function
from fluid.dialect.sizes import NeedsFixedSize
from fluid.extensions import in_own_ops
from fluid.naming import Pattern, Shapes, patterns
from fluid.options import Options
from fluid.traced_sizes import Guards
from fluid.tracer import Program
from fluid.variant import Convention, Variant

MAX_CALLS = 8
MAX_TEMPLATES = 8


class Traced(NamedTuple):
    program: Program
    convention: Convention


# Raises, and leaves no mark, if the code does not hold for the pattern or if it pins a name.
Tracing = Callable[[Pattern, Guards], Traced]


class Template(NamedTuple):
    pattern: Pattern
    guards: Guards
    variant: Variant

    def variant_for(self, shapes: Shapes) -> Variant | None:
        sizes = self.pattern.match(shapes)
        is_met = sizes and self.guards.hold(sizes) and self.variant.is_current()
        return self.variant.resized(sizes) if sizes and is_met else None


class Family:
    def __init__(self, options: Options) -> None:
        self._options = options
        # The shapes of the first call, and of the latest that no template held for.
        self._calls: list[Shapes] = []
        self._templates: list[Template] = []
        # For each argument, the axes that are expected to change, and so are named with the first.
        self.open_axes: Sequence[Collection[int]] = ()

    def remember(self, shapes: Shapes) -> None:
        """Counts a call that was served from elsewhere."""
        self._calls = self._calls or [shapes]

    def known(self, shapes: Shapes) -> Variant | None:
        """A variant that needs no compile."""
        for index, template in enumerate(self._templates):
            if variant := template.variant_for(shapes):
                self._templates[index] = template._replace(variant=variant)
                return variant
        return None

    def variant(self, shapes: Shapes, trace: Tracing) -> Variant:
        if variant := self.known(shapes):
            return variant
        calls = [
            *self._calls[:1],
            *(c for c in self._calls[1:][-MAX_CALLS:] if c != shapes),
            shapes,
        ]
        tried: list[Pattern] = []
        for pattern in patterns(calls, self.open_axes):
            while pattern.values and pattern not in tried:
                tried.append(pattern)
                guards = Guards(pattern.values, keeps_bits=True)
                if variant := self._general(pattern, guards, trace):
                    self._calls = calls
                    self._templates[MAX_TEMPLATES - 1 :] = []
                    self._templates.insert(0, Template(pattern, guards, variant))
                    return variant
                pattern = pattern.pinning(guards.pinned)
            if not pattern.values:
                break
        variant = self.exactly(Pattern(shapes, {}, {}), trace)
        self._calls = calls
        return variant

    def exactly(self, pattern: Pattern, trace: Tracing) -> Variant:
        """For a pattern that is known to hold."""
        guards = Guards(pattern.values, keeps_bits=True)
        return self._compiled(trace(pattern, guards), pattern, guards)

    def _general(self, pattern: Pattern, guards: Guards, trace: Tracing) -> Variant | None:
        try:
            traced = trace(pattern, guards)
        except Exception as error:
            # If the fault is not the names', the trace with fixed sizes will raise it.
            guards.pinned |= error.names if isinstance(error, NeedsFixedSize) else set()
            return None
        # Passes may add conditions of their own, which `resized` checks.
        return self._compiled(traced, pattern, guards).resized(pattern.values)

    def _compiled(self, traced: Traced, pattern: Pattern, guards: Guards) -> Variant:
        if typical := [n for _, n in sorted(pattern.typical.items())]:
            annotate(entry_function(traced.program.module), **{"fluid.typical": typical})
        convention = traced.convention._replace(
            typical=pattern.typical, conditions=guards.conditions
        )
        program = in_own_ops(traced.program, self._options.added_passes)
        return Variant(Build(program, self._options), convention, pattern.values)
