"""Modules: objects that hold parameters and other modules."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from fluid.arrays import as_array
from fluid.dialect.errors import ArgumentError
from fluid.dialect.spec import Array
from fluid.parameter import Parameter
from fluid.watched import Watched


def _members(name: str, value: object) -> Iterator[tuple[str, Module | Parameter]]:
    if isinstance(value, Module | Parameter):
        yield name, value
    elif isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _members(f"{name}.{key}", item)


class Module(Watched):
    """Finds parameters and modules among its attributes, inside lists, tuples and dicts too."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)
        module.training = True
        return module

    training: bool

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._take_part()
        return self.forward(*args, **kwargs)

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
        return [(n, p) for n, p in self._walk("", {id(self)}) if isinstance(p, Parameter)]

    def parameters(self) -> list[Parameter]:
        return [parameter for _, parameter in self.named_parameters()]

    def train(self, mode: bool = True) -> Self:
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)

    def state_dict(self) -> dict[str, Array]:
        """A copy of each parameter."""
        return {name: parameter.numpy() for name, parameter in self.named_parameters()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Checks every name and shape before it changes anything."""
        own = dict(self.named_parameters())
        if own.keys() != state.keys():
            missing, extra = sorted(own.keys() - state.keys()), sorted(state.keys() - own.keys())
            raise ArgumentError(f"load_state_dict: missing {missing}, unexpected {extra}")
        arrays = {name: as_array(state[name], p.dtype) for name, p in own.items()}
        for name, array in arrays.items():
            if array.shape != own[name].shape:
                raise ArgumentError(
                    f"{name}: expected {own[name].spec}, but found shape {list(array.shape)}"
                )
        for name, array in arrays.items():
            own[name].assign(array)


class ModuleList(Module):
    """Modules in order, named by their positions."""

    def __init__(self, modules: Iterable[Any] = ()) -> None:
        self.length = 0
        for module in modules:
            self.append(module)

    def append(self, module: Any) -> Self:
        setattr(self, str(self.length), module)
        self.length += 1
        return self

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, str(index)) for index in range(self.length))

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            part = type(self).__new__(type(self))
            ModuleList.__init__(part, list(self)[index])
            return part
        return getattr(self, str(range(self.length)[index]))

    def __setitem__(self, index: int, module: Any) -> None:
        setattr(self, str(range(self.length)[index]), module)


class Sequential(ModuleList):
    """Calls its modules, or plain functions, one after another."""

    def __init__(self, *modules: Any) -> None:
        super().__init__(modules)

    def forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x
