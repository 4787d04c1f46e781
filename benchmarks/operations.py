"""Single ops, each written once against a library that has NumPy's and PyTorch's names."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]
TINY, LARGE, ODD = (8, 16), (1024, 1024), (333, 777)
EACH_SIZE = ([TINY], [LARGE], [ODD])
ROWS = (*EACH_SIZE, [(20_000, 10)], [(4, 100_000)])
# JAX takes an array without a copy only if it starts on such a boundary.
ALIGNMENT = 64


@dataclass(frozen=True)
class Family:
    # Takes the library, then the operands.
    function: Callable[..., Any]
    shapes: tuple[list[Shape], ...] = EACH_SIZE
    # Also timed, on the second of the shapes.
    other_dtypes: str = ""
    has_gradient: bool = True
    # If so, the last operand holds positions along this axis of the first.
    indexes: int | None = None


def _conv(**settings: int) -> Callable[..., Any]:
    return lambda lib, x, w: lib.conv2d(x, w, **settings)


FAMILIES = {
    "add": Family(
        lambda lib, x, y: x + y,
        (
            *([each, each] for each in (TINY, LARGE, ODD)),
            [ODD, (777,)],
            [ODD, (333, 1)],
            [(333, 1), (1, 777)],
            [(100_000, 3), (3,)],
            [(16, 32, 27, 27), (32, 1, 1)],
        ),
        "float64 int32 int64",
    ),
    "divide": Family(lambda lib, x, y: x / y, ([ODD, ODD], [LARGE, LARGE]), "float64"),
    "floor-divide": Family(lambda lib, x, y: x // y, ([TINY] * 2, [ODD] * 2), "int32 int64", False),
    "power": Family(lambda lib, x, y: x**y, ([TINY, TINY], [ODD, ODD]), "float64"),
    "where": Family(lambda lib, x, y: lib.where(x > y, x, y), ([TINY] * 2, [ODD] * 2), "int32"),
    "compare": Family(lambda lib, x, y: x > y, ([TINY] * 2, [LARGE] * 2), "float64 int64", False),
    **{
        name: Family(lambda lib, x, name=name: getattr(lib, name)(x), ([TINY], [ODD]), "float64")
        for name in ("relu", "gelu", "sigmoid", "exp", "log", "tanh", "sin", "sqrt")
    },
    **{
        f"{name}-{axis}": Family(
            lambda lib, x, name=name, axis=axis: getattr(lib, name)(x, axis),
            ROWS,
            dtypes,
            name != "argmax",
        )
        for name, dtypes in {
            "sum": "float64 int32",
            "max": "int64",
            "argmax": "",
            "cumsum": "float64 int64",
            "softmax": "float64",
        }.items()
        for axis in (0, 1)
    },
    "sum-all": Family(lambda lib, x: x.sum(), other_dtypes="float64 int64"),
    "sum-middle": Family(lambda lib, x: lib.sum(x, 1), ([(64, 129, 65)], [(500, 500, 3)])),
    "variance": Family(lambda lib, x: lib.var(x, 1), ROWS),
    "layer-norm": Family(lambda lib, x: lib.layer_norm(x, x.shape[-1:]), ROWS, "float64"),
    "transpose": Family(lambda lib, x: lib.copy(x.T), ROWS, "float64 int32", False),
    "transpose-add": Family(lambda lib, x, y: x + y.T, ([LARGE, LARGE], [ODD, ODD[::-1]])),
    "channels-last": Family(
        lambda lib, x: lib.copy(lib.transpose(x, (0, 2, 3, 1))),
        ([(8, 3, 224, 224)], [(8, 64, 55, 55)]),
    ),
    "concatenate": Family(
        lambda lib, x, y: lib.concatenate([x, y], 1),
        ([TINY, TINY], [ODD, ODD], [(50_000, 3), (50_000, 2)]),
    ),
    "slice": Family(lambda lib, x: lib.copy(x[1:, ::2])),
    "flip": Family(lambda lib, x: lib.copy(lib.flip(x, (1,)))),
    "embedding": Family(
        lambda lib, x, at: lib.embedding(at, x),
        ([TINY, (5,)], [(10_000, 256), (4096,)], [(333, 7), (50_000,)]),
        indexes=0,
    ),
    "gather": Family(
        lambda lib, x, at: lib.take_along_axis(x, at, 1), ([TINY, TINY], [ODD, ODD]), indexes=1
    ),
    "cross-entropy": Family(
        lambda lib, x, labels: lib.cross_entropy(x, labels),
        ([TINY, (8,)], [ODD, (333,)], [(20_000, 10), (20_000,)]),
        indexes=1,
    ),
    "matmul": Family(
        lambda lib, x, y: x @ y,
        (
            [TINY, TINY[::-1]],
            [(512, 512), (512, 512)],
            [LARGE, LARGE],
            [ODD, (777, 555)],
            [(1, 1024), LARGE],
            [LARGE, (1024, 1)],
            [(5, 30_000), (30_000, 7)],
            [(20_000, 3), (3, 3)],
            [(5000, 4, 4), (5000, 4, 4)],
            [(48, 65, 33), (48, 33, 65)],
        ),
        "float64 int32",
    ),
    "matmul-transposed": Family(
        lambda lib, x, y: x @ y.T, ([(1, 1024), LARGE], [(7, 777), ODD], [ODD, ODD])
    ),
    "conv": Family(
        _conv(padding=1),
        (
            [(1, 3, 8, 8), (4, 3, 3, 3)],
            [(8, 64, 28, 28), (64, 64, 3, 3)],
            [(3, 19, 37, 41), (23, 19, 3, 3)],
            [(4, 3, 128, 128), (16, 3, 3, 3)],
            [(2, 1, 256, 256), (1, 1, 3, 3)],
        ),
        "float64",
    ),
    "conv-pointwise": Family(_conv(), ([(8, 128, 28, 28), (64, 128, 1, 1)],)),
    "conv-strided": Family(_conv(stride=2, padding=2), ([(8, 32, 33, 33), (48, 32, 5, 5)],)),
    "conv-depthwise": Family(_conv(padding=1, groups=96), ([(8, 96, 28, 28), (96, 1, 3, 3)],)),
    **{
        name.replace("_", "-"): Family(
            lambda lib, x, name=name: getattr(lib, f"{name}2d")(x, 3, 2),
            ([(1, 3, 8, 8)], [(8, 64, 55, 55)]),
        )
        for name in ("max_pool", "avg_pool")
    },
    "attention": Family(
        lambda lib, q, k, v: lib.attention(q, k, v),
        tuple([shape] * 3 for shape in ((1, 2, 8, 16), (2, 8, 512, 64), (3, 5, 77, 24))),
    ),
}


@dataclass(frozen=True)
class Operation:
    """One op. If it `is_backward`, a call also gives the gradients of half its squared result."""

    kind: ClassVar[str] = "operation"
    builder: ClassVar[str] = "operate"
    target: ClassVar[float] = 0.8
    flops: ClassVar[None] = None

    family: str
    shapes: tuple[Shape, ...]
    dtype: str = "float32"
    is_backward: bool = False

    @property
    def name(self) -> str:
        shapes = ", ".join("x".join(map(str, shape)) for shape in self.shapes)
        dtype = "" if self.dtype == "float32" else f" {self.dtype}"
        return f"{self.family} {shapes}{dtype}{' backward' * self.is_backward}"

    @property
    def function(self) -> Callable[..., Any]:
        return FAMILIES[self.family].function

    @property
    def differentiated(self) -> int:
        """How many of the first operands get a gradient."""
        return self.is_backward * (len(self.shapes) - (FAMILIES[self.family].indexes is not None))

    def inputs(self) -> tuple[NDArray[Any], ...]:
        rng, axis = np.random.default_rng(1), FAMILIES[self.family].indexes
        top = 2 if self.dtype.startswith("float") else 100
        arrays = [rng.uniform(1, top, shape).astype(self.dtype) for shape in self.shapes]
        if axis is not None:
            arrays[-1] = rng.integers(self.shapes[0][axis], size=self.shapes[-1])
        return tuple(map(_aligned, arrays))


def _aligned(array: NDArray[Any]) -> NDArray[Any]:
    room = np.empty(array.size + ALIGNMENT, array.dtype)
    start = -room.ctypes.data % ALIGNMENT // array.itemsize
    moved = room[start : start + math.prod(array.shape)].reshape(array.shape)
    moved[...] = array
    return moved


def operations() -> Iterator[Operation]:
    for name, family in FAMILIES.items():
        forward = [Operation(name, tuple(shapes)) for shapes in family.shapes]
        forward += [replace(forward[1], dtype=dtype) for dtype in family.other_dtypes.split()]
        for each in forward:
            yield each
            if family.has_gradient and each.dtype.startswith("float"):
                yield replace(each, is_backward=True)
