"""The optimizers as plain arithmetic, for peers that compile the update along with the step."""

from typing import Any

from benchmarks.workloads import BETA1, BETA2, EPSILON, MOMENTUM, WEIGHT_DECAY, Training

MOMENTS = {"sgd": 0, "momentum": 1, "adam": 2, "adamw": 2}


def update(
    workload: Training, count: Any, parameter: Any, gradient: Any, moments: list[Any]
) -> tuple[Any, list[Any]]:
    """The parameter and its moments after step number `count`, in any library's arrays."""
    rate = workload.learning_rate
    if workload.optimizer == "sgd":
        return parameter - rate * gradient, []
    if workload.optimizer == "momentum":
        velocity = MOMENTUM * moments[0] + gradient
        return parameter - rate * velocity, [velocity]
    if workload.optimizer == "adamw":
        parameter = parameter * (1 - rate * WEIGHT_DECAY)
    mean = BETA1 * moments[0] + (1 - BETA1) * gradient
    square = BETA2 * moments[1] + (1 - BETA2) * gradient * gradient
    # The bias corrections go into two scalars, which leaves one division for each element.
    root = (1 - BETA2**count) ** 0.5
    step_size = rate * root / (1 - BETA1**count)
    return parameter - step_size * mean / (square**0.5 + EPSILON * root), [mean, square]
