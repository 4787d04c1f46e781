"""Checkpoints and saved programs."""

import copy
import json
import math
import os
import random
import stat
from pathlib import Path

import numpy as np
import processes
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from test_compile import NAMED_SIZES

import fluid
from fluid import nn, optim, randomness

# Written by the first release that had each format. Users have such files: never remake them.
FIXTURES = Path(__file__).parent / "fixtures"
X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)

TRAINER = """
from fluid import nn, optim

model = nn.Sequential(nn.Linear(3, 40), nn.BatchNorm1d(40), nn.Dropout(0.3), nn.Linear(40, 2))
opt = optim.AdamW(model.parameters(), lr=0.01)
x = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)

def train(x):
    loss = (model(x) ** 2).mean()
    opt.minimize(loss)
    return loss
"""


def trainer():
    exec(TRAINER, scope := {"np": np})
    return scope["model"], scope["opt"], scope["train"]


def everything(model, opt):
    settings = [{**group, "params": None} for group in opt.param_groups]
    draws = randomness.STATE.numpy(), randomness.generator().bit_generator.state
    return model.state_dict(), opt.state_dict(), settings, opt.clip_norm, draws


def rewrite(path, change):
    """Edits a file as another tool would, which drops the checksums."""
    with safetensors.safe_open(path, "np") as file:
        notes = json.loads(file.metadata()["fluid"])
    tensors = safetensors.numpy.load(path.read_bytes())
    del notes["crc32"]
    change(notes, tensors)
    safetensors.numpy.save_file(tensors, path, {"fluid": json.dumps(notes)})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my modèle 1.safetensors"


def test_a_new_process_continues_bit_for_bit(path):
    model, opt, train = trainer()
    step = fluid.jit(train)
    opt.lr, opt.clip_norm, opt.param_groups[0]["betas"] = 0.003, 0.5, (0.8, 0.9)
    step(X), step(X)
    fluid.save_checkpoint(path, model, opt, {"step": 2})
    resumed = """
step = fluid.jit(train)
extra = fluid.load_checkpoint(os.environ["FILE"], model, opt)
print(extra, [float(step(x)) for _ in range(3)], nn.Linear(1, 1).weight.item())
"""
    expected = f"{{'step': 2}} {[float(step(X)) for _ in range(3)]} {nn.Linear(1, 1).weight.item()}"
    assert processes.run(TRAINER + resumed, FILE=path) == expected


def test_the_file_is_the_same_wherever_the_state_lives(jit, path):
    model = nn.Linear(3, 70)
    opt = optim.Momentum(model.parameters(), lr=0.1)
    step = jit(lambda x: opt.minimize((model(x) ** 2).mean()))
    fluid.save_checkpoint(path, model, opt)
    plain = path.read_bytes()
    step(X)
    after = everything(model, opt)
    fluid.load_checkpoint(path, model, opt)
    fluid.save_checkpoint(path, model, opt)
    assert path.read_bytes() == plain
    step(X)
    assert_equal(everything(model, opt), after)


@pytest.mark.parametrize("momenta", [(0.9, 0.9, 0), (0, 0, 0.9), (0.9, 0, 0), (0.9, 0, 0.5)])
def test_the_saved_settings_decide_what_state_there_is(path, momenta):
    def run(momentum):
        model = nn.Linear(3, 2)
        opt = optim.SGD(model.parameters(), 0.1, momentum)
        return model, opt, lambda x: opt.minimize((model(x) ** 2).mean())

    model, opt, train = run(momenta[0])
    train(X)
    opt.param_groups[0]["momentum"] = momenta[1]
    fluid.save_checkpoint(path, model, opt)
    other, other_opt, other_train = run(momenta[2])
    (step := fluid.jit(other_train))(X)
    fluid.load_checkpoint(path, other, other_opt)
    train(X), step(X)
    for ours, theirs in ((model, other), (opt, other_opt)):
        assert ours.state_dict().keys() == theirs.state_dict().keys()
        for name, array in theirs.state_dict().items():
            assert_allclose(array, ours.state_dict()[name], rtol=1e-5, atol=1e-6)


def test_several_models_and_optimizers_are_matched_by_name(path):
    def run(order):
        net, scale = nn.Linear(3, 3), nn.Parameter(np.float32(2))
        opts = [optim.Adam(net.parameters()[::order]), optim.SGD([scale], 0.1)]
        return {"net": net, "scale": scale}, opts

    models, opts = run(1)
    for opt in opts:
        opt.minimize((models["net"](X) * models["scale"]).sum())
    fluid.save_checkpoint(path, models, opts)
    others, other_opts = run(-1)
    fluid.load_checkpoint(path, others, other_opts)
    assert others["scale"].item() == models["scale"].item() != 2
    assert_array_equal(other_opts[0].state_dict()["1.moment1"], opts[0].state_dict()["0.moment1"])
    with pytest.raises(fluid.ArgumentError, match=r"optimizer\.1 updates .* not in the model"):
        fluid.save_checkpoint(path, models["net"], opts)


def test_a_schedule_and_half_an_accumulated_step(path):
    def run(accumulates=True):
        model = nn.Linear(3, 2)
        opt = optim.Momentum(model.parameters(), 0.1, accumulates=accumulates)
        return model, [opt, optim.lr_scheduler.StepLR(opt, 2)]

    first, second, plain = run(), run(), run(accumulates=False)
    model, (opt, schedule) = first
    schedule.step(), opt.accumulate(model(X).sum())
    fluid.save_checkpoint(path, *first)
    fluid.load_checkpoint(path, *second)
    with pytest.raises(fluid.FileError, match="set accumulates=True"):
        fluid.load_checkpoint(path, *plain)
    for model, (opt, schedule) in (first, second):
        schedule.step(), opt.minimize(model(X).sum())
    assert_equal(everything(first[0], first[1][0]), everything(model, opt))
    for source, destination in ((first, plain), (plain, second)):
        fluid.save_checkpoint(path, *source)
        fluid.load_checkpoint(path, *destination)


def test_only_the_weights(path):
    model, opt, train = trainer()
    fluid.save_checkpoint(path, model, opt)
    weights = model.state_dict()
    train(X)
    rest = everything(model, opt)[1:]
    fluid.load_checkpoint(path, model, random_state=False)
    assert_equal(everything(model, opt), (weights, *rest))


def test_extra_values_come_back_as_they_were(path):
    extra = {
        "plain": [1, 2**100, 0.1, -0.0, math.inf, math.nan, "é\ud800", None, True],
        "keys": {1: "a", (2, 3): {"tuple": []}},
        "generators": (random.getstate(), np.random.default_rng(1).bit_generator.state),
        "arrays": [X.T, X[::-1], X[:0], np.uint8([7]), np.array(0.5), np.float64(3), np.True_],
    }
    fluid.save_checkpoint(path, [], extra=extra)
    assert repr(fluid.load_checkpoint(path, [])) == repr(extra)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"a": [{1}]}, r"extra\['a'\]\[0\]: cannot save a set"),
        ({"a": np.array(["text"])}, "cannot save <U4 data"),
        ({"a": (loop := [], loop.append(loop))}, "nested more than"),
        (3, "extra must be a dict"),
    ],
)
def test_extra_values_that_cannot_be_saved(path, extra, message):
    with pytest.raises(fluid.ArgumentError, match=message):
        fluid.save_checkpoint(path, [], extra=extra)
    assert not path.exists()


def _bytes(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


def _edit(change):
    return lambda path: rewrite(path, change)


def _optimizer(**changes):
    return _edit(lambda notes, _: notes["contents"]["optimizers"]["optimizer"].update(changes))


def _group(**changes):
    return _edit(lambda n, _: n["contents"]["optimizers"]["optimizer"]["groups"][0].update(changes))


FLAWS = {
    "No such file": Path.unlink,
    "truncated: it ends in its header, after 0": _bytes(lambda data: b""),
    "truncated: it ends in its header, after 99": _bytes(lambda data: data[:99]),
    r"truncated in tensor 'optimizer\.3\.weight\.moment2'": _bytes(lambda data: data[:-1]),
    r"tensor 'optimizer\.3\.weight\.moment2' is damaged": _bytes(lambda data: data[:-4] + b"oops"),
    "the file is damaged": _bytes(lambda data: data + b"\n"),
    "header is damaged": _bytes(lambda data: data[:9] + b"?" + data[10:]),
    "description is damaged": _bytes(lambda data: data.replace(b"0.999", b"0.998")),
    "not a safetensors file": _bytes(lambda data: b"PK\x03\x04" + bytes(99)),
    "Git LFS pointer": _bytes(lambda data: b"version https://git-lfs.github.com/spec/v1\n"),
    "not a fluid checkpoint": lambda path: safetensors.numpy.save_file({"x": X}, path),
    "open it with fluid.load": lambda path: fluid.trace(abs, X).save(path),
    "format version 2.*upgrade": _edit(lambda notes, _: notes.update(version=2, contents=None)),
    "malformed": _edit(lambda notes, _: notes["contents"].update(initializer={})),
    "no tensor 'model.3.bias'": _edit(lambda _, tensors: tensors.pop("model.3.bias")),
    "no tensor 'random.state'": _edit(lambda _, tensors: tensors.pop("random.state")),
    "no place for tensor 'model.x'": _edit(lambda _, tensors: tensors.update({"model.x": X})),
    r"'optimizer.3.bias.moment1': expected f32\[2\], but found f32\[4, 3\]": _edit(
        lambda _, tensors: tensors.update({"optimizer.3.bias.moment1": X})
    ),
    r"'model.3.bias': expected f32\[2\], but found f64\[2\]": _edit(
        lambda _, tensors: tensors.update({"model.3.bias": np.ones(2)})
    ),
    "has no optimizer": _edit(lambda notes, _: notes["contents"]["optimizers"].clear()),
    "is adamw, but was sgd": _optimizer(algorithm="sgd"),
    "has 1 parameter groups, but had 0": _optimizer(groups=[]),
    "group 0 of optimizer has 0.bias here, but not in the file": _group(params=[]),
    "no setting 'amsgrad'": _group(amsgrad=True),
    "lr must be a number": _group(lr=-1),
}


@pytest.mark.parametrize("message", FLAWS)
def test_a_flawed_checkpoint_changes_nothing(path, message):
    model, opt, train = trainer()
    fluid.save_checkpoint(path, model, opt)
    FLAWS[message](path)
    opt.clip_norm, opt.param_groups[0]["eps"] = 1.0, 1e-3
    train(X)
    before = everything(model, opt)
    with pytest.raises(fluid.FileError, match=f"modèle 1.safetensors: .*{message}"):
        fluid.load_checkpoint(path, model, opt)
    assert_equal(everything(model, opt), before)


def test_tied_weights_must_be_tied_in_the_file(path):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    fluid.save_checkpoint(path, model)
    model[1].weight = model[0].weight
    with pytest.raises(
        fluid.FileError, match=r"'model\.1\.weight' differs from 'model\.0\.weight'"
    ):
        fluid.load_checkpoint(path, model)
    fluid.save_checkpoint(path, model)
    fluid.load_checkpoint(path, model)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    fluid.save_checkpoint(path, [], extra={"epoch": 1})
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(fluid.FileError, match="cannot write: No space left"):
        fluid.save_checkpoint(path, [], extra={"epoch": 2})
    assert (list(path.parent.iterdir()), fluid.load_checkpoint(path, [])) == ([path], {"epoch": 1})
    for place, message in [(path.parent, "it is a folder"), (path.parent / "a" / "b", "No such")]:
        with pytest.raises(fluid.FileError, match=message):
            fluid.save_checkpoint(place, [])


def test_a_save_keeps_links_and_permissions(path):
    path.touch(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    fluid.save_checkpoint(link, [])
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o600
    assert fluid.load_checkpoint(path, []) == {}


def test_traced_code_cannot_load_a_checkpoint(path):
    with pytest.raises(fluid.TraceError, match="from traced code"):
        fluid.trace(lambda: fluid.load_checkpoint(path, []))


def test_a_program_round_trips(tmp_path):
    model, offsets = nn.Linear(3, 2), np.float32([1, -np.inf])
    program = fluid.trace(lambda x, k: (model(x) * k + offsets, x.sum() > 0), X, 2.0)
    program.save(path := tmp_path / "any name")
    expected = fluid.compile(program)(X, 0.5)
    compiled, loaded = fluid.compile(path), fluid.load(path)
    assert str(compiled.program) == str(program)
    assert_equal(compiled(X, 0.5), expected)
    for module in (loaded, copy.deepcopy(loaded), fluid.jit(loaded)):
        for found, wanted in zip(
            module(X.tolist() if module is loaded else X, feed_1=0.5), expected, strict=True
        ):
            assert_allclose(found, wanted, rtol=1e-6)
    assert list(dict(loaded.named_parameters())) == [model.weight.name, model.bias.name]
    assert_array_equal(loaded.state_dict()["captured_0"], offsets)


def test_a_loaded_module_trains_like_the_original(path):
    original = trainer()[0]
    fluid.trace(original, X).save(path)
    losses = []
    for body in (original, fluid.load(path)):
        fluid.seed(0)
        model = nn.Sequential(body, nn.Linear(2, 1))
        opt = optim.SGD(model.parameters(), 0.1)

        def train(x, model=model, opt=opt):
            opt.minimize(loss := (model(x) ** 2).mean())
            return loss

        step = fluid.jit(train)
        losses.append([float(each(X)) for each in (train, step, step)])
        losses[-1].append(sum(array.sum(dtype=float) for array in model.state_dict().values()))
    assert_allclose(*losses, rtol=1e-5)


def test_a_saved_training_step_keeps_training(path):
    *_, train = trainer()
    fluid.trace(train, X).save(path)
    losses = []
    for step in (train, fluid.load(path)):
        fluid.seed(0)
        losses.append([float(step(X)) for _ in range(3)])
    assert losses[0] == losses[1]


def test_a_loaded_module_checks_its_arguments(path):
    fluid.trace(lambda x, n: x * n.astype("f32"), X, np.int32([1, 2, 3])).save(path)
    loaded = fluid.load(path)
    assert_array_equal(loaded(X, [2, 2, 2]), 2 * X)
    for call, message in [
        (lambda: loaded(X), r"expected the arguments \(feed_0, feed_1\)"),
        (lambda: loaded(X[:2], [1, 2, 3]), r"feed_0: expected f32\[4, 3\], but found f32\[2, 3\]"),
        (lambda: loaded(X, [1, 2, 2**40]), "feed_1: .* do not fit"),
        (lambda: fluid.trace(loaded, X, X[0]), "feed_1: expected int32 data"),
    ]:
        with pytest.raises(fluid.ArgumentError, match=message):
            call()


def test_named_sizes_survive(path):
    fluid.compile(NAMED_SIZES).program.save(path)
    loaded = fluid.load(path)
    for rows in (1, 3):
        assert loaded(np.ones((rows, 2)), np.ones(2 * rows))[0].tolist() == [2] * 2 * rows


def _mlir(old, new):
    return _edit(lambda n, _: n["contents"].update(mlir=n["contents"]["mlir"].replace(old, new)))


@pytest.mark.parametrize("reader", [fluid.load, fluid.compile])
@pytest.mark.parametrize(
    ("flaw", "message"),
    [
        (_bytes(lambda data: data[:5]), "truncated: it ends in its header"),
        (_bytes(lambda data: data[:-1]), "truncated in tensor 'persistable.w'"),
        (_edit(lambda _, tensors: tensors.clear()), "no tensor 'persistable.w'"),
        (_edit(lambda _, t: t.update({"persistable.w": X[0]})), "'persistable.w': expected f32"),
        (_edit(lambda notes, _: notes.update(version=2)), "format version 2"),
        (_mlir("elementwise_add", "novelty"), "may need a newer fluid.*fluid.novelty"),
        (lambda path: fluid.save_checkpoint(path, []), "open it with fluid.load_checkpoint"),
    ],
)
def test_a_flawed_program_is_refused(tmp_path, reader, flaw, message):
    w = nn.Parameter(X, "w")
    fluid.trace(lambda x: x + w, X).save(path := tmp_path / "model.fluid")
    flaw(path)
    with pytest.raises(fluid.FileError, match=message):
        reader(path)


def fixture_run():
    model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2), nn.Dropout(0.5), nn.Linear(2, 1))
    opts = [optim.Adam(model[:3].parameters()), optim.SGD(model[3].parameters())]

    def train():
        loss = (model(X) ** 2).mean()
        for opt in opts:
            opt.minimize(loss)
        return float(loss)

    return model, opts, train


def test_a_checkpoint_of_version_1():
    model, opts, train = fixture_run()
    extra = fluid.load_checkpoint(FIXTURES / "checkpoint-1.safetensors", model, opts)
    assert extra["best"] == (math.inf, np.float32(0.5))
    assert_allclose([train() for _ in range(3)], extra["next losses"], rtol=1e-5)


def test_a_program_of_version_1():
    loaded = fluid.load(FIXTURES / "program-1.fluid")
    fluid.seed(0)
    images = np.linspace(-1, 1, 32, dtype=np.float32).reshape(2, 1, 4, 4)
    assert_allclose(
        loaded(images, [[0, 1], [2, 0]]),
        [[-0.4372944, 0.849828], [0.7050323, 0.6013876]],
        rtol=1e-5,
    )


def test_importing_fluid_leaves_safetensors_alone():
    assert processes.run("fluid.jit, fluid.load; print('safetensors' in sys.modules)") == "False"
