"""Every example in the README and the docs runs as it stands, a page at a time."""

import os
import re
import shlex
import sys
from pathlib import Path

import docs_files
import pytest
from exports import STRICT, require, sh
from ranks import job

from fluid.tools.opt import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# How a line of shell starts, and why it is not run here.
NOT_RUN = {
    "make demo": ".ci/run runs it",
    "make test": ".ci/run runs it",
    "pip install": "`make install-check` installs the package, and the Makefile its extras",
    "python -m build": "`make install-check` runs it",
    "fluid-opt --pass=find-softsign": "test_extending.py installs the package and runs it",
    "xdsl-opt -p find-softsign": "test_extending.py installs the package and runs it",
    "python tests/mutations.py": "it takes minutes, and test_mutations.py runs a part",
    "python tests/paddle_export.py": "it needs Paddle, which no extra installs",
    "FLUID_TEST_MODELS=build/vision": "it needs the models that Paddle exports",
}
# Output has no language, and test_extending.py installs by the TOML.
NOT_CODE = ("", "toml")


def blocks(page):
    return re.findall(r"(?ms)^ *```(\w*)\n(.*?)^ *```", page.read_text())


def succeeds(line, **environment):
    done = job(["sh", "-c", line], **environment)
    assert done.returncode == 0, f"{line}\n{done.stdout}"


def run_python(code):
    # In a process of its own, since an example may register an op.
    Path("example.py").write_text(code)
    succeeds(f"{shlex.quote(sys.executable)} example.py")


def run_mlir(code):
    Path("example.mlir").write_text(code)
    assert main(["--emit=c", "-o", "emitted.c", "example.mlir"]) == 0
    assert "int fluid_main(" in Path("emitted.c").read_text()


def run_sh(code):
    for line in code.splitlines():
        if not line.startswith(tuple(NOT_RUN)):
            require(*re.findall(r"mpiexec|arm-none-eabi-gcc", line))
            # Other tests share the cache.
            succeeds(line, **{"FLUID_CACHE_DIR": "own"} if "cache clear" in line else {})


def run_c(code):
    """With the export whose header it includes, which an earlier example has written."""
    Path("example.c").write_text(code)
    (header,) = Path().glob("*/" + re.search(r'#include "(.+)"', code)[1])
    files = header.with_suffix(".c"), header.with_name(f"{header.stem}_weights.c")
    sh(".", f"cc {STRICT} -O0 -I{header.parent} example.c -o example", *files, "-lm")
    sh(".", "./example")


RUNNERS = {"python": run_python, "mlir": run_mlir, "sh": run_sh, "c": run_c}


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.stem)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("FLUID_NUM_THREADS", "1")
    docs_files.write(tmp_path)
    # Commands may name the page's own example, before or after it is shown.
    for name, language in (("train.py", "python"), ("model.mlir", "mlir")):
        Path(name).write_text(dict(blocks(page)).get(language, ""))
    for language, code in blocks(page):
        if language not in NOT_CODE:
            RUNNERS[language](code)


def test_each_excuse_is_needed():
    lines = [line for page in PAGES for _, code in blocks(page) for line in code.splitlines()]
    assert [start for start in NOT_RUN if not any(x.startswith(start) for x in lines)] == []
