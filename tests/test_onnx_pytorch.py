"""Models from both of PyTorch's exporters, at sizes other than those that they were traced with."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fluid

pytestmark = pytest.mark.filterwarnings("ignore")


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Hardswish())
        self.depthwise = nn.Conv2d(4, 4, 3, padding=1, groups=4)

    def forward(self, x):
        x = self.stem(x)
        small = self.depthwise(F.max_pool2d(x, 3, 2, ceil_mode=True))
        gate = torch.sigmoid(F.adaptive_avg_pool2d(small, 1))
        return torch.cat([x, F.interpolate(small * gate, x.shape[2:], mode="bilinear")], 1)

    @staticmethod
    def example(batch, length):
        return torch.randn(batch, 3, 6, length)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(20, 8), nn.Embedding(16, 8)
        self.norm, self.qkv = nn.LayerNorm(8), nn.Linear(8, 24)

    def forward(self, tokens):
        batch, length = tokens.shape
        x = self.words(tokens) + self.places(torch.arange(length))
        q, k, v = self.qkv(self.norm(x)).view(batch, length, 3, 2, 4).permute(2, 0, 3, 1, 4)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return F.gelu(x + y.transpose(1, 2).reshape(batch, length, -1))[:, -1]

    @staticmethod
    def example(batch, length):
        return torch.randint(20, (batch, length))


@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
def test_exporter(tmp_path, dynamo):
    if dynamo:
        pytest.importorskip("onnxscript")
    for kind in Segmenter, Decoder:
        torch.manual_seed(0)
        original, example, path = kind().eval(), kind.example(2, 8), tmp_path / "model.onnx"
        axes = {0: "batch", example.ndim - 1: "length"}
        named = {"dynamic_shapes": [axes]} if dynamo else {"dynamic_axes": {"x": axes}}
        torch.onnx.export(original, (example,), path, input_names=["x"], dynamo=dynamo, **named)
        model, programs = fluid.compile(path), set()
        for sizes in (2, 8), (3, 11), (1, 6), (4, 13):
            x = kind.example(*sizes)
            np.testing.assert_allclose(model(x.numpy()), original(x).detach(), 1e-4, 1e-5)
            programs.add(model.source)
        assert len(programs) == 2
