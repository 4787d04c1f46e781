"""Cases of layers, losses and optimizers."""

from functools import partial

import numpy as np

from fluid.dialect.ops.hashing import random_bits

from .case import LENGTH, ROW, case, in_torch, log_softmax, softmax


def losses():
    name = "softmax_with_cross_entropy"

    def hard(axis, ignore_index=-100):
        def oracle(x, labels):
            labels = labels.reshape(np.delete(x.shape, axis)).astype(np.int64)
            rows = in_torch("cross_entropy", reduction="none", ignore_index=ignore_index)
            return softmax(x, axis), np.expand_dims(rows(np.moveaxis(x, axis, 1), labels), axis)

        return oracle

    def soft(x, labels):
        return softmax(x, -1), -(labels * log_softmax(x, -1)).sum(-1, keepdims=True)

    def picked(x, labels):
        return in_torch("nll_loss", reduction="none", ignore_index=2)(x, labels)[:, None]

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

    def dropping(state, q, k, v):
        bits = random_bits.evaluate([state], {"shape": (2, 3, 4)})[0].view(np.uint32)
        return oracle(q, k, np.eye(4)) * (bits >= 1 << 30) / 0.75 @ v

    yield case("dropout_attention", "f", [np.array([5, 7]), *qkv], dropping, ratio=0.25, scale=0.5)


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


def images():
    def direct(x, w, strides=(1, 1), paddings=(0, 0), dilations=(1, 1), groups=1):
        whole = in_torch(
            "conv2d", stride=strides, padding=paddings, dilation=dilations, groups=groups
        )
        return whole(x.astype(float), w.astype(float))

    image = (2, 4, 5, 4)
    for shape, settings in (
        ((3, 4, 2, 3), {}),
        ((4, 2, 3, 2), {"strides": (2, 1), "paddings": (1, 0), "dilations": (1, 2), "groups": 2}),
        ((4, 1, 2, 2), {"groups": 4}),
    ):
        yield case("conv2d", "f", [image, shape], partial(direct, **settings), **settings)
    transposed = in_torch("conv_transpose2d", stride=(2, 1), padding=(1, 0), output_padding=(1, 0))
    settings = {"strides": (2, 1), "paddings": (1, 0), "output_padding": (1, 0)}
    # It pads with zeros, where PyTorch scatters, so the two differ for a filter that is not finite.
    finite = np.cos(np.arange(24.0)).reshape(2, 3, 2, 2)
    yield case("conv2d_transpose", "f", [(1, 2, 3, 2), finite], transposed, **settings)

    def unpooled(*geometry):
        def oracle(x, g):
            import torch

            pooled = torch.nn.functional.max_pool2d(
                x := torch.tensor(x, requires_grad=True), *geometry
            )
            return torch.autograd.grad(pooled, x, torch.tensor(g))[0].numpy()

        return oracle

    for kind, more in (("max", {}), ("avg", {"count_include_pad": False})):
        for size, stride, edge in ((2, 2, 0), (3, 1, 1)):
            oracle = in_torch(
                f"{kind}_pool2d", kernel_size=size, stride=stride, padding=edge, **more
            )
            settings = {"ksize": (size,) * 2, "strides": (stride,) * 2, "paddings": (edge,) * 2}
            yield case("pool2d", "f", [(1, 2, 5, 4)], oracle, pooling_type=kind, **settings)
            if kind == "max":
                shapes = [(1, 2, 5, 4), (1, 2, 5, 4) if edge else (1, 2, 2, 2)]
                yield case("max_unpool", "f", shapes, unpooled(size, stride, edge), **settings)
