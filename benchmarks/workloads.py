"""What is timed, as data. The `kind` of a workload picks the variants that an engine tries."""

import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from benchmarks.layers import BatchNorm, Conv, Dense, Layers, leaves, lenet, multiply_adds, resnet
from benchmarks.operations import Operation

Array = NDArray[Any]

# Large enough that a wrong update shows in the first losses, small enough to stay finite.
LEARNING_RATES = {"sgd": 1e-2, "momentum": 1e-4, "adam": 1e-5, "adamw": 1e-5}
MOMENTUM = 0.9
# Adam's settings are the defaults of fluid and PyTorch; engines with no optimizer spell them out.
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
WEIGHT_DECAY = 0.01


@dataclass(frozen=True)
class Training(ABC):
    """One training step: forward, mean cross-entropy, backward, update."""

    kind: ClassVar[str]
    builder: ClassVar[str] = "train"  # the function that an engine's module has for it
    cold_seconds: ClassVar[float] = 5  # the target for a compile

    name: str
    _: KW_ONLY
    batch: int
    optimizer: str
    target: float | None = None
    gpu_target: float | None = None
    # The same step at other sizes, to be taken first.
    earlier: tuple["Training", ...] = ()

    @property
    def learning_rate(self) -> float:
        return LEARNING_RATES[self.optimizer]

    @property
    @abstractmethod
    def flops(self) -> int:
        """Three products a layer, but two where the input needs no gradient."""

    @abstractmethod
    def parameters(self) -> list[Array]:
        """Initial values, in the order of use. Matrices are `[in, out]`, and filters PyTorch's."""

    def statistics(self) -> list[Array]:
        """Each batch norm's initial running mean and variance."""
        return []

    @abstractmethod
    def inputs(self) -> tuple[Array, Array]:
        """A batch and its labels."""


def _affine(rng: np.random.Generator, *shape: int, gain: float = 2) -> list[Array]:
    """A matrix or a filter, and its bias. He scaling keeps a deep stack's signal alive."""
    outputs = shape[1] if len(shape) == 2 else shape[0]
    scale = math.sqrt(gain * outputs / math.prod(shape))
    weight = rng.standard_normal(shape, np.float32) * scale
    return [weight, rng.standard_normal(outputs, np.float32) * 0.01]


def _norm(width: int) -> list[Array]:
    return [np.ones(width, np.float32), np.zeros(width, np.float32)]


def _labelled(batch: int, shape: tuple[int, ...], classes: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(1)
    features = rng.standard_normal((batch, *shape), np.float32)
    return features, rng.integers(classes, size=batch, dtype=np.int64)


@dataclass(frozen=True)
class Mlp(Training):
    """Dense layers with ReLU between them."""

    kind = "mlp"
    cold_seconds = 1

    widths: tuple[int, ...]

    @property
    def flops(self) -> int:
        sizes = [fan_in * fan_out for fan_in, fan_out in pairwise(self.widths)]
        return 2 * self.batch * (3 * sum(sizes) - sizes[0])

    def parameters(self) -> list[Array]:
        rng = np.random.default_rng(0)
        return [array for shape in pairwise(self.widths) for array in _affine(rng, *shape)]

    def inputs(self) -> tuple[Array, Array]:
        return _labelled(self.batch, self.widths[:1], self.widths[-1])


@dataclass(frozen=True)
class Cnn(Training):
    """Layers from a `Conv` to a `Dense`, on square images with channels first."""

    kind = "cnn"

    layers: Layers
    side: int

    @property
    def flops(self) -> int:
        whole, first = (
            multiply_adds(each, self.side)[0] for each in (self.layers, self.layers[:1])
        )
        return 2 * self.batch * (3 * whole - first)

    def parameters(self) -> list[Array]:
        rng, arrays = np.random.default_rng(0), []
        for layer in leaves(self.layers):
            match layer:
                case Conv(inputs, outputs, kernel):
                    arrays += _affine(rng, outputs, inputs, kernel, kernel)[: 1 + layer.bias]
                case BatchNorm(channels):
                    arrays += _norm(channels)
                case Dense(inputs, outputs):
                    arrays += _affine(rng, inputs, outputs)
        return arrays

    def statistics(self) -> list[Array]:
        norms = (layer for layer in leaves(self.layers) if isinstance(layer, BatchNorm))
        return [array for norm in norms for array in reversed(_norm(norm.channels))]

    def inputs(self) -> tuple[Array, Array]:
        image = (self.layers[0].inputs, self.side, self.side)
        return _labelled(self.batch, image, self.layers[-1].outputs)


@dataclass(frozen=True)
class Gpt(Training):
    """Learned positions, then pre-norm blocks of causal attention and an MLP with erf GELU."""

    kind = "gpt"

    blocks: int
    width: int
    heads: int
    tokens: int
    vocabulary: int
    # How many positions it learns, if it is to take several lengths.
    context: int | None = None

    @property
    def flops(self) -> int:
        """Attention counts in full, masked or not."""
        block = 12 * self.width**2 + 2 * self.tokens * self.width
        return 6 * self.batch * self.tokens * (self.blocks * block + self.width * self.vocabulary)

    def parameters(self) -> list[Array]:
        rng, width = np.random.default_rng(0), self.width

        def linear(inputs: int, outputs: int) -> list[Array]:
            return _affine(rng, inputs, outputs, gain=1)

        rows = (self.vocabulary, self.context or self.tokens)
        arrays = [rng.standard_normal((count, width), np.float32) for count in rows]
        for _ in range(self.blocks):
            arrays += [*_norm(width), *linear(width, 3 * width), *linear(width, width)]
            arrays += [*_norm(width), *linear(width, 4 * width), *linear(4 * width, width)]
        return [*arrays, *_norm(width), *linear(width, self.vocabulary)]

    def inputs(self) -> tuple[Array, Array]:
        text = np.random.default_rng(1).integers(
            self.vocabulary, size=(self.batch, self.tokens + 1)
        )
        return text[:, :-1].copy(), text[:, 1:].flatten()


@dataclass(frozen=True)
class Increment:
    """`x + 1` on so few floats that only the cost of the call is left."""

    kind: ClassVar[str] = "increment"
    builder: ClassVar[str] = "increment"

    name: str
    size: int
    target: float | None = None

    def inputs(self) -> tuple[Array]:
        return (np.arange(self.size, dtype=np.float32),)


@dataclass(frozen=True)
class Inference:
    """One call of the model in a file. Each input has a shape and the name of a NumPy type."""

    builder: ClassVar[str] = "infer"
    cold_seconds: ClassVar[float] = 10

    name: str
    path: str
    ports: dict[str, tuple[tuple[int, ...], str]]
    target: float | None = None
    flops: float | None = None
    precision: str = "f32"

    @property
    def kind(self) -> str:
        return "onnx" if self.path.lower().endswith(".onnx") else "paddle"

    def inputs(self) -> tuple[Array, ...]:
        rng = np.random.default_rng(1)

        def draw(name: str, shape: tuple[int, ...], dtype: str) -> Array:
            if np.dtype(dtype).kind == "f":
                return rng.uniform(-1, 1, shape).astype(dtype)
            # A text encoder's inputs: a full mask, one segment, and ids that any vocabulary has.
            low, high = (1, 2) if "mask" in name else (0, 1) if "type" in name else (5, 100)
            return rng.integers(low, high, shape).astype(dtype)

        return tuple(draw(name, *port) for name, port in self.ports.items())


Workload = Training | Increment | Inference | Operation

TRAINING = (
    Mlp("mlp-tiny", (16, 64, 64, 4), batch=32, optimizer="sgd", target=4, gpu_target=2),
    Mlp("mlp-mnist", (784, 256, 128, 10), batch=64, optimizer="momentum", target=2, gpu_target=2),
    Mlp("mlp-deep", (*[64] * 33, 10), batch=32, optimizer="momentum", target=4, gpu_target=2),
    Mlp("mlp-wide", (*[1024] * 4, 10), batch=256, optimizer="adam", target=1.4, gpu_target=1),
    Cnn("lenet", lenet(20, 50, 5, 28), 28, batch=64, optimizer="momentum", target=3, gpu_target=1),
    Cnn(
        "resnet-small", resnet(16, 32, 64), side=32,
        batch=64, optimizer="momentum", target=1.5, gpu_target=1,
    ),
    Gpt(
        "gpt-mini", blocks=4, width=128, heads=4, tokens=64, vocabulary=65,
        batch=12, optimizer="adam", target=2.5, gpu_target=1,
    ),
)  # fmt: skip
# Models with the same kinds of layer, which the CUDA emulator runs in milliseconds.
SHRUNK = {
    "lenet": Cnn("lenet, shrunk", lenet(2, 3, 3, 14), side=14, batch=3, optimizer="momentum"),
    "resnet-small": Cnn(
        "resnet-small, shrunk", resnet(2, 3), side=6, batch=4, optimizer="momentum"
    ),
    "gpt-mini": Gpt("gpt-mini, shrunk", 1, 8, 2, 5, 11, batch=2, optimizer="adam"),
} | {
    row.name: Mlp(f"{row.name}, shrunk", (6, 8, 3), batch=5, optimizer=row.optimizer)
    for row in TRAINING
    if isinstance(row, Mlp)
}
CALL_COST = Increment("call-cost", size=8, target=2)

# For each row: two sizes that make the names, and then those that are timed.
_BATCHES = [{"batch": batch} for batch in (48, 80, 16, 64, 201)]
_TEXTS = [
    {"batch": batch, "tokens": tokens, "context": 128}
    for batch, tokens in ((10, 48), (14, 56), (4, 32), (12, 64), (7, 101))
]
OTHER_SIZES = {"mlp-mnist": _BATCHES, "lenet": _BATCHES, "gpt-mini": _TEXTS}


def resized(workload: Training) -> list[Training]:
    """The step at several sizes, each after the same two others."""
    first, second, *timed = (replace(workload, **sizes) for sizes in OTHER_SIZES[workload.name])
    return [
        replace(each, name=f"{each.name} {list(each.inputs()[0].shape)}", earlier=(first, second))
        for each in timed
    ]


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
        neighbours.append(Mlp(name, widths, batch=batch, optimizer=optimizer))
    return neighbours
