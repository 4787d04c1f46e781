"""Layers, losses, gradients and updates. Each function adds a line, or a few, to a draft."""

import math

from . import arrays
from .drafts import FLOATS, MOST_MULTIPLICATIONS, ROUNDING, is_fixed

OPTIMIZERS = (
    "SGD({}, lr=0.05",
    "SGD({}, lr=0.05, weight_decay=0.1",
    "Momentum({}, lr=0.05, momentum=0.8",
    "Momentum({}, lr=0.05, nesterov=True, weight_decay=0.1",
    # A small epsilon would turn the rounding of a zero gradient into a whole step.
    "Adam({}, lr=0.05, eps=0.1",
    "AdamW({}, lr=0.05, eps=0.1, weight_decay=0.1",
)
SMOOTH = ("", "", "nn.gelu", "fluid.tanh")


def _finish_layer(draft, y, channels):
    """What follows a product in a network, and so may fold into it."""
    while y and draft.chance(0.5):
        shape = [y.shape[channels]] + [1] * (len(y.shape) - 1 - channels % len(y.shape))
        c = draft.weight(draft.one_of(shape, shape, ()), y.dtype)
        y = draft.add(f"{y} {draft.one_of(*'+-**')} {c}", y, c)
    if y and draft.chance(0.3):
        _batch_norm(draft, y)
    elif y and draft.chance(0.3):
        arrays.unary(draft, y)


def layer(draft):
    x, width = draft.pick_float(lambda x: x.shape), draft.fixed_dim()
    if not draft.fits((depth := x.shape[-1], width)) or not draft.fits((*x.shape[:-1], width)):
        return
    shared = [w for w in draft.persistables if (w.shape[:-1], w.dtype) == ((depth,), x.dtype)]
    is_shared = shared and draft.chance(0.3)
    w = draft.rng.choice(shared) if is_shared else draft.weight((depth, width), x.dtype, depth)
    b, rows = draft.weight(w.shape[1:], x.dtype), len(x.shape) - 1
    linear = draft.one_of(
        *(f"nn.linear({x}, {w}, {b})", f"{b} + {x} @ {w}") * 2,
        f"op('mul', {x}, {w}, x_num_col_dims={rows}) + {b}",
        f"op('fc', {x}, {w}, {b}, in_num_col_dims={rows})",
    )
    # Among many sums, one is bound to lie within rounding of ReLU's kink.
    is_few = math.prod(x.shape[:-1]) * w.shape[1] < 1000
    activation = draft.one_of(*SMOOTH, "nn.relu", "nn.relu")
    kinks = activation == "nn.relu" and not is_few
    y = draft.add(f"{activation}({linear})", x, w, b, rounds=True, kinks=kinks)
    if draft.is_frozen:
        _finish_layer(draft, y, -1)


def projections(draft):
    """Layers that read one input, as for queries and keys."""
    x = draft.pick_float(lambda x: x.shape)
    if draft.fits(shape := (x.shape[-1], draft.fixed_dim())) and math.prod(x.shape) < 30_000:
        w, b, u, c = (draft.weight(s, x.dtype, shape[0]) for s in [shape, shape[1:]] * 2)
        text = f"nn.linear({x}, {w}, {b}).T * nn.linear({x}, {u}, {c}).T"
        draft.add(text, x, w, b, u, c, rounds=True)


def bottleneck(draft):
    """Two layers with a wide value between them, which if it is large is made in strips."""
    dtype, narrow, most = (
        draft.rng.choice(FLOATS),
        draft.one_of(3, 8, 17),
        draft.scale.most_elements,
    )
    wide, batch = draft.one_of(40, 64, 97), draft.dim()
    side = math.isqrt(int(most * draft.rng.uniform(1, 2.5)) // wide // max(batch, 1)) + 1
    if not draft.fits(shape := (batch, narrow, side, side + draft.one_of(0, 1, 3))):
        return
    x, activation = draft.feed(shape, dtype), draft.rng.choice(SMOOTH)
    up = draft.weight((wide, narrow, 1, 1), dtype, narrow)
    if draft.chance(0.5):
        down = draft.weight((wide, narrow), dtype, wide)
        text = f"{activation}({x}.transpose(0, 2, 3, 1) @ {up}[..., 0, 0].T) @ {down}"
    else:
        down = draft.weight((narrow, wide, 1, 1), dtype, wide)
        text = f"nn.conv2d({activation}(nn.conv2d({x}, {up})), {down})"
    draft.add(text, x, up, down, rounds=True)


def softmax(draft):
    x, kind = draft.pick_float(lambda x: x.shape), draft.one_of("softmax", "log_softmax")
    draft.add(f"nn.{kind}({x}, {draft.axis(x)})", x, rounds=True)


def attention(draft):
    q = draft.pick_float(lambda x: 2 <= len(x.shape) <= 4 and x.shape[-1] <= 64)
    if not q or draft.chance(0.3):
        shape = draft.shape(lambda: draft.one_of(1, 2), draft.dim, lambda: draft.one_of(3, 8, 16))
        q = draft.fresh(shape, draft.rng.choice(FLOATS))
    *batch, queries, depth = q.shape
    keys, width = draft.one_of(queries, draft.dim()), draft.one_of(depth, 5)
    scores = math.prod(batch) * queries * keys
    if not draft.fits((*batch, keys, depth + width)) or scores > 4 * draft.scale.most_elements:
        return
    is_own = (keys, width) == (queries, depth) and draft.chance(0.5)
    k, v = (q if is_own else draft.fresh((*batch, keys, n), q.dtype) for n in (depth, width))
    masks = [(keys,), (*batch, 1, keys), (queries, keys)]
    mask = draft.rng.choice(list(filter(draft.fits, masks)))
    mask = draft.feed(mask, draft.one_of("bool", q.dtype)) if draft.chance(0.4) else None
    options = f"{mask}, {draft.chance(0.3)}, dropout_p={draft.one_of(0.0, 0.0, 0.25)}"
    text = draft.one_of(
        *[f"nn.attention(fluid.tanh({q}), {k}, {v}, {options})"] * 3,
        f"nn.softmax((fluid.tanh({q}) * 0.25) @ {k}.mT) @ {v}",
    )
    draft.add(text, q, k, v, rounds=True)


def _batch_norm(draft, x):
    if len(x.shape) < 2 or not is_fixed(x.shape[1]):
        return
    channels, trains = x.shape[1:2], not draft.is_frozen and draft.chance(0.6)
    w, b, mean = (draft.weight(channels, x.dtype, is_written=trains) for _ in range(3))
    variance = draft.weight(channels, x.dtype, is_written=trains, is_positive=True)
    # Nothing else may make it negative.
    draft.vars.remove(variance)
    text = f"nn.batch_norm({x}, {mean}, {variance}, {w}, {b}, {trains}, eps=0.1)"
    draft.add(text, x, w, b, mean, variance, rounds=True)


def norm(draft):
    # A small epsilon would magnify the rounding of a row that is nearly constant.
    x, kind = draft.pick_float(lambda x: x.shape), draft.rng.randrange(5)
    if kind == 0:
        _batch_norm(draft, x)
    elif kind == 1 and len(x.shape) > 1:
        groups = draft.rng.choice([n for n in (1, 2, 3, 4, 8) if x.shape[1] % n == 0])
        w, b = (draft.weight(x.shape[1:2], x.dtype) for _ in range(2))
        draft.add(f"nn.group_norm({x}, {groups}, {w}, {b}, 0.1)", x, w, b, rounds=True)
    elif kind == 2:
        # As exporters write a layer norm.
        mean = "{}.mean(-1, keepdims=True)".format
        deviation = f"fluid.sqrt({mean('(d * d)')} + 0.1)"
        draft.add(f"(d := {x} - {mean(x)}) / {deviation}", x, rounds=True)
    else:
        name, first = draft.one_of("layer_norm", "rms_norm"), draft.one_of(-1, draft.axis(x))
        count = draft.rng.randint(0, 1 + (name == "layer_norm"))
        affine = [draft.weight(x.shape[first:], x.dtype) for _ in range(count)]
        arguments = ", ".join([f"{x}, {x}.shape[{first}:]", *map(str, affine)])
        draft.add(f"nn.{name}({arguments}, eps=0.1)", x, *affine, rounds=True)


def _image(draft):
    if (x := draft.pick_float(lambda x: len(x.shape) == 4)) and draft.chance(0.9):
        return x

    def batch():
        return draft.one_of(1, 2, draft.dim())

    def side():
        return draft.rng.choice(draft.sides)

    return draft.fresh(draft.shape(batch, draft.fixed_dim, side, side), draft.rng.choice(FLOATS))


def _pair(draft, *choices):
    first = draft.one_of(*choices)
    return first, first if draft.chance(0.7) else draft.one_of(*choices)


def convolution(draft):
    x, is_transposed = _image(draft), draft.chance(0.2)
    channels = x.shape[1]
    groups = draft.one_of(1, 1, 1, channels or 1, math.gcd(channels, 6))
    outputs = groups * draft.one_of(1, 1, 2) if groups > 1 else draft.fixed_dim()
    kernel, stride = _pair(draft, 1, 1, 2, 3, 3, 3, 5), _pair(draft, 1, 1, 1, 2, 3)
    padding, dilation = _pair(draft, 0, 1, 1, 2), _pair(draft, 1, 1, 1, 1, 2)
    if draft.chance(0.4):
        kernel, stride, dilation = (draft.one_of(1, 3),) * 2, (1, 1), (1, 1)
        padding = (kernel[0] // 2,) * 2
    first, second = (channels, outputs) if is_transposed else (outputs, channels)
    shape, terms = (first, second // groups, *kernel), channels // groups * math.prod(kernel)
    pixels = x.shape[0] * math.prod(x.shape[2:])
    if not is_fixed(channels) or pixels * outputs * terms > MOST_MULTIPLICATIONS:
        return
    if not draft.fits(shape) or not draft.fits((pixels, outputs)):
        return
    w = draft.weight(shape, x.dtype, terms)
    b = draft.weight([outputs], x.dtype) if draft.chance(0.6) else None
    if draft.is_frozen and draft.chance(0.3):
        # A scale for each channel, or a gate for each image.
        c = draft.fresh((draft.one_of(1, x.shape[0]), channels, 1, 1), x.dtype)
        shift = f" + {c}" * draft.chance(0.4)
        x = draft.add(f"{x} * {c}{shift}", x, c) or x
    settings = f"{stride}, {padding}, groups={groups}, dilation={dilation}"
    if is_transposed:
        settings += f", output_padding={tuple(map(draft.rng.randrange, stride))}"
    name = "conv_transpose2d" if is_transposed else "conv2d"
    y = draft.add(f"nn.{name}({x}, {w}, {b}, {settings})", x, w, b or w, rounds=True)
    _finish_layer(draft, y, 1)


def pool(draft):
    x, kernel = _image(draft), _pair(draft, 1, 2, 2, 3, 3)
    padding = tuple(draft.rng.randint(0, size // 2) for size in kernel)
    window = f"{x}, {kernel}, {_pair(draft, 1, 2, 2, 3)}, {padding}, ceil_mode={draft.chance(0.3)}"
    text = draft.one_of(
        f"nn.max_pool2d({window}, dilation={_pair(draft, 1, 1, 2)})",
        f"nn.max_pool2d({x}, 2)",
        f"nn.avg_pool2d({window}, count_include_pad={draft.chance(0.5)})",
        f"nn.adaptive_{draft.one_of('avg', 'max')}_pool2d({x}, {_pair(draft, 1, 1, 2, 3)})",
        f"{x} * nn.sigmoid({x}.mean((2, 3), keepdims=True))",
        f"nn.interpolate({x}, scale_factor=2, mode='{draft.one_of('nearest', 'bilinear')}')",
        f"nn.interpolate({x}, {_pair(draft, 1, 3, 6)}, mode='bilinear', align_corners=True)",
        f"{x}.repeat(2, 2).repeat(2, 3)",
    )
    draft.add(text, x, rounds="max" not in text, kinks="max" in text)


def cross_entropy(draft):
    if not (x := draft.pick_float(lambda x: len(x.shape) > 1 and x.shape[1])):
        return
    rows = (x.shape[0], *x.shape[2:])
    labels = draft.indices(rows, x.shape[1], ignored=0.1)
    kind = draft.one_of("sum", "none", "mean" if math.prod(rows) > 8 else "sum")
    text = draft.one_of(
        *[f"nn.cross_entropy({x}, {labels}, reduction='{kind}')"] * 2,
        f"nn.cross_entropy({x}, {labels}, reduction='{kind}', label_smoothing=0.1)",
        f"nn.cross_entropy({x}, nn.softmax({x} * 0.5, 1), reduction='{kind}')",
        f"nn.nll_loss(fluid.tanh({x}) - 1, {labels}, reduction='{kind}')",
    )
    draft.add(text, x, rounds=True)


def _loss(draft):
    x = draft.pick_float(lambda x: not x.kinked)
    form = draft.one_of("{0} * {0}" if x.shape else "{0}", "fluid.sin({0})")
    return x, f"({form.format(x)}).sum() / {math.isqrt(math.prod(x.shape)) or 1}"


def gradient(draft):
    x, loss = _loss(draft)
    reached = [y for y in draft.vars[: draft.vars.index(x) + 1] if y.is_float and y.name[0] != "c"]
    if reached and (made := draft.add(f"fluid.grad({loss}, {draft.rng.choice(reached)})", x)):
        # It passed through every precision on the way, and its own gradient may have kinks.
        error = max(y.error or ROUNDING.get(y.dtype, 0) for y in draft.vars)
        draft.vars[-1] = made._replace(error=error, kinked=draft.chance(0.7))


def _parameters(draft):
    return [p for p in draft.vars if p.name[0] == "p"]


def assign(draft):
    if not (x := draft.pick(lambda x: not x.kinked and is_fixed(*x.shape))):
        return
    old = [p for p in _parameters(draft) if (p.shape, p.dtype) == (x.shape, x.dtype)]
    p = draft.rng.choice(old) if old else draft.weight(x.shape, x.dtype, is_written=True)
    forms = [x.name, f"fluid.flip({p})", f"{p}.T.reshape({p.shape})"]
    if x.is_float:
        forms = [f"fluid.tanh({x})", f"{p} * 0.5 + fluid.tanh({x})", *forms[x.name[0] == "v" :]]
    draft.lines.append(f"{p}.assign({draft.rng.choice(forms)})")
    for scope in draft.scopes:
        exec(draft.lines[-1], scope)


def train(draft):
    if not (names := [p.name for p in _parameters(draft) if p.is_float]):
        return
    groups, half = f"[{', '.join(names)}]", len(names) // 2
    if half and draft.chance(0.3):
        first, second = ", ".join(names[:half]), ", ".join(names[half:])
        groups = f"[dict(params=[{first}]), dict(params=[{second}], lr=0.01)]"
    clipping = draft.one_of("", "", "", ", clip_norm=0.5", ", clip_value=0.1")
    draft.setup.append(f"opt = optim.{draft.rng.choice(OPTIMIZERS).format(groups)}{clipping})")
    for _ in range(draft.one_of(1, 1, 1, 2)):
        draft.lines.append(f"opt.minimize({_loss(draft)[1]})")


KINDS = [layer, layer, projections, bottleneck, softmax, attention, norm, convolution, convolution]
KINDS += [pool, cross_entropy, gradient, gradient, assign]
