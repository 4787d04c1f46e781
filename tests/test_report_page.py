"""The report as a user meets it, in headless Chromium."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import fluid
from fluid import nn

pytest.importorskip("pygraphviz", reason="needs the report extra")
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

LAYERS = 250
MARKUP = '</template></script><img src=x onerror="document.title=1">&amp;{{ 7 * 7 }}\'é'


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Opens a report. It must then raise no error, and ask for nothing else."""
    page, faults, requests = browser.new_page(viewport={"width": 1400, "height": 860}), [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def opened(path, address=""):
        page.goto(path.as_uri() + address)
        return page

    yield opened
    page.close()
    assert not faults and len(requests) == 1


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A thousand ops, and an edge from the top to the bottom."""
    layers = [nn.Linear(16, 16) for _ in range(LAYERS)]
    layers[200].weight.name = "needle"

    @fluid.jit(threads=1)
    def network(x):
        hidden = x
        for layer in layers:
            hidden = hidden + nn.relu(layer(hidden))
        return nn.softmax(hidden) * x

    network(np.ones((4, 16), np.float32))
    network.report(path := tmp_path_factory.mktemp("report") / "large model.html", seconds=0)
    return path


def test_the_slowest_kernel_comes_first_and_the_table_sorts(visit, large):
    page = visit(large)
    expect(page.locator("#summary")).to_contain_text("from 1,002 ops")
    rows = page.locator("#kernels tbody tr")

    def column(number):
        return rows.evaluate_all(f"rows => rows.map(row => +row.cells[{number}].dataset.value)")

    assert column(2) == sorted(column(2), reverse=True)
    assert sum(column(3)) == pytest.approx(1)
    expect(rows.first).to_contain_class("selected")
    expect(page.locator("#details [data-source]")).to_contain_text("KERNEL void kernel")
    page.get_by_role("button", name="Kernel", exact=True).click()
    assert column(0) == list(range(rows.count()))
    rows.nth(3).locator("td").nth(2).click()
    expect(page.locator("#details .kind")).to_contain_text("Kernel #3,")


def test_search_leads_to_a_kernel_its_ops_and_its_buffers(visit, large):
    page = visit(large)
    page.keyboard.type("/NEEDLE")
    expect(page.locator("#details .kind")).to_have_text("2 found")
    expect(page.locator("#kernels tbody tr:visible")).to_have_count(1)
    page.keyboard.press("Enter")
    expect(page.locator("#details .kind")).to_contain_text("Kernel #200,")
    page.locator("#search").fill("")

    page.locator("#details").get_by_role("link", name="relu", exact=True).click()
    before, after = page.locator(".graph").all()
    expect(before.locator(".selected")).to_contain_text("relu")
    expect(before.locator(".selected")).to_be_in_viewport()
    expect(after.locator(".related")).to_be_in_viewport()
    after.locator(".related").click()
    expect(before.locator(".related")).to_have_count(4)

    page.locator("#details a[href^='#buffer']").first.click()
    expect(page.locator(".arena .selected")).to_be_visible()
    page.go_back()
    expect(after.locator("[data-id=kernel200]")).to_contain_class("selected")
    expect(after).to_be_visible()


def test_pan_zoom_and_long_edges(visit, large):
    page = visit(large, "#graph/op400")
    pane = page.locator(".pane").first
    node = pane.locator(".selected")
    start = node.bounding_box()
    page.mouse.move(start["x"] + 5, start["y"] - 2 * start["height"])
    page.mouse.down()
    page.mouse.move(start["x"] + 5, start["y"] - 2 * start["height"] + 90, steps=3)
    page.mouse.up()
    assert node.bounding_box()["y"] == pytest.approx(start["y"] + 90, abs=2)
    assert page.url.endswith("#graph/op400")

    pane.get_by_label("Zoom in").click()
    assert node.bounding_box()["width"] == pytest.approx(1.25 * start["width"], rel=0.02)
    expect(node).to_be_in_viewport()
    pane.get_by_text("Fit").click()
    for end in ("in0", "out0"):
        expect(pane.locator(f"[data-id={end}]")).to_be_in_viewport()

    edge = pane.locator(".edge.long")
    expect(edge).to_have_css("display", "none")
    page.evaluate("location.hash = 'in0'")
    expect(edge).to_have_css("display", "inline")


def test_names_from_the_model_stay_text(visit, tmp_path):
    x, w, y = (f"{role}{MARKUP}" for role in "xwy")
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, 64])] for name in (x, y)]
    weight = numpy_helper.from_array(np.ones((64, 64), np.float32), w)
    graph = helper.make_graph([helper.make_node("MatMul", [x, w], [y])], MARKUP, *ports, [weight])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, tmp_path / "model.onnx")
    compiled = fluid.compile(tmp_path / "model.onnx")
    compiled(np.ones((2, 64), np.float32))
    compiled.report(path := tmp_path / "page.html", seconds=0, title=MARKUP)

    page = visit(path)
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("#details")).to_contain_text(w)
    page.locator("#search").fill("<img")
    for name in (x, y):
        expect(page.locator("#details")).to_contain_text(name)
    assert page.title() == f"{MARKUP}: fluid report"
    assert "<img" not in path.read_text("utf-8") and page.locator("img").count() == 0

    body = page.locator("body")
    expect(body).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(body).not_to_have_css("background-color", "rgb(255, 255, 255)")
    page.locator("#theme").click()
    expect(body).to_have_css("background-color", "rgb(255, 255, 255)")
