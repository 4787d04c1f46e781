"""Seeded random programs, written as Python source so that a failure can be read and cut down.

Each line runs eagerly as it is written, which gives the next one real shapes to work with. A value
carries a bound on how far rounding may move it, and only exact values meet a comparison or a cast
to integers, so a correct compiler never disagrees.
"""

import math
import random
from typing import NamedTuple

import numpy as np

import fluid
from fluid import nn, optim

FLOATS = ("float32", "float32", "float32", "float64")
DTYPES = (*FLOATS, "float32", "int32", "int64", "bool")
ROUNDING = {"float32": 2e-4, "float64": 1e-10}
LARGEST_FLOAT = 30
CALLS = 3


class Sizes(NamedTuple):
    dims: tuple
    most_elements: int


SMALL = Sizes((0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 7, 8, 9, 16, 17, 33), 600)
# Around a vector, a register tile, a panel, a depth block and a split reduction.
LARGE = Sizes((1, 2, 3, 10, 24, 31, 48, 64, 65, 100, 128, 200, 257, 300, 520, 1031, 9000), 300_000)

OPTIMIZERS = (
    "SGD({}, lr=0.05",
    "SGD({}, lr=0.05, weight_decay=0.1",
    "Momentum({}, lr=0.05, momentum=0.8",
    "Momentum({}, lr=0.05, nesterov=True, weight_decay=0.1",
    # A small epsilon would turn the rounding of a zero gradient into a whole step.
    "Adam({}, lr=0.05, eps=0.1",
    "AdamW({}, lr=0.05, eps=0.1, weight_decay=0.1",
)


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


class RandomProgram:
    def __init__(self, seed, sizes):
        self.rng, self.data, self.sizes = random.Random(seed), np.random.default_rng(seed), sizes
        # A few dimensions for the whole program, so that its values often fit together.
        self.dims = self.rng.choices(sizes.dims, k=4)
        self.feeds, self.parameters, self.setup, self.lines = {}, {}, [], []
        self.scope = {"fluid": fluid, "nn": nn, "optim": optim}
        self.vars, self.weights = [], []
        self.fresh(self.shape(), self.rng.choice(FLOATS))
        kinds = [self.unary, self.binary, self.binary, self.compare, self.cast, self.reduce]
        kinds += [self.matmul, self.layer, self.view, self.view, self.concat, self.softmax]
        kinds += [self.cross_entropy, self.gradient, self.assign]
        # Favouring a few kinds gives long chains of them, which an even mix rarely does.
        kinds += self.rng.sample(kinds, 3) * 3
        for _ in range(self.rng.randint(3, 14)):
            self.rng.choice(kinds)()
        if self.chance(0.5):
            self.train()
        self.results = [self.vars[-1], *self.rng.choices(self.vars, k=self.rng.randint(0, 3))]
        self.calls = [
            [self.array(x.shape, x.dtype, labels) for x, labels in self.feeds.items()]
            for _ in range(CALLS if self.parameters else 1)
        ]

    def __str__(self):
        notes = [f"# {x}: {x.dtype}{list(x.shape)}" for x in (*self.feeds, *self.parameters)]
        body = [*self.lines, f"return {', '.join(map(str, self.results))},"]
        opening = f"def program({', '.join(map(str, self.feeds))}):"
        return "\n".join([*notes, *self.setup, opening, *(f"    {line}" for line in body)])

    def run(self, wrap):
        """The results of each call of `wrap(program)`, and the parameters after it."""
        state = {x.name: fluid.Parameter(array) for x, array in self.parameters.items()}
        scope = {"fluid": fluid, "nn": nn, "optim": optim, **state}
        exec(str(self), scope)
        program, seen = wrap(scope["program"]), []
        for feeds in self.calls:
            copies = [array.copy() for array in feeds]
            arrays = [*map(np.array, program(*copies)), *(p.numpy() for p in state.values())]
            assert all(map(np.array_equal, copies, feeds)), f"a feed was written by\n{self}"
            seen += zip([*self.results, *self.parameters], arrays, strict=True)
        return seen

    def passes(self):
        """All of the optional passes, or some of them in any order."""
        every = fluid.OPTIONAL_PASSES
        if self.chance(0.4):
            return every
        return tuple(self.rng.sample(every, self.rng.randint(0, len(every))))

    def chance(self, probability):
        return self.rng.random() < probability

    def dim(self):
        return self.rng.choice(self.dims)

    def fits(self, shape):
        return math.prod(filter(None, shape)) <= self.sizes.most_elements and len(shape) <= 5

    def shape(self):
        while not self.fits(shape := [self.dim() for _ in range(self.rng.choice((1, 2, 2, 2, 3)))]):
            self.dims.append(self.rng.choice(self.sizes.dims))
        return tuple(shape)

    def array(self, shape, dtype, labels=0):
        if labels:
            numbers = self.data.integers(0, labels, shape)
            return np.where(self.data.random(shape) < 0.1, -100, numbers).astype(dtype)
        if dtype.startswith("float"):
            return np.asarray(self.data.standard_normal(shape), dtype)
        return np.asarray(self.data.integers(-4 * (dtype != "bool"), 2, shape), dtype)

    def fresh(self, shape, dtype, labels=0, persists=None):
        """A new feed or parameter."""
        persists = not labels and self.chance(0.3) if persists is None else persists
        array = self.array(shape, dtype, labels)
        if persists:
            # An update may mix in f32 rounding, whatever the parameter's own type.
            error = ROUNDING["float32"] * (dtype in ROUNDING)
            x = Var(f"p{len(self.parameters)}", tuple(shape), dtype, error)
            self.parameters[x], self.scope[x.name] = array, fluid.Parameter(array)
        else:
            x = Var(f"x{len(self.feeds)}", tuple(shape), dtype)
            self.feeds[x], self.scope[x.name] = labels, fluid.tensor(array)
        self.vars.append(x)
        return x

    def pick(self, wanted=lambda x: True):
        """Mostly a recent value, for depth; sometimes any, for sharing."""
        found = [x for x in self.vars if wanted(x)]
        return found and (found[-1] if self.chance(0.6) else self.rng.choice(found))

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
        y = self.fresh(shape[self.rng.choice((0, 0, 1, 2)) :], dtype or x.dtype)
        return y if wanted(y) else x

    def add(self, text, *operands, rounds=False, kinks=False):
        """Appends `text`, unless its value is too large or not finite."""
        value = eval(text, self.scope)
        array = value.numpy()
        if not self.fits(array.shape) or not np.isfinite(array).all():
            return None
        if array.dtype.kind == "f" and (top := float(np.abs(array).max(initial=0))) > LARGEST_FLOAT:
            text = f"({text}) * {2.0 ** -math.ceil(math.log2(top))}"
            value = eval(text, self.scope)
        dtype, error = array.dtype.name, max((x.error for x in operands), default=0)
        error = max(error, ROUNDING.get(dtype, 0)) if rounds or error else 0
        kinked = any(x.kinked or (kinks and x.error > 0) for x in operands)
        x = Var(f"v{len(self.vars)}", array.shape, dtype, error, kinked)
        self.scope[x.name] = value
        self.vars.append(x)
        self.lines.append(f"{x} = {text}")
        return x

    def unary(self):
        x = self.pick(lambda x: x.dtype != "bool")
        exact = ["-{0}", "{0} * 1", "{0} * 3 + 1", "{0} ** 2", "2 - {0}", "{0}.detach()"]
        kinked = ["abs({0})", "nn.relu({0})", "{0}.clip(-1, 1)"]
        rounded = ["fluid.tanh({0})", "nn.sigmoid({0})", "nn.gelu({0})", "nn.silu({0})"]
        rounded += ["fluid.exp(-{0} * {0})", "fluid.log({0} * {0} + 1)", "fluid.sin({0})"]
        rounded += ["fluid.sqrt({0} * {0} + 1)", "nn.softplus({0})", "nn.elu({0})"]
        steps = ["fluid.floor({0})", "fluid.round({0})", "fluid.sign({0})", "{0} // 2", "{0} % 2"]
        form = self.rng.choice(exact + kinked + rounded * x.is_float + steps * (not x.error))
        self.add(form.format(x), x, rounds=form in rounded or "**" in form, kinks=form in kinked)

    def binary(self):
        x = self.pick()
        if x.dtype == "bool":
            y = self.partner(x, wanted=lambda y: y.dtype == "bool")
            self.add(f"{self.rng.choice(('', '~'))}{x} {self.rng.choice('&|^')} {y}", x, y)
            return
        y = self.partner(x, self.rng.choice((x.dtype, x.dtype, x.dtype, *DTYPES)))
        forms = ["{0} + {1}", "{1} + {0}", "{0} - {1}", "{0} * {1}", "{1} * {0}"]
        forms += ["fluid.maximum({0}, {1})", "fluid.minimum({1}, {0})"]
        if y.is_float:
            forms.append("{0} / ({1} * {1} + 1)")
        elif not x.is_float:
            forms += ["{0} // {1}", "{0} % {1}"]
        form = self.rng.choice(forms)
        self.add(form.format(x, y), x, y, kinks="imum" in form)

    def compare(self):
        if not (x := self.pick(lambda x: not x.error and x.dtype != "bool")):
            return
        y = self.partner(x, wanted=lambda y: not y.error) if self.chance(0.6) else 0
        mask = self.add(f"{x} {self.rng.choice(('<', '<=', '>', '>=', '==', '!='))} {y}", x)
        if mask and self.chance(0.7):
            chosen = self.partner(mask, self.rng.choice(DTYPES))
            other = self.rng.choice((x, chosen._replace(name="0")))
            self.add(f"fluid.where({mask}, {chosen}, {other})", chosen, other)

    def cast(self):
        x = self.pick()
        self.add(f"{x}.astype('{self.rng.choice(FLOATS if x.error else DTYPES)}')", x)

    def reduce(self):
        x = self.pick()
        axes = tuple(axis for axis in range(len(x.shape)) if self.chance(0.5)) or None
        kinds = ["sum", "sum"] + ["mean", "var"] * x.is_float
        kinds += ["max", "min"] * (0 not in x.shape) + ["any", "all"] * (not x.error)
        kinds += ["prod"] * (not x.is_float)
        kind = self.rng.choice(kinds)
        is_extreme = kind in ("max", "min")
        count = math.prod(x.shape if axes is None else [x.shape[axis] for axis in axes])
        text = f"{x}.{kind}({axes}, keepdims={self.chance(0.5)})"
        # Terms that cancel leave an error that grows with their number, but a small sum.
        if kind == "sum" and x.is_float and count > 64:
            text += f" / {math.isqrt(count)}"
        self.add(text, x, rounds=not is_extreme, kinks=is_extreme)

    def factor(self, shape, dtype):
        """A factor of this shape, and its text: an old value or a new one, maybe transposed."""
        flipped = (*shape[:-2], *shape[-2:][::-1])
        stored = flipped if self.chance(0.3) else shape
        old = [y for y in self.vars if (y.shape, y.dtype) == (stored, dtype)]
        y = self.rng.choice(old) if old and self.chance(0.6) else self.fresh(stored, dtype)
        is_flipped = len(shape) > 1 and stored == flipped and (shape != flipped or self.chance(0.3))
        return y, f"{y}.mT" if is_flipped else y.name

    def matmul(self):
        if not (x := self.pick(lambda x: x.shape and x.dtype != "bool")):
            return
        on_left, other = self.chance(0.6), self.dim()
        depth = x.shape[-1 if on_left or len(x.shape) == 1 else -2]
        batch = [1 if self.chance(0.3) else dim for dim in x.shape[:-2]] or [self.dim()]
        matrix = (depth, other) if on_left else (other, depth)
        shape = self.rng.choice([(depth,), matrix, matrix, matrix, (*batch, *matrix)])
        if not self.fits(shape) or math.prod(x.shape) * math.prod(shape[:-2]) * other > 3e7:
            return
        y, text = self.factor(shape, x.dtype)
        product = f"{x} @ {text}" if on_left else f"{text} @ {x}"
        scale = f" / {math.isqrt(depth)}" if x.is_float and depth > 64 else ""
        self.add(product + scale, x, y, rounds=True)

    def layer(self):
        x, width = self.pick_float(lambda x: x.shape), self.dim()
        if not self.fits((x.shape[-1], width)) or not self.fits((*x.shape[:-1], width)):
            return
        shared = [w for w in self.weights if (w.shape[0], w.dtype) == (x.shape[-1], x.dtype)]
        if shared and self.chance(0.3):
            w = self.rng.choice(shared)
        else:
            w = self.fresh((x.shape[-1], width), x.dtype, persists=True)
            self.parameters[w] /= math.sqrt(max(x.shape[-1], 1))
            self.scope[w.name].assign(self.parameters[w])
            self.weights.append(w)
        b = self.fresh(w.shape[1:], x.dtype, persists=True)
        linear = self.rng.choice([f"nn.linear({x}, {w}, {b})", f"{b} + {x} @ {w}"])
        # Among many sums, one is bound to lie within rounding of ReLU's kink.
        is_few = math.prod(x.shape[:-1]) * w.shape[1] < 1000
        activation = self.rng.choice(["", "nn.relu", "nn.relu", "nn.gelu", "fluid.tanh"])
        kinks = activation == "nn.relu" and not is_few
        self.add(f"{activation}({linear})", x, w, b, rounds=True, kinks=kinks)

    def cut(self, size):
        if size and self.chance(0.15):
            return str(self.rng.randrange(-size, size))
        start, end = sorted(self.rng.randint(0, size) for _ in range(2))
        return self.rng.choice([":", ":", ":", "::-1", "::2", "1:", "::-3", f"{start}:{end + 1}"])

    def view(self):
        x = self.pick(lambda x: x.shape)
        order = self.rng.sample(range(len(x.shape)), len(x.shape))
        dims, join = [x.shape[axis] for axis in order], self.rng.randrange(len(x.shape))
        forms = [
            f"{x}.transpose({order})",
            f"{x}.reshape({dims})",
            f"{x}.reshape({[*x.shape[:join], math.prod(x.shape[join:])]})",
            f"{x}[{', '.join(map(self.cut, x.shape))}]",
            f"{x}[{', '.join(map(self.cut, x.shape))}]",
            f"fluid.expand_dims({x}, {join})",
            f"fluid.broadcast_to({x}, {[self.rng.choice((1, 2, 3)), *x.shape]})",
        ]
        self.add(self.rng.choice(forms), x)

    def concat(self):
        x = self.pick(lambda x: x.shape)
        axis = self.rng.randrange(len(x.shape))

        def rest(y):
            return len(y.shape), y.shape[:axis], y.shape[axis + 1 :]

        if self.fits(shape := (*x.shape[:axis], self.dim(), *x.shape[axis + 1 :])):
            self.fresh(shape, x.dtype)
        alike = [y for y in self.vars if rest(y) == rest(x)]
        pieces = [x, *self.rng.choices(alike, k=self.rng.randint(0, 2))]
        self.rng.shuffle(pieces)
        self.add(f"fluid.concatenate([{', '.join(map(str, pieces))}], {axis})", *pieces)

    def softmax(self):
        x, kind = self.pick_float(lambda x: x.shape), self.rng.choice(("softmax", "log_softmax"))
        self.add(f"nn.{kind}({x}, {self.rng.randrange(len(x.shape))})", x, rounds=True)

    def cross_entropy(self):
        if not (x := self.pick_float(lambda x: len(x.shape) > 1 and x.shape[1])):
            return
        rows, dtype = (x.shape[0], *x.shape[2:]), self.rng.choice(("int32", "int64"))
        labels = self.fresh(rows, dtype, labels=x.shape[1])
        kind = self.rng.choice(["sum", "none", "mean" if math.prod(rows) > 8 else "sum"])
        self.add(f"nn.cross_entropy({x}, {labels}, reduction='{kind}')", x, rounds=True)

    def loss(self):
        x = self.pick_float(lambda x: not x.kinked)
        form = "{0} * {0}" if x.shape else "{0}"
        size = math.isqrt(math.prod(x.shape)) or 1
        return x, f"({self.rng.choice([form, 'fluid.sin({0})']).format(x)}).sum() / {size}"

    def gradient(self):
        (x, loss), target = self.loss(), self.rng.choice([x for x in self.vars if x.is_float])
        if made := self.add(f"fluid.grad({loss}, {target})", x, rounds=True):
            # It passed through every precision on the way, and its own gradient may have kinks.
            error = max(y.error or ROUNDING.get(y.dtype, 0) for y in self.vars)
            self.vars[-1] = made._replace(error=error, kinked=True)

    def assign(self):
        x = self.pick(lambda x: not x.kinked)
        old = [p for p in self.parameters if (p.shape, p.dtype) == (x.shape, x.dtype)]
        p = self.rng.choice(old) if old else self.fresh(x.shape, x.dtype, persists=True)
        forms = [x.name, f"fluid.flip({p})", f"{p}.T.reshape({p.shape})"]
        if x.is_float:
            forms = [f"fluid.tanh({x})", f"{p} * 0.5 + fluid.tanh({x})", *forms[x.name[0] == "v" :]]
        self.lines.append(f"{p}.assign({self.rng.choice(forms)})")
        exec(self.lines[-1], self.scope)

    def train(self):
        for _ in range(self.rng.randint(0, 2)):
            self.layer()
        names = [p.name for p in self.parameters if p.is_float]
        if not names:
            return
        groups, half = f"[{', '.join(names)}]", len(names) // 2
        if half and self.chance(0.3):
            first, second = ", ".join(names[:half]), ", ".join(names[half:])
            groups = f"[dict(params=[{first}]), dict(params=[{second}], lr=0.01)]"
        clipping = self.rng.choice(["", "", "", ", clip_norm=0.5", ", clip_value=0.1"])
        self.setup.append(f"opt = optim.{self.rng.choice(OPTIMIZERS).format(groups)}{clipping})")
        for _ in range(self.rng.choice((1, 1, 1, 2))):
            self.lines.append(f"opt.minimize({self.loss()[1]})")
        if self.chance(0.3):
            self.unary()
