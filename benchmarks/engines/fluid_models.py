"""The workloads' models and steps, as a user of fluid would write them."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import fluid
from benchmarks import layers
from benchmarks.workloads import MOMENTUM, WEIGHT_DECAY, Cnn, Gpt, Mlp, Training
from fluid import Tensor, nn, optim

OPTIMIZERS: dict[str, Callable[..., Any]] = {
    "sgd": optim.SGD,
    "momentum": partial(optim.Momentum, momentum=MOMENTUM),
    "adam": optim.Adam,
    "adamw": partial(optim.AdamW, weight_decay=WEIGHT_DECAY),
}


def model_and_step(
    workload: Training, is_parallel: bool = False
) -> tuple[nn.Module, Callable[..., Tensor]]:
    model = build(workload)
    optimizer = OPTIMIZERS[workload.optimizer](model.parameters(), lr=workload.learning_rate)
    if is_parallel:
        optimizer = fluid.distributed.DataParallel(optimizer)

    def step(features: Tensor, labels: Tensor) -> Tensor:
        loss = nn.cross_entropy(model(features), labels)
        optimizer.minimize(loss)
        return loss

    return model, step


def build(workload: Training) -> nn.Module:
    """The model, with the workload's initial weights."""
    model: nn.Module
    match workload:
        case Mlp():
            *hidden, last = (nn.Linear(*sizes) for sizes in pairwise(workload.widths))
            model = nn.Sequential(
                *(each for linear in hidden for each in (linear, nn.ReLU())), last
            )
        case Cnn():
            model = _sequence(workload.layers)
        case Gpt():
            model = Transformer(workload)
    for parameter, array in zip(model.parameters(), workload.parameters(), strict=True):
        parameter.assign(array)
    return model


def _sequence(listed: layers.Layers) -> nn.Module:
    return nn.Sequential(*map(_layer, listed))


def _layer(layer: layers.Layer) -> nn.Module:
    match layer:
        case layers.Conv(inputs, outputs, kernel, stride, padding, bias):
            return nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=bias)
        case layers.BatchNorm(channels):
            return nn.BatchNorm2d(channels)
        case layers.Relu():
            return nn.ReLU()
        case layers.MaxPool(size):
            return nn.MaxPool2d(size)
        case layers.GlobalAverage():
            return nn.AdaptiveAvgPool2d(1)
        case layers.Dense(inputs, outputs):
            return nn.Sequential(nn.Flatten(), nn.Linear(inputs, outputs))
        case layers.Residual(body, shortcut):
            return Residual(_sequence(body), _sequence(shortcut))


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module) -> None:
        self.body, self.shortcut = body, shortcut

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        self.heads = heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.projection = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).reshape(*x.shape[:2], 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        attended = nn.attention(q, k, v, causal=True)
        x = x + self.projection(attended.transpose(0, 2, 1, 3).reshape(x.shape))
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(self, gpt: Gpt) -> None:
        self.tokens = nn.Embedding(gpt.vocabulary, gpt.width)
        self.positions = nn.Embedding(gpt.context or gpt.tokens, gpt.width)
        self.takes_any_length = gpt.context is not None
        self.blocks = nn.Sequential(*(Block(gpt.width, gpt.heads) for _ in range(gpt.blocks)))
        self.head = nn.Sequential(nn.LayerNorm(gpt.width), nn.Linear(gpt.width, gpt.vocabulary))

    def forward(self, tokens: Tensor) -> Tensor:
        """One row of logits for each token."""
        positions = self.positions.weight
        if self.takes_any_length:
            positions = positions[: tokens.shape[1]]
        x = self.blocks(self.tokens(tokens) + positions)
        return self.head(x).reshape(tokens.size, -1)
