"""A model file whose code and constants are cached runs without being imported."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from paddle_files import X, Y, save_layer
from processes import run

import fluid
from fluid import building, compiled_model, model_cache, model_copies
from fluid.runtime import cache

W = np.arange(4 * 70, dtype=np.float32).reshape(70, 4)


def ones(*shape):
    return np.ones((*shape, 4), np.float32)


def check(model, *shape, w=W):
    np.testing.assert_array_equal(model(ones(*shape)), ones(*shape) @ w.T, strict=True)


@pytest.fixture
def path(tmp_path):
    """A product by transposed weights, which are external data."""
    graph = helper.make_graph(
        [
            helper.make_node("Transpose", ["w"], ["t"]),
            helper.make_node("MatMul", ["x", "t"], ["y"]),
        ],
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", "tokens", 4])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", "tokens", 70])],
        [numpy_helper.from_array(W, "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, path := tmp_path / "net.onnx", save_as_external_data=True, location="data")
    return path


def counting(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(name) or function(*args))
    return calls


@pytest.fixture
def imports(monkeypatch):
    calls = counting(monkeypatch, compiled_model, "read_with_contents")
    monkeypatch.setattr(model_cache, "read_with_contents", compiled_model.read_with_contents)
    return calls


def test_a_new_process_loads_neither_the_compiler_nor_the_importer(path):
    check(fluid.compile(path), 1, 3)
    printed = run(
        f"""
        model = fluid.compile({str(path)!r})
        print(model(x=np.ones((1, 3, 4))).sum(), model.inputs["x"], model.stats.kernels)
        print([name for name in ("xdsl", "onnx", "google.protobuf") if name in sys.modules])
        """
    )
    assert printed.splitlines() == [f"{3 * W.sum()} f32[batch, tokens, 4] 1", "[]"]


def test_any_shapes_cost_two_compiles_and_then_no_import(path, imports, monkeypatch, target):
    builds = counting(monkeypatch, building.Build, "load")
    check(fluid.compile(path, target), 1, 3)
    model = fluid.compile(path, target)
    check(model, 1, 3)
    assert len(imports) == 1
    for shape in [(1, 5), (2, 5), (7, 1)]:
        check(model, *shape)
    for shape in [(3, 9), (1, 3)]:
        check(model := fluid.compile(path, target), *shape)
        check(model, 4, 4)
    assert len(imports) == len(builds) == 2
    np.testing.assert_array_equal(model.persistables["w"], W)


def test_new_weights_of_the_same_size_take_effect(path):
    check(first := fluid.compile(path), 1, 3)
    warm = fluid.compile(path)
    (path.parent / "data").write_bytes((-W).tobytes())
    check(fluid.compile(path), 1, 3, w=-W)
    # Each model keeps the weights that it was compiled for.
    check(first, 1, 5)
    check(warm, 1, 3)
    check(warm, 1, 5)


def test_a_warm_model_outlives_its_files_and_the_cache(path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("FLUID_CACHE_DIR", str(folder := tmp_path_factory.mktemp("cache")))
    layer = save_layer(path.parent / "paddle" / "__model__")
    check(fluid.compile(path), 1, 3)
    fluid.compile(layer)(X)
    warm, warm_layer = fluid.compile(path), fluid.compile(layer)
    shutil.rmtree(path.parent)
    shutil.rmtree(folder)
    check(warm, 2, 5)
    np.testing.assert_array_equal(warm_layer(X[:1]), Y[:1])


def test_a_damaged_copy_is_never_used(path):
    check(fluid.compile(path), 1, 3)
    warm = fluid.compile(path)
    with cache.cache_folder() as folder:
        copy = folder / model_copies._name(warm._cache.contents)
    with copy.open("r+b") as file:
        file.seek(file.read().index(W.tobytes()) + 9)
        file.write(b"damage")
    path.unlink()
    with pytest.raises(fluid.FileError, match="its copy in the cache is damaged"):
        warm(ones(1, 5))


def test_a_link_that_leads_to_another_version_takes_effect(path, tmp_path_factory):
    other = shutil.copytree(path.parent, tmp_path_factory.mktemp("versions") / "second")
    (other / "data").write_bytes((-W).tobytes())
    link = other.parent / "current"
    for folder, w in [(path.parent, W), (other, -W)]:
        link.unlink(missing_ok=True)
        link.symlink_to(folder)
        check(fluid.compile(link / path.name), 1, 3, w=w)


def test_a_paddle_model_notices_another_file_of_weights(tmp_path):
    path = save_layer(tmp_path / "__model__")
    np.testing.assert_array_equal(fluid.compile(path)(X), Y)
    (tmp_path / "__model__.pdiparams").write_bytes(b"the importer prefers this name")
    with pytest.raises(fluid.FileError, match="pdiparams"):
        fluid.compile(path)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-65],
        lambda data: data[:5] + bytes([data[5] ^ 1]) + data[6:],
        lambda _: b"",
    ],
    ids=["truncated", "flipped", "emptied"],
)
def test_damaged_constants_are_made_again(path, imports, damage):
    check(fluid.compile(path), 1, 3)
    (record,) = cache.lookup(cache.cache_key([], "model", str(path))).description["records"]
    with cache.cache_folder() as folder:
        file = folder / record["constants"][0]
    (fresh := file.with_suffix(".damaged")).write_bytes(damage(file.read_bytes()))
    fresh.replace(file)
    for _ in range(2):
        check(fluid.compile(path), 1, 3)
        assert len(imports) == 2


def test_constants_are_bounded(path, tmp_path, monkeypatch):
    monkeypatch.setenv("FLUID_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "MAX_CONSTANT_BYTES", 20 * W.nbytes)
    for scale in range(1, 5):
        (path.parent / "data").write_bytes((scale * W).tobytes())
        check(fluid.compile(path), 1, 3, w=scale * W)
    sizes = [file.stat().st_size for file in tmp_path.rglob(f"*{cache.CONSTANTS_SUFFIX}")]
    assert 0 < sum(sizes) <= 20 * W.nbytes
