"""Parameter updates. Each takes a parameter, its gradient and its state, and gives new values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from fluid.dialect.definition import Definition, Value, composite
from fluid.dialect.errors import ArgumentError
from fluid.dialect.ops.scalar import sqrt
from fluid.dialect.ops.views import repeat
from fluid.dialect.spec import common_dtype

PARAM, GRAD = 0, 1


def _update(*state: int) -> Callable[[Callable[..., Value | Sequence[Value]]], Definition]:
    """Decorates an update whose results are the new parameter and the new `state` operands."""

    def define(decomposition: Callable[..., Value | Sequence[Value]]) -> Definition:
        op = composite(decomposition)
        op.updates = (PARAM, *state)
        return op

    return define


def _rate(learning_rate: Value, param: Value, *alike: Value) -> Value:
    """Checks an update's operands, and gives the rate as a scalar of the parameter's type."""
    common_dtype(param.spec, kinds="f")
    common_dtype(learning_rate.spec, kinds="f")
    for x in alike:
        if x.spec != param.spec:
            raise ArgumentError(f"{x.spec} does not match the parameter, {param.spec}")
    if any(dim != 1 for dim in learning_rate.shape):
        raise ArgumentError(f"the learning rate must be one number, not {learning_rate.spec}")
    return learning_rate.reshape(()).astype(param.dtype)


@_update()
def sgd(param: Value, grad: Value, learning_rate: Value) -> Value:
    return param - _rate(learning_rate, param, grad) * grad


@_update(2)
def momentum(
    param: Value,
    grad: Value,
    velocity: Value,
    learning_rate: Value,
    *,
    mu: float,
    use_nesterov: bool = False,
    regularization_method: str = "",
    regularization_coeff: float = 0.0,
    rescale_grad: float = 1.0,
) -> tuple[Value, Value]:
    """`rescale_grad` multiplies the gradient before `"l2_decay"` is added to it."""
    rate = _rate(learning_rate, param, grad, velocity)
    if regularization_method not in ("", "l2_decay"):
        raise ArgumentError(f'regularization_method is "" or "l2_decay": {regularization_method!r}')
    if rescale_grad != 1:
        grad = grad * rescale_grad
    if regularization_method:
        grad = grad + param * regularization_coeff
    velocity = velocity * mu + grad
    return param - rate * (grad + velocity * mu if use_nesterov else velocity), velocity


@_update(3, 4, 5, 6)
def adam(
    param: Value,
    grad: Value,
    learning_rate: Value,
    moment1: Value,
    moment2: Value,
    beta1_pow: Value,
    beta2_pow: Value,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    sections: tuple[int, ...] = (),
) -> list[Value]:
    """PyTorch's formula. The powers start at the betas, and may be wider than the parameter.

    A coalesced parameter has `sections`: its parts' lengths, with one pair of powers for each.
    """
    rate = _rate(learning_rate, param, grad, moment1, moment2)
    common_dtype(beta1_pow.spec, beta2_pow.spec, kinds="f")
    if {beta1_pow.spec.size, beta2_pow.spec.size} != {len(sections) or 1}:
        raise ArgumentError(
            f"expected {len(sections) or 1} of each beta power, "
            f"but found {beta1_pow.spec} and {beta2_pow.spec}"
        )
    if sections and (sum(sections) != param.spec.size or min(sections) < 0):
        raise ArgumentError(f"sections {list(sections)} do not add up to {param.spec}")
    row = math.gcd(*sections) or 1
    shape = (param.spec.size // row, row) if sections else param.shape

    def per_element(correction: Value) -> Value:
        correction = correction.astype(param.dtype)
        if not sections:
            return correction.reshape(())
        rows = tuple(length // row for length in sections)
        return repeat(correction.reshape((len(rows),)), repeats=rows).reshape((sum(rows), 1))

    step = per_element(rate.astype(beta1_pow.dtype) / (1 - beta1_pow))
    unbias = per_element(1 / sqrt(1 - beta2_pow))
    moment1 = moment1 * beta1 + grad * (1 - beta1)
    moment2 = moment2 * beta2 + grad * grad * (1 - beta2)
    change = step * moment1.reshape(shape) / (sqrt(moment2.reshape(shape)) * unbias + epsilon)
    param = param - change.reshape(param.shape)
    return [param, moment1, moment2, beta1_pow * beta1, beta2_pow * beta2]


@_update(3, 4, 5, 6)
def adamw(
    param: Value,
    grad: Value,
    learning_rate: Value,
    moment1: Value,
    moment2: Value,
    beta1_pow: Value,
    beta2_pow: Value,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    coeff: float = 0.01,
    lr_ratio: float = 1.0,
    with_decay: bool = False,
    sections: tuple[int, ...] = (),
) -> tuple[Value, ...]:
    """Decays the parameter, then takes an Adam step. `lr_ratio` scales the rate of both."""
    rate = _rate(learning_rate, param)
    if lr_ratio != 1:
        rate = rate * lr_ratio
    if with_decay:
        param = param * (1 - rate * coeff)
    state = (moment1, moment2, beta1_pow, beta2_pow)
    return adam.results(
        param, grad, rate, *state, beta1=beta1, beta2=beta2, epsilon=epsilon, sections=sections
    )
