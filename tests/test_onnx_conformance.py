"""ONNX's node cases: all of them eagerly, and a sample compiled."""

import random

import onnx_table
from onnx_conformance import LEAST_PASSES, node_cases, run_case

SAMPLE = 20


def test_node_cases():
    # One test, since collecting the cases takes seconds in each process that does it.
    cases = node_cases()
    eager = {case.name: run_case(case, is_eager=True) for case in cases}
    assert {name: found for name, found in eager.items() if found.verdict == "wrong"} == {}
    passing = [case for case in cases if eager[case.name].verdict == "passed"]
    assert len(passing) >= LEAST_PASSES
    compiled = {case.name: run_case(case) for case in random.Random(0).sample(passing, SAMPLE)}
    assert {name: found for name, found in compiled.items() if found.verdict != "passed"} == {}


def test_the_table_of_ops_is_current():
    assert onnx_table.PAGE.read_text() == onnx_table.page(), "run tests/onnx_table.py"
