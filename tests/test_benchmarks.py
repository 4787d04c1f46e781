"""The benchmark's own logic for model files. It times nothing."""

import numpy as np
import pytest

from benchmarks.engines import Setup
from benchmarks.model_files import other, published
from benchmarks.process import BenchmarkError
from benchmarks.race import check
from benchmarks.worker import Bench


@pytest.fixture
def policy(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return published("policy", [])


def test_engines_must_agree_on_a_model(policy):
    results = {}
    for setup in (Setup("fluid", 1), Setup("onnxruntime", 1)):
        bench = Bench()
        bench.load(policy, setup)
        results[setup] = bench.first_results(2)
    check(policy, results)

    (scores,) = results[setup]
    assert scores.shape == (2, 1, 8)
    for wrong in ([scores * 1.002], [scores * np.nan], [scores[:, 0]], [scores, scores]):
        with pytest.raises(BenchmarkError, match="policy: fluid 1t gives"):
            check(policy, results | {setup: wrong})


def test_a_fixed_batch_is_not_timed_as_another(policy, tmp_path):
    (path,) = tmp_path.rglob("policy.onnx")
    assert other(path, 1).ports == {"x": ((1, 64), "float32")}
    with pytest.raises(BenchmarkError, match="cannot hold a batch of 8"):
        other(path, 8)
