"""Optimizers, with PyTorch's formulas and defaults."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from fluid import functions
from fluid.dialect.definition import Definition, Value
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops import optimizers as ops
from fluid.parameter import Parameter, unique_name
from fluid.tape import RECORDER
from fluid.tensors import Tensor, TensorLike, tensor
from fluid.watched import Watched

Parameters: TypeAlias = Iterable[Parameter] | Iterable[Mapping[str, Any]]


def _checked(name: str, value: Any) -> Any:
    if name == "nesterov":
        return bool(value)
    if name == "betas":
        if np.shape(value) != (2,) or not all(0 <= beta < 1 for beta in value):
            raise ArgumentError(f"betas must be two numbers in [0, 1), not {value!r}")
        return tuple(map(float, value))
    if not isinstance(value, int | float | np.number | np.ndarray) or not 0 <= value < math.inf:
        raise ArgumentError(f"{name} must be a number that is not negative, not {value!r}")
    return float(value)


class Group(Watched, MutableMapping[str, Any]):
    """Parameters that share settings, read and set like a dict. Only `lr` is a run-time value."""

    def __init__(self, params: Sequence[Parameter], settings: Mapping[str, Any]) -> None:
        self.params = tuple(params)
        self.rate = Parameter(
            np.float64(_checked("lr", settings["lr"])), unique_name("learning_rate")
        )
        self.settings = tuple((k, _checked(k, v)) for k, v in settings.items() if k != "lr")

    def __getitem__(self, name: str) -> Any:
        if name == "lr":
            return self.rate if RECORDER.get() else float(self.rate)
        return self.params if name == "params" else dict(self.settings)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name == "lr":
            self.rate.assign(value if isinstance(value, Tensor) else _checked(name, value))
        elif name in dict(self.settings):
            self.settings = tuple((dict(self.settings) | {name: _checked(name, value)}).items())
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
    """Each parameter's state. Entries are only ever added, along with a group."""


class Optimizer(Watched):
    """`clip_value` bounds each gradient element; `clip_norm` then bounds their joint L2 norm."""

    def __init__(
        self, params: Parameters, clip_norm: float | None, clip_value: float | None, **defaults: Any
    ) -> None:
        self.clip_norm = None if clip_norm is None else _checked("clip_norm", clip_norm)
        self.clip_value = None if clip_value is None else _checked("clip_value", clip_value)
        self.defaults = tuple(defaults.items())
        self.param_groups: tuple[Group, ...] = ()
        self.state = _States()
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
        if not all(isinstance(p, Parameter) and p.dtype.kind == "f" for p in params):
            raise ArgumentError("an optimizer updates Parameters of floats")
        added = Group([p for p in dict.fromkeys(params) if p not in self.state], settings)
        for p in added.params:
            initial = self._initial_state(p, added).items()
            self.state[p] = {name: Parameter(array, f"{p.name}.{name}") for name, array in initial}
        self.param_groups += (added,)

    @property
    def lr(self) -> Any:
        """The first group's learning rate. Setting it sets every group's, without a compile."""
        return self.param_groups[0]["lr"]

    @lr.setter
    def lr(self, value: TensorLike) -> None:
        for group in self.param_groups:
            group["lr"] = value

    def minimize(self, loss: Tensor) -> None:
        """One step down `loss`. A parameter that it does not reach stays put, state and all."""
        self.apply_gradients(functions.gradients(loss, list(self.state)))

    def apply_gradients(self, grads: Iterable[TensorLike | None]) -> None:
        """Takes one step. There is one gradient, or None, for each parameter in group order."""
        self._take_part()
        if len(grads := list(grads)) != len(self.state):
            raise ArgumentError(f"expected {len(self.state)} gradients, but got {len(grads)}")
        pairs = zip(self.state, grads, strict=True)
        clipped = self._clip({p: tensor(g, p.dtype) for p, g in pairs if g is not None})
        changes: list[tuple[Parameter, Value]] = []
        for group in self.param_groups:
            for p in filter(clipped.__contains__, group.params):
                state = self.state[p].values()
                values = self._update(p.node, clipped[p].node, group, *(s.node for s in state))
                changes += zip([p, *state], values, strict=True)
        for variable, value in changes:
            variable.assign(Tensor(value))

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

    def _update(self, p: Value, grad: Value, group: Group, *state: Value) -> Sequence[Value]:
        raise NotImplementedError


def _decayed(grad: Value, p: Value, group: Group) -> Value:
    return grad + p * group["weight_decay"] if group["weight_decay"] else grad


class SGD(Optimizer):
    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        *,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
        clip_value: float | None = None,
    ) -> None:
        super().__init__(params, clip_norm, clip_value, lr=lr, weight_decay=weight_decay)

    def _update(self, p: Value, grad: Value, group: Group, *state: Value) -> Sequence[Value]:
        return ops.sgd.results(p, _decayed(grad, p, group), group.rate.node)


class Momentum(Optimizer):
    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0.9,
        nesterov: bool = False,
        weight_decay: float = 0.0,
        *,
        clip_norm: float | None = None,
        clip_value: float | None = None,
    ) -> None:
        super().__init__(
            params,
            clip_norm,
            clip_value,
            lr=lr,
            momentum=momentum,
            nesterov=nesterov,
            weight_decay=weight_decay,
        )

    def _initial_state(self, p: Parameter, group: Group) -> dict[str, Any]:
        return {"velocity": np.zeros(p.shape, p.dtype)}

    def _update(self, p: Value, grad: Value, group: Group, *state: Value) -> Sequence[Value]:
        settings = {"mu": group["momentum"], "use_nesterov": group["nesterov"]}
        if decay := group["weight_decay"]:
            settings |= {"regularization_method": "l2_decay", "regularization_coeff": decay}
        return ops.momentum.results(p, grad, *state, group.rate.node, **settings)


class Adam(Optimizer):
    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        clip_norm: float | None = None,
        clip_value: float | None = None,
    ) -> None:
        super().__init__(
            params, clip_norm, clip_value, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay
        )

    def _initial_state(self, p: Parameter, group: Group) -> dict[str, Any]:
        # In f32, 1 - 0.999 is already wrong in its fifth digit.
        beta1, beta2 = map(np.float64, group["betas"])
        zeros = np.zeros(p.shape, p.dtype)
        return {"moment1": zeros, "moment2": zeros, "beta1_pow": beta1, "beta2_pow": beta2}

    def _update(self, p: Value, grad: Value, group: Group, *state: Value) -> Sequence[Value]:
        return self._adam(ops.adam, group, p, _decayed(grad, p, group), state)

    @staticmethod
    def _adam(
        op: Definition, group: Group, p: Value, grad: Value, state: Sequence[Value], **extra: Any
    ) -> Sequence[Value]:
        beta1, beta2 = group["betas"]
        return op.results(
            p,
            grad,
            group.rate.node,
            *state,
            beta1=beta1,
            beta2=beta2,
            epsilon=group["eps"],
            **extra,
        )


class AdamW(Adam):
    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        *,
        clip_norm: float | None = None,
        clip_value: float | None = None,
    ) -> None:
        super().__init__(
            params, lr, betas, eps, weight_decay, clip_norm=clip_norm, clip_value=clip_value
        )

    def _update(self, p: Value, grad: Value, group: Group, *state: Value) -> Sequence[Value]:
        decay = group["weight_decay"]
        return self._adam(ops.adamw, group, p, grad, state, coeff=decay, with_decay=decay != 0)
