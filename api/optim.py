"""Optimizers, with PyTorch's formulas and defaults."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluid import functions
from fluid import schedules as lr_scheduler
from fluid.dialect.definition import Definition, Value
from fluid.dialect.ops import optimizers as ops
from fluid.optimizing import Group, Optimizer, Parameters
from fluid.parameter import Parameter

__all__ = ["SGD", "Adam", "AdamW", "Momentum", "Optimizer", "lr_scheduler"]

# As `os` does for `os.path`, so that `from fluid.optim.lr_scheduler import StepLR` works.
sys.modules[f"{__name__}.lr_scheduler"] = lr_scheduler


def _decayed(grad: Value, p: Value, group: Group) -> Value:
    return grad + p * group["weight_decay"] if group["weight_decay"] else grad


class SGD(Optimizer):
    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        nesterov: bool = False,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        accumulates: bool = False,
    ) -> None:
        settings = {"momentum": momentum, "nesterov": nesterov, "weight_decay": weight_decay}
        super().__init__(params, clip_norm, clip_value, accumulates, lr=lr, **settings)

    def _initial_state(self, p: Parameter, group: Group) -> dict[str, Any]:
        return {"velocity": np.zeros(p.shape, p.dtype)} if group["momentum"] else {}

    def _adapt(self, group: Group, name: str, old: Any) -> None:
        # A group that has had no momentum has no velocities yet.
        for p in group.params:
            self.state[p] = self._new_state(p, group) | self.state[p]

    def _update(self, p: Value, grad: Value, group: Group, *state: Value) -> Sequence[Value]:
        if not state:
            return ops.sgd.results(p, _decayed(grad, p, group), group.rate.node)
        settings = {"mu": group["momentum"], "use_nesterov": group["nesterov"]}
        if decay := group["weight_decay"]:
            settings |= {"regularization_method": "l2_decay", "regularization_coeff": decay}
        return ops.momentum.results(p, grad, *state, group.rate.node, **settings)


class Momentum(SGD):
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
        accumulates: bool = False,
    ) -> None:
        settings = {"momentum": momentum, "nesterov": nesterov, "weight_decay": weight_decay}
        Optimizer.__init__(self, params, clip_norm, clip_value, accumulates, lr=lr, **settings)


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
        accumulates: bool = False,
    ) -> None:
        settings = {"betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, clip_norm, clip_value, accumulates, lr=lr, **settings)

    def _initial_state(self, p: Parameter, group: Group) -> dict[str, Any]:
        # In f32, 1 - 0.999 is already wrong in its fifth digit.
        beta1, beta2 = map(np.float64, group["betas"])
        zeros = np.zeros(p.shape, p.dtype)
        return {"moment1": zeros, "moment2": zeros, "beta1_pow": beta1, "beta2_pow": beta2}

    def _adapt(self, group: Group, name: str, old: Any) -> None:
        """PyTorch raises the current betas to the step count, which the powers stand for."""
        if name != "betas":
            return
        for key, before, after in zip(("beta1_pow", "beta2_pow"), old, group[name], strict=True):
            for power in (self.state[p][key] for p in group.params):
                # The powers of 0 keep no count.
                power.assign(
                    after ** (functions.log(power) / math.log(before)) if before else after
                )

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
        accumulates: bool = False,
    ) -> None:
        settings = {"betas": betas, "eps": eps, "weight_decay": weight_decay}
        Optimizer.__init__(self, params, clip_norm, clip_value, accumulates, lr=lr, **settings)

    def _update(self, p: Value, grad: Value, group: Group, *state: Value) -> Sequence[Value]:
        decay = group["weight_decay"]
        return self._adam(ops.adamw, group, p, grad, state, coeff=decay, with_decay=decay != 0)
