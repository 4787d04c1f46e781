"""Finding and reading Paddle's files, refusing them, and training what they hold."""

import random

import numpy as np
import pytest
from paddle_files import (
    B,
    Program,
    W,
    X,
    Y,
    pir_op,
    pir_parameter,
    record,
    save_layer,
    save_pir,
    save_pir_layer,
)  # fmt: skip

import fluid
from fluid import optim

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 99\n"


@pytest.fixture(params=["__model__", "net.pdmodel", "net.json"])
def graph(request, tmp_path):
    path = tmp_path / request.param
    if path.suffix == ".json":
        return save_pir_layer(path)
    return save_layer(path, "net.pdiparams" if path.suffix else None)


def weights_of(graph):
    return graph.with_suffix(".pdiparams") if graph.suffix else graph.with_name("fc_0.w_0")


def test_the_graph_or_its_folder_names_a_model(graph):
    (graph.parent / "labels.json").write_text('["cat", "dog"]')
    (graph.parent / f"._{graph.name}").write_text("what macOS leaves in an archive")
    for path in (graph, graph.parent, str(graph.parent)):
        np.testing.assert_array_equal(fluid.load(path)(X), Y)


@pytest.mark.parametrize(
    ("name", "weights", "given"),
    [
        ("__model__", "__params__", ""),
        ("model", "params", ""),
        ("model", "params", "model"),
        ("v1.5 {final}.pdmodel", "v1.5 {final}.pdiparams", "v1.5 {final}"),
        ("a.pdmodel", "a.pdiparams", "a.pdiparams"),
        ("renamed.pdmodel", "inference.pdiparams", ""),
    ],
)
def test_other_names(tmp_path, name, weights, given):
    save_layer(tmp_path / name, weights)
    np.testing.assert_array_equal(fluid.compile(str(tmp_path / given))(X), Y)


def test_a_folder_must_hold_one_model(tmp_path):
    with pytest.raises(fluid.FileError, match="holds no __model__"):
        fluid.load(tmp_path)
    save_layer(tmp_path / "det.pdmodel", "det.pdiparams")
    save_layer(tmp_path / "rec.pdmodel", "rec.pdiparams").with_suffix(".pdiparams").unlink()
    with pytest.raises(fluid.FileError, match=r"several models; name one of det.pdmodel, rec"):
        fluid.load(tmp_path)
    with pytest.raises(fluid.FileError, match="weights are missing"):
        fluid.load(tmp_path / "rec.pdmodel")


def test_feeds_and_fetches_go_by_their_columns(tmp_path):
    p = Program()
    for col, name in [(1, "b"), (0, "a")]:
        p.op("feed", {"Out": p.declare(name, [1])}, X="feed", col=col)
    p.op("fetch", {"Out": "fetch"}, X="a", col=2)
    y = p.op("elementwise_sub", X="a", Y="b")
    results = fluid.compile(p.save(tmp_path / "__model__", y, y))([5], [3])
    assert [each.tolist() for each in results] == [[2], [2], [5]]


@pytest.mark.parametrize("pick", [lambda graph: graph, weights_of], ids=["graph", "weights"])
def test_a_damaged_file_is_named(graph, pick):
    path = pick(graph)
    data = path.read_bytes()
    damages = {LFS_POINTER: "Git LFS pointer", b"<!DOCTYPE html>" * 9: "corrupt"}
    damages |= {data[:length]: "truncated|empty" for length in range(0, len(data), 7)}
    for damaged, message in damages.items():
        path.write_bytes(damaged)
        with pytest.raises(fluid.FileError, match=message) as raised:
            fluid.load(graph)
        assert str(raised.value).startswith(f"{path}: ")


def test_no_change_to_a_byte_gives_anything_but_a_result_or_a_fluid_error(graph):
    chance, failures = random.Random(0), 0
    for path in (graph, weights_of(graph)):
        data = path.read_bytes()
        for _ in range(300):
            place = chance.randrange(len(data))
            byte = chance.choice([chance.randrange(256), *b"0123[]"])
            path.write_bytes(data[:place] + bytes([byte]) + data[place + 1 :])
            try:
                fluid.load(graph)(X)
            except fluid.FluidError:
                failures += 1
        path.write_bytes(data)
    assert failures > 100


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([B, W.T.copy()], r"'fc_0.w_0' is float32\[2, 3\], but the graph declares float32\[3, 2\]"),
        ([B.astype(np.float64), W], r"'fc_0.b_0' is float64\[2\]"),
        ([B, W, B], "bytes are left over"),
        ([B], "another model's: it ends in 'fc_0.w_0'"),
    ],
)
def test_another_models_weights_are_refused(tmp_path, records, message):
    graph = save_layer(tmp_path / "net.pdmodel", "net.pdiparams")
    weights_of(graph).write_bytes(b"".join(map(record, records)))
    with pytest.raises(fluid.FileError, match=message):
        fluid.load(graph)


def test_a_weights_name_cannot_leave_the_folder(tmp_path):
    p = Program()
    graph = p.save(tmp_path / "model/__model__", p.op("relu", X=p.weight("../outside", W)))
    with pytest.raises(fluid.FileError, match="outside the model's folder"):
        fluid.load(graph)


def test_new_weights_of_the_same_size_take_effect(tmp_path):
    graph = save_layer(tmp_path / "__model__")
    np.testing.assert_array_equal(fluid.compile(graph)(X), Y)
    weights_of(graph).write_bytes(record(-W))
    np.testing.assert_array_equal(fluid.compile(graph)(X), np.maximum(B - X @ W, 0))


def test_half_precision_weights_are_widened(tmp_path):
    p, values = Program(), np.float32([1.5, -256])
    brain = p.declare("brain", [2], 22, persistable=True)
    y = p.op("elementwise_add", X=p.weight("half", values.astype(np.float16)), Y=brain)
    (tmp_path / "brain").write_bytes(record((values.view("u4") >> 16).astype("u2"), code=22))
    np.testing.assert_array_equal(fluid.load(p.save(tmp_path / "__model__", y))(), values * 2)


def test_one_message_lists_all_that_is_unsupported(tmp_path):
    p = Program()
    x, w = p.feed("x", [-1, 3]), p.weight("w", W)
    for kind in ("sequence_pool", "while", "sequence_pool", "fake_quantize_abs_max"):
        p.op(kind, X=x)
    p.message.blocks.add(idx=1).ops.add(type="beam_search")
    p.op("pool2d", X=x, ksize=[2, 2], pooling_type="median")
    p.op("conv2d", Input=x, Filter=w, ResidualData=x, fuse_relu=True, use_cudnn=True)
    p.op("transpose2", X=x)
    p.op("reshape2", X=w, Shape=p.op("arg_max", X=x, axis=0))
    p.op("scale", {"Out": w}, X=w, scale=2.0)
    p.op("cast", {"Out": p.declare("bytes", dtype="uint8")}, X=x, out_dtype=20)
    p.op("dropout", {"Out": "kept", "Mask": p.declare("mask")}, X=x)
    with pytest.raises(fluid.FileError) as raised:
        fluid.compile(p.save(tmp_path / "__model__", "mask"))
    heading, *lines = str(raised.value).splitlines()
    assert heading.endswith("__model__: fluid does not support these ops:")
    assert lines[0] == "  sequence_pool: sequence_pool_1.tmp, and 1 more"
    assert [line.strip().rpartition(":")[0] for line in lines[1:]] == [
        "while",
        "fake_quantize_abs_max",
        "pool2d with pooling_type = 'median'",
        "conv2d with the input ResidualData",
        "conv2d with fuse_relu = True",
        "transpose2 without perm",
        "scale that changes a weight",
        "cast on uint8",
        "dropout with its result Mask in use",
        "reshape2 with a shape that depends on the data",
        "beam_search",
    ]


def test_an_attribute_from_a_later_release_is_refused(tmp_path):
    with pytest.raises(fluid.FileError, match="matmul with conjugate = True: op 3 in /Linear/"):
        fluid.load(save_pir_layer(tmp_path / "m.json", conjugate=True, struct_name="/Linear/"))


def test_a_frozen_parameter_stays_put(tmp_path):
    model = fluid.load(save_pir_layer(tmp_path / "m.json"))
    opt = optim.SGD(model.parameters(), lr=0.5)
    fluid.jit(lambda x: opt.minimize(model(x).sum()))(X)
    state = model.state_dict()
    np.testing.assert_array_equal(state["fc_0.b_0"], B)
    np.testing.assert_array_equal(state["fc_0.w_0"], W - 0.5 * X.T @ (Y > 0))


def save_batch_norm(graph, is_frozen):
    weights = {"mean": B, "variance": B * B, "scale": B * 0 + 2, "bias": B * 0 + 1}
    ops = [
        *(pir_parameter(name, 1 + i, [2], is_frozen) for i, name in enumerate(weights)),
        pir_op("1.data", [], 5, [-1, 2], name="x"),
        pir_op("1.batch_norm_", [5, 1, 2, 3, 4], 6, [-1, 2], is_test=True, use_global_stats=True),
        pir_op("1.fetch", [6], 7, [-1, 2], name="y", col=0),
    ]
    return save_pir(graph, ops, weights)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_batch_norm_learns_in_train_mode_unless_it_is_frozen(tmp_path, is_frozen):
    model = fluid.load(save_batch_norm(tmp_path / "m.json", is_frozen))
    assert [name for name, _ in model.named_buffers()] == ["mean", "variance"]
    forward = fluid.jit(model)
    np.testing.assert_allclose(forward(W), (W - B) / abs(B) * 2 + 1, 1e-4)
    model.train()
    mean, variance = (B, B * B) if is_frozen else (W.mean(0), W.var(0))
    np.testing.assert_allclose(forward(W), (W - mean) / np.sqrt(variance) * 2 + 1, 1e-4)
    np.testing.assert_allclose(model.state_dict()["mean"], 0.9 * B + 0.1 * mean, 1e-6)
    np.testing.assert_allclose(model.state_dict()["variance"], 0.9 * B * B + 0.1 * variance, 1e-6)


def test_a_batch_norm_that_is_used_twice_learns_twice(tmp_path):
    p = Program()
    operands = {name: p.weight(name, B * B) for name in ("Mean", "Variance", "Scale", "Bias")}
    x = p.feed("x", [-1, 2])
    ys = [p.op("batch_norm", X=x, momentum=0.5, is_test=True, **operands) for _ in range(2)]
    model = fluid.load(p.save(tmp_path / "__model__", *ys)).train()
    model(W)
    np.testing.assert_allclose(model.state_dict()["Mean"], 0.25 * B * B + 0.75 * W.mean(0))


@pytest.mark.parametrize(
    ("mode", "in_eval", "kept"), [("downgrade_in_infer", 0.25, 1), ("upscale_in_train", 1, 4)]
)
def test_dropout_drops_in_train_mode(tmp_path, mode, in_eval, kept):
    p, x = Program(), np.ones(4000, np.float32)
    y = p.op(
        "dropout", X=p.feed("x", [-1]), dropout_prob=0.75, dropout_implementation=mode, is_test=1
    )
    model = fluid.load(p.save(tmp_path / "__model__", y))
    forward = fluid.jit(model)
    assert set(forward(x)) == {in_eval}
    fluid.seed(0)
    model.train()
    first, second = forward(x), forward(x)
    assert set(first) == {0, kept} and 0.7 < (first == 0).mean() < 0.8 and (first != second).any()
