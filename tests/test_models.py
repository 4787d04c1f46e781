"""What `fluid.load` and `fluid.compile` make of any importer's model."""

import copy

import numpy as np
import pytest
from paddle_files import B, W, X, Y, save_layer
from processes import run

import fluid
from fluid import nn, optim
from fluid.compiled_model import CompiledModel
from fluid.imported import Imported
from fluid.importers.model import Model, Port
from fluid.options import Options

F16, F32, U8, I64 = map(np.dtype, ("float16", "float32", "uint8", "int64"))


@pytest.fixture
def path(tmp_path):
    return save_layer(tmp_path / "__model__")


def compiled(model):
    return CompiledModel.of_model(model, Options.checked("cpu", None, "f32", None))


@pytest.fixture(params=[Imported, compiled], ids=["module", "compiled"])
def make(request):
    """Makes a model that gives `function` of its inputs."""

    def made(function, inputs, dtype=F32):
        outputs = {"y": Port(None, dtype)}
        model = Model(inputs, outputs, {}, {}, lambda scope, given: [function(*given.values())])
        return request.param(model)

    return made


@pytest.fixture
def difference(make):
    ports = {"self": Port(("n", 2), F32), "input.1": Port(("n", None), F32)}
    return make(lambda a, b: a - b, ports)


def test_inputs_go_by_position_or_name(difference):
    a, b = np.float32([[5, 7]]), np.float32([[1]])
    for _ in range(2):
        assert difference(a, b).tolist() == [[4, 6]]
    assert difference(a, **{"input.1": b}).tolist() == [[4, 6]]
    assert difference(**{"input.1": [[1]], "self": a.astype(float)}).dtype == F32
    for args, kwargs in [((a,), {}), ((a, b), {"self": a}), ((a,), {"b": b})]:
        with pytest.raises(fluid.ArgumentError, match=r"expected the arguments \(self, input.1\)"):
            difference(*args, **kwargs)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (((2,), (1, 2)), r"argument self: expected f32\[n, 2\], but found f32\[2\]"),
        (((1, 1), (1, 2)), r"argument self: expected f32\[n, 2\], but found f32\[1, 1\]"),
        (((3, 2), (1, 2)), r"argument input.1: expected f32\[n, \?\].* n is 3 in argument self"),
    ],
)
def test_a_wrong_shape_names_the_argument(difference, shapes, message):
    difference(np.ones((3, 2), F32), np.ones((3, 2), F32))
    with pytest.raises(fluid.ArgumentError, match=message):
        difference(*(np.ones(shape, F32) for shape in shapes))


def test_no_whole_number_changes(make):
    model = make(lambda x: x + 1, {"pixels": Port((None,), U8)}, I64)
    for good in (np.uint8([255]), [255.0], np.int32([255])):
        assert model(good).tolist() == [256]
    for bad in (np.int32([256]), [-1], [0.5], ["7"]):
        with pytest.raises(fluid.ArgumentError, match="argument pixels: expected"):
            model(bad)


@pytest.mark.parametrize("dtype", [F16, U8])
def test_a_compiled_model_gives_the_declared_type(dtype):
    port = {"x": Port((2,), dtype)}
    model = compiled(Model(port, port, {}, {}, lambda scope, given: [given["x"] * 2]))
    for _ in range(2):
        result = model(np.array([1, 2], dtype))
        np.testing.assert_array_equal(result, np.array([2, 4], dtype), strict=True)


def test_a_static_input_is_read_on_each_call(make):
    ports = {"x": Port((6,), F32), "shape": Port((2,), I64, is_static=True)}
    model, shape = make(lambda x, shape: x.reshape(tuple(shape.tolist())), ports), np.int64([2, 3])
    x = np.ones(6, F32)
    assert model(x, shape).shape == (2, 3)
    shape[:] = 6, 1
    assert model(x, shape).shape == (6, 1)
    with pytest.raises(fluid.ArgumentError, match="argument shape decides a shape"):
        fluid.jit(lambda x, shape: model(x, shape))(x, shape)


def test_a_model_compiles_for_every_target(compile_program, path):
    model = compile_program(path)
    np.testing.assert_array_equal(model(X), Y)
    np.testing.assert_array_equal(model(X[::-1]), Y[::-1])
    assert model.stats.kernels == 1 and "fluid_main" in model.source


def test_a_loaded_model_is_a_module_like_any_other(path, tmp_path):
    body = fluid.load(path)
    assert not body.training and list(body.state_dict()) == ["fc_0.w_0", "fc_0.b_0"]
    twin = copy.deepcopy(body)
    model = nn.Sequential(body, nn.Linear(2, 1))
    body.persistables["fc_0.b_0"].requires_grad_(False)
    opt = optim.SGD(model.parameters(), lr=0.1)
    fluid.jit(lambda x: opt.minimize(model(x).sum()))(X)
    state = model.state_dict()
    assert (state["0.fc_0.w_0"] != W).any() and (state["0.fc_0.b_0"] == B).all()
    np.testing.assert_array_equal(twin(X), Y)
    # A saved program is known by its contents, whatever its suffix.
    fluid.trace(body, X).save(tmp_path / "tuned.json")
    np.testing.assert_allclose(fluid.compile(tmp_path / "tuned.json")(X), body(X).numpy(), 1e-6)


def test_persistables_replace_or_share_weights(path):
    shared = fluid.Parameter(W)
    model = fluid.compile(path, persistables={"fc_0.w_0": shared, "fc_0.b_0": [100, 100]})
    np.testing.assert_array_equal(model(X), X @ W + 100)
    shared.assign(-W)
    np.testing.assert_array_equal(model(X), 100 - X @ W)
    np.testing.assert_array_equal(model.persistables["fc_0.w_0"], -W)
    for bad, message in [({"w": W}, "no persistable 'w'"), ({"fc_0.w_0": B}, "expected f32")]:
        with pytest.raises(fluid.ArgumentError, match=message):
            fluid.compile(path, persistables=bad)


def test_an_importers_library_is_needed_only_for_its_files(path, tmp_path):
    (tmp_path / "net.onnx").touch()
    printed = run(
        f"""
        fluid.compile, fluid.load
        print([name for name in sys.modules if name.startswith(("onnx", "google.protobuf"))])
        sys.modules["onnx"] = sys.modules["google.protobuf"] = None
        for path in {[str(path), str(tmp_path / "net.onnx")]}:
            try:
                fluid.load(path)
            except fluid.FluidError as error:
                print(str(error).rpartition(": ")[2])
        """
    )
    installs = [f"pip install 'fluid-compiler[{extra}]'" for extra in ("paddle", "onnx")]
    assert printed.splitlines() == ["[]", *installs]
