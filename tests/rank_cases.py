"""What each rank of a job in test_distributed.py runs. A case raises if anything is amiss.

The oracle is the same training on the whole batch, eagerly and with a plain optimizer.
"""

import copy
import os
from pathlib import Path

import exports
import numpy as np
import pytest
from mpi4py import MPI

import fluid
from fluid import distributed, nn, optim

RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size


def everyones(value):
    return MPI.COMM_WORLD.allgather(value)


def bits(*things):
    return [array.tobytes() for thing in things for array in thing.state_dict().values()]


def assert_identical(*things):
    first, *others = everyones(bits(*things))
    assert all(other == first for other in others)


def assert_close(model, expected):
    for (name, found), wanted in zip(
        model.state_dict().items(), expected.state_dict().values(), strict=True
    ):
        np.testing.assert_allclose(found, wanted, rtol=2e-4, atol=2e-6, err_msg=name)


def mlp(*widths, seed=0):
    fluid.seed(seed)
    return nn.Sequential(nn.Linear(*widths[:2]), nn.Tanh(), nn.Linear(*widths[1:]))


def labelled(rows, width=6, seed=0):
    generator = np.random.default_rng([seed, rows])
    return generator.standard_normal((rows, width), np.float32), generator.integers(3, size=rows)


def step_of(model, optimizer, loss_of=nn.cross_entropy):
    def step(x, y):
        optimizer.minimize(loss := loss_of(model(x), y))
        return loss

    return step


def eager(function):
    return lambda *arrays: function(*map(fluid.tensor, arrays))


def follow(build, optimizer_of, batches, run=fluid.jit, loss_of=nn.cross_entropy):
    """Each rank starts from other weights, and must end as rank 0 would alone."""
    alone, model = build(0), build(RANK)
    reference = eager(step_of(alone, optimizer_of(alone), loss_of))
    optimizer = distributed.DataParallel(optimizer_of(model))
    step = run(step_of(model, optimizer, loss_of))
    for batch in batches:
        reference(*batch)
        step(*distributed.shard(*batch))
    assert_close(model, alone)
    assert_identical(model, optimizer)
    assert bits(model) != bits(build(0))
    return step


def momentum(model):
    return optim.Momentum(model.parameters(), lr=0.1)


def clipped_groups(model):
    weights, biases = model.parameters()[::2], model.parameters()[1::2]
    groups = [{"params": weights, "weight_decay": 0.1}, {"params": biases, "lr": 0.02}]
    return optim.Adam(groups, lr=0.01, eps=1e-3, clip_norm=0.05, clip_value=0.04)


def small(seed):
    return mlp(6, 9, 3, seed=seed)


def uneven_and_empty_batches(run=fluid.jit):
    """With one row, all ranks but the first have none."""
    uneven = labelled(4 * SIZE + 1)
    follow(small, momentum, [uneven, uneven, labelled(1), uneven], run)


def eager_steps():
    batches = [labelled(rows) for rows in (13, 1, 5)]
    follow(small, clipped_groups, batches, eager)

    def penalised(scores, labels):
        return 0.5 * ((scores[:, 0] - labels) ** 2).mean() + 1

    follow(small, momentum, batches, eager, penalised)


def means_that_are_written_out():
    def losses(p, y):
        errors, n = (p - y[:, None]) ** 2, y.shape[0]
        return [
            errors.mean(0).mean(),
            errors.mean(0).sum(),
            errors.sum(0).mean() / n,
            -(p[:, 0] * y).sum() / n,
            errors.sum() / 2 / n,
            (errors.sum() + abs(p).sum()) / n,
            (errors / n).sum(),
            p[:, 0] @ p[:, 1] / n,
            (errors * (y > 0)[:, None]).sum() / (y > 0).sum(),
            fluid.stack([errors.mean(), abs(p).mean()]).mean(),
            # A mean over all ranks' rows, as in a synchronised batch norm.
            ((p - fluid.all_reduce(p.sum(0)) / 4 / SIZE - y[:, None]) ** 2).mean(),
        ]

    x, _ = labelled(4 * SIZE)
    y = np.arange(1, 1 + len(x), dtype=np.float32) % 3
    rows = slice(2 * (SIZE - 1), None) if RANK == 0 else slice(2 * RANK - 2, 2 * RANK)
    for number in range(len(losses(small(0)(x), fluid.tensor(y)))):
        alone, model = small(0), small(0)
        scores, labels = alone(x), fluid.tensor(y)
        *plain, _ = losses(scores, labels)
        whole = [*plain, ((scores - scores.mean(0) - labels[:, None]) ** 2).mean()]
        momentum(alone).minimize(whole[number])
        parallel = distributed.DataParallel(momentum(model))
        parallel.minimize(losses(model(x[rows]), labels[rows])[number])
        assert_close(model, alone)


def a_state_from_c_keeps_the_streams_apart(path):
    step = fluid.jit(lambda x: nn.dropout(x, 0.5))
    distributed.DataParallel(momentum(small(0)))
    step(ones := np.ones(64, np.float32))
    if RANK == 0:
        exports.run(fluid.export(step, path), [ones])
    distributed.barrier()
    fluid.load_state(Path(path, "state.safetensors"), step)
    assert len(set(everyones(fluid.random.uniform().numpy().item()))) == SIZE


def an_export_is_one_rank(path):
    mean = fluid.jit(lambda x: distributed.all_reduce(x) / distributed.size())
    x = np.float32([1, 2])
    assert mean(x).tolist() == [1, 2]
    if RANK == 0:
        assert exports.run(fluid.export(mean, path), [x])[0].tolist() == [1, 2]


def clipping_and_groups():
    """Rank 0's share has fewer labels that count than its rows suggest."""
    x, y = labelled(4 * SIZE)
    y[:3] = -100
    follow(small, clipped_groups, [(x, y)] * 3)


def several_buckets(run=fluid.jit):
    """On two threads, and with sizes that become named."""

    def wide(seed):
        fluid.seed(seed)
        return nn.Sequential(nn.Linear(384, 384), nn.Linear(384, 384))

    batches = [labelled(rows, 384) for rows in (64, 96)]
    step = follow(
        wide, lambda m: optim.SGD(m.parameters(), 0.1), batches, lambda f: run(f, threads=2)
    )
    assert step.source.count("host->start(") == 2


def accumulated_and_given_gradients():
    alone, model = small(0), small(RANK)
    plain = optim.SGD(alone.parameters(), 0.1, accumulates=True)
    wrapped = distributed.DataParallel(optim.SGD(model.parameters(), 0.1, accumulates=True))
    schedules = [optim.lr_scheduler.ExponentialLR(each, 0.5) for each in (plain, wrapped)]
    for rows in (5, 7):
        x, y = distributed.shard(*(batch := labelled(rows)))
        plain.accumulate(nn.cross_entropy(alone(batch[0]), batch[1]))
        wrapped.accumulate(nn.cross_entropy(model(x), y))
    plain.apply_accumulated(), wrapped.apply_accumulated()
    [schedule.step() for schedule in schedules]
    plain.minimize(nn.cross_entropy(alone(batch[0]), batch[1]))
    grads = fluid.grad(nn.cross_entropy(model(x), y), model.parameters())
    wrapped.apply_gradients(grads, weight=len(x))
    assert_close(model, alone)
    assert_identical(model, wrapped)


def frozen_layers_and_buffers_are_broadcast():
    model = small(RANK)
    model[0].requires_grad_(False).register_buffer("table", np.full(3, RANK + 0.1))
    optimizer = distributed.DataParallel(optim.SGD(model[2].parameters(), lr=0.1 + RANK))
    assert optimizer.lr == 0.1
    assert bits(model[2]) == bits(small(0)[2])
    eager(step_of(model, optimizer))(*labelled(3 + RANK))
    assert_identical(model)
    assert model[0].table.tolist() == [0.1] * 3
    distributed.broadcast(other := small(RANK + 5))
    assert bits(other) == bits(small(5))


def batch_norm_statistics():
    rows = [0, *range(3, 2 + SIZE)]
    inputs = [labelled(count)[0] + count for count in rows]
    means, variances = zip(*((x.mean(0), x.var(0, ddof=1)) for x in inputs[1:]), strict=True)
    for run in (eager, fluid.jit):
        model = nn.Sequential(nn.BatchNorm1d(6, momentum=0.5), nn.Linear(6, 3))
        step = run(step_of(model, distributed.DataParallel(momentum(model))))
        step(inputs[RANK], labelled(rows[RANK])[1])
        mean, variance = (np.average(each, 0, rows[1:]) for each in (means, variances))
        np.testing.assert_allclose(model[0].running_mean, mean / 2, rtol=1e-5)
        np.testing.assert_allclose(model[0].running_var, (1 + variance) / 2, rtol=1e-5)
        assert_identical(model)


def statistics_of_modules_that_the_optimizer_does_not_train():
    """As a GAN's critic while its generator learns, and a frozen backbone."""
    backbone, model, critic = nn.BatchNorm1d(6), small(RANK), nn.BatchNorm1d(3)
    distributed.broadcast(backbone)
    optimizer, _ = (distributed.DataParallel(momentum(each)) for each in (model, critic))
    step = step_of(lambda x: critic(model(backbone(x))), optimizer)
    for run in (eager, fluid.jit):
        run(step)(*labelled(4, seed=RANK))
        assert_identical(backbone, model, critic)
    assert backbone.running_mean.numpy().any()


def dropout_differs():
    distributed.DataParallel(momentum(small(0)))
    drop = fluid.jit(nn.dropout)

    def masks():
        return [drop(np.ones(256)).tobytes(), nn.dropout(np.ones(256)).numpy().tobytes()]

    assert len({mask for each in everyones(masks()) for mask in each}) == 2 * SIZE
    fluid.seed(3)
    first = masks()
    assert len(set(everyones(first[0]))) == SIZE
    fluid.seed(3)
    assert masks() == first


def sums(run=fluid.jit):
    def function(x, counts):
        total = distributed.all_reduce(x)
        # One sum needs another, one is of a constant, and one has a gradient.
        spread = distributed.all_reduce((x - total / SIZE) ** 2)
        slope = fluid.grad((total * x).sum(), x)
        return x, total, spread, slope, *map(distributed.all_reduce, (counts, 1.0, x[:0]))

    xs = np.arange(SIZE * 6.0).reshape(SIZE, 2, 3) ** 2
    expected = [
        xs[RANK],
        xs.sum(0),
        xs.var(0) * SIZE,
        2 * xs.sum(0),
        [2**40 * SIZE],
        SIZE,
        xs[0, :0],
    ]
    for each in (eager(function), run(function)):
        for _ in range(2):
            for found, wanted in zip(each(xs[RANK], np.array([2**40])), expected, strict=True):
                np.testing.assert_allclose(found, wanted, rtol=1e-12)


def a_failed_check_drops_the_step_everywhere(run=fluid.jit):
    model = small(0)
    optimizer = distributed.DataParallel(momentum(model))
    step, (x, y) = run(step_of(model, optimizer)), distributed.shard(*labelled(4 * SIZE))
    step(x, y)
    before = bits(model, optimizer)
    with pytest.raises(fluid.IndexRangeError, match=r"on rank 1, argument y: labels must lie in"):
        step(x, y + 3 * (RANK == 1))
    assert bits(model, optimizer) == before
    step(x, y)
    assert bits(model, optimizer) != before
    assert_identical(model, optimizer)


def train_with_checkpoint(path, steps, parallel=True):
    """Up to step number `steps`, from the checkpoint if there is one."""
    model, (x, y) = small(RANK * parallel), labelled(23)
    optimizer = optim.Adam(model.parameters(), 0.01)
    if not parallel:
        orders = [np.random.default_rng([0, epoch]).permutation(23) for epoch in range(2)]
        for rows in [order[i : i + 7] for order in orders for i in range(0, 23, 7)][:steps]:
            eager(step_of(model, optimizer))(x[rows], y[rows])
        return model
    optimizer = distributed.DataParallel(optimizer)
    start = distributed.load_checkpoint(path, model, optimizer, missing_ok=True).get("step", 0)
    assert len(set(everyones(fluid.random.uniform().item()))) == SIZE
    for _, rows in zip(
        range(start, steps), distributed.batches(23, 7, epochs=2, start=start), strict=False
    ):
        eager(step_of(model, optimizer))(x[rows], y[rows])
    distributed.save_checkpoint(path, model, optimizer, {"step": steps})
    return model


def resumes(path, start, steps):
    """Only rank 0's path counts."""
    path = path if RANK == 0 else f"{path}-absent"
    assert distributed.load_checkpoint(path, small(1), missing_ok=True).get("step", 0) == start
    model = train_with_checkpoint(path, steps)
    assert_close(model, train_with_checkpoint(path, steps, parallel=False))
    with pytest.raises(fluid.FileError, match="cannot write"):
        distributed.save_checkpoint(f"{path}/within-a-file", model)
    with pytest.raises(fluid.FileError, match="expected f32"):
        distributed.load_checkpoint(path, mlp(6, 4, 3))
    (drifted := copy.deepcopy(model))[2].bias.assign(RANK)
    with pytest.warns(UserWarning, match="model.2.bias differs between ranks 0 and 1"):
        distributed.save_checkpoint(f"{path}-drifted", drifted)


def overlapping_exchanges(run):
    """Two types make two buckets, and the second starts while the first is under way."""

    def mixed(seed):
        fluid.seed(seed)
        return nn.Sequential(nn.Linear(6, 9, dtype=np.float64), nn.Tanh(), nn.Linear(9, 3))

    follow(mixed, momentum, [labelled(4 * SIZE)] * 2, run)


def layers_take_empty_batches():
    """Sizes of 0 and 1 take other paths through the layers, and must exchange alike."""

    class Mixture(nn.Module):
        def __init__(self, seed):
            fluid.seed(seed)
            self.table, self.norm = nn.Embedding(5, 4), nn.LayerNorm(4)
            self.attention = nn.MultiheadAttention(4, 2, batch_first=True)
            self.image = nn.Sequential(
                nn.Conv2d(1, 2, 3, padding=1), nn.GroupNorm(1, 2), nn.GELU(), nn.MaxPool2d(2)
            )
            self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2, 3))

        def forward(self, x):
            x = self.norm(self.table((abs(x) * 2).astype(int) % 5))
            x = x + self.attention(x, x, x)[0]
            return self.head(self.image(x[:, None, 1:5]))

    follow(Mixture, momentum, [labelled(rows) for rows in (1, SIZE + 1)], eager)


def traffic_crosses_the_link():
    def received():
        lines = Path("/proc/net/dev").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if "link0:" in line)

    assert len(set(everyones(os.readlink("/proc/self/ns/net")))) == SIZE
    before = received()
    distributed.barrier()
    assert (distributed.all_reduce(np.ones(1 << 17)).numpy() == SIZE).all()
    assert received() - before >= 1 << 20
