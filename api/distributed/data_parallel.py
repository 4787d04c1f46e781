"""An optimizer that averages gradients over the ranks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fluid import functions, randomness
from fluid.dialect.errors import ArgumentError, IndexRangeError
from fluid.dialect.ops.collectives import all_reduce
from fluid.dialect.ops.views import require
from fluid.distributed.losses import Derivation
from fluid.distributed.ranks import outside_traces
from fluid.distributed.replicas import buffers_beside, copy_from_rank_0, note_replica, variables_of
from fluid.nn.module import Module, living_modules
from fluid.optim import Optimizer
from fluid.parameter import Parameter
from fluid.runtime.world import World, world
from fluid.tensors import Tensor, TensorLike, tensor

# Relative. Equal rates differ from their own mean by the rounding of its sum.
_RATE_TOLERANCE = 1e-4


def _models(ranks: World, optimizer: Optimizer) -> dict[str, Module]:
    """The modules that hold any of its parameters, and that every rank has."""
    numbers = {p: number for number, p in enumerate(optimizer.state)}
    found: dict[str, Module] = {}
    for module in living_modules():
        if held := [numbers[p] for p in module.parameters() if p in numbers]:
            name = f"{type(module).__name__} of parameters {min(held)} to {max(held)}"
            while name in found:
                name = f"another {name}"
            found[name] = module
    everywhere = set(found).intersection(*ranks.gather(list(found), "DataParallel"))
    return {name: found[name] for name in sorted(everywhere)}


def _check_weight(weight: TensorLike | None) -> None:
    if weight is not None and (spec := tensor(weight).spec).elements != 1:
        raise ArgumentError(f"weight must be one number, not {spec}")


class DataParallel(Optimizer):
    """Wraps an optimizer, whose settings and state it shares. Every rank starts as rank 0 is.

    A rank's gradients count in proportion to its `weight`. By default that is the number of
    examples that its loss is the mean of.
    """

    _optimizer: Optimizer

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer) or isinstance(optimizer, DataParallel):
            raise ArgumentError(
                f"DataParallel wraps an optimizer, not a {type(optimizer).__name__}"
            )
        vars(self)["_optimizer"] = optimizer
        self._replicate()

    def _replicate(self) -> None:
        if not (ranks := outside_traces("setting up DataParallel")):
            return
        models, variables = _models(ranks, self._optimizer), variables_of(self._optimizer)
        for prefix, model in models.items():
            variables |= {f"{name} in {prefix}": x for name, x in variables_of(model).items()}
        copy_from_rank_0(ranks, variables | {"the random state": randomness.STATE})
        randomness.use_stream(ranks.rank)
        for model in models.values():
            note_replica(model)

    def unwrapped(self) -> Optimizer:
        return self._optimizer

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            # A copy is asked for attributes before it has any.
            return getattr(vars(self).get("_optimizer"), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._optimizer, name, value)

    def add_param_group(self, group: Mapping[str, Any]) -> None:
        self._optimizer.add_param_group(group)
        self._replicate()

    def minimize(self, loss: Tensor, weight: TensorLike | None = None) -> None:
        self._optimizer.apply_gradients(self._mean_gradients(loss, weight))

    def accumulate(self, loss: Tensor, weight: TensorLike | None = None) -> None:
        self._optimizer._accumulate(self._mean_gradients(loss, weight))

    def apply_accumulated(self) -> None:
        self._optimizer.apply_accumulated()

    def apply_gradients(
        self, grads: Iterable[TensorLike | None], weight: TensorLike | None = None
    ) -> None:
        """There is no loss to take the `weight` from, so by default the ranks count alike."""
        _check_weight(weight)
        self._take_part()
        if ranks := world():
            share = self._share(weight)
            weighted = {p: g * share.astype(g.dtype) for p, g in self._by_parameter(grads).items()}
            grads = self._means(weighted, share, self._total(ranks, share, []))
        self._optimizer.apply_gradients(grads)

    def _share(self, weight: TensorLike | None) -> Tensor:
        share = tensor(1 if weight is None else weight)
        return share.astype(next(iter(self.state)).dtype).reshape(()).detach()

    def _mean_gradients(self, loss: Tensor, weight: TensorLike | None) -> list[Tensor | None]:
        _check_weight(weight)
        self._take_part()
        if not (ranks := world()) or not isinstance(loss, Tensor):
            return self._gradients(loss)
        derivation = Derivation(loss)
        share = self._share(derivation.examples() if weight is None else weight)
        # The loss is weighted, since an all_reduce in it mixes the ranks' backward passes.
        weighted = self._by_parameter(self._gradients(loss * share.astype(loss.dtype)))
        total = self._total(ranks, share, derivation.ops)
        return self._means(weighted, share, total, derivation.parameters)

    def _total(self, ranks: World, weight: Tensor, ops: Sequence[str]) -> Tensor:
        """The sum of the weights. What the ranks must have in common travels with it."""
        settings = [dict(group.settings) for group in self.param_groups]
        label = (
            f"a step of {type(self._optimizer).__name__}\nsettings {settings}\n"
            f"clip_norm {self.clip_norm}, clip_value {self.clip_value}\n"
            f"a loss made with {', '.join(ops)}\nthe weight and the learning rates"
        )
        rates = [group.rate.astype(weight.dtype) for group in self.param_groups]
        own = functions.stack([weight, tensor(1, weight.dtype), *rates])
        sums = Tensor(all_reduce(own.node, label=label))
        differ = (abs(sums[2:] / sums[1] - own[2:]) > _RATE_TOLERANCE * abs(own[2:])).any()
        message = "the learning rate differs from that of another rank"
        try:
            return Tensor(require(sums[0].node, differ.node, message=message))
        except IndexRangeError:
            ranks.abandon(f"on rank {ranks.rank}, {message}")

    def _means(
        self,
        grads: Mapping[Parameter, Tensor],
        weight: Tensor,
        total: Tensor,
        read: Iterable[Parameter] = (),
    ) -> list[Tensor | None]:
        """Of gradients that are weighted already, and of buffers that the forward pass changed."""
        is_empty, all_empty = weight == 0, total == 0
        scale = functions.where(all_empty, 0, 1 / total)

        def mean(weighted: Tensor, label: str) -> Tensor:
            # The mean of an empty batch is NaN, which a weight of 0 would not remove.
            own = functions.where(is_empty, 0, weighted)
            return Tensor(all_reduce(own.node, label=label)) * scale.astype(own.dtype)

        buffers = buffers_beside([*self.state, *read])
        changed = [each for each in enumerate(buffers) if each[1].has_changed]
        statistics = {b: mean(b * weight.astype(b.dtype), f"buffer {n}") for n, b in changed}
        numbers = {p: number for number, p in enumerate(self.state)}
        in_turn = sorted(grads, key=lambda p: grads[p].node.step.order)
        means = {p: mean(grads[p], f"the gradient of parameter {numbers[p]}") for p in in_turn}
        for buffer, statistic in statistics.items():
            buffer.assign(functions.where(all_empty, buffer, statistic))
            buffer.forget_change()
        return [means.get(p) for p in self.state]
