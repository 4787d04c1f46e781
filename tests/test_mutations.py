"""A seeded slice of the search in `mutations.py`, in a process whose memory it can cap."""

import ast
import subprocess
import sys

import mutations
import pytest
from processes import PATIENCE

SEEDS = {"mlir": 120, "onnx": 200, "pdmodel": 40, "pir": 40, "checkpoint": 200, "program": 25}


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
@pytest.mark.parametrize("reader", mutations.READERS)
def test_a_damaged_file_is_used_or_refused(tmp_path, reader):
    command = [sys.executable, mutations.__file__, reader, f"0:{SEEDS[reader]}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
    assert ast.literal_eval(done.stdout).keys() == {"used", "refused"}
