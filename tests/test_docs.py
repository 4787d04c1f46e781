"""The examples in the README and the docs run as they stand."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from fluid.tools.opt import main

ROOT = Path(__file__).parent.parent


def examples(language):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
        for number, code in enumerate(re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text()))
    ]


@pytest.mark.parametrize("code", examples("python"))
def test_python_example(code, tmp_path):
    # In a process of its own, since an example may register an op.
    (tmp_path / "example.py").write_text(code)
    done = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("code", examples("mlir"))
def test_mlir_example(code, tmp_path, capsys):
    (tmp_path / "example.mlir").write_text(code)
    assert main(["--emit=c", str(tmp_path / "example.mlir")]) == 0
    assert "int fluid_main(" in capsys.readouterr().out
