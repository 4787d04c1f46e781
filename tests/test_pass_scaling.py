"""Each pass does work in proportion to the program. Work is counted in calls, which never vary."""

import cProfile
import gc
import pstats
from collections import Counter

import numpy as np
import pytest
from processes import run

import fluid
from fluid import nn, optim
from fluid.codegen.c_program import CSource
from fluid.dialect import syntax
from fluid.dialect.cpus import cpu_named
from fluid.dialect.signature import entry_function
from fluid.transforms.function_pass import Machine
from fluid.transforms.pipeline import pipeline

SQUARE = np.ones((64, 64), np.float32)


def chain(count):
    def function(x):
        for _ in range(10 * count):
            x = fluid.tanh(x) + x
        return x

    return fluid.trace(function, SQUARE)


def fan(count):
    def function(x):
        shared = fluid.tanh(x)
        return [shared @ x[:, index:] for index in range(count)]

    return fluid.trace(function, SQUARE)


def layers(count):
    model = nn.Sequential(*(nn.Linear(64, 64) for _ in range(count)))
    opt = optim.Adam(model.parameters(), clip_norm=1.0)
    return fluid.trace(lambda x: opt.minimize(model(x).sum()), SQUARE)


def groups(count):
    pairs = [[fluid.Parameter(SQUARE), fluid.Parameter(SQUARE)] for _ in range(count)]
    opt = optim.Momentum([{"params": pair} for pair in pairs])
    return fluid.trace(lambda x: opt.apply_gradients([x] * 2 * count), SQUARE)


def calls_by_pass(program):
    module, context, calls = program.module, syntax.context(), Counter()
    Machine(cpu_named("avx2"), 2).mark(entry_function(module))

    def count(name, function, *arguments):
        with cProfile.Profile() as profile:
            function(*arguments)
        calls[name] += pstats.Stats(profile).total_calls

    for each in pipeline():
        count(each.name, each.apply, context, module)
    count("emit", CSource, entry_function(module))
    return calls


@pytest.mark.parametrize("make", [chain, fan, layers, groups])
def test_four_times_the_program_takes_about_four_times_the_work(make):
    small, large = calls_by_pass(make(10)), calls_by_pass(make(40))
    assert {
        name: large[name] / small[name] for name in small if large[name] > 5 * small[name]
    } == {}


@pytest.mark.parametrize("is_collecting", [True, False])
def test_the_cycle_collector_is_left_as_it_was(is_collecting, request):
    request.addfinalizer(gc.enable)
    if not is_collecting:
        gc.disable()
    calls_by_pass(chain(1))
    with pytest.raises(fluid.FluidError):
        fluid.trace(lambda x: x @ x[1:], SQUARE)
    assert gc.isenabled() == is_collecting


def test_a_child_that_is_forked_during_a_trace_collects_cycles():
    script = """
        import gc

        def forking(x):
            if not os.fork():
                os._exit(gc.isenabled())
            print(os.waitstatus_to_exitcode(os.wait()[1]))
            return x

        fluid.trace(forking, np.ones(1))
        """
    assert run(script) == "1"
