"""Random programs give the same results compiled and eager, and the same bits on any threads.

This is a quick slice of `python -m tests.random_programs 0:20000`.
"""

from dataclasses import replace

import numpy as np
import pytest
from random_programs.trials import HOST_FAMILIES, Disagreement, shrunk, trials

import fluid
from fluid.dialect.definition import DEFINITIONS


def assert_same_bits(first, second):
    for ((_, x), found), (_, wanted) in zip(first.compiled(), second.compiled(), strict=True):
        np.testing.assert_array_equal(found, wanted, f"{x} differs in\n{first}", strict=True)


def test_every_op_is_drawn():
    # That one is for one type on one CPU, and is tested with `precision="bf16"`.
    missing = {f"fluid.{name}" for name in DEFINITIONS if DEFINITIONS[name].is_own}
    missing.remove("fluid.pack_bf16")
    programs = (p for group in range(200) for t in trials(group, scale="small") for p in t.programs)
    while missing and (program := next(programs, None)):
        traced = fluid.trace(program.start()[0], *program.calls[0])
        missing -= {op.name for op in traced.module.walk()}
    assert not missing, "each needs a case in tests/op_cases that a random program can apply"


@pytest.mark.parametrize("group", range(6))
def test_programs_match_eager(group):
    for trial in trials(group, target=HOST_FAMILIES[group % len(HOST_FAMILIES)]):
        trial.check()


def test_programs_match_eager_on_a_gpu(cuda):
    for trial in trials(15, target=cuda, scale="small"):
        trial.check()


def test_large_programs_match_eager_with_the_same_bits_on_any_threads():
    for trial in trials(18, target=HOST_FAMILIES[0], scale="large", threads=1):
        trial.check()
        assert_same_bits(trial, replace(trial, threads=3))


@pytest.mark.parametrize("group", range(20, 24))
def test_naming_sizes_changes_no_bit(group):
    for trial in trials(group, target=HOST_FAMILIES[0], scale="medium" if group % 2 else "small"):
        if trial.sizes:
            # Its first call is then compiled for its own shapes.
            assert_same_bits(trial, replace(trial, sizes=()))


def test_a_planted_fault_is_found_and_cut_down(monkeypatch):
    monkeypatch.setattr(
        DEFINITIONS["elementwise_mul"], "scalar", {"f": "arith.addf", "i": "arith.addi"}
    )
    with pytest.raises(Disagreement):
        for trial in trials(22, target="plain", scale="small"):
            trial.check()
    (program,) = shrunk(replace(trial, passes=())).programs
    assert len(program.lines) <= 3
