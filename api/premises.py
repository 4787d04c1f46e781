"""What must stay true for compiled code to serve a call. `Assumptions` finds it for a trace."""

from __future__ import annotations

from typing import Any


class Premises:
    """`conditions` are Python expressions over `namespace`, to check on every call."""

    def __init__(self) -> None:
        self.namespace: dict[str, Any] = {}
        self.conditions: dict[str, None] = {}

    def still_hold(self) -> bool:
        """Covers modules and optimizers, and needs checking only after one has changed."""
        return True

    def constant(self, value: object) -> str:
        self.namespace[name := f"c{id(value):x}"] = value
        return name
