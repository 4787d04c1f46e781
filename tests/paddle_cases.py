"""Small functions that between them use the ops of the Paddle importer. It needs Paddle.

Each takes an image `x` of [batch, 4, 7, 6], and gives a list of tensors.
"""

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional as F

IS_OLD = paddle.__version__.startswith("2.")
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


@case
def scalar_functions():
    names = "abs asinh atan ceil cos cosh erf exp expm1 floor sign sin sinh square tan tanh"

    def forward(x):
        x = x[:1, :2, 0]
        small, large = paddle.tanh(x) * 0.9, x.abs() + 1.5
        return [
            *(getattr(paddle, name)(x) for name in names.split()),
            *(f(large) for f in (paddle.log, paddle.log1p, paddle.sqrt, paddle.rsqrt)),
            *(paddle.acosh(large), paddle.reciprocal(large)),
            *(f(small) for f in (paddle.asin, paddle.acos, paddle.atanh)),
            *(f(x / x.floor()) for f in (paddle.isnan, paddle.isinf, paddle.isfinite)),
        ]

    return forward


@case
def arithmetic():
    def forward(x):
        a, b = x[:, 0, :2], x[0, 1, 0]
        i, j = (a * 9).astype("int64"), (b.abs() * 3 + 1).astype("int64")
        p, q = a > 0, a < b
        return [
            *(a + b, a - b, a * b, a / b, a % b, a.abs() ** b, a**2, a**3, 2 - a, a * 3 + 1),
            *(paddle.maximum(a, b), paddle.minimum(a, b), paddle.add_n([a, a, a * a])),
            *(i % j, i.abs() // j, i * 2 + 1, i & j, i | j, i ^ j, ~i, i.clip(max=3)),
            *(a >= b, a <= b, i == j, i != j, paddle.where(p, a, b), a.clip(-0.5, 0.3)),
            *(f(p, q) for f in (paddle.logical_and, paddle.logical_or, paddle.logical_xor)),
            *(paddle.logical_not(p), paddle.masked_fill(a, p, 2.0), a.clip(min=b[0])),
            *(paddle.scale(a, 2.0, 3.0, bias_after_scale=False), paddle.scale(a, b[:1], 1.0)),
            *(paddle.scale(i, 2.5, 1.5), a.astype("float64"), a.astype("bool"), a.clone()),
        ]

    return forward


@case
def activations():
    names = """relu relu6 leaky_relu elu celu selu gelu silu swish sigmoid log_sigmoid hardsigmoid
    hardswish hardtanh softplus softsign mish tanhshrink hardshrink softshrink thresholded_relu
    softmax log_softmax"""
    layers = nn.LayerList([nn.PReLU(), nn.PReLU(4), nn.PReLU(3, data_format="NHWC")])

    def forward(x):
        x = x[:, :, :2, :3] * 4
        return [
            *(getattr(F, name)(x) for name in names.split()),
            *(layer(x) for layer in layers),
            *(F.gelu(x, approximate=True), F.leaky_relu(x, 0.3), F.softplus(x, 2.0, 1.0)),
            *(F.softmax(x, 1), F.maxout(x, 2), F.celu(x, 2.0), paddle.stanh(x)),
            F.dropout(x, 0.3, training=False, mode="downscale_in_infer"),
            F.dropout(x, 0.3, training=False),
        ]

    return forward, layers


@case
def creation():
    def forward(x):
        n = paddle.shape(x)[0]
        return [
            *(paddle.shape(x), paddle.numel(x), paddle.zeros([n, 2]), paddle.full([n], x.max())),
            *(paddle.full([2], value) for value in (float("inf"), -float("inf"), float("nan"))),
            *(paddle.full([1], 2**40 + 1, "int64"), paddle.full([2], 1 / 3, "float64")),
            *(paddle.ones_like(x[0, 0]), paddle.full_like(x[0, 0], 3, "int32"), paddle.eye(2, 3)),
            *(paddle.arange(n), paddle.arange(9, 0, -2), paddle.arange(0.5, 2, 0.4, "float32")),
            *(paddle.linspace(-1, 2, 5), F.one_hot(x[0, 0].argmax(1), 6), paddle.ones([2], "bool")),
            *(paddle.assign(np.arange(6, dtype=t).reshape(2, 3)) for t in ("int64", "float32")),
        ]

    return forward


@case
def shapes():
    def forward(x):
        x = x[:, :, :3, :2]
        n, row = paddle.shape(x)[0], x[:, 0, 0]
        return [
            *(x.reshape([0, -1]), x.reshape([n * 2, 12]), x.flatten(1, 2), x.flatten()),
            *(x[:, :1].squeeze([1, 2]), row.unsqueeze([0, -1, 2]), x.transpose([0, 3, 1, 2])),
            *(paddle.concat([x, x * 2], -2), paddle.stack([row, -row], -1), *x.unbind(2)),
            *(*x.split(2, 1), *x.split([1, -1], 2), *paddle.unstack(x, -1)),
            *(row.expand([3, -1, -1]), row[0].expand([n, 2]), row[0].expand_as(x)),
            *(row.tile([2, 1, 3]), x.tile([2]), row.repeat_interleave(3, 1)),
            *paddle.meshgrid(row[0], x[0, :, 0, 0]),
            *(F.pad(x, [1, 0, 2, 1], mode) for mode in ("reflect", "replicate", "circular")),
            F.pad(x, [1, 0, 2, 1], value=2.0, data_format="NHWC"),
            F.pad(x, [0, 1, 0, 0, 2, 0, 0, 1], value=-1.0),
            *(F.pixel_shuffle(x, 2), F.pixel_shuffle(x.transpose([0, 2, 3, 1]), 2, "NHWC")),
            *(F.pixel_unshuffle(x[:, :, :2], 2), F.channel_shuffle(x, 2)),
            F.pixel_unshuffle(x[:, :, :2], 2, "NHWC"),
            F.unfold(x, 2, [1, 2], [1, 0, 2, 1]),
        ]

    return forward


@case
def indexing():
    table = nn.Embedding(6, 3, padding_idx=2)

    def forward(x):
        a, order = x[0, 0], x[0, 1].argmax(1)
        pairs = paddle.stack([order, order.flip(0)], -1)
        filled = paddle.static.setitem(a.clone(), np.s_[1:5:2, -1], 7)
        copied = paddle.static.setitem(a.clone(), np.s_[2:, :3], x[0, 1, 0, :3])
        return [
            *(a[-1], a[1:-2, 3], a[2, 3], a[:100], a[::2, 1::3], a[::-1], a[5:1:-2], a[None, -2]),
            *(a[: paddle.shape(x)[0]], x[-1, -1], a.flip([0, 1]), a.roll([2, -1], [0, 1])),
            *(a.roll(4), paddle.gather(a, order, 1), paddle.gather_nd(a, pairs), table(order)),
            *(a.index_select(order), a.index_sample(pairs), a.take_along_axis(pairs, 1)),
            *(a.tril(1), a.triu(-2), filled, copied),
        ]

    return forward, table


@case
def reductions():
    def forward(x):
        a = x[:, 0]
        return [
            *(a.sum(), a.sum([0, 2], keepdim=True), (a > 0).sum(1), a.mean(), a.mean(-1)),
            *(a.prod(1), a.max(), a.max(1, keepdim=True), a.min([1, 2]), a.sum(dtype="float64")),
            *((a > 1).any(1), (a > -1).all(2), a.argmax(), a.argmin(1, True, "int32")),
            *(*a.topk(2), *a.topk(3, 1, largest=False), a.argsort(descending=True), a.sort(1)),
            *(a.cumsum(1), a.cumsum(), F.normalize(a), a[0].dot(a[1]), a.std(1)),
            *(paddle.linalg.norm(a, p, axis=1) for p in (0, 1, 3, float("inf"))),
        ]

    return forward


@case
def layers():
    images = nn.LayerList(
        [
            *(nn.Linear(6, 3), nn.BatchNorm2D(4), nn.BatchNorm2D(6, data_format="NHWC")),
            *(nn.BatchNorm2D(4, use_global_stats=IS_OLD), nn.BatchNorm(4), nn.LayerNorm([7, 6])),
            *(nn.LayerNorm(6, weight_attr=False), nn.GroupNorm(2, 4), nn.InstanceNorm2D(4)),
            *(nn.GroupNorm(3, 6, data_format="NHWC"), nn.LocalResponseNorm(3)),
        ]
    )
    rows = nn.LayerList([nn.BatchNorm1D(7), nn.TransformerEncoderLayer(6, 2, 8)])

    def forward(x):
        a, b = x[:, 0], x[:, 1]
        return [
            *(layer(x)[:, 1] for layer in images),
            *(layer(a) for layer in rows),
            *(a.matmul(b, True), a.matmul(b[0], False, True), a.bmm(b.transpose([0, 2, 1]))),
            *(a.matmul(b[0, 0]), paddle.einsum("bij,bkj->bik", a, b)),
            paddle.addmm(b[0, 0], a[0], b[0, :6], 2.0, 3.0),
        ]

    return forward, images, rows


@case
def convolutions():
    images = nn.LayerList(
        [
            *(nn.Conv2D(4, 2, 3, 2, 1), nn.Conv2D(4, 2, (2, 3), padding=[1, 0, 2, 1], dilation=2)),
            *(nn.Conv2D(4, 4, 3, groups=4), nn.Conv2D(4, 2, 4, 2, "SAME", groups=2)),
            *(nn.Conv2D(4, 1, 3, padding="VALID"), nn.Conv2D(6, 2, 2, data_format="NHWC")),
            *(nn.Conv2DTranspose(4, 1, 3, 2, 1, 1), nn.Conv2DTranspose(4, 4, 2, groups=4)),
            nn.Conv2DTranspose(4, 1, 3, 2, "SAME"),
            nn.Conv2DTranspose(6, 1, 2, 2, data_format="NHWC"),
        ]
    )
    others = nn.LayerList([nn.Conv1D(7, 2, 3), nn.Conv3D(1, 2, 3), nn.Conv2DTranspose(4, 1, 3, 2)])

    def forward(x):
        return [
            *(layer(x) for layer in images),
            *(others[0](x[:, 0]), others[1](x.unsqueeze(1)), others[2](x, output_size=[16, 13])),
        ]

    return forward, images, others


@case
def pooling():
    def forward(x):
        x = x[:, :2]
        return [
            *(F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 3, 2, ceil_mode=True)),
            *(F.max_pool2d(x, 2, 2, "SAME"), F.max_pool2d(x, 2, data_format="NHWC")),
            *(F.avg_pool2d(x, 3, 2, 1, True, exclusive) for exclusive in (True, False)),
            *(F.avg_pool2d(x, 4, 2, "SAME", exclusive=exclusive) for exclusive in (True, False)),
            *(F.avg_pool2d(x, 3, 2, [2, 0, 0, 1], exclusive=False), F.avg_pool2d(x, 8)),
            *(F.adaptive_avg_pool2d(x, size) for size in (1, [3, 2], [None, 4], [1, 8])),
            *(F.adaptive_max_pool2d(x, 3), F.avg_pool1d(x[:, 0], 2), F.avg_pool3d(x[:, None], 2)),
        ]

    return forward


@case
def resizing():
    ways = [
        {"mode": "nearest"},
        {"mode": "bilinear"},
        {"mode": "bilinear", "align_mode": 1},
        {"mode": "bilinear", "align_corners": True},
        {"mode": "bicubic"},
        {"mode": "bicubic", "align_corners": True},
    ]
    sizes = [{"size": [9, 4]}, {"size": [1, 6]}, {"scale_factor": 2}, {"scale_factor": [0.6, 1.5]}]

    def forward(x):
        x = x[:1, :1]
        return [
            *(F.interpolate(x, **size, **way) for way in ways for size in sizes),
            F.interpolate(x, paddle.shape(x)[2:] + 3),
            F.interpolate(x, [3, 11], data_format="NHWC"),
            F.interpolate(x[0], [9], mode="linear", data_format="NCW"),
            F.interpolate(x[None], [2, 3, 4], mode="trilinear", data_format="NCDHW"),
        ]

    return forward


@case
def recurrence():
    stacks = nn.LayerList(
        [
            *(nn.LSTM(6, 3, 2, "bidirect", dropout=0.2), nn.GRU(6, 3, direction="bidirect")),
            *(nn.SimpleRNN(6, 3), nn.SimpleRNN(6, 3, activation="relu")),
        ]
    )

    def forward(x):
        lengths = (x[:, 0, 0, 0] > x[0, 0, 0, 0]).astype("int32") + 2
        results = [stack(x[:, 0, :4]) for stack in stacks]
        return paddle.utils.flatten([results, stacks[1](x[:, 0, :4], sequence_length=lengths)])

    return forward, stacks


def fluid_ops(x):
    """Spellings that no Python function makes any more. Paddle 2.x still runs them."""
    block = paddle.static.default_main_program().global_block()

    def op(kind, results="Out", /, **given):
        inputs = {name: value for name, value in given.items() if name[0].isupper()}
        attributes = {name: value for name, value in given.items() if name not in inputs}
        outputs = {name: block.create_var(dtype="float32") for name in results.split()}
        block.append_op(type=kind, inputs=inputs, outputs=outputs, attrs=attributes)
        return outputs[results.split()[0]]

    x = x[:, :, :3, :2]
    rows, w, channels = x.flatten(2), x[0].reshape([6, 4]), x[0, :, 0, 0]
    ids, size = rows[0].argmax(1, keepdim=True), paddle.shape(x)[2:] + 2
    return [
        op("mul", X=rows, Y=w, x_num_col_dims=2),
        op("fc", Input=rows, W=w, Bias=channels, in_num_col_dims=2, activation_type="relu"),
        op("matmul", X=rows, Y=rows, transpose_Y=True, alpha=0.5),
        op("elementwise_sub", X=x, Y=channels, axis=1),
        op("elementwise_mul", X=x, Y=x[:, :, 0, 0], axis=0),
        op("affine_channel", X=x, Scale=channels, Bias=channels * 2, data_layout="NCHW"),
        op("lrn", "Out MidOut", X=x, n=3, k=2.0, alpha=0.3, beta=0.75, data_format="NCHW"),
        op("norm", "Out Norm", X=x, axis=1, epsilon=0.1),
        op("lookup_table", W=w, Ids=ids, padding_idx=0),
        op("fill_constant_batch_size_like", Input=x, shape=[3, -1], output_dim_idx=1, value=2.0),
        op("fill_zeros_like", X=channels),
        op("flatten2", "Out XShape", X=x, axis=2),
        op("expand", X=rows, expand_times=[1, 2, 2]),
        op("reverse", X=rows, axis=[1]),
        op("shuffle_channel", X=x, group=2),
        op("top_k", "Out Indices", X=rows, k=2),
        op("mean", X=x),
        op("prelu", X=x, Alpha=x[:1] * 2, mode="element"),
        op("pool2d", X=x, pooling_type="max", ksize=[2, 2], paddings=[1, 1], global_pooling=True),
        op("bilinear_interp", X=x[:, :1], scale=1.7, align_corners=False, align_mode=0),
        op("bilinear_interp", X=x[:, :1], OutSize=size, out_h=9, out_w=9),
        op("nearest_interp", X=x[:, :1], out_h=8, out_w=5, interp_method="nearest"),
    ]
