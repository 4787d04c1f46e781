"""Cases of the ops that NumPy has too."""

from functools import partial

import numpy as np

from fluid.dialect.ops.constants import Dense

from .case import COLUMN, DTYPE, LENGTH, ROW, case, in_torch, log_softmax, softmax


def divide(x, y):
    if x.dtype.kind == "f":
        return x / y
    return x // y + ((x % y != 0) & ((x < 0) != (y < 0)))


UNARY = {
    **{name: ("f", getattr(np, name)) for name in ("exp", "expm1", "log", "log1p", "sqrt")},
    **{name: ("f", getattr(np, name)) for name in ("tanh", "sin", "cos", "floor", "ceil")},
    **{name: ("fi", getattr(np, name)) for name in ("abs", "sign", "square")},
    **{name: ("fib", getattr(np, name)) for name in ("isnan", "isinf", "isfinite")},
    **{name: ("f", in_torch(name)) for name in ("erf", "rsqrt", "sigmoid")},
    "round": ("f", np.rint),
    "reciprocal": ("f", np.reciprocal),
    "neg": ("fi", np.negative),
    "logical_not": ("b", np.logical_not),
    "bitwise_not": ("ib", np.invert),
    "relu": ("fi", lambda x: np.maximum(x, 0)),
    "relu6": ("fi", lambda x: np.clip(x, 0, 6)),
    "leaky_relu": ("f", in_torch("leaky_relu", negative_slope=0.02)),
    "elu": ("f", in_torch("elu")),
    "silu": ("f", in_torch("silu")),
    "softplus": ("f", lambda x: np.logaddexp(x, 0)),
    "gelu": ("f", lambda x: x * in_torch("special.ndtr")(x)),
    "hard_sigmoid": ("f", lambda x: np.clip(0.2 * x + 0.5, 0, 1)),
    "hard_swish": ("f", in_torch("hardswish")),
    **{name: ("f", in_torch(name)) for name in ("selu", "mish")},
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
    "elementwise_pow": ("fi", in_torch("pow")),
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
    yield case("leaky_relu", "f", [ROW], in_torch("leaky_relu", negative_slope=1.5), alpha=1.5)
    yield case("prelu", "f", [COLUMN, ROW], lambda x, a: np.where(x > 0, x, x * a))
    yield case("elu", "f", [ROW], in_torch("elu", alpha=0.5), alpha=0.5)
    yield case("gelu", "f", [ROW], in_torch("gelu", approximate="tanh"), approximate=True)
    yield case("hard_sigmoid", "f", [ROW], in_torch("hardsigmoid"), slope=1 / 6)
    yield case("clip", "fi", [ROW], lambda x: np.clip(x, -1, 2), min=-1.0, max=2.0)
    yield case("scale", "fi", [ROW], lambda x: x * 3 + 2, scale=3.0, bias=2.0)
    yield case(
        "scale", "f", [ROW], lambda x: (x + 2) / 2, scale=0.5, bias=2.0, bias_after_scale=False
    )
    yield case("where", "fib", [np.arange(LENGTH) % 3 == 0, COLUMN, ROW], np.where)
    for to in map(np.dtype, ("f4", "f8", "i4", "i8", "?")):
        yield case("cast", "fib", [ROW], lambda x, to=to: x.astype(to), out_dtype=to)
    for name in ("tan", "atan", "sinh", "cosh", "asinh"):
        yield case(name, "f", [ROW], getattr(np, name))
    # Exact in f32, and far enough from the ends of each domain for finite differences.
    inside = np.arange(-9, 10) / 16 * 1.5
    for name, x in ("asin", inside), ("acos", inside), ("atanh", inside), ("acosh", inside + 2):
        yield case(name, "f", [x], getattr(np, name))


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
    yield case("wide_sum", "f", [(3, LENGTH)], lambda x: x.sum(1, np.float64), dim=(1,))
    yield case("wide_sum", "f", [(3, LENGTH)], lambda x: x.sum(0, np.float64), dim=(0,))
    yield case("sum_residue", "f", [(3, LENGTH)], lambda x: np.zeros(3, x.dtype), dim=(1,))
    yield case("again", "fib", [(2, 3)], lambda x: x, time=1)
    yield case("innermost", "fib", [(2, 3, 4)], lambda x: x, axis=1)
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
    yield case("all_reduce", "fi", [(2, 3)], lambda x: x)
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
