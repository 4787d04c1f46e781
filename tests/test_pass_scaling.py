"""Each pass does work in proportion to the program. Work is counted in calls, which never vary."""

import cProfile
import gc
import pstats
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from processes import run
from xdsl.transforms.common_subexpression_elimination import cse

import fluid
from fluid import nn, optim
from fluid.codegen.c_program import CSource
from fluid.dialect import syntax
from fluid.dialect.base import replace_uses
from fluid.dialect.cpus import cpu_named
from fluid.dialect.signature import entry_function
from fluid.transforms.function_pass import Machine
from fluid.transforms.fuse import Fuse
from fluid.transforms.history import run_passes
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


def shared(count):
    def function(x):
        bias = fluid.tanh(x)
        for _ in range(3 * count):
            x = x @ x + bias
        return x

    return fluid.trace(function, SQUARE)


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


@pytest.mark.parametrize("make", [chain, fan, layers, groups, shared])
def test_four_times_the_program_takes_about_four_times_the_work(make):
    small, large = calls_by_pass(make(10)), calls_by_pass(make(40))
    assert {
        name: large[name] / small[name] for name in small if large[name] > 5 * small[name]
    } == {}


def peak_bytes_of_passes(terms):
    program = fluid.trace(lambda x: sum(x @ (x + term) for term in range(terms)), SQUARE)
    function = entry_function(program.module).clone()
    tracemalloc.start()
    try:
        run_passes([Fuse()], function)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_memory_of_fusion_is_in_proportion_to_a_long_sum():
    peak_bytes_of_passes(2)
    assert peak_bytes_of_passes(400) < 5 * peak_bytes_of_passes(100)


def test_passes_leave_no_garbage_for_the_cycle_collector(request):
    def garbage(count):
        program = layers(count)
        function = entry_function(program.module).clone()
        gc.collect()
        run_passes(pipeline(), function)
        return gc.collect()

    request.addfinalizer(gc.enable)
    gc.disable()
    garbage(2)
    assert garbage(12) <= garbage(3) + 100


def test_one_of_many_results_is_replaced_without_copying_the_rest():
    function = entry_function(fluid.trace(lambda x: [x + n for n in range(20)], SQUARE).module)
    returned = function.body.block.last_op
    (x,), before = function.args, list(returned.operands)
    replace_uses(before[0], x)
    held = returned._operands
    replace_uses(before[-1], x)
    assert returned._operands is held
    assert list(returned.operands) == [x, *before[1:-1], x]
    assert {use.index for use in x.uses if use.operation is returned} == {0, 19}
    assert not before[0].uses
    # xDSL's own passes, which hash operands, still take it.
    cse(function)
    function.verify()
    assert (
        len(entry_function(syntax.parse(syntax.to_text(function))).body.block.last_op.operands)
        == 20
    )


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
