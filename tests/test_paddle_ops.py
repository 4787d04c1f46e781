"""The Paddle importer's table, against files and results that Paddle itself made."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
from paddle_files import Program, W, X, check_reference, pir_op, save_pir_layer

import fluid
from fluid.importers.files import graph_file, read_model
from fluid.importers.paddle.table import NEW, OLD, converter_for

ARCHIVE = Path(__file__).parent / "fixtures/paddle-ops.tar.xz"
with tarfile.open(ARCHIVE) as _archive:
    CASES = [Path(name).parent.name for name in _archive.getnames() if name.endswith(".npz")]
# No release at hand both saves and runs these, so they have tests of their own below.
UNSAVED = {OLD["pad2d"], OLD["cos_sim"], NEW["linear_v2"]}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paddle")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("case", CASES)
def test_ops_match_paddle(saved, case):
    check_reference(fluid.load(saved / case), saved / case, 1e-5)


# Those that fold the most into constants. Other tests compile each of the dialect's ops.
@pytest.mark.parametrize("case", ["creation-json", "indexing-json", "fluid_ops-pdmodel"])
def test_compiled_ops_match_paddle(saved, case):
    check_reference(fluid.compile(saved / case), saved / case, 1e-5)


def test_every_function_in_the_table_has_a_case(saved):
    used = {
        converter_for(kind, case.endswith("json")).function.__code__
        for case in CASES
        for kind in read_model(graph_file(saved / case)).ops
    }
    table = {**OLD, **NEW}.items()
    assert [
        k for k, each in table if each.function.__code__ not in used and each not in UNSAVED
    ] == []


def table_of_ops():
    old, new = OLD.keys(), NEW.keys()
    rows = {"Both": old & new, "`__model__`, `.pdmodel`": old - new, "`.json`": new - old}
    lines = (f"| {form} | `{'`, `'.join(sorted(kinds))}` |\n" for form, kinds in rows.items())
    return "| Form | Ops |\n|---|---|\n" + "".join(lines)


def test_the_docs_list_the_ops():
    page = (Path(__file__).parents[1] / "docs/models.md").read_text()
    assert table_of_ops() in page, "put in the table that `python tests/test_paddle_ops.py` prints"


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_pad2d(tmp_path, mode):
    p, x = Program(), np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4)
    y = p.op("pad2d", X=p.feed("x", x.shape), paddings=[1, 2, 0, 3], mode=mode)
    expected = np.pad(x, [(0, 0), (0, 0), (1, 2), (0, 3)], mode)
    np.testing.assert_array_equal(fluid.load(p.save(tmp_path / "__model__", y))(x), expected)


def test_cos_sim(tmp_path):
    p = Program()
    y = p.op("cos_sim", X=p.feed("x", [-1, 2]), Y=p.feed("y", [1, 2]))
    found = fluid.load(p.save(tmp_path / "__model__", y))([[3, 4], [-2, 0]], [[5, 0]])
    np.testing.assert_allclose(found, [[0.6], [-1]], 1e-6)


def test_linear_v2(tmp_path):
    ops = (
        pir_op("1.linear_v2", [3, 1, 2], 7, [-1, 2]),
        pir_op("1.fetch", [7], 8, [], name="z", col=1),
    )
    _, z = fluid.load(save_pir_layer(tmp_path / "m.json", *ops))(X)
    np.testing.assert_array_equal(z, X @ W + np.float32([0.5, -9]), strict=True)


def test_a_later_reader_sees_what_an_op_did_in_place(tmp_path):
    model = fluid.load(save_pir_layer(tmp_path / "m.json", pir_op("1.add_", [6, 2], 7, [-1, 2])))
    assert model(np.zeros((1, 3))).tolist() == [[1, -9]]


def test_a_scalar_has_the_rank_that_an_old_file_declares(tmp_path):
    p = Program()
    total = p.op(
        "reduce_sum", {"Out": p.declare("total", [1])}, X=p.feed("x", [-1]), reduce_all=True
    )
    y = p.op("concat", X=[total, "x"], axis=0)
    assert fluid.load(p.save(tmp_path / "__model__", y))([1, 2]).tolist() == [3, 1, 2]


def test_an_input_that_decides_a_shape_specialises_the_program(tmp_path):
    p = Program()
    x, shape = p.feed("x", [6]), p.feed("shape", [2], "int32")
    model = fluid.compile(p.save(tmp_path / "__model__", p.op("reshape2", X=x, Shape=shape)))
    assert [model(np.arange(6), dims).shape for dims in ([2, 3], [-1, 1])] == [(2, 3), (6, 1)]


def test_a_saved_tensor_may_decide_a_shape(tmp_path):
    p = Program()
    y = p.op("reshape2", X=p.feed("x", [6]), Shape=p.weight("shape", np.int32([3, 2])))
    assert fluid.load(p.save(tmp_path / "__model__", y))(np.arange(6)).shape == (3, 2)


def test_an_id_outside_its_table_is_an_error(tmp_path):
    p = Program()
    y = p.op("lookup_table_v2", W=p.weight("table", W), Ids=p.feed("word/ids", [-1], "int64"))
    model = fluid.compile(p.save(tmp_path / "__model__", y))
    np.testing.assert_array_equal(model([2, 0]), W[[2, 0]])
    with pytest.raises(fluid.IndexRangeError, match=r"argument word/ids: ids must lie in \[0, 3\)"):
        model([3, 0])


def test_an_error_names_the_node(tmp_path):
    p = Program()
    y = p.op("mul", {"Out": p.declare("scores")}, X=p.feed("x", [-1, -1]), Y=p.weight("w", W))
    model = fluid.compile(p.save(tmp_path / "__model__", y))
    with pytest.raises(fluid.ArgumentError, match=r"^mul \(scores\): .*4 is not 3"):
        model(np.ones((2, 4)))


if __name__ == "__main__":
    print(table_of_ops(), end="")
