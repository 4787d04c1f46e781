"""Runs ONNX's node cases. `make conformance` runs them all; the tests run a sample."""

import argparse
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

import fluid

ELEMENT_TYPES = {
    getattr(TensorProto, name)
    for name in ("FLOAT", "DOUBLE", "INT8", "UINT8", "INT32", "INT64", "BOOL")
}
LEAST_PASSES = 1200


class Outcome(NamedTuple):
    # "passed", "refused", "random" or "wrong"
    verdict: str
    detail: str = ""


def node_cases(all_types=False):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        cases = collect_testcases()

    def has_plain_types(graph):
        ports = (*graph.input, *graph.output)
        return all(port.type.tensor_type.elem_type in ELEMENT_TYPES for port in ports)

    return [case for case in cases if all_types or has_plain_types(case.model.graph)]


def _array(data):
    return numpy_helper.to_array(data) if isinstance(data, TensorProto) else np.asarray(data)


def _expects_one_generator(case):
    """These hold the numbers that NumPy drew. With a ratio of 0, dropout draws none."""
    return "bernoulli" in case.name or ("training_dropout" in case.name and "zero" not in case.name)


def _compare(case, found, expected, is_eager):
    assert found.shape == expected.shape, f"shape {found.shape}, not {expected.shape}"
    # A module's tensors keep the wider types that fluid computes in.
    found = found.astype(expected.dtype) if is_eager else found
    assert found.dtype == expected.dtype, f"type {found.dtype}, not {expected.dtype}"
    if _expects_one_generator(case):
        return
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(found, expected)
    else:
        np.testing.assert_allclose(
            found.astype(float), expected.astype(float), case.rtol, case.atol
        )


def run_case(case, is_eager=False):
    """Only an error from reading the file is a refusal. Any later one counts as wrong."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        onnx.save(case.model, path)
        try:
            model = fluid.load(path) if is_eager else fluid.compile(path)
        except fluid.FluidError as error:
            return Outcome("refused", " ".join(str(error).removeprefix(f"{path}: ").split()))
    try:
        for inputs, outputs in case.data_sets:
            results = model(*map(_array, inputs))
            results = results if isinstance(results, tuple) else [results]
            for found, expected in zip(results, outputs, strict=True):
                _compare(case, np.asarray(found), _array(expected), is_eager)
    except Exception as error:
        return Outcome("wrong", f"{type(error).__name__}: {' '.join(str(error).split())[:400]}")
    return Outcome("random" if _expects_one_generator(case) else "passed")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose names hold one")
    parser.add_argument("--eager", action="store_true", help="compile nothing")
    parser.add_argument("--all-types", action="store_true", help="add f16, strings and the rest")
    parser.add_argument("--refusals", action="store_true", help="list the refused cases too")
    parser.add_argument("--jobs", type=int, help="processes; by default, one for each core")
    options = parser.parse_args()
    words = options.words or [""]
    cases = [c for c in node_cases(options.all_types) if any(word in c.name for word in words)]
    counts = Counter()
    with ProcessPoolExecutor(options.jobs) as pool:
        outcomes = pool.map(partial(run_case, is_eager=options.eager), cases, chunksize=8)
        for case, (verdict, detail) in zip(cases, outcomes, strict=True):
            counts[verdict] += 1
            if verdict == "wrong" or (verdict == "refused" and options.refusals):
                print(f"{verdict} {case.name}: {detail}", flush=True)
    print(
        f"onnx {onnx.__version__}, {len(cases)} cases: {counts['passed']} passed, "
        f"{counts['refused']} refused, {counts['wrong']} wrong, and {counts['random']} that "
        "expect one particular random generator"
    )
    return bool(counts["wrong"]) or (not options.words and counts["passed"] < LEAST_PASSES)


if __name__ == "__main__":
    sys.exit(main())
