"""What `jit` and `compile` return: a callable that picks, or makes, the variant for each call."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fluid.dialect.errors import ArgumentError
from fluid.options import Options
from fluid.recorder import RECORDER
from fluid.runtime.executable import Stats
from fluid.runtime.storage import LOCK
from fluid.variant import MISS, Variant

if TYPE_CHECKING:
    from fluid.archive import PathLike
    from fluid.family import Family

# The least recently used are dropped. They come back from the disk cache.
MAX_SIGNATURES = 128
MAX_VARIANTS_EACH = 8
MAX_ATTEMPTS = 8

_tracing = RECORDER.get


def _miss(arguments: Sequence[Any]) -> object:
    return MISS


class NativeFunction(ABC):
    def __init__(self, options: Options) -> None:
        self.options = options
        self._variants: dict[object, list[Variant]] = {}
        self._families: dict[object, Family] = {}
        self._latest: Variant | None = None
        self._run: Callable[[Sequence[Any]], Any] = _miss

    @abstractmethod
    def _dispatch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Puts the arguments in order and in form, and hands them to `_call_variant`."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs or _tracing() or (result := self._run(args)) is MISS:
            return self._dispatch(args, kwargs)
        return result

    def _call_variant(
        self, key: object, leaves: Sequence[Any], make: Callable[[], Variant], is_flat: bool
    ) -> Any:
        """`is_flat` says that the arguments are the leaves, so the next call can skip this."""
        with LOCK:
            # Another thread may rebind a name between the choice and the call.
            for _ in range(MAX_ATTEMPTS):
                variant = self._latest = self._choose(key, make)
                # The short way leads only to the latest variant, so that `last_run` is right.
                self._run = variant.run if is_flat and not variant.is_on_device else _miss
                if (result := variant.run(leaves)) is not MISS:
                    return result
        raise ArgumentError("something that the function reads keeps changing during the call")

    def _choose(self, key: object, make: Callable[[], Variant]) -> Variant:
        known = self._variants.get(key, [])
        variant = next((each for each in known if each.is_current()), None) or make()
        others = [each for each in self._variants.pop(key, []) if each is not variant]
        self._variants[key] = [variant, *others][:MAX_VARIANTS_EACH]
        if len(self._variants) > MAX_SIGNATURES:
            del self._variants[next(iter(self._variants))]
        variant.prepare()
        return variant

    def _family(self, key: object) -> Family:
        # A cached model never traces.
        from fluid.family import Family

        self._families[key] = family = self._families.pop(key, None) or Family(self.options)
        if len(self._families) > MAX_SIGNATURES:
            del self._families[next(iter(self._families))]
        return family

    @property
    def last_run(self) -> Variant:
        if self._latest is None:
            raise ArgumentError("the function has not been compiled yet: call it first")
        return self._latest

    @property
    def stats(self) -> Stats:
        """Kernels, phases and bytes of the code that ran last."""
        return self.last_run.binding.executable.stats(self.last_run.sizes)

    @property
    def source(self) -> str:
        """The C or CUDA that ran last."""
        return self.last_run.binding.executable.source

    def report(
        self,
        path: PathLike,
        *,
        inputs: Mapping[str, Any] | None = None,
        seconds: float = 1.0,
        title: str | None = None,
    ) -> None:
        """Writes an HTML page on the code that ran last: how it was made, and where its time goes.

        It is timed for about `seconds` on a copy of its state, so nothing changes. Arguments that
        `inputs` does not name are made up.
        """
        from fluid.reporting.page import write_report

        title = title or getattr(self, "__name__", None)
        results = list(getattr(self, "outputs", ()))
        write_report(
            self.last_run,
            self.options.target,
            path,
            {} if inputs is None else inputs,
            seconds,
            title,
            results,
        )
