"""`compiled.report` and `fluid report`, by what the file says. No test depends on a speed."""

import itertools
import re
import sys
from collections import Counter
from html import unescape
from pathlib import Path

import numpy as np
import pytest
from paddle_files import X, save_layer

import fluid
from fluid import nn, optim, profiling
from fluid.tools import command, opt

pytest.importorskip("pygraphviz", reason="needs the report extra")


@pytest.fixture(autouse=True)
def quickly(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(profiling, "peak_flops", lambda threads: 1e11)
    monkeypatch.setattr(profiling, "peak_bandwidth", lambda threads: 1e10)


def random(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def text_of(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


class Page:
    def __init__(self, path="page.html"):
        self.html = Path(path).read_text("utf-8")
        self.text = text_of(self.html.partition("</head>")[2])
        self.templates = dict(re.findall(r'(?s)<template id="([\w-]+)"(.*?)</template>', self.html))

    def ids(self, kind):
        return re.findall(rf'<template id="about-({kind}\d+)"', self.html)

    def about(self, id):
        return text_of("<" + self.templates[f"about-{id}"])

    def title(self, id):
        return re.search("<h2>(.*)</h2>", self.templates[f"about-{id}"])[1]

    def related(self, id, kind):
        return re.findall(rf"{kind}\d+", self.templates[f"about-{id}"].partition(">")[0])

    def ops_of(self, kernel):
        return [self.title(op) for op in self.related(kernel, "op")]


def report(function, **options):
    function.report("page.html", seconds=0, **options)
    return Page()


def training_step():
    fluid.seed(0)
    model = nn.Sequential(nn.Linear(6, 20), nn.BatchNorm1d(20), nn.Dropout(0.5), nn.Linear(20, 3))
    optimizer = optim.Adam(model.parameters())

    @fluid.jit
    def step(x, y, scale):
        optimizer.minimize(loss := nn.cross_entropy(model(x), y) * scale)
        return loss

    return step, (random(8, 6), np.arange(8) % 3, 2.0)


def test_a_training_step_goes_on_as_if_nothing_had_happened():
    step, arguments = training_step()
    expected = [step(*arguments) for _ in range(3)]

    step, arguments = training_step()
    losses = [step(*arguments)]
    page = report(step)
    assert losses + [step(*arguments) for _ in range(2)] == expected
    assert "Time in a call" in page.text and "stood in for x, y, scale" in page.text
    assert len(page.ids("kernel")) == step.stats.kernels
    for name in (name for name in page.templates if name.startswith("source-")):
        assert unescape(page.templates[name][1:]) in step.source

    # Buffers that share bytes are never live together, and together they reach the arena's top.
    spans = []
    for id in page.ids("buffer"):
        found = re.search(r"([\d,]+) bytes Offset ([\d,]+)", page.about(id)).groups()
        size, offset = (int(number.replace(",", "")) for number in found)
        kernels = [int(kernel[len("kernel") :]) for kernel in page.related(id, "kernel")]
        spans.append((offset, offset + size, min(kernels), max(kernels)))
    assert max(end for _, end, _, _ in spans) == step.stats.arena_bytes
    for a, b in itertools.combinations(spans, 2):
        assert a[1] <= b[0] or b[1] <= a[0] or a[3] < b[2] or b[3] < a[2]


def test_kernels_and_ops_are_linked_through_rules_and_fusion():
    w, b = nn.Parameter(random(8, 16), "first"), nn.Parameter(random(16), "bias")

    @fluid.jit
    def function(x):
        hidden = fluid.tanh(nn.relu(x @ w + b))
        return hidden, nn.softmax(x.reshape(8, 4)), fluid.exp(x.sum())

    function(random(4, 8))
    page = report(function)
    made_from = {kernel: page.ops_of(kernel) for kernel in page.ids("kernel")}
    assert sorted(made_from.values()) == [
        ["matmul", "elementwise_add", "relu", "tanh"],
        ["reduce_sum", "exp"],
        ["softmax"],
    ]
    product = next(kernel for kernel, ops in made_from.items() if "relu" in ops)
    line = function.__wrapped__.__code__.co_firstlineno + 2
    assert f"Weights first bias Written at test_report.py:{line} " in page.about(product)
    assert all(page.related(op, "kernel") == [product] for op in page.related(product, "op"))
    (view,) = (op for op in page.ids("op") if page.title(op) == "reshape")
    assert "No kernel" in page.about(view)
    assert str(Path(__file__).parent) not in page.html


SHARED_PRODUCT = """
func.func @main(%x: tensor<8x4xf32>, %w: tensor<4x3xf32>, %b: tensor<3xf32>)
    -> (tensor<8x3xf32>, tensor<8x3xf32>) {
  %0 = fluid.mul(%x, %w) : tensor<8x3xf32>
  %1 = fluid.elementwise_add(%0, %b) : tensor<8x3xf32>
  return %0, %1 : tensor<8x3xf32>, tensor<8x3xf32>
}
"""


def test_the_rules_are_those_that_fluid_opt_counts(capsys):
    Path("shared.mlir").write_text(SHARED_PRODUCT)
    assert opt.main(["--stats", "--emit=c", "shared.mlir"]) == 0
    expected = re.findall(r"(?m)^(\S+): (\d+) applied, (\d+) declined", capsys.readouterr().err)
    page, hits, declines = report(fluid.compile("shared.mlir", threads=1)), Counter(), Counter()
    rows = re.findall(r'(?s)data-rule="(.*?)".*?<td>(\d+)</td><td>(\d+)</td>', page.html)
    for rule, applied, declined in rows:
        hits[rule] += int(applied)
        declines[rule] += int(declined)
    assert sorted((rule, str(hits[rule]), str(declines[rule])) for rule in hits) == sorted(expected)
    assert re.search(r"Declined by .*fc-fuse: the result of \S+ has another use", page.about("op1"))


def test_named_sizes_and_the_call_that_ran_last():
    function = fluid.jit(lambda x: x.sum(axis=1) @ x, threads=1)
    for batch in (2, 3, 7):
        function(random(batch, 16))
    function(x=random(5, 16))
    function(random(7, 16))
    page = report(function, title="named")
    assert "x f32[7, 16] · the code also serves other sizes" in page.text
    assert [page.title(buffer) for buffer in page.ids("buffer")] == ["f32[7]"]


def test_a_function_whose_storage_has_settled_since_it_was_compiled():
    def steps():
        fluid.seed(0)
        a, b, c = (nn.Parameter(random(n)) for n in (3, 4, 5))

        def step_of(*parameters):
            optimizer = optim.SGD(parameters, lr=0.1)
            return fluid.jit(lambda: optimizer.minimize(sum((p * p).sum() for p in parameters)))

        first, second = step_of(a, b), step_of(b, c)
        for step in (first, second, first, second):
            step()
        return first, second

    for step in steps():
        assert len(report(step).ids("kernel")) == step.stats.kernels


def test_a_warm_model_file():
    save_layer(Path("layer/__model__"))
    expected = fluid.compile("layer")(X)
    warm = fluid.compile("layer")
    warm(X)
    assert "_module" not in vars(warm)
    page = report(warm)
    assert page.ops_of("kernel0") == ["mul", "elementwise_add", "relu"]
    assert "fc_0.w_0" in page.about("kernel0") and page.title("out0") == "y"
    np.testing.assert_array_equal(warm(X), expected)


def test_cuda_has_everything_but_timings(emulator):
    program = fluid.trace(lambda x: nn.softmax(x @ x), random(512, 512))
    page = report(function := fluid.compile(program, target=emulator))
    assert "not timed" in page.text and "Time in a call" not in page.text
    assert [page.ops_of(kernel) for kernel in page.ids("kernel")] == [["matmul"], ["softmax"]]
    for name in ("source-cublas0", "source-kernel0"):
        assert unescape(page.templates[name][1:]) in function.source


def test_inputs_that_a_check_rejects():
    table = nn.Parameter(random(1, 4))
    for index, is_timed in ((lambda i: i, True), (lambda i: i - 9, False)):
        function = fluid.jit(lambda i, index=index: table[index(i)])
        valid = np.array([0 if is_timed else 9])
        function(valid)
        assert ("Time in a call" in report(function).text) == is_timed
    assert "not timed, since a check failed" in Page().text
    page = report(function, inputs={"i": valid})
    assert "Time in a call" in page.text and "Made-up" not in page.text


def test_a_program_with_nothing_to_do():
    function = fluid.jit(lambda: None)
    function()
    assert "0 kernels from 0 ops" in report(function).text


def test_refusals_leave_the_old_page():
    function = fluid.jit(lambda x: x + 1)
    Path("page.html").write_text("old")
    with pytest.raises(fluid.ArgumentError, match="call it first"):
        function.report("page.html")
    function(random(3))
    for options, message in (
        ({"inputs": {"y": 1}}, "no input 'y'; it has x"),
        ({"inputs": {"x": random(4)}}, r"the last call had f32\[3\], but found f32\[4\]"),
        ({"inputs": random(3)}, "maps names to arrays"),
        ({"seconds": -1}, "seconds must be finite"),
    ):
        with pytest.raises(fluid.ArgumentError, match=message):
            function.report("page.html", **options)
    with pytest.raises(fluid.FileError, match="cannot write"):
        function.report("absent/page.html", seconds=0)
    assert Path("page.html").read_text() == "old"


def test_the_command(capsys):
    save_layer(Path("my layer/__model__"))
    assert command.main(["report", "my layer", "--shape", "5,3", "--seconds", "0"]) == 0
    assert capsys.readouterr().out == "wrote my layer.html\n"
    assert Page("my layer.html").text.startswith("my layer CPU")
    assert "x f32[5, 3]" in Page("my layer.html").text

    model = Path("my layer/__model__").read_bytes()
    for output, message in (("my layer/__model__", "not a page"), ("absent/a.html", "no folder")):
        assert command.main(["report", "my layer", "-o", output]) == 1
        assert message in capsys.readouterr().err
    assert Path("my layer/__model__").read_bytes() == model


def test_a_missing_extra_is_named(monkeypatch, capsys):
    for name in ("fluid.tools.report", "fluid.reporting.page", "fluid.reporting.layout"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.delattr("fluid.reporting.layout", raising=False)
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert command.main(["report", "absent.onnx"]) == 1
    assert "fluid-compiler[report]" in capsys.readouterr().err
