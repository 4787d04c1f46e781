"""Applications of every op, each with an independent account of its result."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

import fluid
from fluid import tape
from fluid.dialect.definition import DEFINITIONS
from fluid.dialect.ops.constants import Dense

# Odd, and longer than a vector. A column against a row of this length meets every pair of values.
LENGTH = 19
ROW, COLUMN = (LENGTH,), (LENGTH, 1)
# Stands for the element type under test, among settings.
DTYPE = object()


class Case(NamedTuple):
    """An operand is a shape, to be filled with the type under test, or else an array."""

    name: str
    kinds: str
    operands: tuple
    oracle: Callable
    settings: dict

    def __str__(self):
        shapes = [x if isinstance(x, tuple) else x.shape for x in self.operands]
        return f"{self.name}{shapes} {self.settings}"

    def __call__(self, tensors, dtype):
        settings = {k: np.dtype(dtype) if v is DTYPE else v for k, v in self.settings.items()}
        nodes = tape.apply(DEFINITIONS[self.name], [x.node for x in tensors], settings)
        return [fluid.Tensor(node) for node in nodes]


def case(name, kinds, operands, oracle, **settings):
    return Case(name, kinds, tuple(operands), oracle, settings)


def in_torch(function, **options):
    return lambda *arrays: function(*map(torch.tensor, arrays), **options).numpy()


def divide(x, y):
    if x.dtype.kind == "f":
        return x / y
    return x // y + ((x % y != 0) & ((x < 0) != (y < 0)))


def softmax(x, axis):
    return in_torch(torch.softmax, dim=axis)(x)


def log_softmax(x, axis):
    return in_torch(torch.log_softmax, dim=axis)(x)


UNARY = {
    **{name: ("f", getattr(np, name)) for name in ("exp", "expm1", "log", "log1p", "sqrt")},
    **{name: ("f", getattr(np, name)) for name in ("tanh", "sin", "cos", "floor", "ceil")},
    **{name: ("fi", getattr(np, name)) for name in ("abs", "sign", "square")},
    **{name: ("fib", getattr(np, name)) for name in ("isnan", "isinf", "isfinite")},
    **{name: ("f", in_torch(getattr(torch, name))) for name in ("erf", "rsqrt", "sigmoid")},
    "round": ("f", np.rint),
    "reciprocal": ("f", np.reciprocal),
    "neg": ("fi", np.negative),
    "logical_not": ("b", np.logical_not),
    "bitwise_not": ("ib", np.invert),
    "relu": ("fi", lambda x: np.maximum(x, 0)),
    "relu6": ("fi", lambda x: np.clip(x, 0, 6)),
    "leaky_relu": ("f", in_torch(F.leaky_relu, negative_slope=0.02)),
    "elu": ("f", in_torch(F.elu)),
    "silu": ("f", in_torch(F.silu)),
    "softplus": ("f", lambda x: np.logaddexp(x, 0)),
    "gelu": ("f", lambda x: x * in_torch(torch.special.ndtr)(x)),
    "hard_sigmoid": ("f", lambda x: np.clip(0.2 * x + 0.5, 0, 1)),
    "hard_swish": ("f", in_torch(F.hardswish)),
    **{name: ("f", in_torch(getattr(F, name))) for name in ("selu", "mish")},
    "logsigmoid": ("f", lambda x: -np.logaddexp(-x, 0)),
    "brelu": ("fi", lambda x: np.clip(x, 0, 24)),
    "stop_gradient": ("fib", lambda x: x),
}

BINARY = {
    "elementwise_add": ("fi", np.add),
    "elementwise_sub": ("fi", np.subtract),
    "elementwise_mul": ("fi", np.multiply),
    "elementwise_div": ("fi", divide),
    "elementwise_fmod": ("fi", np.fmod),
    "elementwise_mod": ("fi", np.mod),
    "elementwise_floordiv": ("fi", np.floor_divide),
    "elementwise_pow": ("fi", in_torch(torch.pow)),
    "elementwise_max": ("fi", np.maximum),
    "elementwise_min": ("fi", np.minimum),
    "equal": ("fib", np.equal),
    "not_equal": ("fib", np.not_equal),
    "less_than": ("fi", np.less),
    "less_equal": ("fi", np.less_equal),
    "greater_than": ("fi", np.greater),
    "greater_equal": ("fi", np.greater_equal),
    **{f"logical_{how}": ("b", getattr(np, f"logical_{how}")) for how in ("and", "or", "xor")},
    **{f"bitwise_{how}": ("ib", getattr(np, f"bitwise_{how}")) for how in ("and", "or", "xor")},
    **{f"bitwise_{way}_shift": ("i", getattr(np, f"{way}_shift")) for way in ("left", "right")},
}


def scalar_functions():
    for name, (kinds, oracle) in UNARY.items():
        yield case(name, kinds, [ROW], oracle)
        yield case(name, kinds, [(0, 3)], oracle)
    for name, (kinds, oracle) in BINARY.items():
        yield case(name, kinds, [COLUMN, ROW], oracle)
        yield case(name, kinds, [(0, 1), (3,)], oracle)
    yield case("leaky_relu", "f", [ROW], in_torch(F.leaky_relu, negative_slope=1.5), alpha=1.5)
    yield case("prelu", "f", [COLUMN, ROW], lambda x, a: np.where(x > 0, x, x * a))
    yield case("elu", "f", [ROW], in_torch(F.elu, alpha=0.5), alpha=0.5)
    yield case("gelu", "f", [ROW], in_torch(F.gelu, approximate="tanh"), approximate=True)
    yield case("hard_sigmoid", "f", [ROW], in_torch(F.hardsigmoid), slope=1 / 6)
    yield case("clip", "fi", [ROW], lambda x: np.clip(x, -1, 2), min=-1.0, max=2.0)
    yield case("scale", "fi", [ROW], lambda x: x * 3 + 2, scale=3.0, bias=2.0)
    yield case(
        "scale", "f", [ROW], lambda x: (x + 2) / 2, scale=0.5, bias=2.0, bias_after_scale=False
    )
    yield case("where", "fib", [np.arange(LENGTH) % 3 == 0, COLUMN, ROW], np.where)
    for to in map(np.dtype, ("f4", "f8", "i4", "i8", "?")):
        yield case("cast", "fib", [ROW], lambda x, to=to: x.astype(to), out_dtype=to)


def fluid_axis():
    add, sub = "elementwise_add", "elementwise_sub"
    yield case(add, "fi", [(2, 4, 4), (4,)], lambda x, b: x + b[:, None], axis=1)
    yield case(add, "f", [(2, 4, 4), (4,)], np.add, axis=-1)
    yield case(sub, "f", [(2,), (2, 3, 2)], lambda a, y: a[:, None, None] - y, axis=0)
    yield case(sub, "f", [(2, 3), (2, 1)], np.subtract, axis=0)
    # Both sides broadcast.
    yield case("elementwise_mul", "f", [(2, 1, 4), (3,)], lambda x, b: x * b[:, None], axis=1)
    # Trailing 1s may overhang.
    yield case(add, "f", [(2, 3, 4), (4, 1)], lambda x, b: x + b[:, 0], axis=2)
    yield case("elementwise_mod", "fi", [(3, 3), (3,)], lambda x, b: x % b[:, None], axis=0)
    yield case("less_than", "f", [(3, 3), (3,)], lambda x, b: x < b[:, None], axis=0)


def reductions():
    for name, kinds, function in [
        ("reduce_sum", "fi", lambda x, **how: np.sum(x, dtype=x.dtype, **how)),
        ("reduce_prod", "fi", lambda x, **how: np.prod(x, dtype=x.dtype, **how)),
        ("reduce_mean", "f", np.mean),
        ("reduce_max", "fi", np.max),
        ("reduce_min", "fi", np.min),
        ("reduce_any", "b", np.any),
        ("reduce_all", "b", np.all),
    ]:
        for shape, settings, how in [
            ((3, LENGTH), {"dim": (-1,)}, {"axis": 1}),
            ((3, LENGTH), {"dim": (0,), "keep_dim": True}, {"axis": 0, "keepdims": True}),
            ((2, 3, 5), {"dim": (2, 0)}, {"axis": (0, 2)}),
            ((2, 3), {"dim": (0,), "reduce_all": True}, {}),
            ((), {}, {}),
            ((0, 3), {"dim": (1,)}, {"axis": 1}),
            *([] if function in (np.max, np.min) else [((0, 3), {"dim": (0,)}, {"axis": 0})]),
        ]:
            yield case(name, kinds, [shape], lambda x, f=function, how=how: f(x, **how), **settings)
    for name, function in [("softmax", softmax), ("log_softmax", log_softmax)]:
        yield case(name, "f", [(5, LENGTH)], lambda x, f=function: f(x, -1))
        yield case(name, "f", [(2, 3, 5)], lambda x, f=function: f(x, 1), axis=1)
        yield case(name, "f", [(3, 0)], lambda x, f=function: f(x, -1))


def products():
    for shapes in [
        [(7, 5), (5, LENGTH)],
        [(5,), (5,)],
        [(5,), (2, 5, 3)],
        [(2, 3, 5), (5,)],
        [(2, 3, 5), (5, 4)],
        [(2, 1, 3, 5), (3, 5, 2)],
        [(3, 0), (0, 2)],
        [(0, 3), (3, 2)],
    ]:
        yield case("matmul", "fi", shapes, np.matmul)
    both = {"transpose_X": True, "transpose_Y": True}
    yield case("matmul", "f", [(2, 5, 3), (5, 4)], lambda x, y: x.mT @ y, transpose_X=True)
    yield case("matmul", "f", [(2, 3, 5), (4, 5)], lambda x, y: x @ y.mT, transpose_Y=True)
    yield case("matmul", "f", [(5, 3), (2, 4, 5)], lambda x, y: x.mT @ y.mT, **both)
    yield case("matmul", "f", [(5,), (4, 5)], lambda x, y: y @ x, **both)
    yield case("mul", "fi", [(2, 3, 2), (6, 5)], lambda x, y: x.reshape(2, 6) @ y)
    yield case("mul", "f", [(0, 3, 2), (6, 5)], lambda x, y: x.reshape(0, 6) @ y)
    yield case(
        "mul",
        "f",
        [(2, 3, 4), (2, 2, 3, 2)],
        lambda x, y: np.tensordot(x, y.reshape(4, 3, 2), 1),
        x_num_col_dims=2,
        y_num_col_dims=2,
    )
    yield case("fc", "fi", [(3, 2, 2), (4, 3), (1, 3)], lambda x, w, b: x.reshape(3, 4) @ w + b)
    for activation in ("relu", "gelu"):
        yield case(
            "fc",
            "f",
            [(2, 3, 4), (4, 5), (5,)],
            lambda x, w, b, f=UNARY[activation][1]: f(x @ w + b),
            in_num_col_dims=2,
            activation_type=activation,
        )


def views():
    yield case("reshape", "fib", [(2, 3, 4)], lambda x: x.reshape(2, 2, 6), shape=(0, -1, 6))
    yield case("reshape", "f", [(3, 0)], lambda x: x.reshape(0, 5), shape=(0, 5), allow_zero=True)
    yield case("transpose", "fib", [(2, 3, 5)], lambda x: x.transpose(1, 2, 0), axis=(1, 2, 0))
    yield case("expand", "fib", [(3, 1)], lambda x: np.tile(x, (2, 1, 5)), shape=(2, 3, 5))
    yield case("slice", "fib", [(4, 7)], lambda x: x[:, 1:-1], axes=(-1,), starts=(1,), ends=(-1,))
    for start, end, stride in [(1, 99, 3), (-1, -99, -1), (5, 0, -2), (-99, 2, -1), (4, 2, 1)]:
        yield case(
            "slice",
            "f",
            [(7, 3)],
            lambda x, cut=slice(start, end, stride): x[cut, 1:],
            axes=(0, 1),
            starts=(start, 1),
            ends=(end, 3),
            strides=(stride, 1),
        )
    yield case("concat", "fib", [(2, 3), (2, 0), (2, 5)], lambda *xs: np.hstack(xs), axis=-1)
    yield case("concat", "f", [(2, 3), (1, 3)], lambda *xs: np.vstack(xs))
    yield case("repeat", "fib", [(3,)], lambda x: np.repeat(x, (2, 0, 5)), repeats=(2, 0, 5))
    yield case("repeat", "f", [(0,)], lambda x: x, repeats=())
    yield case("require", "fib", [(3,), np.array(False)], lambda x, _: x, message="never")
    yield case("coalesce_tensor", "fib", [(2, 3), (), (5,)], lambda *xs: np.concatenate(xs, None))
    yield case(
        "split_tensor",
        "fib",
        [(12,)],
        lambda x: (x[:6].reshape(2, 3), x[8]),
        ranks=(2, 0),
        shapes=(2, 3),
        align=4,
    )


def constants():
    table = np.array([[0.1, np.nan, -np.inf], [1 / 3, 0, 2]])
    yield case(
        "fill_constant", "fib", [], lambda: np.ones((2, 3)), value=1, shape=(2, 3), dtype=DTYPE
    )
    yield case("fill_constant", "f", [], lambda: -np.inf, value=-np.inf, dtype=DTYPE)
    yield case("constant", "fib", [], lambda: table, value=Dense.of(table))
    yield case("iota", "i", [], lambda: np.arange(LENGTH), size=LENGTH, dtype=DTYPE)
    yield case("random_bits", "fib", [np.array([-5, 1 << 40])], hashed, shape=ROW)
    yield case("empty", "fib", [], lambda: np.empty((2, 0)), shape=(2, 0), dtype=DTYPE)


def losses():
    name = "softmax_with_cross_entropy"

    def hard(axis, ignore_index=-100):
        def oracle(x, labels):
            labels = labels.reshape(np.delete(x.shape, axis)).astype(np.int64)
            rows = in_torch(F.cross_entropy, reduction="none", ignore_index=ignore_index)
            return softmax(x, axis), np.expand_dims(rows(np.moveaxis(x, axis, 1), labels), axis)

        return oracle

    def soft(x, labels):
        return softmax(x, -1), -(labels * log_softmax(x, -1)).sum(-1, keepdims=True)

    def picked(x, labels):
        return in_torch(F.nll_loss, reduction="none", ignore_index=2)(x, labels)[:, None]

    def given(p, labels):
        return p, -np.log(np.take_along_axis(p, labels, 1))

    yield case(name, "f", [(4, LENGTH), np.array([[18], [0], [-100], [7]])], hard(1))
    yield case(name, "f", [(3, 4), np.array([1, 2, 3], np.int32)], hard(1, 2), ignore_index=2)
    yield case(name, "f", [(2, 3, 2), np.array([[[0, 2]], [[1, 1]]])], hard(1), axis=1)
    yield case(name, "f", [(0, 3), np.zeros((0, 1), int)], hard(1))
    yield case(name, "f", [(3, 5), (3, 5)], soft, soft_label=True)
    yield case(name, "f", [(3, 4), np.array([[3], [0], [1]])], given, use_softmax=False)
    yield case("nll_loss", "f", [(3, LENGTH), np.array([18, 2, 0])], picked, ignore_index=2)


def norms():
    def standardised(x, axes, scale=1, bias=0):
        mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
        y = (x - mean) / np.sqrt(variance + 1e-5) * scale + bias
        return y, mean.squeeze(axes), variance.squeeze(axes)

    def layer(x, *affine):
        return standardised(x, (1, 2), *(each.reshape(x.shape[1:]) for each in affine))

    def rms(x, scale=1):
        inverse = 1 / np.sqrt((x * x).mean(-1) + 1e-6)
        return x * inverse[..., None] * scale, inverse

    def group(x, *affine):
        affine = (each.reshape(2, 2, 1) for each in affine)
        y, *statistics = standardised(x.reshape(2, 2, 2, 3), (2, 3), *affine)
        return y.reshape(x.shape), *statistics

    def group_last(x):
        y, *statistics = group(x.mT)
        return y.mT, *statistics

    def training(x, scale, bias, old_mean, old_variance):
        y, mean, variance = standardised(x, (0, 2), scale[:, None], bias[:, None])
        running = 0.9 * old_mean + 0.1 * mean, 0.9 * old_variance + 0.1 * variance
        return y, *running, mean, 1 / np.sqrt(variance + 1e-5)

    def testing(x, scale, bias, mean, variance):
        inverse = 1 / np.sqrt(variance + 1e-5)
        return (x - mean) * inverse * scale + bias, mean, variance, mean, inverse

    def first(x):
        return standardised(x, (-1,))

    yield case("layer_norm", "f", [(2, 2, 3), (6,), (2, 3)], layer)
    yield case("layer_norm", "f", [(2, 2, LENGTH)], first, begin_norm_axis=2)
    yield case("layer_norm", "f", [(0, 3)], first)
    yield case("rms_norm", "f", [(3, LENGTH), ROW], rms)
    yield case("rms_norm", "f", [(2, 2, 3)], rms, begin_norm_axis=-1)
    yield case("group_norm", "f", [(2, 4, 3), (4,), (4,)], group, groups=2)
    yield case("group_norm", "f", [(2, 3, 4)], group_last, groups=2, data_layout="NHWC")
    operands = [(2, 3, 3), (3,), (3,), (3,), np.array([0.5, 1, 2])]
    yield case("batch_norm", "f", operands, training)
    yield case("batch_norm", "f", operands, testing, is_test=True, data_layout="NHWC")


def attention():
    def oracle(q, k, v, mask=0.0, causal=False):
        scores = q @ k.mT / 2
        is_bool = np.asarray(mask).dtype == bool
        scores = np.where(mask, scores, -np.inf) if is_bool else scores + mask
        scores = np.where(np.tri(*scores.shape[-2:]), scores, -np.inf) if causal else scores
        sees_nothing = (scores == -np.inf).all(-1, keepdims=True)
        return np.where(sees_nothing, 0, softmax(scores, -1)) @ v

    qkv, seen = [(2, 3, 2), (2, 4, 2), (2, 4, 3)], np.tri(3, 4, -1, bool)
    causal = {"scale": 0.5, "causal": True}
    yield case("attention", "f", [*qkv, (3, 4)], lambda *x: oracle(*x, causal=True), **causal)
    yield case("attention", "f", [(2, 3, 2), (4, 2), (1, 4, 3), seen], oracle, scale=0.5)
    yield case("attention", "f", [(3, 2), (0, 2), (0, 3)], oracle, scale=0.5)


def updates():
    rate, powers = np.array([0.1]), [np.array([0.8**3]), np.array([0.95**3])]
    squares = np.linspace(0, 2, LENGTH)
    adam_settings = {"beta1": 0.8, "beta2": 0.95, "epsilon": 0.01}

    def momentum(nesterov=False, decay=0, rescale=1):
        def oracle(p, g, v, lr):
            g = g * rescale + decay * p if decay else g * rescale
            v = 0.9 * v + g
            return p - lr * (g + 0.9 * v if nesterov else v), v

        return oracle

    def adam(decay=0, ratio=1, sections=(LENGTH,)):
        def oracle(p, g, lr, m, v, b1, b2):
            m, v, lr = 0.8 * m + 0.2 * g, 0.95 * v + 0.05 * g * g, lr * ratio
            c1, c2 = np.repeat(1 - b1, sections), np.repeat(1 - b2, sections)
            p = p * (1 - lr * decay) - lr * (m / c1) / (np.sqrt(v / c2) + 0.01)
            return p, m, v, b1 * 0.8, b2 * 0.95

        return oracle

    yield case("sgd", "f", [(3, 5), (3, 5), rate], lambda p, g, lr: p - lr * g)
    yield case("sgd", "f", [(0,), (0,), rate], lambda p, g, lr: p)
    operands = [(3, 5), (3, 5), (3, 5), rate]
    yield case("momentum", "f", operands, momentum(), mu=0.9, regularization_coeff=0.3)
    yield case(
        "momentum",
        "f",
        operands,
        momentum(nesterov=True, decay=0.3, rescale=0.5),
        mu=0.9,
        use_nesterov=True,
        regularization_method="l2_decay",
        regularization_coeff=0.3,
        rescale_grad=0.5,
    )
    operands = [ROW, ROW, rate, ROW, squares, *powers]
    yield case("adam", "f", operands, adam(), **adam_settings)
    yield case("adamw", "f", operands, adam(), coeff=0.3, **adam_settings)
    decaying = {"coeff": 0.3, "with_decay": True, "lr_ratio": 0.5}
    yield case("adamw", "f", operands, adam(0.3, 0.5), **decaying, **adam_settings)
    operands = [*operands[:5], np.array([0.8, 0.8**5]), np.array([0.95, 0.95**5])]
    yield case("adam", "f", operands, adam(sections=(7, 12)), sections=(7, 12), **adam_settings)


def gathering():
    rows, each = np.array([[2], [0], [2], [3]], np.int32), np.array([[1, 0, 3], [1, 3, 3]])

    def take(axis):
        return lambda x, index: np.take_along_axis(x, index, axis)

    def scatter(updates, index):
        return np.stack([np.where(index == row, updates, 0).sum(0) for row in range(4)])

    yield case("take_along_axis", "fib", [(4, LENGTH), rows], take(0), axis=0)
    yield case("take_along_axis", "fib", [(2, 4), each], take(1), axis=-1)
    yield case("take_along_axis", "fib", [(4, 1), each], take(0), axis=0)
    for name in ("scatter_add", "scatter_in_order"):
        yield case(name, "fi", [(4, LENGTH), rows], scatter, axis=0, size=4)
        yield case(name, "fi", [(2, 3), each], scatter, axis=0, size=4)
        yield case(name, "fi", [(4,), rows[:, 0]], scatter, axis=0, size=4)
        yield case(name, "fi", [(1, 3), each[:1]], scatter, axis=0, size=4)


def windows():
    def sums(*axes):
        return lambda x, y: (x * y).sum(axes)

    def unfolded(step, dilation):
        view = np.lib.stride_tricks.sliding_window_view
        return lambda x: view(x, dilation + 1, 0)[::step, :, ::dilation]

    def padded(x):
        return np.pad(x, [(1, 0), (0, 2)], constant_values=1)[:-1, 1:]

    yield case("contract", "fi", [(3, 2, 1, 4), (1, 2, 5, 4)], sums(1, 3), dim=(1, 3))
    yield case("contract", "fi", [(2, 3, 4), (2, 3, 1)], sums(1), dim=(1,))
    yield case("contract", "fi", [(3, 1), (1, 4)], sums(), dim=())
    yield case("contract", "fi", [(3, 2, 1), (1, 1, 4)], sums(1), dim=(1,))
    yield case("pad", "fib", [(2, 3)], padded, paddings=(1, -1, -1, 2), pad_value=1.0)
    for step, dilation in ((1, 1), (3, 1), (2, 2)):
        settings = {"axes": (0,), "sizes": (2,), "steps": (step,), "dilations": (dilation,)}
        yield case("unfold", "fib", [(6, 2)], unfolded(step, dilation), **settings)


def images():
    def direct(x, w, strides=(1, 1), paddings=(0, 0), dilations=(1, 1), groups=1):
        whole = in_torch(
            F.conv2d, stride=strides, padding=paddings, dilation=dilations, groups=groups
        )
        return whole(x.astype(float), w.astype(float))

    image = (2, 4, 5, 4)
    for shape, settings in (
        ((3, 4, 2, 3), {}),
        ((4, 2, 3, 2), {"strides": (2, 1), "paddings": (1, 0), "dilations": (1, 2), "groups": 2}),
        ((4, 1, 2, 2), {"groups": 4}),
    ):
        yield case("conv2d", "f", [image, shape], partial(direct, **settings), **settings)
    transposed = in_torch(F.conv_transpose2d, stride=(2, 1), padding=(1, 0), output_padding=(1, 0))
    settings = {"strides": (2, 1), "paddings": (1, 0), "output_padding": (1, 0)}
    yield case("conv2d_transpose", "f", [(1, 2, 3, 2), (2, 3, 2, 2)], transposed, **settings)
    for kind, pool in (
        ("max", F.max_pool2d),
        ("avg", partial(F.avg_pool2d, count_include_pad=False)),
    ):
        for size, stride, edge in ((2, 2, 0), (3, 1, 1)):
            oracle = in_torch(pool, kernel_size=size, stride=stride, padding=edge)
            settings = {"ksize": (size,) * 2, "strides": (stride,) * 2, "paddings": (edge,) * 2}
            yield case("pool2d", "f", [(1, 2, 5, 4)], oracle, pooling_type=kind, **settings)


def scans():
    def from_the_end(x):
        return np.cumsum(x[::-1], 0, x.dtype)[::-1]

    for name, function in (("arg_max", np.argmax), ("arg_min", np.argmin)):
        yield case(name, "fi", [(3, LENGTH)], partial(function, axis=-1))
        oracle = partial(function, axis=0, keepdims=True)
        yield case(name, "fi", [(5, 3)], oracle, axis=0, keepdims=True)
    yield case("cumsum", "fi", [(2, 5)], lambda x: np.cumsum(x, -1, x.dtype))
    yield case("cumsum", "fi", [(3, 2)], from_the_end, axis=0, reverse=True)
    yield case("cumsum", "fi", [(0,)], lambda x: x)


def hashed(state):
    """`random_bits`, in unsigned arithmetic."""

    def mix(x, first, second, last, a, b):
        x = (x ^ x >> first) * x.dtype.type(a)
        x = (x ^ x >> second) * x.dtype.type(b)
        return x ^ x >> last

    key, draw = state.view(np.uint64)
    stream = key + draw * np.uint64(0x9E3779B97F4A7C15)
    stream = mix(stream, 30, 27, 31, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
    narrow = (16, 15, 16, 0x7FEB352D, 0x846CA68B)
    once = mix(np.arange(LENGTH, dtype=np.uint32) + stream.astype(np.uint32), *narrow)
    return (mix(once ^ (stream >> 32).astype(np.uint32), *narrow) + once).view(np.int32)


FAMILIES = {
    family.__name__: list(family())
    for family in (
        scalar_functions,
        fluid_axis,
        reductions,
        products,
        views,
        constants,
        losses,
        norms,
        attention,
        updates,
        scans,
        gathering,
        windows,
        images,
    )
}
CASES = [case for family in FAMILIES.values() for case in family]
