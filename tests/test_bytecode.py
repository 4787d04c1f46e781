"""Each release of Python changes its bytecode and types. What a trace sees in them must hold."""

import builtins
import types

import numpy as np
import pytest

import fluid
from fluid.bytecode import mentions


def found(body):
    scope = {}
    exec(f"def function(i, j):\n    global count\n    {body}", scope)
    return mentions(scope["function"].__code__)


def test_tallies_and_imports():
    assert found("count += 1; log.append(i)").consulted == set()
    assert found("count += 1; return count").consulted == {"count"}
    assert found("import settings").imports == {"settings"}


@pytest.mark.skipif(not hasattr(builtins, "frozendict"), reason="needs Python 3.15")
def test_a_change_inside_a_frozendict_takes_effect():
    table = builtins.frozendict(settings=types.SimpleNamespace(scale=2))
    scaled = fluid.jit(lambda x: x * table["settings"].scale)
    assert scaled(np.float32(1)) == 2
    table["settings"].scale = 3
    assert scaled(np.float32(1)) == 3
