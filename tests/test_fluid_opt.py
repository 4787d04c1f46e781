"""fluid-opt on more inputs than lit could hold: every stage, any order, and damaged text."""

import random
import re
from pathlib import Path

import pytest

from fluid.tools.opt import main
from fluid.transforms.pipeline import PASSES, pipeline

STEP = Path(__file__).parents[1] / "filecheck/emitters/c/Inputs/step.mlir"
STAGES = [each.name for each in pipeline()]


@pytest.fixture
def opt(tmp_path, capfd):
    """Runs on text, or on the bytes of a file, and gives the exit status and what was printed."""

    def run(text, *options):
        path = tmp_path / "input.mlir"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        status = main([str(path), "--cpu=avx2", "--threads=2", *options])
        printed = capfd.readouterr()
        return status, printed.err if status else printed.out

    return run


def after(opt, passes, *options):
    status, text = opt(STEP.read_text(), f"--pass={','.join(passes)}", *options)
    assert status == 0, text
    return text


@pytest.mark.parametrize("count", range(1, len(STAGES) + 1), ids=STAGES)
def test_the_pipeline_can_stop_after_any_pass_and_resume_from_text(opt, count):
    text = after(opt, STAGES[:count])
    assert opt(text) == (0, text)
    assert opt(after(opt, STAGES[:count], "--print-op-generic")) == (0, text)
    whole = opt(STEP.read_text(), "--emit=c")
    _, planned = opt(text, f"--pass={','.join(STAGES[count:])}")
    assert opt(planned, "--emit=c") == whole
    status, source = opt(text, "--emit=c")
    assert status == 0
    assert "int fluid_main(" in source


@pytest.mark.parametrize("seed", range(20))
def test_passes_run_in_any_order(opt, seed):
    passes = random.Random(seed).choices(sorted(PASSES), k=6)
    status, source = opt(after(opt, passes), "--emit=c")
    assert status == 0, source
    assert "int fluid_main(" in source


def damaged(text, rng):
    """`text` with one word dropped, or swapped for a number or for another of its words."""
    words = list(re.finditer(r"%?[\w.]+|\S", text))
    word = rng.choice(words)
    alike = [other[0] for other in words if other[0][0] == word[0][0]]
    new = rng.choice(["", "0", "-1", "99999999999", *rng.choices(alike, k=4)])
    return text[: word.start()] + new + text[word.end() :]


@pytest.mark.parametrize("passes", [[], ["fuse"], STAGES], ids=["fluid", "kernels", "planned"])
@pytest.mark.parametrize("form", [[], ["--print-op-generic"]], ids=["custom", "generic"])
def test_damaged_text_is_compiled_or_refused_at_a_place(opt, passes, form):
    text, rng, refused = after(opt, passes, *form), random.Random(0), 0
    for _ in range(15):
        status, printed = opt(damaged(text, rng), "--emit=c")
        assert status == 0 or re.match(r".*input\.mlir:\d+:\d+: error: \S", printed), printed
        refused += status
    assert refused >= 3


@pytest.mark.parametrize("text", ["", "// nothing yet\n"])
def test_an_empty_file_is_named_as_such(opt, text):
    status, printed = opt(text)
    assert status == 1
    assert "input.mlir:1:1: error: expected a func.func, but found no program" in printed


@pytest.mark.parametrize("ending", ["", '\\q"'])
def test_a_long_malformed_string_is_refused_at_once(opt, ending):
    status, printed = opt(f'\n  "{"a" * 100}{ending}\n')
    assert status == 1
    assert "input.mlir:2:3: error: this string is not closed, or has a bad escape" in printed


def test_a_file_saved_on_windows_reads_the_same(opt):
    text = STEP.read_text()
    assert opt(text.replace("\n", "\r\n").encode("utf-8-sig")) == opt(text)


def test_a_failure_leaves_the_output_file_alone(opt, tmp_path):
    output = tmp_path / "kept.mlir"
    output.write_text("earlier")
    assert opt("func.func @main(", "-o", str(output))[0] == 1
    assert output.read_text() == "earlier"
