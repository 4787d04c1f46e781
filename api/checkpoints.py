"""Everything that a training run needs to continue bit for bit, in one file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from fluid import archive, extras, randomness
from fluid.archive import PathLike
from fluid.dialect.errors import ArgumentError, TraceError
from fluid.dialect.spec import Array, Spec, spec_of
from fluid.interrupts import complete
from fluid.nn.module import Module
from fluid.optim import SGD, Adam, AdamW, Optimizer
from fluid.optimizing import Group, checked_setting
from fluid.parameter import Buffer, Parameter
from fluid.recorder import RECORDER
from fluid.runtime.storage import LOCK
from fluid.schedules import LRScheduler

Models: TypeAlias = Module | Sequence[Module | Parameter] | Mapping[str, Module | Parameter]
Optimizers: TypeAlias = (
    Optimizer | Sequence[Optimizer | LRScheduler] | Mapping[str, Optimizer | LRScheduler] | None
)

# A subclass comes before its base. `Momentum` is `SGD` with other defaults.
_ALGORITHMS = {AdamW: "adamw", Adam: "adam", SGD: "sgd", Optimizer: "custom"}
_CLIPPING = ("clip_norm", "clip_value")
_DRAWS = "random.state"


def _named(given: Any, name: str, kinds: tuple[type, ...]) -> dict[str, Any]:
    """One object, or several in lists and dicts, under names such as `model.critic`."""
    if isinstance(given, kinds):
        return {name: given}
    if not isinstance(given, Mapping | list | tuple):
        expected = kinds[0].__name__
        raise ArgumentError(
            f"{name}: expected an object of class {expected}, or a list or dict of them, "
            f"but found {type(given).__name__}"
        )
    items = given.items() if isinstance(given, Mapping) else enumerate(given)
    return {n: x for key, item in items for n, x in _named(item, f"{name}.{key}", kinds).items()}


class _Run:
    """A model's and its optimizers' variables, under the names that they have in the file."""

    def __init__(self, model: Models, optimizer: Optimizers) -> None:
        if RECORDER.get():
            raise TraceError("a checkpoint cannot be saved or loaded from traced code")
        self.variables: dict[str, Parameter] = {}
        for prefix, part in _named(model, "model", (Module, Parameter)).items():
            inner = part._every_name() if isinstance(part, Module) else [("", part)]
            self.variables |= {f"{prefix}.{name}" if name else prefix: p for name, p in inner}
        # A shared parameter goes by its first name.
        self.names = {p: n.removeprefix("model.") for n, p in reversed(self.variables.items())}
        kinds = (Optimizer, LRScheduler)
        named = _named([] if optimizer is None else optimizer, "optimizer", kinds)
        self.optimizers = {
            name: x.unwrapped() for name, x in named.items() if isinstance(x, Optimizer)
        }
        self.schedules: dict[str, Parameter] = {
            f"{name}.{key}": variable
            for name, schedule in named.items()
            if isinstance(schedule, LRScheduler)
            for key, variable in schedule._variables().items()
        }
        for name, each in self.optimizers.items():
            if outside := [p.name for p in each.state if p not in self.names]:
                raise ArgumentError(
                    f"{name} updates {outside[0]}, which is not in the model; "
                    "pass everything that it updates, as in {'net': net, 'scale': scale}"
                )

    def describe(self, optimizer: Optimizer) -> dict[str, Any]:
        return {
            "algorithm": next(n for kind, n in _ALGORITHMS.items() if isinstance(optimizer, kind)),
            **{name: getattr(optimizer, name) for name in _CLIPPING},
            "groups": [
                {**group, "params": [self.names[p] for p in group.params]}
                for group in optimizer.param_groups
            ],
        }


def save_checkpoint(
    path: PathLike,
    model: Models,
    optimizer: Optimizers = None,
    extra: Mapping[str, Any] | None = None,
) -> None:
    """Writes the model, the optimizer, the random state and `extra` to one file, atomically.

    Several models, or several optimizers and their schedules, go in a list or a dict.
    """
    run = _Run(model, optimizer)
    if not isinstance(extra, Mapping | None):
        raise ArgumentError(f"extra must be a dict, not a {type(extra).__name__}")
    tensors: dict[str, Array] = {}
    contents = {"extra": extras.encode(extra or {}, tensors, "extra")}
    # No step on another thread may come between two tensors.
    with LOCK:
        contents["initializer"] = randomness.generator().bit_generator.state
        contents["optimizers"] = {name: run.describe(each) for name, each in run.optimizers.items()}
        variables = run.variables | run.schedules | {_DRAWS: randomness.STATE}
        for name, each in run.optimizers.items():
            for p, state in each.state.items():
                variables |= {f"{name}.{run.names[p]}.{key}": s for key, s in state.items()}
        tensors |= {name: variable.numpy() for name, variable in variables.items()}
    archive.write(path, "checkpoint", contents, tensors)


class _Restoration:
    """Checks a file against a run, and collects the changes to make once all of it has passed."""

    def __init__(self, run: _Run, tensors: Mapping[str, Array]) -> None:
        self.run, self.unused = run, dict(tensors)
        self.attributes: list[tuple[object, str, Any]] = []
        self.values: dict[Parameter, Array] = {}

    def take(self, name: str, expected: Spec) -> Array:
        if name not in self.unused:
            raise ArgumentError(f"the file has no tensor {name!r}")
        if (found := spec_of(self.unused[name])) != expected:
            raise ArgumentError(f"tensor {name!r}: expected {expected}, but found {found}")
        return self.unused.pop(name)

    def variables(self, named: Mapping[str, Parameter]) -> None:
        self.values |= {
            variable: self.take(name, variable.spec) for name, variable in named.items()
        }

    def model(self) -> None:
        for name, variable in self.run.variables.items():
            array = self.take(name, variable.spec)
            first = self.values.setdefault(variable, array)
            if first is not array and first.tobytes() != array.tobytes():
                raise ArgumentError(
                    f"tensor {name!r} differs from 'model.{self.run.names[variable]}', "
                    "but they are one parameter in this model"
                )
        if others := [name for name in self.unused if name.startswith("model.")]:
            raise ArgumentError(f"the model has no place for tensor {min(others)!r}")

    def optimizer(self, name: str, optimizer: Optimizer, saved: Mapping[str, Any]) -> None:
        own = self.run.describe(optimizer)
        if saved["algorithm"] != own["algorithm"]:
            raise ArgumentError(f"{name} is {own['algorithm']}, but was {saved['algorithm']}")
        if len(saved["groups"]) != len(own["groups"]):
            counts = f"{len(own['groups'])} parameter groups, but had {len(saved['groups'])}"
            raise ArgumentError(f"{name} has {counts}")
        for key in _CLIPPING:
            bound = None if saved[key] is None else checked_setting(key, saved[key])
            self.attributes.append((optimizer, key, bound))
        states = type(optimizer.state)()
        pairs = zip(optimizer.param_groups, saved["groups"], strict=True)
        for number, (group, settings) in enumerate(pairs):
            restored = self._group(f"group {number} of {name}", group, settings)
            for p in group.params:
                states[p] = self._state(f"{name}.{self.run.names[p]}", optimizer, p, restored)
        if any(state.keys() != optimizer.state[p].keys() for p, state in states.items()):
            self.attributes.append((optimizer, "state", states))

    def _group(self, label: str, group: Group, saved: Mapping[str, Any]) -> Group:
        own = {self.run.names[p] for p in group.params}
        if odd := own ^ set(saved["params"]):
            where = "here, but not in the file" if min(odd) in own else "in the file, but not here"
            raise ArgumentError(f"{label} has {min(odd)} {where}")
        if unknown := saved.keys() - group.keys():
            raise ArgumentError(f"{label} has no setting {min(unknown)!r}")
        # A setting that is newer than the file keeps its value.
        settings = {key: saved.get(key, value) for key, value in group.items() if key != "params"}
        restored = Group(group.params, settings, group._adapt)
        self.attributes.append((group, "settings", restored.settings))
        self.values[group.rate] = restored.rate.numpy()
        return restored

    def _state(
        self, prefix: str, optimizer: Optimizer, p: Parameter, group: Group
    ) -> dict[str, Parameter]:
        fresh = optimizer._new_state(p, group)
        # Turning momentum off keeps the velocity.
        if isinstance(optimizer, SGD) and f"{prefix}.velocity" in self.unused:
            fresh = {"velocity": Buffer(np.zeros(p.shape, p.dtype), f"{p.name}.velocity")} | fresh
        # Between two steps, a run may start or stop accumulating gradients.
        is_pending = self.unused.get(f"{prefix}.has_gradient")
        if is_pending and "has_gradient" not in fresh:
            raise ArgumentError(f"{prefix} has an accumulated gradient; set accumulates=True")
        if is_pending is None:
            sums = fresh.keys() & {"gradient", "has_gradient"}
            self.unused |= {f"{prefix}.{key}": fresh[key].numpy() for key in sums}
        # Compiled steps stay valid if the variables that they know are the ones that are set.
        state = {key: optimizer.state[p].get(key, new) for key, new in fresh.items()}
        self.variables({f"{prefix}.{key}": variable for key, variable in state.items()})
        return state

    def random_state(self, initializer: Any) -> None:
        self.variables({_DRAWS: randomness.STATE})
        # A spare generator finds out whether the real one would take it.
        np.random.PCG64().state = initializer
        self.attributes.append((randomness.generator().bit_generator, "state", initializer))

    def apply(self) -> None:
        with LOCK:
            for owner, name, value in self.attributes:
                setattr(owner, name, value)
            for variable, array in self.values.items():
                variable.assign(array)
            randomness.return_to_stream()


def load_checkpoint(
    path: PathLike, model: Models, optimizer: Optimizers = None, *, random_state: bool = True
) -> dict[str, Any]:
    """Restores what `save_checkpoint` wrote, and gives its `extra`. An error changes nothing.

    The optimizer takes the saved settings, learning rates included. Without one, or without
    `random_state`, that part of the file is passed over.
    """
    run = _Run(model, optimizer)
    with archive.reading(path, "checkpoint") as (contents, tensors):
        restoration = _Restoration(run, tensors)
        restoration.model()
        for name, each in run.optimizers.items():
            if name not in (saved := contents["optimizers"]):
                raise ArgumentError(f"the file has no {name}; it has {', '.join(saved) or 'none'}")
            restoration.optimizer(name, each, saved[name])
        restoration.variables(run.schedules)
        if random_state:
            restoration.random_state(contents["initializer"])
        extra: dict[str, Any] = extras.decode(contents["extra"], tensors)
    complete(restoration.apply)
    return extra
