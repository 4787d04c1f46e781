"""Lines of the kinds that NumPy has too. Each function adds one, or a few, to a draft."""

import math

from .drafts import DTYPES, FLOATS, MOST_MULTIPLICATIONS, is_fixed

EXACT = ["-X", "X * 1", "X * 3 + 1", "2 - X", "X.detach()", "fluid.square(X)"]
KINKED = ["abs(X)", "nn.relu(X)", "X.clip(-1, 1)", "nn.relu6(X * 4)"]
STEPS = ["fluid.floor(X)", "fluid.ceil(X)", "fluid.round(X)", "fluid.sign(X)", "X // 2", "X % 2"]
STEPS += [f"fluid.{name}(X / X)" for name in ("isnan", "isfinite")] + ["fluid.isinf(1 / X)"]
ROUNDED = [f"fluid.{name}(X)" for name in ("tanh", "sin", "cos", "erf")]
ROUNDED += [f"fluid.{name}(-X * X)" for name in ("exp", "expm1")]
ROUNDED += [f"fluid.{name}(X * X + 1)" for name in ("log", "log1p", "sqrt", "rsqrt", "reciprocal")]
ROUNDED += [f"nn.{name}(X)" for name in ("sigmoid", "silu", "gelu", "softplus", "elu", "mish")]
ROUNDED += ["nn.logsigmoid(X)", "nn.gelu(X, 'tanh')", "X ** 2", "X ** 3", "X / 3"]
ROUNDED += [
    "op('scale', X, scale=0.3, bias=2.0)",
    "op('scale', X, scale=-2.0, bias=0.5, bias_after_scale=False)",
    # As exporters write a GELU.
    "X * (fluid.erf(X / 2 ** 0.5) + 1) * 0.5",
]
BENT = [f"nn.{name}(X)" for name in ("leaky_relu", "selu", "hardsigmoid", "hardswish")]


def unary(draft, x=None):
    x = x or draft.pick(lambda x: x.dtype != "bool")
    forms = 2 * (EXACT + KINKED) + (ROUNDED + BENT) * x.is_float
    form = draft.rng.choice(forms)
    text = form.replace("X", x.name)
    return draft.add(text, x, rounds=form in ROUNDED + BENT, kinks=form in KINKED + BENT)


def step(draft):
    x = draft.pick(lambda x: not x.error and x.dtype != "bool")
    draft.add(draft.rng.choice(STEPS).replace("X", x.name), x)


def logic(draft):
    def is_bool(x):
        return x.dtype == "bool"

    x = draft.pick(is_bool) or draft.fresh(draft.pick().shape, "bool")
    y = draft.partner(x, wanted=is_bool)
    logical = f"fluid.logical_{draft.one_of('and', 'or', 'xor')}({x}, {y})"
    form = draft.one_of("{}", "{}", "~({})", "fluid.logical_not({})")
    draft.add(form.format(draft.one_of(logical, f"{x} {draft.one_of(*'&|^')} {y}")), x, y)


def binary(draft):
    x = draft.pick(lambda x: x.dtype != "bool")
    y = draft.partner(x, draft.one_of(x.dtype, x.dtype, x.dtype, *DTYPES))
    forms = ["{0} + {1}", "{1} + {0}", "{0} - {1}", "{0} * {1}", "{1} * {0}"] * 2
    forms += ["fluid.maximum({0}, {1})", "fluid.minimum({1}, {0})"]
    if y.is_float:
        forms += ["{0} / ({1} * {1} + 1)", "({0} * {0} + 1) ** fluid.tanh({1})"]
        forms += ["op('prelu', {0}, {1})"] * (x.dtype == y.dtype)
        if not (x.error or y.error or draft.is_frozen):
            forms += ["fluid.fmod({0}, {1} * {1} + 1)", "{0} % ({1} * {1} + 1)"]
    form = draft.rng.choice(forms)
    kinks = "imum" in form or "prelu" in form
    draft.add(form.format(x, y), x, y, rounds="**" in form, kinks=kinks)


def integers(draft):
    def is_whole(x):
        return x.dtype.startswith("int")

    x = draft.pick(is_whole) or draft.fresh(draft.pick().shape, draft.one_of("int32", "int64"))
    y = draft.partner(x, wanted=is_whole)
    forms = [f"{x} {sign} {y}" for sign in ("//", "%", "&", "|", "^", "<<", ">>")]
    forms += [f"~{x}", f"fluid.fmod({x}, {y})", f"{x} ** ({y} % 4)"]
    draft.add(draft.one_of(*forms, f"op('elementwise_div', {x}, {y})"), x, y)


def fluids_axis(draft):
    x = draft.pick(lambda x: x.shape and x.dtype != "bool")
    y = draft.fresh(x.shape[(axis := draft.axis(x)) :][: draft.one_of(1, 1, 2)], x.dtype)
    name = f"elementwise_{draft.one_of('add', 'sub', 'mul')}"
    draft.add(f"op('{name}', {x}, {y}, axis={axis})", x, y, rounds=draft.is_frozen)


def compare(draft):
    if not (x := draft.pick(lambda x: not x.error and x.dtype != "bool")):
        return
    y = draft.partner(x, wanted=lambda y: not y.error) if draft.chance(0.6) else 0
    mask = draft.add(f"{x} {draft.one_of('<', '<=', '>', '>=', '==', '!=')} {y}", x)
    if mask and draft.chance(0.7):
        chosen = draft.partner(mask, draft.rng.choice(DTYPES))
        other = draft.one_of(x, chosen._replace(name="0"))
        draft.add(f"fluid.where({mask}, {chosen}, {other})", chosen, other)


def cast(draft):
    x = draft.pick()
    draft.add(f"{x}.astype('{draft.rng.choice(FLOATS if x.error else DTYPES)}')", x)


def _over_root(x, count):
    """Terms that cancel leave an error that grows with their number, but a small sum."""
    return f" / {math.isqrt(count)}" if x.is_float and count > 64 else ""


def reduce(draft):
    x = draft.pick()
    axes = tuple(axis for axis in range(len(x.shape)) if draft.chance(0.5)) or None
    kinds = ["sum", "sum"] + ["mean", "var", "wide_sum", "sum_residue"] * x.is_float
    kinds += ["max", "min"] * (0 not in x.shape) + ["any", "all"] * (not x.error)
    count = math.prod(x.shape if axes is None else [x.shape[axis] for axis in axes])
    kinds += ["prod"] * (not x.is_float or count < 6)
    kind = draft.rng.choice(kinds)
    is_extreme = kind in ("max", "min")
    text = f"{x}.{kind}({axes}, keepdims={draft.chance(0.5)})"
    if kind == "wide_sum":
        text = f"op('wide_sum', {x}, dim={axes or ()})"
    if kind == "sum_residue":
        text = f"({x}.sum({axes}) + op('sum_residue', {x}, dim={axes or ()}))"
    text += _over_root(x, count) * ("sum" in kind)
    draft.add(text, x, rounds=not is_extreme, kinks=is_extreme)


def scan(draft):
    x = draft.pick(lambda x: x.shape and x.dtype != "bool")
    axis = draft.axis(x)
    if not x.error and draft.chance(0.5):
        draft.add(f"{x}.arg{draft.one_of('max', 'min')}({axis}, keepdims={draft.chance(0.5)})", x)
    else:
        text = f"op('cumsum', {x}, axis={axis}, reverse={draft.chance(0.3)})"
        draft.add(text + _over_root(x, x.shape[axis]), x, rounds=True)


def _factor(draft, shape, dtype):
    """A factor of this shape, and its text: an old value or a new one, maybe transposed."""
    flipped = (*shape[:-2], *shape[-2:][::-1])
    stored = flipped if draft.chance(0.3) else shape
    old = [y for y in draft.vars if (y.shape, y.dtype) == (stored, dtype)]
    y = draft.rng.choice(old) if old and draft.chance(0.6) else draft.fresh(stored, dtype)
    is_flipped = len(shape) > 1 and stored == flipped and (shape != flipped or draft.chance(0.3))
    return y, f"{y}.mT" if is_flipped else y.name


def matmul(draft):
    x, on_left = draft.pick(lambda x: x.shape and x.dtype != "bool"), draft.chance(0.6)
    depth, other = x.shape[-1 if on_left or len(x.shape) == 1 else -2], draft.dim()
    batch = [1 if draft.chance(0.3) else dim for dim in x.shape[:-2]] or [draft.dim()]
    matrix = (depth, other) if on_left else (other, depth)
    shape = draft.one_of((depth,), matrix, matrix, matrix, (*batch, *matrix))
    if draft.fits(shape) and math.prod((*x.shape, *shape[:-2], other)) <= MOST_MULTIPLICATIONS:
        y, text = _factor(draft, shape, x.dtype)
        product = f"{x} @ {text}" if on_left else f"{text} @ {x}"
        draft.add(product + _over_root(x, depth), x, y, rounds=True)


def contract(draft):
    x = draft.pick(lambda x: x.shape and x.dtype != "bool")
    summed = draft.rng.sample(range(len(x.shape)), draft.rng.randint(0, min(len(x.shape), 2)))
    shape = [n if a in summed or draft.chance(0.4) else 1 for a, n in enumerate(x.shape)]
    other = draft.dim()
    if not draft.fits((*shape, other)) or math.prod(x.shape) * other > 3e6:
        return
    y, own = draft.fresh((*shape, other), x.dtype), "abcde"[: len(x.shape)]
    kept = [letter for axis, letter in enumerate(own) if axis not in summed] + ["z"]
    text = draft.one_of(
        f"op('contract', {x}[..., None], {y}, dim={tuple(summed)})",
        f"fluid.einsum('{own},{own}z->{''.join(draft.rng.sample(kept, len(kept)))}', {x}, {y})",
    )
    draft.add(text + _over_root(x, math.prod(x.shape[a] for a in summed)), x, y, rounds=True)


def _cut(draft, size):
    if size and draft.chance(0.15):
        return str(draft.rng.randrange(-size, size))
    start, end = sorted(draft.rng.randint(0, size) for _ in range(2))
    return draft.one_of(":", ":", ":", "::-1", "::2", "1:", ":-1", "::-3", f"{start}:{end + 1}")


def view(draft):
    x = draft.pick(lambda x: x.shape)
    axes, axis = range(len(x.shape)), draft.axis(x)
    order, sizes = draft.rng.sample(axes, len(axes)), list(map(x.size, axes))
    cuts = [f"{x}[{', '.join(_cut(draft, size) for size in x.shape)}]" for _ in range(3)]
    text = draft.one_of(
        *cuts,
        *[f"{x}.transpose({order})"] * 2,
        f"{x}.reshape({', '.join(map(x.size, order))})",
        f"{x}.reshape({', '.join([*sizes[:axis], ' * '.join(sizes[axis:])])})",
        f"fluid.expand_dims({x}, {axis})",
        f"fluid.broadcast_to({x}, ({draft.one_of(1, 2, 3)}, *{x}.shape))",
    )
    draft.add(text, x)


def rearrange(draft):
    x = draft.pick(lambda x: x.shape)
    axis, small = draft.axis(x), lambda: draft.one_of(0, 0, 1, 2)
    widths, counts = [(small(), small()) for _ in x.shape], [small() for _ in range(x.shape[axis])]
    window = f"sizes=({small() + 1},), steps=({small() + 1},), dilations=({small() + 1},)"
    forms = [
        f"fluid.pad({x}, {widths}, constant_values={small()})",
        f"fluid.pad({x}, {widths}, '{draft.one_of('edge', 'reflect', 'wrap')}')",
        f"{x}.repeat({small() + 1}, {axis})",
        f"fluid.tile({x}, {[draft.one_of(1, 1, 2) for _ in x.shape]})",
        f"fluid.tri{draft.one_of(*'lu')}({x}, {small() - 1})",
        f"op('unfold', {x}, axes=({axis},), {window})",
        f"op('innermost', {x}, axis={axis})",
        f"op('require', {x}, fluid.isinf({x}).any(), message='never')",
    ]
    if is_fixed(*x.shape) and len(counts) < 40:
        line = ", ".join(":" if each == axis else "0" for each in range(len(x.shape)))
        forms += [f"op('repeat', {x}[{line}], repeats={tuple(counts)})"]
    draft.add(draft.rng.choice(forms), x)


def coalesce(draft):
    if not (x := draft.pick(lambda x: is_fixed(*x.shape))):
        return
    y = draft.pick(lambda y: y.dtype == x.dtype and is_fixed(*y.shape))
    align, ranks = draft.one_of(1, 4, 16), (len(x.shape), len(y.shape))
    flat = f"op('coalesce_tensor', {x}, {y}, align={align})" + draft.one_of("", " * 2")
    settings = f"ranks={ranks}, shapes={x.shape + y.shape}, align={align}"
    draft.add(f"op('split_tensor', {flat}, {settings})[{draft.one_of(0, 1)}]", x, y)


def concat(draft):
    x = draft.pick(lambda x: x.shape)
    axis = draft.axis(x)

    def rest(y):
        return len(y.shape), y.shape[:axis], y.shape[axis + 1 :]

    if draft.fits(shape := (*x.shape[:axis], draft.dim(), *x.shape[axis + 1 :])):
        draft.fresh(shape, x.dtype)
    alike = [y for y in draft.vars if rest(y) == rest(x)]
    pieces = [x, *draft.rng.choices(alike, k=draft.rng.randint(0, 2))]
    draft.rng.shuffle(pieces)
    draft.add(f"fluid.concatenate([{', '.join(map(str, pieces))}], {axis})", *pieces)


def gather(draft):
    if not (x := draft.pick(lambda x: x.shape and 0 not in x.shape)):
        return
    axis, count = draft.axis(x), draft.dim()
    if not draft.fits(shape := (*x.shape[:axis], count, *x.shape[axis + 1 :])):
        return
    is_whole = draft.chance(0.5)
    index = draft.indices(shape if is_whole else [count], x.shape[axis])
    if x.dtype != "bool" and draft.chance(0.5):
        y = draft.fresh(shape, x.dtype)
        forms = [f"fluid.{'scatter' if is_whole else 'index'}_add({x}, {axis}, {index}, {y})"]
        ordered = f"op('scatter_in_order', {y}, {index}, axis={axis}, size={x.size(axis)})"
        text = draft.rng.choice(forms + [ordered] * is_whole)
        draft.add(text + _over_root(x, count // x.shape[axis]), x, y, rounds=True)
    elif is_whole:
        draft.add(f"fluid.take_along_axis({x}, {index}, {axis})", x)
    else:
        forms = f"{x}.take({index}, {axis})", f"{x}[{':, ' * axis}-1 - {index}]"
        draft.add(
            draft.one_of(*forms, *[f"nn.embedding({index}, {x})"] * (len(x.shape) == 2 > axis + 1)),
            x,
        )


def create(draft):
    x = draft.pick(lambda x: x.shape and x.dtype != "bool")
    table = [draft.one_of(0, 1, 2, -3) for _ in range(x.shape[-1] if x.shape[-1] < 40 else 1)]
    made = draft.one_of(
        f"fluid.arange({x.size(-1)}, dtype='{x.dtype}')",
        f"fluid.tensor({table}, '{x.dtype}')",
        f"fluid.full({x}.shape, {draft.one_of(0, 1, 2)}, '{x.dtype}')",
        f"{x}.shape[{draft.axis(x)}]",
    )
    draft.add(f"{x} {draft.one_of(*'+*')} {made}", x)


def draw(draft):
    x = draft.pick_float()
    text = draft.one_of(
        f"nn.dropout({x}, {draft.one_of(0.1, 0.5)})",
        f"{x} + fluid.random.{draft.one_of('normal', 'uniform')}(size={x}.shape, dtype={x}.dtype)",
        f"fluid.random.integers(-3, 9, {x}.shape)",
    )
    draft.add(text, x, rounds=True)


KINDS = [*[unary] * 5, step, logic, binary, binary, integers, fluids_axis, compare, cast, reduce]
KINDS += [reduce, scan, matmul, matmul, contract, view, view, view, rearrange, coalesce, concat]
KINDS += [gather, create, draw]
