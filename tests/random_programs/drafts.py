"""A program while it is written: its values, and how to choose among them and add one.

Each line runs eagerly as it is written, which gives the next one real shapes to work with. A value
carries a bound on how far rounding may move it, and only exact values meet a comparison or a cast
to integers, so a correct compiler does not disagree.
"""

import math
import random
from typing import NamedTuple

import numpy as np

import fluid
from fluid import nn, optim, tape
from fluid.dialect.definition import DEFINITIONS
from fluid.dialect.spec import spec_of
from fluid.runtime.constants import Constant
from tests.op_cases import CASES_OF

FLOATS = ("float32", "float32", "float32", "float64")
DTYPES = (*FLOATS, "float32", "int32", "int64", "bool")
ROUNDING = {"float32": 2e-4, "float64": 1e-10}
LARGEST_FLOAT = 30
MOST_MULTIPLICATIONS = 3e7


class Scale(NamedTuple):
    dims: tuple
    # Of an image.
    sides: tuple
    most_elements: int


SCALES = {
    "small": Scale((0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 7, 8, 9, 16, 17, 33), (1, 2, 3, 4, 5, 7), 600),
    # Enough for threads, and for whole register tiles beside partial ones.
    "medium": Scale((1, 2, 3, 6, 8, 13, 16, 24, 32, 47, 48, 64, 67, 130), (2, 4, 7, 8, 13), 20_000),
    # Around a panel, a depth block, a strip and a split reduction.
    "large": Scale(
        (1, 2, 3, 10, 24, 31, 48, 64, 65, 100, 128, 200, 257, 300, 520, 1031, 9000),
        (3, 7, 12, 16, 23, 33, 56),
        300_000,
    ),
}


class Changing(int):
    """A size that is `later` in a program's later calls."""

    def __new__(cls, first, later):
        size = super().__new__(cls, first)
        size.later = later
        return size


def in_call(size, call):
    return getattr(size, "later", size) if call else int(size)


def is_fixed(*sizes):
    return not any(isinstance(size, Changing) for size in sizes)


class Var(NamedTuple):
    name: str
    shape: tuple
    dtype: str
    # Relative to the largest element, or to 1. Zero means that every bit is determined.
    error: float = 0.0
    # Whether rounding could put it on either side of a kink, so that it has no stable gradient.
    kinked: bool = False

    def __str__(self):
        return self.name

    @property
    def is_float(self):
        return self.dtype.startswith("float")

    def size(self, axis):
        """As text that holds for every call."""
        return str(self.shape[axis]) if is_fixed(self.shape[axis]) else f"{self}.shape[{axis}]"


def op(name, /, *operands, **settings):
    """Applies any op of the dialect, for those that only a model file or a pass would."""
    nodes = tape.apply(DEFINITIONS[name], [fluid.tensor(x).node for x in operands], settings)
    return fluid.Tensor(nodes[0]) if len(nodes) == 1 else list(map(fluid.Tensor, nodes))


def persistable(name, array):
    """`c0` is a constant, as a compiled model's weights are, and `p0` a parameter."""
    if name[0] == "c":
        return fluid.Parameter(Constant(spec_of(array), array.ravel()), requires_grad=False)
    return fluid.Parameter(array)


NAMES = {"fluid": fluid, "nn": nn, "optim": optim, "op": op, "CASES_OF": CASES_OF}


class Draft:
    """With `is_frozen`, most weights are constants. `sizes` has one size's value in each call."""

    def __init__(self, seed, scale, is_frozen=False, sizes=()):
        self.rng, self.data = random.Random(seed), np.random.default_rng(seed)
        self.seed, self.scale, self.is_frozen = seed, SCALES[scale], is_frozen
        # A few dimensions for the whole program, so that its values often fit together.
        self.dims, self.sides = self.rng.choices(self.scale.dims, k=4), list(self.scale.sides)
        if sizes:
            self.dims += [Changing(*sizes)] * 2
            self.sides += [Changing(*sizes)] * 3
        self.feeds, self.persistables, self.setup, self.lines = {}, {}, [], []
        self.scopes = [dict(NAMES) for _ in sizes or [0]]
        self.vars = []

    def chance(self, probability):
        return self.rng.random() < probability

    def one_of(self, *choices):
        return self.rng.choice(choices)

    def dim(self):
        return self.rng.choice(self.dims)

    def fixed_dim(self):
        return self.rng.choice(list(filter(is_fixed, self.dims)))

    def axis(self, x):
        return self.rng.randrange(len(x.shape))

    def fits(self, shape):
        most = math.prod(max(size, in_call(size, 1), 1) for size in shape)
        return most <= self.scale.most_elements and len(shape) <= 5

    def shape(self, *draws):
        """Each of `draws` gives one size."""
        draws = draws or [self.dim] * self.one_of(1, 2, 2, 2, 3)
        while not self.fits(shape := tuple(draw() for draw in draws)):
            self.dims.append(self.rng.choice(self.scale.dims))
        return shape

    def array(self, x, call=0):
        shape = [in_call(size, call) for size in x.shape]
        limit, ignored = self.feeds.get(x) or (0, 0)
        if limit:
            numbers = self.data.integers(0, in_call(limit, call) or 1, shape)
            return np.where(self.data.random(shape) < ignored, -100, numbers).astype(x.dtype)
        if x.is_float:
            return np.asarray(self.data.standard_normal(shape), x.dtype)
        return np.asarray(self.data.integers(-4 * (x.dtype != "bool"), 2, shape), x.dtype)

    def feed(self, shape, dtype, below=0, ignored=0):
        """With `below`, it holds indices, of which a fraction may be `ignored` labels."""
        x = Var(f"x{len(self.feeds)}", tuple(shape), dtype)
        self.feeds[x] = below, ignored
        for call, scope in enumerate(self.scopes):
            scope[x.name] = fluid.tensor(self.array(x, call))
        self.vars.append(x)
        return x

    def indices(self, shape, below, ignored=0):
        return self.feed(shape, self.one_of("int32", "int64"), below, ignored)

    def weight(self, shape, dtype, inputs=1, is_written=False, is_positive=False):
        """A new persistable, scaled for a sum of `inputs` terms, unless its shape changes."""
        if not is_fixed(*shape):
            return self.feed(shape, dtype)
        kind = "c" if self.is_frozen and not is_written and self.chance(0.9) else "p"
        # An update may mix in f32 rounding, whatever the parameter's own type.
        error = ROUNDING["float32"] * (dtype in ROUNDING and kind == "p")
        x = Var(f"{kind}{len(self.persistables)}", tuple(shape), dtype, error)
        array = self.array(x)
        if x.is_float:
            array = abs(array) + 1 if is_positive else array / math.sqrt(max(inputs, 1))
        self.persistables[x] = array = np.asarray(array, dtype)
        for scope in self.scopes:
            scope[x.name] = persistable(x.name, array)
        self.vars.append(x)
        return x

    def fresh(self, shape, dtype):
        persists = self.chance(0.5 if self.is_frozen else 0.3)
        return (self.weight if persists else self.feed)(shape, dtype)

    def pick(self, wanted=lambda x: True):
        """Mostly a recent value, for depth; sometimes any, for sharing."""
        found = [x for x in self.vars if wanted(x)]
        # A weight that has just been made is not the point that the program has reached.
        latest = [x for x in found if x.name[0] == "v"] or found
        return found and (latest[-1] if self.chance(0.6) else self.rng.choice(found))

    def pick_float(self, wanted=lambda x: True):
        return self.pick(lambda x: x.is_float and wanted(x))

    def partner(self, x, dtype=None, wanted=lambda x: True):
        """A value that broadcasts with `x`."""

        def broadcasts(y):
            pairs = list(zip(x.shape[::-1], y.shape[::-1], strict=False))
            fits = all(a == b or 1 in (a, b) for a, b in pairs)
            return fits and self.fits(np.broadcast_shapes(x.shape, y.shape))

        others = [y for y in self.vars if wanted(y) and broadcasts(y)]
        if others and self.chance(0.6):
            return self.rng.choice(others)
        shape = [1 if self.chance(0.25) else dim for dim in x.shape]
        y = self.fresh(shape[self.one_of(0, 0, 1, 2) :], dtype or x.dtype)
        return y if wanted(y) else x

    def add(self, text, *operands, rounds=False, kinks=False):
        """Appends `text`, unless it is refused, or its value is too large or not finite."""
        try:
            values = [eval(text, scope) for scope in self.scopes]
        except fluid.ArgumentError:
            return None
        arrays = [value.numpy() for value in values]
        pairs = zip(arrays[0].shape, arrays[-1].shape, strict=True)
        shape = tuple(a if a == b else Changing(a, b) for a, b in pairs)
        if not self.fits(shape) or not all(np.isfinite(array).all() for array in arrays):
            return None
        dtype = arrays[0].dtype.name
        top = max(float(np.abs(array).max(initial=0)) for array in arrays)
        if dtype in ROUNDING and top > LARGEST_FLOAT:
            factor = 2.0 ** -math.ceil(math.log2(top))
            text, values = f"({text}) * {factor}", [value * factor for value in values]
        error = max((x.error or ROUNDING.get(x.dtype, 0) * rounds for x in operands), default=0)
        # With constants, scales and biases may be regrouped.
        rounds = rounds or (self.is_frozen and any(sign in text for sign in "+-*/"))
        error = max(error, ROUNDING[dtype]) if dtype in ROUNDING and (rounds or error) else 0
        kinked = any(x.kinked or (kinks and x.error > 0) for x in operands)
        x = Var(f"v{len(self.lines)}", shape, dtype, error, kinked)
        for scope, value in zip(self.scopes, values, strict=True):
            scope[x.name] = value
        self.vars.append(x)
        self.lines.append(f"{x} = {text}")
        return x
