"""`fluid.compile`: its sources, its ways to be called, and its errors."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fluid
from fluid import nn, optim

X = np.float32([[1, 2], [3, 4], [5, 6]])
DIFFERENCE = """// x minus x_1
func.func @main(%x: tensor<3x2xf32>, %x_1: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %0 = fluid.elementwise_sub(%x, %x_1) : tensor<3x2xf32>
  func.return %0 : tensor<3x2xf32>
}
"""
SGD = """
func.func @main(%g: tensor<2xf32>, %lr: tensor<f32>, %w: tensor<2xf32> {fluid.persistable = "w"})
    -> (tensor<2xf32>, tensor<2xf32> {fluid.updates = "w"}) {
  %0 = "fluid.sgd"(%w, %g, %lr) : (tensor<2xf32>, tensor<2xf32>, tensor<f32>) -> tensor<2xf32>
  func.return %w, %0 : tensor<2xf32>, tensor<2xf32>
}
"""


def sized(*dims):
    shape = "x".join("?" if isinstance(dim, str) else str(dim) for dim in dims)
    names = ", ".join(f'"{dim}"' for dim in dims if isinstance(dim, str))
    return f"tensor<{shape}xf32, [{names}]>"


NAMED_SIZES = f"""
func.func @main(%x: {sized("N", 2)}, %y: {sized("2*N")}) -> ({sized("2*N")}, tensor<f32>) {{
  %0 = fluid.reshape(%x) {{shape = array<i64: -1>}} : {sized("2*N")}
  %1 = fluid.elementwise_add(%0, %y) : {sized("2*N")}
  %2 = fluid.reduce_mean(%0) {{dim = array<i64: 0>}} : tensor<f32>
  func.return %1, %2 : {sized("2*N")}, tensor<f32>
}}
"""


def test_by_position_and_by_name(compile_program):
    f = compile_program(DIFFERENCE)
    assert_array_equal([f(X * 3, X), f(X * 3, x_1=X), f(x_1=X, x=X * 3)], [X * 2] * 3)
    assert_array_equal(f(X.tolist(), np.ones((3, 2), int)), X - 1)


@pytest.mark.parametrize("prefix", ["", "\ufeff"], ids=["", "BOM"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["LF", "CRLF"])
def test_text_and_files(compile_program, tmp_path, prefix, newline):
    text, path = prefix + DIFFERENCE.replace("\n", newline), tmp_path / "my {modèle} 1.mlir"
    path.write_bytes(text.encode())
    for source in (text, path, str(path)):
        assert_array_equal(compile_program(source)(X * 3, X), X * 2)


def test_a_program_shares_its_parameters_and_its_text_does_not(compile_program):
    w = nn.Parameter(np.float32([1, 1]), "w")
    opt = optim.SGD([w], lr=1.0)
    program = fluid.trace(lambda x: opt.minimize((x * w).sum()), X)
    shared = compile_program(program)
    separate = compile_program(str(program), persistables=shared.persistables)
    assert shared(X) == separate(feed_0=X) == separate(X) == ()
    assert (w.tolist(), separate.persistables["w"].tolist()) == ([-8, -11], [-17, -23])


def test_an_array_is_copied_and_a_parameter_is_shared(compile_program):
    array, parameter = np.float32([1, 2]), nn.Parameter(np.float32([1, 2]))
    for value in (array, parameter):
        f = compile_program(SGD, persistables={"w": value})
        assert [f(np.float32([2, 4]), 0.5).tolist() for _ in range(2)] == [[1, 2], [0, 0]]
    assert (array.tolist(), parameter.tolist()) == ([1, 2], [-1, -2])


def test_named_sizes(compile_program):
    f = compile_program(NAMED_SIZES)
    for rows in (3, 1, 3):
        total, mean = f(X[:rows], np.ones(2 * rows))
        assert_array_equal(total, X[:rows].ravel() + 1)
        assert mean == pytest.approx(X[:rows].mean())
    assert f(X[:0], [])[0].shape == (0,)
    with pytest.raises(fluid.ArgumentError, match=r"argument y: expected .*2\*N.* found .*5"):
        f(X, np.ones(5))


def test_unnamed_feeds_are_numbered(compile_program):
    f = compile_program(DIFFERENCE.replace("%x_1", "%7").replace("%x", "%arg1"))
    assert_array_equal(f(X * 3, X), X * 2)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((X,), {}, r"expected the arguments \(x, x_1\), but got 1 by position"),
        ((X, X, X), {}, "but got 3 by position"),
        ((X,), {"x": X}, "but got 1 by position, x"),
        ((X,), {"y": X}, "but got 1 by position, y"),
        ((X, X[:2]), {}, r"argument x_1: expected f32\[3, 2\], but found f32\[2, 2\]"),
        ((X.ravel(), X), {}, "argument x: expected"),
        ((X, None), {}, "argument x_1: expected real numbers"),
        ((X, [[1], [2, 3]]), {}, "argument x_1: cannot make an array"),
    ],
)
def test_bad_calls(compile_program, args, kwargs, message):
    f = compile_program(DIFFERENCE)
    f(X, X)
    with pytest.raises(fluid.ArgumentError, match=message):
        f(*args, **kwargs)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (SGD, {}, "persistable 'w' needs a value"),
        (SGD, {"persistables": {"w": X}}, "persistable 'w': expected"),
        (SGD, {"persistables": {"w": "text"}}, "persistable 'w': expected real numbers"),
        (SGD, {"persistables": {"w": X[0], "v": X}}, "no persistable 'v'"),
        (SGD, {"persistables": [X]}, "persistables must be a dict"),
        (SGD, {"target": "abacus"}, "target must be"),
        (SGD, {"precision": "f8"}, "precision must be"),
        (SGD, {"passes": ["lower"]}, "'lower' is not one of the optional passes"),
        (b"bytes", {}, "expected MLIR text, a path or a Program"),
        ("absent.mlir", {}, "absent.mlir: error: No such file"),
        ("builtin.module {}", {}, "expected one function"),
        (DIFFERENCE.replace("%x_1)", "%z)"), {}, r"<text>:3:\d+: error: .*z"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else None,
)
def test_bad_sources_and_options(source, options, message):
    with pytest.raises(fluid.FluidError, match=message):
        fluid.compile(source, **options)


def test_a_compiled_program_cannot_be_traced(jit, compile_program):
    f = compile_program(DIFFERENCE)
    with pytest.raises(fluid.TraceError, match="cannot be called from traced code"):
        jit(lambda x: f(x, x))(X)
