"""What is timed, as data. An engine runs a workload with the function that its `kind` names."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Large enough that a wrong update shows in the first losses, small enough to stay finite.
LEARNING_RATES = {"sgd": 1e-2, "momentum": 1e-4, "adam": 1e-5, "adamw": 1e-5}
MOMENTUM = 0.9
# Adam's settings are the defaults of fluid and PyTorch; engines with no optimizer spell them out.
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
WEIGHT_DECAY = 0.01


@dataclass(frozen=True)
class Mlp:
    """One training step of a ReLU network: forward, mean cross-entropy, backward, update."""

    kind: ClassVar[str] = "train_mlp"

    name: str
    widths: tuple[int, ...]
    batch: int
    optimizer: str
    target: float | None = None
    gpu_target: float | None = None

    @property
    def learning_rate(self) -> float:
        return LEARNING_RATES[self.optimizer]

    @property
    def flops(self) -> int:
        """Three products a layer, but two in the first, whose input needs no gradient."""
        sizes = [fan_in * fan_out for fan_in, fan_out in pairwise(self.widths)]
        return 2 * self.batch * (3 * sum(sizes) - sizes[0])

    def layers(self) -> list[tuple[Array, Array]]:
        """Initial `[in, out]` weights and biases. He scaling keeps a deep stack's signal alive."""
        rng = np.random.default_rng(0)
        return [
            (
                rng.standard_normal((fan_in, fan_out), np.float32) * math.sqrt(2 / fan_in),
                rng.standard_normal(fan_out, np.float32) * 0.01,
            )
            for fan_in, fan_out in pairwise(self.widths)
        ]

    def inputs(self) -> tuple[Array, Array]:
        rng = np.random.default_rng(1)
        features = rng.standard_normal((self.batch, self.widths[0]), np.float32)
        return features, rng.integers(self.widths[-1], size=self.batch, dtype=np.int64)


@dataclass(frozen=True)
class Increment:
    """`x + 1` on so few floats that only the cost of the call is left."""

    kind: ClassVar[str] = "increment"

    name: str
    size: int
    target: float | None = None

    def inputs(self) -> tuple[Array]:
        return (np.arange(self.size, dtype=np.float32),)


Workload = Mlp | Increment

TRAINING = (
    Mlp("mlp-tiny", (16, 64, 64, 4), batch=32, optimizer="sgd", target=4, gpu_target=2),
    Mlp("mlp-mnist", (784, 256, 128, 10), batch=64, optimizer="momentum", target=2, gpu_target=2),
    Mlp("mlp-deep", (*[64] * 33, 10), batch=32, optimizer="momentum", target=4, gpu_target=2),
    Mlp("mlp-wide", (*[1024] * 4, 10), batch=256, optimizer="adam", target=1.4, gpu_target=1),
)
CALL_COST = Increment("call-cost", size=8, target=2)


def draw_neighbours(seed: int, count: int) -> list[Mlp]:
    """MLPs that nobody tuned for: odd widths, any optimizer, batches from 1 to 4096."""
    rng = np.random.default_rng(seed)
    neighbours = []
    for index in range(count):
        # Each takes its own slice of the range, so that even a short draw has both extremes.
        batch = round(4096 ** ((index + rng.random()) / count))
        hidden = [int(2 ** rng.uniform(4, 10)) | 1 for _ in range(rng.integers(2, 6))]
        widths = (*hidden, int(rng.integers(2, 40)) | 1)
        optimizer = str(rng.choice(list(LEARNING_RATES)))
        name = f"{'-'.join(map(str, widths))} b{batch} {optimizer}"
        neighbours.append(Mlp(name, widths, batch, optimizer))
    return neighbours
