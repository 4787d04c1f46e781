"""Calls that differ only in their shapes. Sizes that have changed among them become named."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from fluid.dialect.attributes import annotate
from fluid.dialect.signature import entry_function
from fluid.dialect.sizes import NeedsFixedSize
from fluid.naming import Pattern, Shapes, patterns
from fluid.options import Options
from fluid.traced_sizes import Guards
from fluid.variant import Traced, Variant

MAX_CALLS = 8
MAX_TEMPLATES = 8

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

    def variant(self, shapes: Shapes, trace: Tracing) -> Variant:
        for index, template in enumerate(self._templates):
            if variant := template.variant_for(shapes):
                self._templates[index] = template._replace(variant=variant)
                return variant
        calls = [
            *self._calls[:1],
            *(c for c in self._calls[1:][-MAX_CALLS:] if c != shapes),
            shapes,
        ]
        tried: list[Pattern] = []
        for pattern in patterns(calls):
            while pattern.values and pattern not in tried:
                tried.append(pattern)
                if variant := self._general(pattern, guards := Guards(pattern.values), trace):
                    self._calls = calls
                    self._templates[MAX_TEMPLATES - 1 :] = []
                    self._templates.insert(0, Template(pattern, guards, variant))
                    return variant
                pattern = pattern.pinning(guards.pinned)
            if not pattern.values:
                break
        variant = Variant(trace(Pattern(shapes, {}, {}), Guards({})), self._options, {})
        self._calls = calls
        return variant

    def _general(self, pattern: Pattern, guards: Guards, trace: Tracing) -> Variant | None:
        try:
            traced = trace(pattern, guards)
        except Exception as error:
            # If the fault is not the names', the trace with fixed sizes will raise it.
            guards.pinned |= error.names if isinstance(error, NeedsFixedSize) else set()
            return None
        function = entry_function(traced.program.module)
        annotate(function, **{"fluid.typical": [n for _, n in sorted(pattern.typical.items())]})
        # Passes may add conditions of their own, which `resized` checks.
        return Variant(traced, self._options, pattern.values).resized(pattern.values)
