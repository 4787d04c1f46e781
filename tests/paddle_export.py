"""Saves models with Paddle, each in a folder with a `reference.npz` of what Paddle makes of them.

Run it with a Python that has Paddle. 3.x saves `.json` files, and 2.x `.pdmodel` files.

    python tests/paddle_export.py vision FOLDER    # an architecture of each family
    python tests/paddle_export.py ops FOLDER       # paddle_cases.py

`FLUID_TEST_MODELS=FOLDER pytest tests/test_paddle_models.py` then compares fluid with them.
`fixtures/paddle-ops.tar.xz` holds the folder that Paddle 2.6.2 and 3.3.1 fill with `ops`.
"""

import sys
from pathlib import Path

import numpy as np
import paddle
from paddle_cases import CASES, IS_OLD, fluid_ops

# For each family, the side of the image. With None, the file leaves it open.
FAMILIES = {
    "LeNet": 28, "alexnet": 224, "vgg11": None, "resnet18": None, "resnext50_32x4d": None,
    "wide_resnet50_2": None, "densenet121": None, "googlenet": 224, "inception_v3": 299,
    "mobilenet_v1": None, "mobilenet_v2": None, "mobilenet_v3_small": None,
    "mobilenet_v3_large": None, "shufflenet_v2_x0_25": 64, "shufflenet_v2_swish": 64,
    "squeezenet1_0": None, "squeezenet1_1": None,
}  # fmt: skip


class Case(paddle.nn.Layer):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = paddle.jit.not_to_static(function), paddle.nn.LayerList(layers)

    def forward(self, x):
        return self.function(x)


def drop_call_stacks(path):
    """They name the folders of the machine that saved the file."""
    from paddle.base.proto.framework_pb2 import ProgramDesc

    program = ProgramDesc.FromString(path.read_bytes())
    for attribute in (each for op in program.blocks[0].ops for each in op.attrs):
        if attribute.name == "op_callstack":
            del attribute.strings[:]
    path.write_bytes(program.SerializeToString())


def finish(folder, x, outputs):
    arrays = {f"out:{index}": np.asarray(output) for index, output in enumerate(outputs)}
    np.savez(folder / "reference.npz", **{"in:x": x}, **arrays)
    (folder / "model.pdiparams.info").unlink(missing_ok=True)
    if IS_OLD:
        drop_call_stacks(folder / "model.pdmodel")


def save(model, declared, x, folder):
    model.eval()
    outputs = paddle.utils.flatten(model(paddle.to_tensor(x)))
    spec = paddle.static.InputSpec(declared, "float32", "x")
    paddle.jit.save(model, str(folder / "model"), [spec])
    finish(folder, x, outputs)


def save_static(function, x, folder):
    paddle.enable_static()
    with paddle.static.program_guard(paddle.static.Program()):
        executor, feed = paddle.static.Executor(), paddle.static.data("x", [-1, *x.shape[1:]])
        fetches = function(feed)
        outputs = executor.run(feed={"x": x}, fetch_list=fetches)
        paddle.static.save_inference_model(str(folder / "model"), [feed], fetches, executor)
    paddle.disable_static()
    finish(folder, x, outputs)


def settle_statistics(model, x):
    """With the initial statistics, a deep network's outputs would vanish or explode."""
    for layer in model.sublayers():
        if "BatchNorm" in type(layer).__name__:
            layer._momentum = 0.0
    with paddle.no_grad():
        model(paddle.to_tensor(x))


def save_vision(name, folder, random):
    model, side = getattr(paddle.vision.models, name)(), FAMILIES[name]
    channels = 1 if name == "LeNet" else 3
    x = random.standard_normal((4, channels, side or 64, side or 72), np.float32)
    settle_statistics(model, x)
    save(model, [None, channels, side, side], x[:2], folder)


def save_ops(name, folder, random):
    x = random.standard_normal((2, 4, 7, 6), np.float32)
    if name == "fluid_ops":
        save_static(fluid_ops, x, folder)
        return
    made = CASES[name]()
    model = Case(*made) if isinstance(made, tuple) else Case(made)
    for parameter in model.parameters():
        if parameter.dtype == paddle.float32:
            parameter.set_value(random.uniform(0.1, 0.6, parameter.shape).astype(np.float32))
    save(model, [None, 4, 7, 6], x, folder)


def main(kind, root, *names):
    cases = [*CASES, "fluid_ops"] if IS_OLD else CASES
    function, known = {"vision": (save_vision, FAMILIES), "ops": (save_ops, cases)}[kind]
    for name in names or known:
        print(name, flush=True)
        paddle.seed(0)
        with paddle.utils.unique_name.guard():
            folder = Path(root, f"{name}-{'pdmodel' if IS_OLD else 'json'}")
            function(name, folder, np.random.default_rng(0))


if __name__ == "__main__":
    main(*sys.argv[1:])
