"""Learning-rate schedules, with PyTorch's formulas: `fluid.optim.lr_scheduler`.

A formula is written once, in NumPy. It gets plain numbers in eager code, where tensors would cost
more than a small training step, and tensors when `step` is part of a jitted function.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fluid.dialect.errors import ArgumentError
from fluid.dialect.spec import Array
from fluid.parameter import Buffer, Parameter, load, unique_name
from fluid.recorder import RECORDER
from fluid.tensors import Tensor, tensor
from fluid.watched import Watched

if TYPE_CHECKING:
    from fluid.optim import Optimizer

__all__ = [
    "CosineAnnealingLR", "ExponentialLR", "LRScheduler", "LambdaLR", "LinearLR", "MultiStepLR",
    "StepLR",
]  # fmt: skip


def _count(name: str, value: int, least: int = 1) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise ArgumentError(f"{name} must be a whole number from {least} up, not {value!r}")
    return int(value)


def _number(name: str, value: float, most: float = math.inf) -> float:
    if (
        not isinstance(value, int | float | np.number)
        or not 0 <= value <= most
        or value == math.inf
    ):
        raise ArgumentError(f"{name} must be a finite number from 0 to {most}, not {value!r}")
    return float(value)


def _read(variable: Parameter) -> Any:
    return tensor(variable) if RECORDER.get() else variable.storage.read().tolist()


class LRScheduler(Watched):
    """Sets an optimizer's rates at each `step`. They are run-time values, so nothing compiles."""

    def __init__(self, optimizer: Optimizer) -> None:
        if not hasattr(optimizer, "param_groups"):
            raise ArgumentError(f"a schedule needs an optimizer, not a {type(optimizer).__name__}")
        self.optimizer, name = optimizer, unique_name("schedule")
        # Schedules that are chained share the rate from before the first of them, as in PyTorch.
        for group in optimizer.param_groups:
            group.initial_lr = group["lr"] if group.initial_lr is None else group.initial_lr
        bases = [group.initial_lr for group in optimizer.param_groups]
        self._epoch = Buffer(np.int64(0), f"{name}.last_epoch")
        self._bases = Buffer(np.array(bases), f"{name}.base_lrs")
        self._set(self._first_rates())

    @property
    def last_epoch(self) -> Any:
        """How many steps have been taken."""
        return _read(self._epoch)

    @property
    def base_lrs(self) -> list[Any]:
        return list(_read(self._bases))

    def get_last_lr(self) -> list[Any]:
        return [_read(group.rate) for group in self.optimizer.param_groups]

    def step(self) -> None:
        self._take_part()
        if len(self.optimizer.param_groups) != len(self._bases):
            raise ArgumentError("the optimizer has gained a group; make a new schedule for it")
        epoch = self.last_epoch + 1
        self._set(self._rates(epoch))
        self._epoch.assign(epoch)

    def _set(self, rates: Sequence[Any]) -> None:
        # All are checked first, so that a failure changes nothing.
        rates = [r if isinstance(r, Tensor) else _number("a rate", float(r)) for r in rates]
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group.rate.assign(rate)

    def _first_rates(self) -> list[Any]:
        return self.get_last_lr()

    def _rates(self, epoch: Any) -> list[Any]:
        """Scaling the current rates lets schedules be chained, and keeps a rate set by hand."""
        factor = self._factor(epoch)
        return [rate * factor for rate in self.get_last_lr()]

    def _factor(self, epoch: Any) -> Any:
        raise NotImplementedError(
            f"{type(self).__name__} has no formula; use LambdaLR for your own"
        )

    def _variables(self) -> dict[str, Parameter]:
        return {"last_epoch": self._epoch, "base_lrs": self._bases}

    def state_dict(self) -> dict[str, Array]:
        """The step count and the first rates. The current rates are the optimizer's state."""
        return {name: variable.numpy() for name, variable in self._variables().items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        load(self._variables(), state)


class StepLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self.step_size, self.gamma = _count("step_size", step_size), _number("gamma", gamma)
        super().__init__(optimizer)

    def _factor(self, epoch: Any) -> Any:
        return np.where(epoch % self.step_size == 0, self.gamma, 1.0)


class MultiStepLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        self.milestones = tuple(_count("a milestone", each, least=0) for each in milestones)
        self.gamma = _number("gamma", gamma)
        super().__init__(optimizer)

    def _first_rates(self) -> list[Any]:
        return self._rates(0)

    def _factor(self, epoch: Any) -> Any:
        return self.gamma ** sum(epoch == milestone for milestone in self.milestones)


class ExponentialLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        self.gamma = _number("gamma", gamma)
        super().__init__(optimizer)

    def _factor(self, epoch: Any) -> Any:
        return self.gamma


class LinearLR(LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
    ) -> None:
        self.start_factor = _number("start_factor", start_factor, most=1)
        self.end_factor = _number("end_factor", end_factor, most=1)
        self.total_iters = _count("total_iters", total_iters)
        if not start_factor:
            raise ArgumentError("start_factor must be above 0, since later rates are its multiples")
        super().__init__(optimizer)

    def _first_rates(self) -> list[Any]:
        return [rate * self.start_factor for rate in self.get_last_lr()]

    def _factor(self, epoch: Any) -> Any:
        def line(steps: Any) -> Any:
            return self.start_factor * (self.total_iters - steps) + self.end_factor * steps

        reached = np.minimum(epoch, self.total_iters)
        return np.where(epoch > self.total_iters, 1.0, line(reached) / line(reached - 1))


class CosineAnnealingLR(LRScheduler):
    """Falls to `eta_min` in `T_max` steps, then rises again along the same cosine."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        self.T_max, self.eta_min = _count("T_max", T_max), _number("eta_min", eta_min)
        super().__init__(optimizer)

    def _rates(self, epoch: Any) -> list[Any]:
        before, now = ((1 + np.cos(math.pi * e / self.T_max)) / 2 for e in (epoch - 1, epoch))
        # At the bottom there is nothing left to scale, so the rise starts from the base rate.
        is_rising = (epoch - 1) % (2 * self.T_max) == self.T_max
        ratio, floor = now / np.where(is_rising, 1.0, before), self.eta_min
        return [
            np.where(is_rising, rate + (base - floor) * now, floor + (rate - floor) * ratio)
            for rate, base in zip(self.get_last_lr(), self.base_lrs, strict=True)
        ]


class LambdaLR(LRScheduler):
    """Each base rate times `lr_lambda(epoch)`. In jitted code, `epoch` is a tensor."""

    def __init__(
        self, optimizer: Optimizer, lr_lambda: Callable[[Any], Any] | Sequence[Callable[[Any], Any]]
    ) -> None:
        self.lr_lambda = lr_lambda if callable(lr_lambda) else tuple(lr_lambda)
        super().__init__(optimizer)

    def _first_rates(self) -> list[Any]:
        return self._rates(0)

    def _rates(self, epoch: Any) -> list[Any]:
        bases, given = self.base_lrs, self.lr_lambda
        functions = [given] * len(bases) if callable(given) else given
        if len(functions) != len(bases):
            raise ArgumentError(f"expected {len(bases)} lr_lambdas, but got {len(functions)}")
        return [base * function(epoch) for base, function in zip(bases, functions, strict=True)]
