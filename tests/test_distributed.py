"""Data-parallel training, in real MPI jobs on this host. `rank_cases.py` has what the ranks run."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from processes import run
from ranks import MPIEXEC, fails, job, needs_mpi, python, succeeds

import fluid
from fluid import distributed, nn, optim

CASES = "import functools\nimport rank_cases as cases\n"
TRAINING = """
model = nn.Sequential(nn.Linear(3, 4), activation(), nn.Linear(4, 2))
opt = distributed.DataParallel(optim.SGD(model.parameters(), lr=0.1))
rank, x, y = distributed.rank(), np.ones((5, 3), np.float32), np.zeros(5, int)
step = fluid.jit(lambda x, y: opt.minimize(nn.cross_entropy(model(x), y)))
"""


def training(script, activation="nn.Tanh"):
    return f"activation = {activation}{TRAINING}{script}"


def cases(*calls):
    return CASES + "".join(f"cases.{call}\n" for call in calls)


@needs_mpi
def test_two_three_and_four_ranks_follow_one_and_resume_from_each_other(tmp_path):
    path = str(tmp_path / "a run.safetensors")
    for count, start, steps in ((2, 0, 3), (4, 3, 5), (3, 5, 7)):
        calls = (
            "uneven_and_empty_batches()",
            f"resumes({path!r}, {start}, {steps})",
        )
        succeeds(count, cases(*calls))
    model = nn.Sequential(nn.Linear(6, 9), nn.Tanh(), nn.Linear(9, 3))
    assert fluid.load_checkpoint(path, model, optim.Adam(model.parameters())) == {"step": 7}


@needs_mpi
def test_the_rules_of_a_step(tmp_path):
    script = cases(
        "eager_steps()",
        "means_that_are_written_out()",
        f"a_state_from_c_keeps_the_streams_apart({str(tmp_path)!r})",
        f"an_export_is_one_rank({str(tmp_path / 'mean')!r})",
        "clipping_and_groups()",
        "accumulated_and_given_gradients()",
        "frozen_layers_and_buffers_are_broadcast()",
        "batch_norm_statistics()",
        "statistics_of_modules_that_the_optimizer_does_not_train()",
        "dropout_differs()",
        "sums()",
        "a_failed_check_drops_the_step_everywhere()",
        "layers_take_empty_batches()",
    )
    succeeds(3, script)


@needs_mpi
def test_buckets_with_threads():
    succeeds(2, cases("several_buckets()"))


@needs_mpi
def test_ranks_share_the_cores_and_compile_once(tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text('#!/bin/sh\ngrep -ls "host->start" -- "$@" >> "$0.log"\nexec cc "$@"\n')
    compiler.chmod(0o755)
    threads = max(len(os.sched_getaffinity(0)) // 2, 1)
    script = training(f"step(x, y)\nassert step.options.target.threads <= {threads}")
    succeeds(2, script, CC=compiler, FLUID_NUM_THREADS="")
    assert (tmp_path / "cc.log").read_text().split() == ["unit0.c"]


@needs_mpi
@pytest.mark.parametrize("is_cuda_aware", [0, 1])
def test_cuda(is_cuda_aware, emulator, tmp_path):
    script = CASES + "cuda = functools.partial(fluid.jit, target='cuda')\n"
    script += "cases.overlapping_exchanges(cuda)\n"
    script += "cases.a_failed_check_drops_the_step_everywhere(cuda)\n"
    script += "assert fluid.runtime.cuda_device.device().number == cases.RANK\n"
    log = tmp_path / "calls"
    succeeds(2, script, SHIM_DEVICES=2, SHIM_LOG=log, FLUID_CUDA_AWARE_MPI=is_cuda_aware)
    # Each of two programs on each rank has pinned memory for its feeds, and three buckets in all.
    assert log.read_text().split().count("cudaMallocHost") == 2 * (2 if is_cuda_aware else 5)


@needs_mpi
@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        ("raise KeyError('lost')", "rank 1 raised KeyError('lost')"),
        ("sys.exit()", "rank 1 has exited, while rank 0 goes on to [a step of SGD]"),
        ("os._exit(0)", "rank 1 has exited, while rank 0 goes on to [a step of SGD]"),
        ("os._exit(3)", "rank 1 called os._exit(3)"),
        ("sys.modules['mpi4py.MPI'].Finalize()", "rank 1 has exited"),
        ("os.kill(os.getpid(), 9)", "Killed (signal 9)"),
        ("opt.lr = 0.2", "the learning rate differs from that of another rank"),
    ],
)
def test_a_mishap_on_one_rank_ends_the_job(mishap, message, tmp_path):
    path = str(tmp_path / "last")
    script = f"""
step(x, y)
distributed.save_checkpoint(path := {path!r}, model, opt, {{"step": 1}})
if rank == 1:
    {mishap}
step(x, y)
distributed.save_checkpoint(path, model, opt, {{"step": 2}})
"""
    assert message in fails(2, training(script))
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    assert fluid.load_checkpoint(path, model) == {"step": 1}


@needs_mpi
@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        ("raise KeyError('data')", "rank 1 raised KeyError('data')"),
        ("sys.exit()", "has exited before"),
    ],
)
def test_a_rank_that_never_joins_ends_the_job(mishap, message):
    script = f"if os.environ['PMI_RANK'] == '1': {mishap}\ndistributed.barrier()"
    assert message in fails(2, script)


@needs_mpi
def test_a_stuck_rank_ends_the_job():
    script = "from mpi4py import MPI\ntime.sleep(600 * distributed.rank())\ndistributed.barrier()"
    output = fails(2, script, FLUID_RANK_TIMEOUT=0.3)
    assert "rank 0 has waited 0.3 s for the others at [barrier]" in output


@needs_mpi
def test_programs_that_differ_end_the_job():
    output = fails(2, training("step(x, y)", "[nn.Tanh, nn.ReLU][distributed.rank()]"))
    assert "the ranks' programs differ" in output and "tanh" in output and "relu" in output
    script = (
        "distributed.DataParallel(optim.SGD(nn.Linear(2, 3 + distributed.rank()).parameters()))"
    )
    assert "f32[2, 3]] where rank 1 has" in fails(2, script)


@needs_mpi
def test_a_launcher_of_another_mpi_is_refused():
    script = "from mpi4py import MPI\nos.environ['PMIX_RANK'] = '1'\ndistributed.size()"
    assert "Use the mpiexec of the MPI that mpi4py loads" in job(python(script)).stdout


@needs_mpi
def test_across_two_network_namespaces():
    """The namespaces have no names, so they vanish with the job."""
    private = ["unshare", "--user", "--map-root-user", "--net"]
    probe = [*private, "ip", "link", "add", "type", "veth"]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs unshare, ip, and leave to make network namespaces")
    script = cases("uneven_and_empty_batches()", "traffic_crosses_the_link()")
    done = job([*private, Path(__file__).with_name("two_hosts.sh"), MPIEXEC, *python(script)])
    assert done.returncode == 0, done.stdout


def test_without_mpiexec_it_is_the_plain_optimizer():
    x, y, sources = np.ones((5, 3), np.float32), np.zeros(5, int), []
    for wrap in (lambda opt: opt, distributed.DataParallel):
        model = nn.Linear(3, 2)
        opt = wrap(optim.Adam(model.parameters()))
        step = fluid.jit(lambda x, y, o=opt, m=model: o.minimize(nn.cross_entropy(m(x), y)))
        step(x, y)
        sources.append(step.source)
    assert sources[0] == sources[1]
    before, opt.lr = model.weight.numpy(), 0
    step(x, y)
    assert opt.unwrapped().lr == 0 and (model.weight.numpy() == before).all()
    assert (distributed.rank(), distributed.size()) == (0, 1)
    assert distributed.all_reduce([1, 2]).tolist() == [1, 2]
    assert run("fluid.distributed.barrier(); print('mpi4py' in sys.modules)") == "False"


def test_batches_cover_each_epoch_and_resume():
    steps = [rows.tolist() for rows in distributed.batches(10, 4, epochs=2)]
    assert list(map(len, steps)) == [4, 4, 2] * 2 and steps[:3] != steps[3:]
    assert sorted(np.concatenate(steps[3:])) == list(range(10))
    assert [rows.tolist() for rows in distributed.batches(10, 4, epochs=2, start=2)] == steps[2:]
    in_order = distributed.batches(5, 2, shuffle=False, drop_last=True, epochs=None, start=3)
    assert [next(in_order).tolist() for _ in range(2)] == [[2, 3], [0, 1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: distributed.DataParallel(nn.ReLU()), "wraps an optimizer, not a ReLU"),
        (lambda: distributed.shard([1, 2], [1]), r"one length, but found \[1, 2\]"),
        (lambda: distributed.batches(10, 0), "batch_size must be a whole number from 1"),
        (lambda: distributed.batches(3, 4, drop_last=True), "leaves no batch"),
        (lambda: distributed.all_reduce([True]), "all_reduce"),
        (lambda: distributed.broadcast(np.ones(2)), "expected a module"),
        (lambda: fluid.jit(distributed.barrier)(), "only while tracing"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(fluid.FluidError, match=message):
        call()
