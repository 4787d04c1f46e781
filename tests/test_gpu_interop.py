"""PyTorch's and CuPy's arrays go in and out by DLPack, on a real GPU."""

import gc
import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fluid
from fluid import nn, optim

pytestmark = pytest.mark.skipif(
    os.environ.get("FLUID_TEST_GPU") != "1", reason="needs a real GPU, and FLUID_TEST_GPU=1"
)

# About a quarter of a second: far longer than a call takes, so a missing wait always shows.
DELAY_CYCLES = 500_000_000
SPIN = """extern "C" __global__ void spin(long long cycles) {
    for (const long long start = clock64(); clock64() - start < cycles;) {}
}"""


class Torch:
    def __init__(self):
        self.module = torch = pytest.importorskip("torch")
        if not torch.cuda.is_available():
            pytest.skip("this PyTorch cannot use a GPU")

    def upload(self, array):
        return self.module.from_numpy(array).cuda()

    def download(self, array):
        return array.cpu().numpy()

    def address(self, array):
        return array.data_ptr()

    def side_stream(self):
        self.module.cuda.synchronize()
        return self.module.cuda.stream(self.module.cuda.Stream())

    def delay(self):
        self.module.cuda._sleep(DELAY_CYCLES)


class Cupy:
    def __init__(self):
        self.module = cupy = pytest.importorskip("cupy")
        if not cupy.cuda.is_available():
            pytest.skip("this CuPy cannot use a GPU")
        self.spin = cupy.RawKernel(SPIN, "spin")

    def upload(self, array):
        return self.module.asarray(array)

    def download(self, array):
        return array.get()

    def address(self, array):
        return array.data.ptr

    def side_stream(self):
        self.module.cuda.Device().synchronize()
        return self.module.cuda.Stream(non_blocking=True)

    def delay(self):
        self.spin((1,), (1,), (np.int64(DELAY_CYCLES),))


@pytest.fixture(params=[Torch, Cupy], ids=["torch", "cupy"])
def library(request):
    return request.param()


@pytest.fixture
def double(cuda):
    return fluid.jit(lambda x: x + x, target=cuda)


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(0).integers(1, 1000, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "bool"])
def test_in_and_out(cuda, library, dtype):
    host = (numbers(5, 7) % 3).astype(dtype)
    result = fluid.jit(lambda x: x.T, target=cuda)(library.upload(host))
    assert isinstance(result, fluid.DeviceArray)
    assert_array_equal(result.numpy(), host.T, strict=True)
    assert_array_equal(library.download(library.module.from_dlpack(result)), host.T, strict=True)


@pytest.mark.parametrize(
    "view",
    [
        pytest.param(lambda xp, x: x.T, id="transposed"),
        pytest.param(lambda xp, x: x[1::2, 2::3], id="strided"),
        pytest.param(lambda xp, x: x[1:], id="unaligned"),
        pytest.param(lambda xp, x: x[:, 3], id="column"),
        pytest.param(lambda xp, x: xp.broadcast_to(x[2], (4, 35)), id="broadcast"),
        pytest.param(lambda xp, x: x[2, 3, ...], id="scalar"),
        pytest.param(lambda xp, x: x[:0], id="empty"),
    ],
)
def test_views(double, library, view):
    host = numbers(33, 35)
    result = double(view(library.module, library.upload(host)))
    assert_array_equal(result.numpy(), 2 * view(np, host), strict=True)


@pytest.mark.parametrize("step", [1, 2], ids=["contiguous", "strided"])
def test_a_feed_that_is_still_being_written(double, library, step):
    host = numbers(4096)
    feed = library.upload(host)
    with library.side_stream():
        # The first round compiles and loads kernels, which gives the work time to finish.
        for added in (1, 2, 3):
            library.delay()
            feed += 1
            assert_array_equal(double(feed[::step]).numpy(), 2 * (host[::step] + added))


def test_a_result_is_shared_not_copied(double, library):
    host = numbers(100)
    result = double(library.upload(host))
    one, other = library.module.from_dlpack(result), library.module.from_dlpack(result)
    assert library.address(one) == library.address(other)
    one += 1
    assert_array_equal(library.download(other), 2 * host + 1)
    assert_array_equal(result.numpy(), 2 * host + 1)


def test_a_result_outlives_later_calls_and_the_function(cuda, library):
    host = numbers(4096)
    function = fluid.jit(lambda x: x + x, target=cuda)
    kept = function(library.upload(host))
    shared = library.module.from_dlpack(function(library.upload(host + 1)))
    function(library.upload(host + 2))
    del function
    gc.collect()
    # These would be given any memory that was freed too early.
    negate = fluid.jit(lambda x: -x, target=cuda)
    others = [negate(library.upload(host)) for _ in range(8)]
    assert_array_equal(kept.numpy(), 2 * host)
    assert_array_equal(library.download(shared), 2 * (host + 1))
    assert_array_equal(others[0].numpy(), -host)


def test_a_result_that_is_dropped_while_still_being_read(double, library):
    host = numbers(4096)
    feed, total = library.upload(host), library.upload(np.zeros_like(host))
    with library.side_stream():
        for count in (1, 2, 3):
            shared = library.module.from_dlpack(double(feed))
            # Fed one of its own arrays, fluid has no reason to wait for the side stream.
            own = double(double(feed))
            library.delay()
            total += shared
            del shared
            double(own)
            assert_array_equal(library.download(total), 2 * count * host)


def test_training_on_device_feeds_equals_training_on_host_feeds(cuda, library):
    features, labels = numbers(8, 6) / 1000, numbers(8, dtype=np.int64) % 3

    def losses(*feeds):
        fluid.seed(0)
        model = nn.Linear(6, 3)
        optimizer = optim.SGD(model.parameters(), lr=0.1)

        @fluid.jit(target=cuda)
        def step(x, y):
            loss = nn.cross_entropy(model(x), y)
            optimizer.minimize(loss)
            return loss

        return [float(step(*feeds)) for _ in range(3)]

    expected = losses(features, labels)
    assert_allclose(losses(library.upload(features), library.upload(labels)), expected, 1e-6)
    assert_allclose(losses(library.upload(features), labels), expected, 1e-6)


def test_an_unsupported_type_is_refused(double, library):
    with pytest.raises(fluid.ArgumentError, match="float16"):
        double(library.upload(numbers(4, dtype=np.float16)))
