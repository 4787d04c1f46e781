"""Published models, from the folder that FLUID_TEST_MODELS names, against Paddle's results."""

import os
from pathlib import Path

import numpy as np
import pytest
from paddle_files import check_reference

import fluid
from fluid import nn, optim
from fluid.tools.opt import main

ROOT = Path(os.environ.get("FLUID_TEST_MODELS", "no folder"))
FOLDERS = sorted(path.parent for path in ROOT.glob("*/reference.npz"))

pytestmark = pytest.mark.skipif(
    not FOLDERS, reason="FLUID_TEST_MODELS does not name a folder of Paddle models"
)


def published(name):
    if ROOT / name not in FOLDERS:
        pytest.skip(f"FLUID_TEST_MODELS has no {name}")
    return ROOT / name


@pytest.mark.parametrize("folder", FOLDERS or [ROOT], ids=lambda folder: folder.name)
def test_a_model_matches_paddle(folder):
    check_reference(fluid.compile(folder), folder, 2e-4)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("ppocr_v4_rec", [(48, 160), (48, 41), (48, 8), (48, 30)]),
        ("ppocr_v4_det", [(96, 96), (64, 128), (32, 32), (96, 32)]),
    ],
)
def test_images_of_many_sizes_cost_two_compiles(name, sizes):
    compiled, eager, sources = fluid.compile(published(name)), fluid.load(published(name)), set()
    for size in sizes:
        x = np.random.default_rng(0).standard_normal((2, 3, *size), np.float32)
        np.testing.assert_allclose(compiled(x), eager(x).numpy(), atol=2e-4, strict=True)
        sources.add(compiled.source)
    assert len(sources) == 2


def test_fc_fuse_finds_the_layers_of_a_real_fluid_model(capfd):
    assert main([str(published("digits_mlp"))]) == 0
    before = capfd.readouterr().out
    assert before.count("fluid.mul(") == before.count("fluid.elementwise_add(") == 3
    assert main([str(published("digits_mlp")), "--pass=fc-fuse"]) == 0
    after = capfd.readouterr().out
    assert after.count("fluid.fc(") == 3 and "fluid.mul(" not in after


def test_a_published_network_with_batch_norm_can_be_fine_tuned():
    model = fluid.load(published("ppocr_v2_cls")).train()
    opt = optim.Adam(model.parameters(), lr=1e-3)
    x, labels = np.random.default_rng(0).random((4, 3, 48, 32), np.float32), np.array([0, 1, 1, 0])
    losses = []
    for _ in range(4):
        losses.append(nn.nll_loss(fluid.log(model(x)), labels))
        opt.minimize(losses[-1])
    assert float(losses[-1]) < float(losses[0]) / 2
