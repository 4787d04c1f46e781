"""What all optimizers share: groups, state, accumulating and clipping."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fluid import functions, hints
from fluid.dialect.definition import Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.spec import Array
from fluid.parameter import Buffer, Parameter, assign_all, load, unique_name
from fluid.recorder import RECORDER
from fluid.tensors import Tensor, TensorLike, tensor
from fluid.watched import Watched

Parameters: TypeAlias = Iterable[Parameter] | Iterable[Mapping[str, Any]]

# An accumulating optimizer's state: the sum of a parameter's gradients since the last step, and
# whether there has been any. The flag tells no gradient from one of zero, and spares clearing sums.
_SUM, _HAS_SUM = "gradient", "has_gradient"


def checked_setting(name: str, value: Any) -> Any:
    if name == "nesterov":
        return bool(value)
    if name == "betas":
        if np.shape(value) != (2,) or not all(0 <= beta < 1 for beta in value):
            raise ArgumentError(f"betas must be two numbers in [0, 1), not {value!r}")
        return tuple(map(float, value))
    is_number = isinstance(value, int | float | np.number | np.ndarray) and np.ndim(value) == 0
    if not is_number or not 0 <= value < math.inf:
        raise ArgumentError(f"{name} must be a number that is not negative, not {value!r}")
    return float(value)


class Group(Watched, MutableMapping[str, Any]):
    """Parameters that share settings, read and set like a dict. Only `lr` is a run-time value."""

    # The rate when the first schedule was made.
    initial_lr: float | None = None

    def __init__(
        self,
        params: Sequence[Parameter],
        settings: Mapping[str, Any],
        adapt: Callable[[Group, str, Any], None],
    ) -> None:
        self.params, self._adapt = tuple(params), adapt
        self.rate = Parameter(
            np.float64(checked_setting("lr", settings["lr"])), unique_name("learning_rate")
        )
        self.settings = tuple((k, checked_setting(k, v)) for k, v in settings.items() if k != "lr")

    def __getitem__(self, name: str) -> Any:
        if name == "lr":
            return self.rate if RECORDER.get() else float(self.rate)
        return self.params if name == "params" else dict(self.settings)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name == "lr":
            self.rate.assign(value if isinstance(value, Tensor) else checked_setting(name, value))
        elif name in dict(self.settings):
            old = dict(self.settings)
            self.settings = tuple((old | {name: checked_setting(name, value)}).items())
            self._adapt(self, name, old[name])
        else:
            raise ArgumentError(f"{name!r} is not a setting that this group can change")

    def __delitem__(self, name: str) -> None:
        raise ArgumentError("a group's settings cannot be removed")

    def __iter__(self) -> Iterator[str]:
        return iter(["params", "lr", *dict(self.settings)])

    def __len__(self) -> int:
        return len(self.settings) + 2

    def __repr__(self) -> str:
        return repr({**self, "params": [p.name for p in self.params]})


class _States(dict[Parameter, dict[str, Parameter]]):
    """Each parameter's state. It changes only along with a group or its settings."""


def _setting(name: str) -> Any:
    """An optimizer's attribute that reads the first group's setting, and sets every group's."""

    def read(self: Optimizer) -> Any:
        if name not in self.param_groups[0]:
            raise AttributeError(name)
        return self.param_groups[0][name]

    def write(self: Optimizer, value: Any) -> None:
        for group in self.param_groups:
            group[name] = value

    return property(read, write)


class Optimizer(Watched):
    """`clip_value` bounds each gradient element; `clip_norm` then bounds their joint L2 norm.

    `accumulates` makes room for `accumulate`. It is asked for up front, so that a new optimizer
    has a place for all that a checkpoint holds.
    """

    def __init__(
        self,
        params: Parameters,
        clip_norm: float | None,
        clip_value: float | None,
        accumulates: bool = False,
        **defaults: Any,
    ) -> None:
        self.clip_norm = None if clip_norm is None else checked_setting("clip_norm", clip_norm)
        self.clip_value = None if clip_value is None else checked_setting("clip_value", clip_value)
        self.defaults = tuple(defaults.items())
        self.param_groups: tuple[Group, ...] = ()
        self.state = _States()
        self._accumulates = bool(accumulates)
        if hasattr(params, "parameters"):
            raise ArgumentError("the optimizer got a module; pass its parameters()")
        listed: list[Any] = [params] if isinstance(params, Tensor | Mapping) else list(params)
        if not listed:
            raise ArgumentError("the optimizer got no parameters")
        for group in listed if isinstance(listed[0], Mapping) else [{"params": listed}]:
            self.add_param_group(group)

    def add_param_group(self, group: Mapping[str, Any]) -> None:
        """A parameter that is listed twice belongs to the group that lists it first."""
        allowed = ["params", *dict(self.defaults)]
        if not isinstance(group, Mapping) or "params" not in group or group.keys() - allowed:
            raise ArgumentError(f"a group is a dict of params and any of {', '.join(allowed[1:])}")
        settings = dict(self.defaults) | dict(group)
        params = settings.pop("params")
        params = [params] if isinstance(params, Tensor) else list(params)
        if any(isinstance(p, Buffer) for p in params):
            raise ArgumentError("an optimizer updates Parameters, and a Buffer is never learned")
        if not all(isinstance(p, Parameter) and p.dtype.kind == "f" for p in params):
            raise ArgumentError("an optimizer updates Parameters of floats")
        new = [p for p in dict.fromkeys(params) if p not in self.state]
        added = Group(new, settings, self._adapt)
        for p in new:
            self.state[p] = self._new_state(p, added)
        self.param_groups += (added,)

    def _new_state(self, p: Parameter, group: Group) -> dict[str, Parameter]:
        initial = self._initial_state(p, group)
        if self._accumulates:
            initial |= {_SUM: np.zeros(p.shape, p.dtype), _HAS_SUM: False}
        return {name: Buffer(array, f"{p.name}.{name}") for name, array in initial.items()}

    def unwrapped(self) -> Optimizer:
        """The optimizer that holds the settings and state: itself, unless it wraps another."""
        return self

    def _variables(self) -> dict[str, Parameter]:
        rates = {f"group.{i}.lr": group.rate for i, group in enumerate(self.param_groups)}
        states = enumerate(self.state.values())
        return rates | {f"{i}.{name}": s for i, state in states for name, s in state.items()}

    def state_dict(self) -> dict[str, Array]:
        """A copy of each group's rate and each parameter's state, named by position."""
        return {name: variable.numpy() for name, variable in self._variables().items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        load(self._variables(), state)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise hints.missing(type(self).__name__, name)

    lr, weight_decay = _setting("lr"), _setting("weight_decay")
    momentum, nesterov = _setting("momentum"), _setting("nesterov")
    betas, eps = _setting("betas"), _setting("eps")

    def minimize(self, loss: Tensor) -> None:
        """One step down `loss`. A parameter that it does not reach stays put, state and all."""
        self.apply_gradients(self._gradients(loss))

    def _gradients(self, loss: Tensor) -> list[Tensor | None]:
        grads = functions.gradients(loss, list(self.state))
        if RECORDER.get():
            return grads
        reached = {p.forward_pass for p, g in zip(self.state, grads, strict=True) if g is not None}
        for p in self.state:
            if p.forward_pass and p.forward_pass not in reached and p.requires_grad:
                raise ArgumentError(
                    f"the loss reaches neither {p.name} nor any parameter that a jitted function "
                    "reads with it. Such a function gives NumPy arrays, which have no gradient: "
                    "jit the whole step, or freeze what it reads"
                )
        return grads

    def accumulate(self, loss: Tensor) -> None:
        """Keeps the gradients of `loss`, for the next step to add to its own."""
        self._accumulate(self._gradients(loss))

    def _accumulate(self, grads: Iterable[TensorLike | None]) -> None:
        self._take_part()
        if not self._accumulates:
            raise ArgumentError("accumulate needs an optimizer that was made with accumulates=True")
        given = self._by_parameter(grads)
        sums = [(self.state[p][_SUM], self._accumulated(p) + g) for p, g in given.items()]
        assign_all([*sums, *((self.state[p][_HAS_SUM], True) for p in given)])

    def apply_accumulated(self) -> None:
        """One step by the gradients that `accumulate` has kept."""
        self.apply_gradients([None] * len(self.state))

    def apply_gradients(self, grads: Iterable[TensorLike | None]) -> None:
        """Takes one step. There is one gradient, or None, for each parameter in group order."""
        self._take_part()
        given = self._by_parameter(grads)
        flags = {p: state[_HAS_SUM] for p, state in self.state.items() if self._accumulates}
        totals = dict(given)
        for p in (p for p in flags if p.requires_grad):
            totals[p] = self._accumulated(p) + given[p] if p in given else self._accumulated(p)
        clipped = self._clip(totals)
        changes: list[tuple[Parameter, TensorLike]] = [(flag, False) for flag in flags.values()]
        for group in self.param_groups:
            for p in filter(clipped.__contains__, group.params):
                state = [s for name, s in self.state[p].items() if name not in (_SUM, _HAS_SUM)]
                values = self._update(p.node, clipped[p].node, group, *(s.node for s in state))
                for old, new in zip([p, *state], map(Tensor, values), strict=True):
                    # Only at run time is it known whether an earlier call reached the parameter.
                    changes.append(
                        (old, new if p in given else functions.where(flags[p], new, old))
                    )
        assign_all(changes)

    def _by_parameter(self, grads: Iterable[TensorLike | None]) -> dict[Parameter, Tensor]:
        """The gradients that there are, for the parameters that are not frozen."""
        if len(grads := list(grads)) != len(self.state):
            raise ArgumentError(f"expected {len(self.state)} gradients, but got {len(grads)}")
        pairs = zip(self.state, grads, strict=True)
        found = {p: tensor(g, p.dtype) for p, g in pairs if g is not None and p.requires_grad}
        for p, grad in found.items():
            if grad.spec != p.spec:
                raise ArgumentError(f"{grad.spec} does not match the parameter {p.name}, {p.spec}")
        return found

    def _accumulated(self, p: Parameter) -> Tensor:
        return functions.where(self.state[p][_HAS_SUM], self.state[p][_SUM], 0)

    def _clip(self, grads: dict[Parameter, Tensor]) -> dict[Parameter, Tensor]:
        if (bound := self.clip_value) is not None:
            grads = {p: g.clip(-bound, bound) for p, g in grads.items()}
        if self.clip_norm is not None and grads:
            squares = functions.stack([(g * g).sum() for g in grads.values()]).sum()
            scale = (self.clip_norm / (functions.sqrt(squares) + 1e-6)).clip(max=1.0)
            grads = {p: g * scale.astype(g.dtype) for p, g in grads.items()}
        return grads

    def _initial_state(self, p: Parameter, group: Group) -> dict[str, Any]:
        return {}

    def _adapt(self, group: Group, name: str, old: Any) -> None:
        """Brings the state in line with a setting that has just changed from `old`."""

    def _update(self, p: Value, grad: Value, group: Group, *state: Value) -> Sequence[Value]:
        raise NotImplementedError
