"""Frozen parameters, accumulated gradients and schedules, against PyTorch's."""

import copy

import numpy as np
import pytest
import torch

import fluid
from fluid import nn, optim
from fluid.optim.lr_scheduler import StepLR

START = np.float32([[1, -2, 3], [0.5, 2, -1]])


def twin_parameters():
    ours = [nn.Parameter(row) for row in START]
    return ours, [torch.tensor(row, requires_grad=True) for row in START]


def assert_alike(ours, theirs):
    for p, reference in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(p.numpy(), reference.detach(), 1e-5, 1e-6)


def test_freezing_takes_effect_in_jitted_code():
    (ours, theirs), traces = twin_parameters(), iter(range(100))
    opt, reference = optim.AdamW(ours, 0.1), torch.optim.AdamW(theirs, 0.1)

    def step():
        opt.minimize((ours[0] * ours[1]).sum())

    @fluid.jit
    def compiled():
        next(traces)
        step()

    for run in (compiled, step):
        for learns in (True, False, False, True, False):
            ours[0].requires_grad = theirs[0].requires_grad = learns
            reference.zero_grad()
            (theirs[0] * theirs[1]).sum().backward()
            reference.step()
            run()
            assert_alike(ours, theirs)
    assert next(traces) == 2


def test_a_frozen_module_is_a_constant_that_gradients_pass_through():
    model, x = nn.Linear(2, 2), np.ones(2, np.float32)

    def slopes(x):
        x = fluid.tensor(x)
        return fluid.grad(model(x).sum(), [x, model.bias])

    for run in (slopes, fluid.jit(slopes)):
        for learns in (True, False):
            model.requires_grad_(learns)
            through, own = run(x)
            np.testing.assert_allclose(through, model.weight.numpy().sum(1), 1e-6)
            assert own.tolist() == [learns, learns]
    assert not any(p.requires_grad for p in copy.deepcopy(model).parameters())
    before = model.bias.numpy()
    optim.SGD([model.bias], 1).apply_gradients([x])
    assert np.array_equal(model.bias, before)


def test_a_parameter_may_be_frozen_for_part_of_a_step():
    p = nn.Parameter(np.float32(1))
    opt = optim.SGD([p], 0.25)

    def step():
        constant = p.requires_grad_(False) * 1
        opt.minimize(p.requires_grad_() * constant)

    for run in (step, compiled := fluid.jit(step), compiled):
        run()
    assert p.item() == 0.75**3


def test_eager_accumulation():
    assert accumulate_like_pytorch(lambda function: function) == 11


def test_jitted_accumulation_compiles_once_for_each_kind_of_call(jit):
    assert accumulate_like_pytorch(jit) == 2


def accumulate_like_pytorch(jit):
    """Gives the number of times that the step's Python ran."""
    (ours, theirs), traces = twin_parameters(), iter(range(100))
    opt = optim.AdamW(ours, 0.1, clip_norm=5, accumulates=True)
    reference = torch.optim.AdamW(theirs, 0.1)

    def loss(params, x, is_last):
        """The call that takes the step does not reach the second parameter."""
        return (x * params[0] * params[0 if is_last else 1]).sum()

    def micro_batch(x, is_last):
        next(traces)
        (opt.minimize if is_last else opt.accumulate)(loss(ours, x, is_last))

    run, rng = jit(micro_batch), np.random.default_rng(0)
    for count in (3, 1, 2, 1, 4):
        reference.zero_grad()
        for number in range(count):
            x, is_last = rng.normal(size=3).astype(np.float32), number == count - 1
            loss(theirs, torch.tensor(x), is_last).backward()
            run(x, is_last)
        torch.nn.utils.clip_grad_norm_(theirs, 5)
        reference.step()
        assert_alike(ours, theirs)
    return next(traces)


def test_accumulated_gradients_are_part_of_the_state():
    p = nn.Parameter(np.ones(1))
    opt, resumed = (optim.SGD([p], 0.25, accumulates=True) for _ in range(2))
    for _ in range(2):
        opt.accumulate(p.sum())
    resumed.load_state_dict(opt.state_dict())
    resumed.param_groups[0]["momentum"] = 0.9
    for _ in range(2):
        resumed.apply_accumulated()
    assert p.item() == 0.5


SCHEDULES = [
    lambda s, opt: [s.StepLR(opt, 3)],
    lambda s, opt: [s.MultiStepLR(opt, [0, 2, 5, 5], 0.5)],
    lambda s, opt: [s.ExponentialLR(opt, 0.9)],
    lambda s, opt: [s.LinearLR(opt)],
    lambda s, opt: [s.LinearLR(opt, 1.0, 0.0, 4)],
    lambda s, opt: [s.CosineAnnealingLR(opt, 4, 0.01)],
    lambda s, opt: [s.LambdaLR(opt, lambda epoch: 1 / (epoch + 2))],
    lambda s, opt: [s.LambdaLR(opt, [lambda epoch: 0.9**epoch, lambda epoch: epoch])],
    lambda s, opt: [s.LinearLR(opt, 0.1, total_iters=3), s.CosineAnnealingLR(opt, 6)],
]


@pytest.mark.filterwarnings("ignore:Detected call of")
@pytest.mark.parametrize("is_jitted", [False, True])
def test_schedules(is_jitted):
    def build(library, params):
        groups = [{"params": params[:1]}, {"params": params[1:], "lr": 0.5}]
        opts = [library.SGD(copy.deepcopy(groups), 0.1) for _ in SCHEDULES]
        pairs = zip(SCHEDULES, opts, strict=True)
        return [each for make, opt in pairs for each in make(library.lr_scheduler, opt)]

    def step(schedules):
        for schedule in schedules:
            schedule.step()

    def rates(schedules):
        return [[group["lr"] for group in s.optimizer.param_groups] for s in schedules]

    ours, theirs = map(build, (optim, torch.optim), twin_parameters())
    run = fluid.jit(step) if is_jitted else step
    for _ in range(15):
        np.testing.assert_allclose(rates(ours), rates(theirs), 1e-10, 1e-14)
        run(ours)
        step(theirs)
    assert {schedule.last_epoch for schedule in ours} == {15}
    assert [schedule.get_last_lr() for schedule in ours] == rates(ours)


def test_a_jitted_schedule_follows_its_settings():
    opt = optim.SGD([nn.Parameter(START)], lr=1)
    schedule = optim.lr_scheduler.ExponentialLR(opt, 0.5)
    step = fluid.jit(lambda: schedule.step())
    step()
    schedule.gamma = 0.25
    step()
    assert opt.lr == 0.125


def test_a_schedule_needs_no_compile_and_resumes():
    p, traces = nn.Parameter(np.float32(0)), iter(range(100))
    opt = optim.SGD([p], lr=1)

    @fluid.jit
    def step():
        next(traces)
        opt.minimize(p * 1)

    schedule = StepLR(opt, 2, 0.5)
    for _ in range(5):
        step()
        schedule.step()
        state, schedule = schedule.state_dict(), StepLR(opt, 2, 0.5)
        schedule.load_state_dict(state)
    assert (p.item(), next(traces)) == (-3.25, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda opt: opt.accumulate(fluid.ones(())), "accumulates=True"),
        (lambda opt: optim.SGD([nn.Buffer(START)]), "never learned"),
        (lambda opt: StepLR(opt, 0), "step_size must be"),
        (lambda opt: StepLR(opt, 1, -1), "gamma must be"),
        (lambda opt: StepLR([], 1), "needs an optimizer"),
        (lambda opt: optim.lr_scheduler.LinearLR(opt, 0), "start_factor must be"),
        (lambda opt: optim.lr_scheduler.LambdaLR(opt, [abs, abs]), "expected 1 lr_lambdas"),
        (lambda opt: optim.lr_scheduler.LambdaLR(opt, lambda epoch: -1), "a rate must be"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(fluid.ArgumentError, match=message):
        call(optim.SGD([nn.Parameter(START)]))
