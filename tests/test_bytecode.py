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


@pytest.mark.parametrize(
    ("body", "rank", "is_examined"),
    [
        ("a[0]", 1, True),
        ("a[-1]", 1, True),
        ("a[i]", 1, True),
        ("a[0, 1]", 2, True),
        ("a[i, j]", 2, True),
        ("a[i]", 2, False),
        ("a[:4]", 1, False),
        ("a[i:j]", 1, False),
        ("a[:, 0]", 2, False),
        ("a[:, i]", 2, False),
        ("a.sum()", 1, True),
        ("a.shape", 1, False),
        ("float(a)", 1, True),
        ("any(a)", 1, True),
        ("np.linalg.norm(a)", 1, True),
        ("[np.mean(a) for _ in i]", 1, True),
        ("np.exp(a)", 1, False),
        ("i @ a", 1, False),
    ],
)
def test_which_arrays_python_takes_numbers_from(body, rank, is_examined):
    assert found(body).examines("a", rank) == is_examined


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
