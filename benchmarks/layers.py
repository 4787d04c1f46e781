"""The layers of a convolutional network, as data. Each has the meaning of PyTorch's."""

from collections.abc import Iterator
from dataclasses import dataclass

NORM_EPSILON, NORM_MOMENTUM = 1e-5, 0.1


@dataclass(frozen=True)
class Conv:
    inputs: int
    outputs: int
    kernel: int
    stride: int = 1
    padding: int = 0
    bias: bool = True


@dataclass(frozen=True)
class BatchNorm:
    """It also updates its running mean and variance."""

    channels: int


@dataclass(frozen=True)
class Relu: ...


@dataclass(frozen=True)
class MaxPool:
    size: int


@dataclass(frozen=True)
class GlobalAverage: ...


@dataclass(frozen=True)
class Dense:
    """It flattens its input first, channel by channel."""

    inputs: int
    outputs: int


@dataclass(frozen=True)
class Residual:
    body: "Layers"
    shortcut: "Layers"


Layer = Conv | BatchNorm | Relu | MaxPool | GlobalAverage | Dense | Residual
Layers = tuple[Layer, ...]


def lenet(first: int, second: int, kernel: int, side: int) -> Layers:
    """For grey images of `side` pixels square."""
    side = ((side - kernel + 1) // 2 - kernel + 1) // 2
    return (
        *(Conv(1, first, kernel), Relu(), MaxPool(2)),
        *(Conv(first, second, kernel), Relu(), MaxPool(2)),
        Dense(second * side * side, 10),
    )


def resnet(*widths: int) -> Layers:
    """A stem and one basic block for each width. A block that widens also halves the image."""

    def normalized(inputs: int, outputs: int, kernel: int, stride: int = 1) -> Layers:
        return Conv(inputs, outputs, kernel, stride, kernel // 2, bias=False), BatchNorm(outputs)

    layers = (*normalized(3, widths[0], 3), Relu())
    for inputs, outputs in zip((widths[0], *widths), widths, strict=False):
        stride = 1 if inputs == outputs else 2
        body = (*normalized(inputs, outputs, 3, stride), Relu(), *normalized(outputs, outputs, 3))
        shortcut = () if inputs == outputs else normalized(inputs, outputs, 1, stride)
        layers += (Residual(body, shortcut), Relu())
    return (*layers, GlobalAverage(), Dense(widths[-1], 10))


def leaves(layers: Layers) -> Iterator[Layer]:
    """In the order in which they run: a body comes before its shortcut."""
    for layer in layers:
        yield from leaves(layer.body + layer.shortcut) if isinstance(layer, Residual) else [layer]


def multiply_adds(layers: Layers, side: int) -> tuple[int, int]:
    """The count for one image's forward pass, and the side of the image that comes out."""
    total = 0
    for layer in layers:
        match layer:
            case Conv(inputs, outputs, kernel, stride, padding):
                side = (side + 2 * padding - kernel) // stride + 1
                total += inputs * outputs * (kernel * side) ** 2
            case MaxPool(size):
                side //= size
            case Dense(inputs, outputs):
                total += inputs * outputs
            case Residual(body, shortcut):
                total += multiply_adds(shortcut, side)[0]
                count, side = multiply_adds(body, side)
                total += count
    return total, side
