"""Attention, and a transformer made of it, against PyTorch's."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from twins import assert_same_results, assert_same_state, share_weights

import fluid
from fluid import nn, optim
from fluid.transforms import strips

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


QKV = [normal(2, 2, 3, 4), normal(2, 2, 5, 4), normal(2, 2, 5, 3)]
# The first query sees nothing.
SEEN = np.tri(3, 5, -1, bool)


def test_masks(jit):
    sdpa, added = F.scaled_dot_product_attention, np.where(SEEN, normal(2, 1, 3, 5), -np.inf)
    cases = [
        (partial(nn.attention, causal=True), partial(sdpa, is_causal=True), QKV),
        (partial(nn.scaled_dot_product_attention, scale=2), partial(sdpa, scale=2), [*QKV, SEEN]),
        (nn.attention, sdpa, [*QKV, added]),
    ]
    assert_same_results(jit, cases)


def test_long_sequences_go_in_strips(jit, monkeypatch):
    # At this size a GPU would rather hold the scores.
    monkeypatch.setattr(strips, "LARGE_GPU_BYTES", 0)
    qkv = [normal(2, 1, 300, 8), normal(2, 1, 470, 8), normal(2, 1, 470, 4)]
    padding = np.arange(470) < np.reshape([400, 470], (2, 1, 1, 1))
    compiled = []

    def keep(function):
        compiled.append(jit(function))
        return compiled[-1]

    assert_same_results(keep, [(nn.attention, F.scaled_dot_product_attention, [*qkv, padding])])
    assert compiled[0].source.count("strip < ") == 3


@pytest.mark.parametrize("dropout_p", [0, 0.1])
def test_memory_is_linear_in_the_tokens(dropout_p):
    @fluid.jit
    def gradients(q, k, v):
        y = q
        for _ in range(2):
            y = nn.attention(y, k, v, causal=True, dropout_p=dropout_p)
        return fluid.grad(fluid.square(y).sum(), [q, k, v])

    def workspace(tokens):
        gradients(*[normal(1, 2, tokens, 16)] * 3)
        return gradients.stats.arena_bytes + gradients.stats.scratch_bytes

    # The first is for fixed sizes, and the others for named ones.
    fixed, short, long = map(workspace, (4096, 1024, 4095))
    assert max(fixed, long) < 4 * short < 2 * 4096 * 4096


def test_a_whole_transformer_s_memory_is_linear_too():
    model = transformer(nn, partial(nn.attention, causal=True))
    gradients = fluid.jit(lambda *batch: fluid.grad(model(*batch), model.parameters()))
    for tokens in (4000, 4096):
        gradients(normal(1, tokens, 8), np.zeros((1, tokens), int))
        assert gradients.stats.arena_bytes + gradients.stats.scratch_bytes < tokens * tokens


def test_a_query_that_sees_nothing_gets_zeros():
    tensors = list(map(fluid.tensor, QKV))
    y = nn.attention(*tensors, mask=~np.eye(3, 5, dtype=bool), causal=True)
    grads = fluid.grad((y * y).sum(), tensors)
    seconds = fluid.grad(sum((g * g).sum() for g in grads), tensors)
    assert not y[:, :, 0].any() and not grads[0][:, :, 0].any()
    assert all(fluid.isfinite(x).all() for x in (*grads, *seconds))


def test_multihead_attention():
    def pair(call, arrays, **options):
        layer, twin = (library.MultiheadAttention(6, 2, **options) for library in (nn, torch.nn))
        for p in layer.parameters():
            p.assign(normal(*p.shape) / 2)
        share_weights(layer, twin)
        return partial(call, layer.eval()), partial(call, twin.eval()), arrays

    def own(layer, x, mask):
        return layer(x, x, x, attn_mask=mask, need_weights=False)[0]

    def shares(layer, x, memory, padding, mask):
        return layer(x, memory, memory, padding, attn_mask=mask)[1]

    def cross(layer, *tensors):
        return layer(*tensors)[0]

    padding, hidden = np.arange(4) >= [[4], [2]], ~np.tri(3, dtype=bool)
    cases = [
        pair(own, [normal(2, 3, 6), normal(4, 3, 3)], batch_first=True),
        pair(own, [normal(3, 6), hidden], bias=False, dropout=0.5),
        pair(shares, [normal(3, 2, 6), normal(4, 2, 6), padding, np.eye(3, 4, dtype=bool)]),
        pair(cross, [normal(3, 2, 6), normal(4, 2, 6), normal(4, 2, 6), padding]),
    ]
    assert_same_results(fluid.jit, cases)


def test_dropout_falls_on_the_weights():
    fluid.seed(0)
    q = np.zeros((1, 1, 16, 16), np.float32)
    y = nn.attention(q, q, np.eye(16, dtype=np.float32), dropout_p=0.5).numpy()
    assert set(y.flat) == {0, 2 / 16}


def test_a_long_gradient_drops_the_same_weights():
    def gradients(need_weights, x):
        fluid.seed(0)
        layer = nn.MultiheadAttention(8, 2, dropout=0.5)

        def function(x):
            return fluid.grad(fluid.square(layer(x, x, x, need_weights=need_weights)[0]).sum(), x)

        return function(fluid.tensor(x)) if need_weights else fluid.jit(function)(x)

    x = normal(400, 8)
    np.testing.assert_allclose(gradients(False, x), gradients(True, x), 1e-4, 1e-5)


def transformer(library, attend):
    width, heads = 8, 2

    class Block(library.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = library.LayerNorm(width), library.RMSNorm(width)
            self.in_proj, self.out_proj = library.Linear(width, 24), library.Linear(width, width)
            self.up_proj, self.down_proj = library.Linear(width, 16), library.Linear(16, width)
            self.activation = library.GELU()

        def forward(self, x):
            qkv = self.in_proj(self.first(x)).reshape(*x.shape[:2], 3, heads, -1)
            y = attend(*(qkv[:, :, part].swapaxes(1, 2) for part in range(3)))
            x = x + self.out_proj(y.swapaxes(1, 2).reshape(x.shape))
            return x + self.down_proj(self.activation(self.up_proj(self.second(x))))

    class Transformer(library.Module):
        def __init__(self):
            super().__init__()
            self.body = library.Sequential(Block(), Block(), library.LayerNorm(width))
            self.head_proj = library.Linear(width, 5)
            self.loss = library.CrossEntropyLoss(label_smoothing=0.1)

        def forward(self, x, labels):
            return self.loss(self.head_proj(self.body(x)).swapaxes(1, 2), labels)

    return Transformer()


def test_a_transformer_follows_pytorch_for_50_steps():
    fluid.seed(0)
    model = transformer(nn, partial(nn.attention, causal=True))
    twin = transformer(torch.nn, partial(F.scaled_dot_product_attention, is_causal=True))
    share_weights(model, twin)
    # A key's bias has no gradient but rounding errors, which a tiny eps would blow up.
    opt, reference = (
        library.AdamW(each.parameters(), 0.01, eps=1e-4)
        for library, each in [(optim, model), (torch.optim, twin)]
    )

    @fluid.jit
    def step(x, labels):
        opt.minimize(loss := model(x, labels))
        return loss

    losses = []
    for _ in range(50):
        x = normal(4, 6, 8)
        labels = x[..., :5].cumsum(1).argmax(-1)
        reference.zero_grad()
        (loss := twin(torch.tensor(x), torch.tensor(labels))).backward()
        reference.step()
        losses.append(float(step(x, labels)))
        assert losses[-1] == pytest.approx(loss.item(), abs=1e-4)
    assert np.mean(losses[-10:]) < np.mean(losses[:10]) - 0.1
    assert_same_state(model, twin, 1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.attention(*QKV[::-1]), r"expected \[..., queries, dim\]"),
        (lambda: nn.attention(*QKV, SEEN.T), "do not broadcast"),
        (lambda: nn.attention(*QKV, np.ones((2, 2, 2, 3, 5))), "larger than the scores"),
        (lambda: nn.attention(*QKV, SEEN.astype(int)), "holds bools, or floats"),
        (lambda: nn.MultiheadAttention(6, 4), "do not make 4 heads"),
        (lambda: nn.MultiheadAttention(6, 2)(*QKV), "end in 6 features"),
        (lambda: nn.MultiheadAttention(4, 2)(*[QKV[0][0]] * 3, SEEN), "key_padding_mask must be"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(fluid.ArgumentError, match=message):
        call()
