"""The GPU's kernels, at the shapes where its tiles, warps and launches change, against NumPy."""

import re
from itertools import pairwise, product

import numpy as np
import pytest

import fluid
from fluid import building, nn, optim
from fluid.codegen.cuda_program import CudaSource
from fluid.runtime import cuda_toolkit
from fluid.transforms import cublas, gpu_schedule, gpu_tiles


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def check(cuda, function, *arrays, tolerance=1e-5, **options):
    """`function` gives a list, from tensors and from NumPy's arrays alike."""
    compiled = fluid.jit(function, target=cuda, **options)
    wide = [a.astype(np.float64) if a.dtype.kind == "f" else a for a in arrays]
    for actual, expected in zip(compiled(*arrays), function(*wide), strict=True):
        assert_close(actual, np.asarray(expected), tolerance)
    return compiled


def products(*factors):
    return [a @ b for a, b in zip(factors[::2], factors[1::2], strict=True)]


def transposes(a, b, a_flipped, b_flipped):
    order = (*range(a.ndim - 2), a.ndim - 1, a.ndim - 2)
    return [
        x @ y for x in (a, a_flipped.transpose(*order)) for y in (b, b_flipped.transpose(*order))
    ]


def transposable(*batch, rows, depth, columns, dtype=np.float32):
    shapes = (rows, depth), (depth, columns), (depth, rows), (columns, depth)
    return [normal(*batch, *shape, dtype=dtype) for shape in shapes]


def tiles_in(source):
    pattern = (
        r"factor<\w+, (\d+),.*\n.*\n.*factor<\w+, (\d+),(?s:.*?)contract<\w+, \w+, (\d), (\d)>"
    )
    return {tuple(map(int, found)) for found in re.findall(pattern, source)}


def blocks_in(source):
    return [int(count) for count in re.findall(r"TRY\(launch\(pool, (\d+),", source)]


@pytest.fixture
def patch(monkeypatch):
    """Changes the compiler. The cache key covers its files only, so the change joins the key."""

    def change(owner, name, value, label=None):
        key = building.cache_key
        monkeypatch.setattr(owner, name, value)
        monkeypatch.setattr(building, "cache_key", lambda *parts: key(*parts, name, label or value))

    return change


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_tile_with_ragged_edges(cuda, patch, dtype):
    patch(gpu_tiles, "ENOUGH_BLOCKS", 8)
    sizes = [(65, 67), (63, 67), (61, 63), (31, 61), (13, 17)]
    arrays = [normal(2, *s, dtype=dtype) for m, n in sizes for s in ((m, 71), (71, n))]
    compiled = check(cuda, products, *arrays, tolerance=100 * np.finfo(dtype).eps)
    assert tiles_in(compiled.source) == set(gpu_tiles.TILES)


def test_every_tile_that_carries_rows(cuda, patch):
    patch(gpu_tiles, "ENOUGH_BLOCKS", 2)

    def two_layers(first, second, *batches):
        return [abs(x @ first) @ second for x in batches]

    batches = [normal(rows, 19) for rows in (67, 35, 19, 11, 7)]
    compiled = check(cuda, two_layers, normal(19, 70), normal(70, 5), *batches)
    assert tiles_in(compiled.source) == set(gpu_tiles.CARRYING_TILES)
    assert compiled.stats.launches == 1


@pytest.mark.parametrize("batch", [(), (3,)])
def test_transposed_products(cuda, batch):
    check(cuda, transposes, *transposable(*batch, rows=21, depth=37, columns=18))


def test_broadcast_and_degenerate_products(cuda):
    shapes = [(2, 1, 5, 7), (3, 7, 4), (1, 300), (300, 1), (9, 1), (1, 11), (33,), (33, 6)]
    check(cuda, products, *(normal(*shape) for shape in shapes))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_products_wrap(cuda, dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    shapes = [(18, 300), (300, 19), (2, 2100), (2100, 3)]
    arrays = [rng.integers(limits.min, limits.max, shape, dtype) for shape in shapes]
    for actual, expected in zip(
        fluid.jit(products, target=cuda)(*arrays), products(*arrays), strict=True
    ):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_long_product_keeps_its_precision(cuda):
    a, b = np.full((2, 2, 20_001), 0.1, np.float32), np.full((2, 20_001, 3), 0.7, np.float32)
    assert "contract<float, double" in check(cuda, products, a, b).source


@pytest.mark.parametrize("depth", [4096, 4099])
def test_a_long_product_with_a_small_result_is_spread_over_blocks(cuda, depth):
    compiled = check(cuda, transposes, *transposable(rows=3, depth=depth, columns=5))
    assert max(blocks_in(compiled.source)) >= 4 * 7


def test_long_products_of_vectors(cuda):
    shapes = [(2500,), (2500,), (2500,), (2500, 3), (3, 2500), (2500,)]
    check(cuda, products, *(normal(*shape) for shape in shapes))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_reductions_along_rows_and_down_columns(cuda, dtype):
    def reductions(*arrays):
        return [r for x in arrays for r in (x.sum(axis=1), x.max(axis=0))]

    shapes = [(5, 3), (9, 33), (3, 1500), (2, 4096), (301, 7), (130, 260)]
    compiled = check(cuda, reductions, *(normal(*shape, dtype=dtype) for shape in shapes))
    bits = re.findall(r"exchange_threads\(\w+, (\d)\)", compiled.source)
    assert set(map(int, bits)) == set(range(8))


def test_stages_of_a_row_that_spans_warps(cuda):
    def standardize(x):
        centred = x - x.mean(axis=1, keepdims=True)
        return [centred / (centred * centred).mean(axis=1, keepdims=True) ** 0.5]

    assert check(cuda, standardize, normal(3, 2052) + 3).stats.launches == 1


@pytest.mark.parametrize("passes", [None, ["fuse"]], ids=["split", "whole"])
def test_long_sums_keep_their_precision(cuda, passes):
    flat, tall = np.full(1_000_003, 0.1, np.float32), np.full((100_001, 3), 0.1, np.float32)
    check(cuda, lambda x, y: [x.sum(), y.sum(axis=0)], flat, tall, passes=passes)


def test_aligned_maps_take_sixteen_bytes_at_once(cuda):
    def maps(x, y):
        return [x * 2 + x[0], y * y]

    source = check(cuda, maps, normal(37, 64), normal(1027, dtype=np.float64)).source
    assert "= load_f32x4(in0" in source
    assert "= load_part_f64x2(in0" in source


def test_unaligned_and_strided_maps(cuda):
    def maps(v, x):
        flat = [v[1:] + v[:-1], v[::2] * 2, v[::-1] + v, v[4:] - v[:-4], (v[3:] > 0) * v[3:]]
        return [*flat, x + x[0], x[:, 1:9] * 2, x[:, :8] * 3, x.transpose(1, 0) + x[:, 0]]

    check(cuda, maps, normal(1030), normal(37, 13))


def mlp(widths, make_optimizer):
    fluid.seed(0)
    layers = [(nn.Linear(*pair), nn.ReLU()) for pair in pairwise(widths)]
    model = nn.Sequential(*[module for layer in layers for module in layer][:-1])
    optimizer = make_optimizer(model.parameters())

    def step(x, y):
        loss = nn.cross_entropy(model(x), y)
        optimizer.minimize(loss)
        return loss

    return model, step


def momentum(parameters):
    return optim.Momentum(parameters, lr=0.05, momentum=0.9)


def train(cuda, widths, batch, make_optimizer=momentum):
    x, y = normal(batch, widths[0]), np.arange(batch) % widths[-1]
    (model, step), (twin, eager) = mlp(widths, make_optimizer), mlp(widths, make_optimizer)
    compiled = fluid.jit(step, target=cuda)
    for _ in range(3):
        assert_close(compiled(x, y), eager(fluid.tensor(x), fluid.tensor(y)).numpy())
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        assert_close(ours.numpy(), theirs.numpy())
    return compiled


@pytest.mark.parametrize("widths", [(16, 64, 64, 4), (*[32] * 9, 10)], ids=["tiny", "deep"])
def test_a_small_step_takes_four_launches_at_any_depth(cuda, widths):
    step = train(cuda, widths, 32)
    assert step.stats.launches == len(blocks_in(step.source)) == 4


def test_a_step_on_a_large_batch(cuda):
    train(cuda, (6, 9, 3), 2050)


def test_an_optimizer_group_is_one_kernel(cuda):
    starts = [normal(*shape) for shape in [(3,), (5, 7), (130,), (2, 2, 2), (1,)]]
    parameters = [nn.Parameter(start) for start in starts]
    optimizer = momentum(parameters)

    def step():
        optimizer.minimize(sum((p * p).sum() for p in parameters))

    compiled = fluid.jit(step, target=cuda)
    compiled()
    compiled()
    for parameter, start in zip(parameters, starts, strict=True):
        assert_close(parameter.numpy(), start * (0.9 - 0.05 * (0.9 * 2 + 2 * 0.9)))
    updates = re.findall(r"^// .*momentum.*: (.*)", compiled.source, re.MULTILINE)
    assert len([extents for extents in updates if extents != "1"]) == 1


def test_a_launch_with_too_many_pointers_is_split(cuda):
    # No two products can share a loop, and each has three buffers.
    count = gpu_schedule.MAX_POINTERS // 3 + 20
    arrays = [np.full((2, 2), index, np.float32) for index in range(count)]
    compiled = check(cuda, lambda *xs: [x @ y for x, y in pairwise(xs)], *arrays)
    assert compiled.stats.launches == 2


@pytest.fixture
def blas(cuda, patch):
    """A target on which small products go to cuBLAS too."""
    if cuda_toolkit.find_cublas() is None:
        pytest.skip("cuBLAS was not found")
    patch(cublas, "MIN_PRODUCTS", 1)
    return cuda


def library_calls(compiled):
    return compiled.source.count("TRY(multiply<")


@pytest.mark.parametrize(
    ("batch", "depth", "dtype"),
    [((), 9, np.float32), ((3,), 9, np.float64), ((2,), 2 * cublas.DEPTH_RUN + 5, np.float32)],
    ids=["plain", "batched-f64", "runs"],
)
def test_cublas_takes_all_four_transposes(blas, batch, depth, dtype):
    arrays = transposable(*batch, rows=5, depth=depth, columns=7, dtype=dtype)
    compiled = check(blas, transposes, *arrays, tolerance=100 * np.finfo(dtype).eps)
    assert library_calls(compiled) == 4


def test_cublas_takes_slices_and_shared_factors(blas):
    def sliced(x, w, stack):
        return [x[1:, 3:9] @ w[2:8, 1:], x @ stack, x[:, ::2] @ w[::2]]

    compiled = check(blas, sliced, normal(5, 10), normal(10, 7), normal(3, 10, 4))
    assert library_calls(compiled) == 2


def test_cublas_takes_a_split_product_as_one_batch(blas):
    assert library_calls(check(blas, products, normal(4, 8192), normal(8192, 5))) == 1


def test_cublas_in_a_training_step(blas):
    assert library_calls(train(blas, (12, 20, 5), 9)) == 5


@pytest.mark.parametrize(("precision", "tolerance"), [("tf32", 5e-3), ("bf16", 4e-2)])
def test_lower_precision_only_when_asked_for(blas, precision, tolerance):
    a, b = normal(128, 128), normal(128, 256)
    assert "32F_FAST" not in check(blas, products, a, b).source
    rough = check(blas, products, a, b, tolerance=tolerance, precision=precision)
    assert np.abs(rough(a, b)[0] - a.astype(np.float64) @ b).max() > 1e-3


def test_generated_kernels_serve_without_cublas(blas, monkeypatch):
    monkeypatch.setattr(cuda_toolkit, "find_cublas", lambda: None)
    compiled = check(blas, transposes, *transposable(rows=5, depth=9, columns=7))
    assert "cublas_v2.h" not in compiled.source


# What comes just before each kind of barrier.
BARRIERS = {
    "tiles-written": r"b\.post\(b_tile\);",
    "tiles-read": r"sum\[r\]\[c\]\);\s*\}",
    "sums-written": r"posted\[threadIdx\.x\] = x;",
    "sums-read": r"x = posted\[.*\];",
    "between-kernels": r"kernel\d+\(.*\);",
}


def needs_every_barrier(x, w, rows):
    # At this width, a thread reads other hidden values than it wrote.
    hidden = abs(x @ w)
    return [hidden @ w[:20, :3], rows.sum(axis=1)]


@pytest.mark.parametrize("kind", [None, *BARRIERS])
def test_the_emulator_exposes_a_missing_barrier(emulator, patch, monkeypatch, kind):
    print_source = CudaSource.__str__

    def without_barrier(source):
        text = print_source(source)
        covered = re.findall(rf"(?:{'|'.join(BARRIERS.values())})\s*__syncthreads", text)
        assert len(covered) == text.count("__syncthreads")
        if kind:
            text, count = re.subn(rf"({BARRIERS[kind]})\s*__syncthreads\(\);", r"\1", text)
            assert count
        return text

    patch(CudaSource, "__str__", without_barrier, label=str(kind))
    arrays = normal(4, 130), normal(130, 20), normal(2, 2048)
    compiled, agrees = fluid.jit(needs_every_barrier, target=emulator), []
    for order, index in product(("forward", "reverse"), range(2)):
        monkeypatch.setenv("SHIM_ORDER", order)
        actual, expected = compiled(*arrays)[index], needs_every_barrier(*arrays)[index]
        agrees.append(np.allclose(actual, expected, rtol=1e-4, atol=1e-3))
    assert all(agrees) == (kind is None)
