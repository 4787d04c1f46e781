"""fluid as a user gets it: it chooses its threads from the cores it is given."""

from collections.abc import Callable
from typing import Any

import fluid
from benchmarks.engines import EAGER, NAMED_SIZES, Setup, Step
from benchmarks.operations import Operation
from benchmarks.workloads import Increment, Inference, Training

STATS = ("kernels", "phases", "arena_bytes", "peak_live_bytes", "scratch_bytes", "launches")


def train(workload: Training, setup: Setup) -> Step:
    # Only now, since a start on a model file would not load `nn`.
    from benchmarks.engines.fluid_models import model_and_step

    model, function = model_and_step(workload, setup.ranks > 1)
    if setup.variant == EAGER:
        return _eager(function, workload)
    step = fluid.jit(function, target="cuda" if setup.on_gpu else "cpu", passes=_passes(setup))
    for earlier in workload.earlier:
        # Eager steps leave the same weights, and `step` to meet only one shape.
        if setup.variant == NAMED_SIZES:
            step(*earlier.inputs())
        else:
            function(*map(fluid.tensor, earlier.inputs()))
    return Step(
        step,
        workload.inputs(),
        weights=lambda: (parameter.numpy() for parameter in model.parameters()),
        stats=lambda: {name: getattr(step.stats, name) for name in STATS},
    )


def infer(workload: Inference, setup: Setup) -> Step:
    return Step(
        fluid.compile(workload.path, precision=workload.precision),
        workload.inputs(),
        outputs=lambda result: result if isinstance(result, tuple) else [result],
    )


def _eager(function: Callable[..., Any], workload: Training | Increment) -> Step:
    return Step(lambda *arrays: function(*map(fluid.tensor, arrays)).numpy(), workload.inputs())


def increment(workload: Increment, setup: Setup) -> Step:
    if setup.variant == EAGER:
        return _eager(lambda x: x + 1, workload)
    return Step(fluid.jit(lambda x: x + 1, passes=_passes(setup)), workload.inputs())


class _Library:
    def __getattr__(self, name: str) -> Any:
        return getattr(fluid, name, None) or getattr(fluid.nn, name)

    def copy(self, x: Any) -> Any:
        """A result is always a copy."""
        return x


def operate(workload: Operation, setup: Setup) -> Step:
    op, count, library = workload.function, workload.differentiated, _Library()

    def function(*arrays: Any) -> tuple[Any, ...]:
        operands = list(map(fluid.tensor, arrays))
        y, wanted = op(library, *operands), operands[:count]
        return y, *(fluid.grad((y * fluid.stop_gradient(y)).sum(), wanted) if wanted else ())

    return Step(fluid.jit(function, passes=_passes(setup)), workload.inputs(), outputs=list)


def _passes(setup: Setup) -> list[str] | None:
    if not setup.without:
        return None
    if unknown := set(setup.without) - set(fluid.OPTIONAL_PASSES):
        raise ValueError(f"not among fluid's optional passes: {', '.join(sorted(unknown))}")
    return [name for name in fluid.OPTIONAL_PASSES if name not in setup.without]
