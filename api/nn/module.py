"""Modules: objects that hold parameters and other modules."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self
from weakref import WeakValueDictionary

from fluid.dialect.errors import ArgumentError
from fluid.dialect.spec import Array
from fluid.parameter import Buffer, Parameter, load
from fluid.recorder import RECORDER
from fluid.tensors import TensorLike
from fluid.watched import Watched

_living: WeakValueDictionary[int, Module] = WeakValueDictionary()


def living_modules() -> list[Module]:
    """Oldest first. An optimizer knows only parameters, and this leads from them to their model."""
    return list(_living.values())


def _members(name: str, value: object) -> Iterator[tuple[str, Module | Parameter]]:
    if isinstance(value, Module | Parameter):
        yield name, value
    elif isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _members(f"{name}.{key}", item)


class Module(Watched):
    """Finds parameters, buffers and modules among its attributes, and in their lists and dicts."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)
        _living[id(module)] = module
        module.training = True
        return module

    training: bool

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._take_part()
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: object) -> None:
        old = vars(self).get(name)
        is_demoted = isinstance(old, Parameter) and not isinstance(value, Parameter)
        # In a trace, `Watched` has more to say about it.
        if is_demoted and value is not None and not RECORDER.get():
            kind, use = ("Buffer", "saved") if isinstance(old, Buffer) else ("Parameter", "trained")
            raise ArgumentError(
                f"{type(self).__name__}.{name} is a {kind}, and would no longer be {use}; "
                f"use its assign method, or set another {kind}"
            )
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return self._described(())

    def _described(self, parents: tuple[Module, ...]) -> str:
        parents += (self,)
        lines = [
            f"({name}): {member._described(parents)}\n"
            for name, member in self._own()
            if isinstance(member, Module) and member not in parents
        ]
        settings = ", ".join(
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if isinstance(value, int | float | str) and name != "training" and name[0] != "_"
        )
        body = "\n" + textwrap.indent("".join(lines), "  ") if lines else settings
        return f"{type(self).__name__}({body})"

    def _own(self) -> Iterator[tuple[str, Module | Parameter]]:
        for name, value in vars(self).items():
            yield from _members(name, value)

    def _walk(self, prefix: str, seen: set[int]) -> Iterator[tuple[str, Module | Parameter]]:
        """Each member once, under the first name that reaches it."""
        for name, member in self._own():
            if id(member) not in seen:
                seen.add(id(member))
                yield prefix + name, member
                if isinstance(member, Module):
                    yield from member._walk(f"{prefix}{name}.", seen)

    def _every_name(self, parents: tuple[Module, ...] = ()) -> Iterator[tuple[str, Parameter]]:
        """What is saved. A shared parameter comes once for each way to reach it."""
        for name, member in self._own():
            if isinstance(member, Parameter):
                if not isinstance(member, Buffer) or member.persistent:
                    yield name, member
            elif member not in (path := (*parents, self)):
                yield from ((f"{name}.{inner}", p) for inner, p in member._every_name(path))

    def children(self) -> list[Module]:
        return [member for _, member in self._own() if isinstance(member, Module)]

    def named_modules(self) -> list[tuple[str, Module]]:
        return [
            ("", self),
            *((n, m) for n, m in self._walk("", {id(self)}) if isinstance(m, Module)),
        ]

    def modules(self) -> list[Module]:
        return [module for _, module in self.named_modules()]

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        found = self._walk("", {id(self)})
        return [(n, p) for n, p in found if isinstance(p, Parameter) and not isinstance(p, Buffer)]

    def parameters(self) -> list[Parameter]:
        return [parameter for _, parameter in self.named_parameters()]

    def named_buffers(self) -> list[tuple[str, Buffer]]:
        return [(n, b) for n, b in self._walk("", {id(self)}) if isinstance(b, Buffer)]

    def buffers(self) -> list[Buffer]:
        return [buffer for _, buffer in self.named_buffers()]

    def register_buffer(
        self, name: str, tensor: TensorLike | None, persistent: bool = True
    ) -> None:
        """Sets the attribute `name` to a Buffer that holds a copy of `tensor`."""
        setattr(self, name, None if tensor is None else Buffer(tensor, persistent=persistent))

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freezes or thaws every parameter of floats."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad and parameter.dtype.kind == "f"
        return self

    def apply(self, function: Callable[[Module], object]) -> Self:
        """Calls `function` on each module, children first."""
        for child in self.children():
            child.apply(function)
        function(self)
        return self

    def train(self, mode: bool = True) -> Self:
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)

    def state_dict(self) -> dict[str, Array]:
        """A copy of each parameter and persistent buffer, under each of its names."""
        return {name: parameter.numpy() for name, parameter in self._every_name()}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Unless `strict`, names that only one side has are passed over."""
        load({n: p for n, p in self._every_name() if strict or n in state}, state, strict)


class ModuleList(Module):
    """Modules in order, named by their positions."""

    def __init__(self, modules: Iterable[Any] = ()) -> None:
        self._length = 0
        self.extend(modules)

    def extend(self, modules: Iterable[Any]) -> Self:
        for module in list(modules):
            self.append(module)
        return self

    def append(self, module: Any) -> Self:
        setattr(self, str(self._length), module)
        self._length += 1
        return self

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, str(index)) for index in range(self._length))

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            part = type(self).__new__(type(self))
            ModuleList.__init__(part, list(self)[index])
            return part
        return getattr(self, str(range(self._length)[index]))

    def __setitem__(self, index: int, module: Any) -> None:
        setattr(self, str(range(self._length)[index]), module)


class Sequential(ModuleList):
    """Calls its modules, or plain functions, one after another."""

    def __init__(self, *modules: Any) -> None:
        if odd := [type(module).__name__ for module in modules if not callable(module)]:
            raise ArgumentError(f"Sequential takes modules, one per argument, but found {odd[0]}")
        super().__init__(modules)

    def forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x
