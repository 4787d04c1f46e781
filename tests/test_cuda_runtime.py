"""Around the GPU's kernels: errors, state on the device, graphs, and arrays by DLPack."""

import ctypes
import gc
import os
import shutil
import sys
import weakref
from collections import Counter

import numpy as np
import pytest
from processes import run

import fluid
from fluid import nn, optim
from fluid.codegen.library import header
from fluid.dialect.errors import (
    ArgumentError,
    DeviceUnavailableError,
    IndexRangeError,
    OutOfMemoryError,
)
from fluid.dialect.spec import spec_of
from fluid.runtime import cuda_toolkit
from fluid.runtime.cuda_device import cuda_ffi, device
from fluid.runtime.device_arrays import DeviceArray

X = np.arange(24, dtype=np.float32).reshape(4, 6)
LABELS = np.array([0, 1, 2, 1])
HAS_NVCC = shutil.which("nvcc") is not None
HAS_DRIVER = os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/dxg")

FIRST_CALL = """
    try:
        print(fluid.jit(lambda x: x + 1, target="cuda")(np.ones(2)))
    except fluid.FluidError as error:
        print(type(error).__name__, error)
"""


def collect_garbage():
    """A finalizer may release more, which waits for the next round."""
    while gc.collect():
        pass


@pytest.fixture
def calls(emulator, tmp_path, monkeypatch):
    """`calls()` counts the runtime's calls since it was last asked."""
    collect_garbage()
    log = tmp_path / "calls"
    monkeypatch.setenv("SHIM_LOG", str(log))

    def since():
        log.touch()
        counts = Counter(log.read_text().split())
        log.unlink()
        return counts

    return since


def classifier():
    fluid.seed(0)
    model = nn.Linear(6, 3)
    optimizer = optim.Momentum(model.parameters(), lr=0.001, momentum=0.9)

    def step(x, y):
        loss = nn.cross_entropy(model(x), y)
        optimizer.minimize(loss)
        return loss

    return model, optimizer, step


def counter(cuda):
    total = nn.Parameter(np.zeros(3, np.float32))
    return total, fluid.jit(lambda: total.assign(total + 1), target=cuda)


def test_no_nvcc(tmp_path):
    assert run(FIRST_CALL, NVCC=tmp_path / "absent").startswith("MissingCompilerError")


@pytest.mark.skipif(not HAS_NVCC or HAS_DRIVER, reason="needs nvcc, and no driver")
def test_the_real_runtime_without_a_driver():
    assert run(FIRST_CALL, NVCC="nvcc").startswith("DeviceUnavailableError there is no usable")


@pytest.mark.parametrize("status", [100, 999], ids=["no-device", "unknown"])
def test_a_device_that_does_not_open_is_not_replaced_by_the_cpu(emulator, status):
    output = run(FIRST_CALL, SHIM_FAIL=f"cudaGetDeviceCount {status}")
    assert output.startswith("DeviceUnavailableError")
    assert f"CUDA error {status}" in output


@pytest.mark.parametrize(
    ("function", "status", "error"),
    [
        ("cudaMallocFromPoolAsync", 2, OutOfMemoryError),
        ("cudaMallocHost", 2, OutOfMemoryError),
        ("cudaGraphInstantiate", 2, OutOfMemoryError),
        ("cudaLaunchKernelEx", 9, ArgumentError),
        ("cudaGraphLaunch", 1, ArgumentError),
        # No code for this device, and a capture that another library spoiled.
        ("cudaLaunchKernelEx", 209, DeviceUnavailableError),
        ("cudaLaunchKernelEx", 901, DeviceUnavailableError),
    ],
)
def test_a_refused_call_is_typed_and_loses_nothing(emulator, monkeypatch, function, status, error):
    total, count = counter(emulator)
    monkeypatch.setenv("SHIM_FAIL", f"{function} {status}")
    with pytest.raises(error, match=f"CUDA error {status}"):
        count()
    monkeypatch.delenv("SHIM_FAIL")
    assert total.numpy().tolist() == [0, 0, 0]
    count()
    assert total.numpy().tolist() == [1, 1, 1]


def test_memory_that_the_device_lacks(cuda):
    with pytest.raises(OutOfMemoryError):
        device().allocate(1 << 44, np.dtype(np.uint8))
    total, count = counter(cuda)
    count()
    assert total.numpy().tolist() == [1, 1, 1]


def test_after_a_fault_state_refuses_use_until_it_is_assigned(emulator):
    script = """
        from fluid import nn

        total = nn.Parameter(np.zeros(3, np.float32))
        count = fluid.jit(lambda: total.assign(total + 1), target="cuda")
        on_cpu = fluid.jit(lambda: total * 2)

        def attempt(action):
            try:
                print(action())
            except fluid.FluidError as error:
                print(type(error).__name__)

        count()
        os.environ["SHIM_FAIL"] = "cudaStreamSynchronize 700"
        attempt(count)
        del os.environ["SHIM_FAIL"]
        for action in (count, total.numpy, lambda: (total + 1).numpy(), on_cpu):
            attempt(action)
        total.assign(np.full(3, 4, np.float32))
        for action in (total.numpy, on_cpu, count, total.numpy):
            attempt(action)
    """
    refused, fours = "DeviceFaultError", "[4. 4. 4.]"
    output = run(script).splitlines()
    assert output == [refused] * 5 + [fours, "[8. 8. 8.]", refused, fours]


def test_a_failed_check_leaves_the_device_state_unchanged(cuda):
    (model, _, step), (twin, _, eager) = classifier(), classifier()
    step = fluid.jit(step, target=cuda)
    step(X, LABELS)
    before = model.weight.numpy()
    with pytest.raises(IndexRangeError, match="argument y"):
        step(X, LABELS + 1)
    np.testing.assert_array_equal(model.weight.numpy(), before)
    # The next step shows that the velocity is untouched too, and that the flag is cleared.
    step(X, LABELS)
    for _ in range(2):
        eager(fluid.tensor(X), fluid.tensor(LABELS))
    np.testing.assert_allclose(model.weight.numpy(), twin.weight.numpy(), atol=1e-6)


def test_a_step_is_one_graph_launch_and_state_stays_on_the_device(emulator, calls):
    _, optimizer, step = classifier()
    step = fluid.jit(step, target=emulator)
    step(X, LABELS)
    assert calls()["cudaLaunchKernelEx"] == step.stats.launches
    for _ in range(5):
        step(X, LABELS)
    assert calls() == {"cudaGraphLaunch": 5, "cudaStreamSynchronize": 5}
    optimizer.lr = 0.002
    step(X, LABELS)
    assert set(calls()) == {"cudaMemcpyAsync", "cudaGraphLaunch", "cudaStreamSynchronize"}


def test_state_moves_between_cuda_the_cpu_and_eager_code(cuda):
    (model, _, step), (twin, _, reference) = classifier(), classifier()
    x, y = fluid.tensor(X), fluid.tensor(LABELS)
    gpu, cpu, predict = fluid.jit(step, target=cuda), fluid.jit(step), fluid.jit(model, target=cuda)
    for runner in [gpu, cpu, gpu, None, gpu, gpu, None, cpu] * 2:
        loss = runner(X, LABELS) if runner else step(x, y).numpy()
        np.testing.assert_allclose(loss, reference(x, y).numpy(), rtol=1e-4)
        np.testing.assert_allclose(predict(X), twin(x).numpy(), atol=1e-4)


def test_a_dropped_function_frees_its_memory(emulator, calls):
    total, count = counter(emulator)
    count()
    del total, count
    collect_garbage()
    counts = calls()
    assert counts["cudaFreeAsync"] == counts["cudaMallocFromPoolAsync"] > 0


def test_cublas_is_of_the_release_of_nvcc_and_brings_no_other_header(tmp_path, monkeypatch):
    files = ["toolkit/bin/nvcc", "toolkit/include/cuda_runtime_api.h"]
    for release in (98, 99):
        wheel = f"site/nvidia/cu{release}"
        files += [f"{wheel}/include/{name}.h" for name in ("cublas_v2", "cuda_runtime")]
        files += [f"{wheel}/lib/libcublas.so.{release}"]
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("#define CUDART_VERSION  99010\n")
    (tmp_path / "toolkit/bin/nvcc").chmod(0o700)
    monkeypatch.setenv("NVCC", str(tmp_path / "toolkit/bin/nvcc"))
    monkeypatch.delitem(sys.modules, "nvidia", raising=False)
    monkeypatch.syspath_prepend(tmp_path / "site")
    (folder := tmp_path / "build").mkdir()
    assert cuda_toolkit.find_cublas().flags(folder) == ["-I.", "-L.", "-l:libcublas.so.99"]
    assert sorted(path.name for path in folder.iterdir()) == ["cublas_v2.h", "libcublas.so.99"]


@pytest.mark.skipif(not HAS_NVCC or HAS_DRIVER, reason="needs nvcc, and no driver")
def test_the_real_cublas_links_and_loads(tmp_path, monkeypatch):
    monkeypatch.setenv("NVCC", "nvcc")
    if (cublas := cuda_toolkit.find_cublas()) is None:
        pytest.skip("cuBLAS was not found")
    (awkward := tmp_path / "a space, a comma").symlink_to(cublas.library.parent)
    cublas = cublas._replace(library=awkward / cublas.library.name)
    source = header("cuda_convention") + header("cuda_blas")
    cuda_toolkit.build_cuda_library(source, cublas.flags(tmp_path), tmp_path)
    cublas.load()
    not_initialized = 100_001
    program = ctypes.CDLL(tmp_path / "program.so")
    assert program.fluid_open((ctypes.c_void_p * 3)()) == not_initialized


def on_device(array):
    result = DeviceArray(spec_of(array))
    result._buffer.upload(array)
    return result


def tensor_in(capsule):
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    return cuda_ffi().cast("dl_tensor *", pointer)


class Foreign:
    """Another library's array: `base` with some fields of its DLTensor changed."""

    def __init__(self, base, where=(2, 0), **fields):
        self.base, self.where, self.fields, self.streams = base, where, fields, []

    def __dlpack_device__(self):
        return self.where

    def __dlpack__(self, stream=None, **_):
        self.streams.append(stream)
        capsule = self.base.__dlpack__()
        for name, value in self.fields.items():
            if isinstance(value, tuple):
                getattr(tensor_in(capsule), name)[0 : len(value)] = value
            else:
                setattr(tensor_in(capsule), name, value)
        return capsule


@pytest.fixture
def double(cuda):
    return fluid.jit(lambda x: x + x, target=cuda)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64, np.bool_])
def test_device_arrays_in_and_out(cuda, dtype):
    flip = fluid.jit(lambda x: x[::-1], target=cuda)
    array = (X % 5).astype(dtype)
    result = flip(on_device(array))
    assert isinstance(result, DeviceArray)
    np.testing.assert_array_equal(flip(result).numpy(), array, strict=True)
    np.testing.assert_array_equal(np.asarray(result), array[::-1], strict=True)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"strides": cuda_ffi().NULL}, X),
        ({"strides": (1, 4)}, X.reshape(6, 4).T),
        ({"strides": (0, 1)}, X[[0, 0, 0, 0]]),
        ({"strides": (-6, 1), "byte_offset": 72}, X[::-1]),
        ({"shape": (3, 6), "byte_offset": 4}, X.ravel()[1:19].reshape(3, 6)),
        ({"shape": (3, 3), "strides": (6, 2), "byte_offset": 28}, X[1:, 1::2]),
        ({"shape": (0, 6)}, X[:0]),
    ],
    ids=["no-strides", "transposed", "broadcast", "reversed", "offset", "strided", "empty"],
)
def test_views_on_the_device(double, fields, expected):
    base = on_device(X)
    np.testing.assert_array_equal(double(Foreign(base, **fields)).numpy(), 2 * expected)
    np.testing.assert_array_equal(base.numpy(), X)


def test_host_and_device_feeds_together(cuda):
    function = fluid.jit(lambda x, y, scale: (x * scale + y, y.sum()), target=cuda)
    mixed, total = function(on_device(X), X, 2.0)
    np.testing.assert_array_equal(mixed.numpy(), 3 * X)
    assert float(total) == X.sum()
    assert isinstance(function(X, X, 2.0)[0], np.ndarray)


def test_the_producer_is_given_the_stream_on_every_call(double):
    array = Foreign(on_device(X))
    double(array)
    double(array)
    assert array.streams == [device().stream] * 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bits": 16}, "must hold f32"),
        ({"lanes": 2}, "must hold f32"),
        ({"where": (2, 1)}, "is on GPU 1, but fluid uses GPU 0"),
    ],
)
def test_arrays_that_cannot_be_used(double, changes, message):
    with pytest.raises(ArgumentError, match=f"argument x: .*{message}"):
        double(Foreign(on_device(X), **changes))


def test_a_result_is_shared_but_never_moved(double):
    result = double(on_device(X))
    for request in ({"copy": True}, {"dl_device": (1, 0)}):
        with pytest.raises(BufferError):
            result.__dlpack__(**request)
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(result, copy=False)


def test_numpy_as_producer(emulator):
    """Emulated device memory is host memory, so NumPy can check the layout of the structures."""
    array = X.copy()
    alive, view = weakref.ref(array), Foreign(array[1:, ::2])
    result = fluid.jit(lambda x: x + x, target=emulator)(view)
    np.testing.assert_array_equal(result.numpy(), 2 * X[1:, ::2])
    del array, view
    collect_garbage()
    assert alive() is None


def test_a_consumer_keeps_a_result_alive_and_then_frees_it(emulator, calls):
    double, x = fluid.jit(lambda x: x + x, target=emulator), on_device(X)
    consumed = np.from_dlpack(Foreign(double(x), where=(1, 0), device_type=1))
    double(on_device(X + 1))
    collect_garbage()
    np.testing.assert_array_equal(consumed, 2 * X)
    calls()
    del consumed
    counts = calls()
    # The consumer's kernels may still be reading it, so the free comes after a wait for them.
    assert (counts["cudaDeviceSynchronize"], counts["cudaFreeAsync"]) == (1, 1)


def test_results_and_unconsumed_capsules_do_not_leak(emulator, calls):
    double, x = fluid.jit(lambda x: x + x, target=emulator), on_device(X)
    double(x)
    calls()
    for _ in range(10):
        double(double(x)).__dlpack__()
    counts = calls()
    assert counts["cudaFreeAsync"] == counts["cudaMallocFromPoolAsync"] == 20
