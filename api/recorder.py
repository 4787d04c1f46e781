"""The trace that is being made, if there is one. Even a warm start must ask."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

RECORDER: ContextVar[Any] = ContextVar("recorder", default=None)
