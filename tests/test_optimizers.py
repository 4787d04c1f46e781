"""Optimizers follow PyTorch's, step for step."""

import copy

import numpy as np
import pytest
import torch

import fluid
from fluid import nn, optim

SETTINGS = {
    "sgd": ("SGD", "SGD", {"lr": 0.1}),
    "sgd-decay": ("SGD", "SGD", {"lr": 0.1, "weight_decay": 0.01}),
    "sgd-momentum": ("SGD", "SGD", {"lr": 0.05, "momentum": 0.5}),
    "momentum": ("Momentum", "SGD", {"lr": 0.05, "momentum": 0.9}),
    "nesterov-decay": (
        "Momentum",
        "SGD",
        {"lr": 0.05, "momentum": 0.8, "nesterov": True, "weight_decay": 0.01},
    ),
    "adam": ("Adam", "Adam", {}),
    "adam-decay": (
        "Adam",
        "Adam",
        {"lr": 0.01, "betas": (0.8, 0.99), "eps": 1e-4, "weight_decay": 0.1},
    ),
    "adamw": ("AdamW", "AdamW", {"lr": 0.01}),
}


class Twins:
    """One small classifier in fluid and in PyTorch, with the same weights and batches."""

    def __init__(self, dtype=np.float32):
        fluid.seed(0)
        self.dtype, self.rng = dtype, np.random.default_rng(0)
        self.model = nn.Sequential(
            nn.Linear(5, 7, dtype=dtype), nn.Tanh(), nn.Linear(7, 3, dtype=dtype)
        )
        self.ours = self.model.parameters()
        self.theirs = [torch.tensor(p.numpy(), requires_grad=True) for p in self.ours]

    def step_of(self, opt):
        def step(x, y):
            loss = nn.cross_entropy(self.model(x), y)
            opt.minimize(loss)
            return loss

        return step

    def follow(self, step, reference, steps, clip=lambda: None):
        tolerance = 2e-5 if self.dtype == np.float32 else 1e-11
        w1, b1, w2, b2 = self.theirs
        for _ in range(steps):
            x = self.rng.normal(size=(6, 5)).astype(self.dtype)
            y = x[:, :3].argmax(1)
            logits = torch.tanh(torch.tensor(x) @ w1 + b1) @ w2 + b2
            loss = torch.nn.functional.cross_entropy(logits, torch.tensor(y))
            reference.zero_grad()
            loss.backward()
            clip()
            reference.step()
            assert float(step(x, y)) == pytest.approx(loss.item(), abs=tolerance)
        for ours, theirs in zip(self.ours, self.theirs, strict=True):
            assert ours.dtype == self.dtype
            np.testing.assert_allclose(ours.numpy(), theirs.detach(), atol=tolerance)

    def optimizers(self, name, **extra):
        ours, theirs, settings = SETTINGS[name]
        opt = getattr(optim, ours)(self.ours, **settings, **extra)
        return opt, getattr(torch.optim, theirs)(self.theirs, **settings)


@pytest.mark.parametrize("name", SETTINGS)
def test_100_jitted_steps(jit, name):
    twins = Twins()
    opt, reference = twins.optimizers(name)
    twins.follow(jit(twins.step_of(opt)), reference, 100)


@pytest.mark.parametrize("name", SETTINGS)
def test_100_eager_steps(name):
    twins = Twins()
    opt, reference = twins.optimizers(name)
    twins.follow(twins.step_of(opt), reference, 100)


@pytest.mark.parametrize("name", ["nesterov-decay", "adamw"])
def test_float64_steps_may_be_jitted_and_eager_in_turn(jit, name):
    twins = Twins(np.float64)
    opt, reference = twins.optimizers(name)
    step = twins.step_of(opt)
    for run in [jit(step), step] * 2:
        twins.follow(run, reference, 10)


def test_groups_keep_their_own_settings(jit):
    def groups(params):
        biases = {"params": params[1::2], "lr": 0.1, "weight_decay": 0, "betas": (0.5, 0.9)}
        return [{"params": params[::2]}, biases]

    twins = Twins()
    opt = optim.AdamW(groups(twins.ours), lr=0.01, weight_decay=0.5)
    reference = torch.optim.AdamW(groups(twins.theirs), lr=0.01, weight_decay=0.5)
    twins.follow(jit(twins.step_of(opt)), reference, 20)


def test_a_group_can_be_added_later(jit):
    twins = Twins()
    opt, reference = optim.Adam(twins.ours[2:], 0.01), torch.optim.Adam(twins.theirs[2:], 0.01)
    step = jit(twins.step_of(opt))
    twins.follow(step, reference, 5)
    opt.add_param_group({"params": twins.ours[:2]})
    reference.add_param_group({"params": twins.theirs[:2]})
    twins.follow(step, reference, 5)


def test_a_new_rate_needs_no_compile(jit):
    twins, traces = Twins(), iter(range(100))
    opt, reference = twins.optimizers("momentum")
    eager = twins.step_of(opt)

    @jit
    def step(x, y):
        next(traces)
        return eager(x, y)

    for rate in (0.1, 0, np.float32(0.25)):
        opt.lr = reference.param_groups[0]["lr"] = rate
        twins.follow(step, reference, 3)
    opt.param_groups[0]["lr"] *= 0.5
    reference.param_groups[0]["lr"] *= 0.5
    twins.follow(step, reference, 3)
    assert (opt.lr, next(traces)) == (0.125, 1)


def test_a_schedule_can_be_part_of_the_step(jit):
    p = nn.Parameter(np.float32(0))
    opt = optim.SGD([p], lr=1)

    @jit
    def step():
        opt.minimize(p * 1)
        opt.lr = opt.lr / 2

    for _ in range(3):
        step()
    assert (float(p), opt.lr) == (-1.75, 0.125)


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [("sgd", "momentum", 0.9), ("adam-decay", "betas", (0.5, 0.9)), ("adamw", "weight_decay", 0.5)],
)
@pytest.mark.parametrize("steps_before", [0, 3])
def test_other_settings_can_change_too(jit, name, setting, value, steps_before):
    twins = Twins()
    opt, reference = twins.optimizers(name)
    step = jit(twins.step_of(opt))
    twins.follow(step, reference, steps_before)
    opt.param_groups[0][setting] = reference.param_groups[0][setting] = value
    twins.follow(step, reference, 5)


@pytest.mark.parametrize(("norm", "value"), [(0.7, None), (None, 0.05), (0.2, 0.05)])
def test_clipping(jit, norm, value):
    twins = Twins()
    opt, reference = twins.optimizers("nesterov-decay", clip_norm=norm, clip_value=value)

    def clip():
        torch.nn.utils.clip_grad_value_(twins.theirs, value or np.inf)
        torch.nn.utils.clip_grad_norm_(twins.theirs, norm or np.inf)

    step = twins.step_of(opt)
    for run in (jit(step), step):
        twins.follow(run, reference, 20, clip)


def test_a_parameter_listed_twice_is_updated_once(jit):
    p, q = nn.Parameter(np.ones(2)), nn.Parameter(np.ones(2))
    opt = optim.SGD([{"params": [p, p]}, {"params": [q, p], "lr": 0.5}], lr=0.25)
    jit(lambda: opt.minimize((p + q).sum()))()
    assert (p.tolist(), q.tolist()) == ([0.75, 0.75], [0.5, 0.5])


def test_mixed_precisions_share_an_optimizer(jit):
    p, q = nn.Parameter(np.float32([3])), nn.Parameter(np.float64([4]))
    opt = optim.SGD([p, q], lr=1, clip_norm=1)
    jit(lambda: opt.minimize((p * p + q * q).sum() / 2))()
    assert (p.dtype, q.dtype) == (np.float32, np.float64)
    assert (p.item(), q.item()) == pytest.approx((3 - 0.6, 4 - 0.8))


def test_training_resumes_from_state_dicts(jit):
    twins = Twins()
    opt, reference = twins.optimizers("adam-decay")
    twins.follow(jit(twins.step_of(opt)), reference, 5)
    resumed, _ = twins.optimizers("adam-decay")
    resumed.lr = 1.0
    resumed.load_state_dict(opt.state_dict())
    twins.follow(jit(twins.step_of(resumed)), reference, 5)


def test_a_deep_copy_trains_on_its_own():
    p = nn.Parameter(np.ones(1))
    opt = optim.Momentum([p], lr=0.5)
    q, other = copy.deepcopy((p, opt))
    other.minimize(q.sum())
    assert (p.item(), q.item(), opt.state[p]["velocity"].item()) == (1, 0.5, 0)


def test_a_bad_gradient_changes_nothing():
    p, q = nn.Parameter(np.ones(2)), nn.Parameter(np.ones(2))
    opt = optim.Adam([p, q])
    with pytest.raises(fluid.ArgumentError, match="does not match the parameter"):
        opt.apply_gradients([np.ones(2), np.ones(3)])
    assert (p.tolist(), opt.state[p]["moment1"].tolist()) == ([1, 1], [0, 0])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: optim.SGD([]), "no parameters"),
        (lambda p: optim.SGD([np.ones(2)]), "Parameters of floats"),
        (lambda p: optim.SGD(nn.Linear(2, 2)), r"pass its parameters\(\)"),
        (lambda p: optim.SGD([p], lr=-1), "lr must be"),
        (lambda p: optim.SGD([p], lr=np.ones(2)), "lr must be"),
        (lambda p: optim.Adam([p], betas=(0.9, 1)), "betas must be"),
        (lambda p: optim.Adam([{"params": [p], "momentum": 0.9}]), "any of lr, betas"),
        (lambda p: optim.Adam([p]).load_state_dict({}), "missing"),
    ],
)
def test_bad_arguments_are_explained(make, message):
    with pytest.raises(fluid.ArgumentError, match=message):
        make(nn.Parameter(np.ones(2)))


def test_pytorch_s_loop_is_pointed_to_minimize():
    p = nn.Parameter(np.ones(2))
    opt = optim.SGD([p])
    for call in (lambda: opt.zero_grad(), lambda: p.sum().backward(), lambda: opt.step()):
        with pytest.raises(AttributeError, match=r"optimizer\.minimize\(loss\)"):
            call()
