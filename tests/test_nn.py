"""Layers, losses and modules, against PyTorch's."""

import copy
import pickle

import numpy as np
import pytest
import torch

import fluid
from fluid import nn

RNG = np.random.default_rng(0)
X = (RNG.normal(size=(4, 3, 5)) * 3).astype(np.float32)
CLASSES = np.array([2, 0, 1, 2])
WEIGHTS = torch.tensor([0.5, 2, 1.25])
SMOOTHED = {"weight": WEIGHTS, "label_smoothing": 0.2}

LAYERS = [
    *((name, (), {}) for name in ("Identity", "ReLU", "ReLU6", "LeakyReLU", "ELU", "GELU", "SiLU")),
    *((name, (), {}) for name in ("Sigmoid", "Tanh", "Softplus", "Hardsigmoid", "Hardswish")),
    *((name, (), {}) for name in ("Mish", "SELU", "Softsign", "Hardtanh", "LogSigmoid", "PReLU")),
    ("Hardtanh", (-2, 0.5), {}),
    ("PReLU", (3, -0.5), {}),
    ("ReLU", (), {"inplace": True}),
    ("LeakyReLU", (0.2,), {}),
    ("ELU", (), {"alpha": 0.5}),
    ("GELU", ("tanh",), {}),
    ("Softmax", (), {"dim": 1}),
    ("LogSoftmax", (-1,), {}),
    ("Flatten", (), {}),
    ("Flatten", (0, 1), {}),
]

LOSSES = [
    *(
        (name, {"reduction": reduction}, x, target)
        for reduction in ("mean", "sum", "none")
        for name, x, target in [
            ("MSELoss", X, X[::-1] / 2),
            ("L1Loss", X, X[::-1] / 2),
            ("CrossEntropyLoss", X[:, :, 0], CLASSES),
        ]
    ),
    ("CrossEntropyLoss", {"ignore_index": 2}, X[:, :, 0], CLASSES),
    ("CrossEntropyLoss", {}, X[:, :, 0], np.array([1, -100, 0, -100])),
    ("CrossEntropyLoss", {}, X[:, :, 0], np.full(4, -100)),
    ("CrossEntropyLoss", {}, X[:, :, 0], CLASSES.astype(np.uint8)),
    ("CrossEntropyLoss", {}, X[0, 0], np.array(3)),
    ("CrossEntropyLoss", {}, X, RNG.integers(0, 3, (4, 5))),
    ("CrossEntropyLoss", {}, X, np.abs(X[::-1]) / 9),
    ("CrossEntropyLoss", {"weight": WEIGHTS, "ignore_index": 1}, X[:, :, 0], CLASSES),
    ("CrossEntropyLoss", {"label_smoothing": 0.1, "ignore_index": 1}, X[:, :, 0], CLASSES),
    ("CrossEntropyLoss", SMOOTHED | {"ignore_index": 0}, X, RNG.integers(0, 3, (4, 5))),
    ("CrossEntropyLoss", SMOOTHED | {"reduction": "none"}, X[0, :, 0], np.array(1)),
    ("CrossEntropyLoss", SMOOTHED, X, np.abs(X[::-1]) / 9),
    ("NLLLoss", {"reduction": "none"}, X[:, :, 0], np.array([1, -100, 0, 2])),
    ("NLLLoss", {"weight": WEIGHTS}, X, RNG.integers(0, 3, (4, 5))),
    ("BCEWithLogitsLoss", {"reduction": "none"}, X * 30, np.float32(X[::-1] > 0)),
    (
        "BCEWithLogitsLoss",
        {"pos_weight": WEIGHTS, "weight": 1 / WEIGHTS},
        X.mT,
        abs(X.mT[::-1]) / 9,
    ),
    ("HuberLoss", {"delta": 2.0, "reduction": "none"}, X, X[::-1] / 2),
    ("SmoothL1Loss", {"beta": 0.5}, X, X[::-1] / 2),
    ("SmoothL1Loss", {"beta": 0, "reduction": "sum"}, X, X[::-1] / 2),
]


def assert_like_pytorch(jit, cases):
    """Each case is a layer, its twin and their inputs. The first input's gradient counts too."""

    def evaluate(inputs):
        results = []
        for (layer, _, _), (x, *rest) in zip(cases, inputs, strict=True):
            y = layer(x := fluid.tensor(x), *rest)
            results.append((y, fluid.grad((y * y).sum(), x)))
        return results

    for run in (evaluate, jit(evaluate)):
        for (_, twin, inputs), found in zip(cases, run([c[2] for c in cases]), strict=True):
            x, *rest = (torch.tensor(array.copy()) for array in inputs)
            y = twin(x.requires_grad_().clone(), *rest)
            (y * y).sum().backward()
            for ours, theirs in zip(found, (y.detach().numpy(), x.grad.numpy()), strict=True):
                np.testing.assert_allclose(
                    np.asarray(ours), theirs, 2e-5, 1e-5, err_msg=str(twin), strict=True
                )


def test_activations(jit):
    cases = [
        (getattr(nn, name)(*args, **options), getattr(torch.nn, name)(*args, **options), [X])
        for name, args, options in LAYERS
    ]
    assert_like_pytorch(jit, cases)


def test_losses(jit):
    cases = [
        (getattr(nn, name)(**options), getattr(torch.nn, name)(**options), inputs)
        for name, options, *inputs in LOSSES
    ]
    assert_like_pytorch(jit, cases)


def test_linear(jit):
    fluid.seed(0)
    cases = []
    for x, bias in [(X, True), (X[0], False), (X[0, 0], True), (X[:0], True)]:
        layer, twin = nn.Linear(5, 2, bias), torch.nn.Linear(5, 2, bias)
        twin.load_state_dict({name: torch.tensor(p.T) for name, p in layer.state_dict().items()})
        cases.append((layer, twin, [x]))
    assert_like_pytorch(jit, cases)


def test_linear_starts_as_pytorch_s_does_and_repeats_with_the_seed():
    fluid.seed(1)
    first, second = nn.Linear(100, 50), nn.Linear(100, 50)
    fluid.seed(1)
    weight = first.weight.numpy()
    assert (weight.shape, weight.dtype) == ((100, 50), np.float32)
    assert 0.099 < np.abs(weight).max() <= 0.1
    assert weight.std() == pytest.approx(0.1 / 3**0.5, rel=0.03)
    assert np.array_equal(weight, nn.Linear(100, 50).weight)
    assert not np.array_equal(weight, second.weight)


def test_layers_convert_data_to_their_own_type(jit):
    layer = nn.Linear(2, 1)
    layer.load_state_dict({"weight": [[1], [2]], "bias": [0.5]})
    for run in (layer, jit(layer)):
        for dtype in (np.float64, np.uint8):
            y = run(np.array([[3, 4]], dtype))
            assert (y.dtype, y.tolist()) == (np.float32, [[11.5]])


def test_whole_weights_do_not_truncate_the_input():
    assert nn.linear([0.5, 0.25], [[1], [2]]).tolist() == [1]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(np.ones(2, np.float32))
        self.body = nn.Sequential(nn.Linear(2, 2), nn.sigmoid, nn.Linear(2, 2, bias=False))
        self.heads = {"tied": [self.body[0]]}

    def forward(self, x):
        return self.heads["tied"][0](self.body(x)) * self.scale


def test_members_are_found_once_each():
    names = [name for name, _ in Block().named_parameters()]
    assert names == ["scale", "body.0.weight", "body.0.bias", "body.2.weight"]
    assert [name for name, _ in Block().named_modules()] == ["", "body", "body.0", "body.2"]


def test_state_dicts_have_pytorch_s_names():
    def tied(library):
        layer = library.Linear(2, 2)
        return library.Sequential(layer, library.ReLU(), library.ModuleList([layer]))

    assert list(tied(nn).state_dict()) == list(tied(torch.nn).state_dict())


def test_a_state_dict_is_a_snapshot_that_loads(jit):
    model, other, x = Block(), Block(), X[0, :, :2]
    compiled, state, expected = jit(other), model.state_dict(), model(x).numpy()
    compiled(x)
    model.scale.assign(0)
    other.load_state_dict(state)
    np.testing.assert_allclose(compiled(x), expected, atol=1e-6)


def test_buffers_are_saved_but_not_learned():
    model = nn.Sequential(nn.Linear(2, 2), nn.CrossEntropyLoss(np.ones(2)))
    model[0].register_buffer("steps", 3)
    model[0].register_buffer("scratch", np.ones(2), persistent=False)
    for each in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert [name for name, _ in each.named_parameters()] == ["0.weight", "0.bias"]
        assert [name for name, _ in each.named_buffers()] == ["0.steps", "0.scratch", "1.weight"]
        assert list(each.state_dict()) == ["0.weight", "0.bias", "0.steps", "1.weight"]
    model[0].steps += 1
    assert model.requires_grad_().state_dict()["0.steps"] == 4
    with pytest.raises(fluid.ArgumentError, match="is a Buffer, and would no longer be saved"):
        model[0].steps = model[0].steps + 1


def test_every_function_is_in_functional():
    names = [name for name in dir(nn) if name[0].islower() and name != "functional"]
    assert sorted(nn.functional.__all__) == names


def test_a_bad_state_dict_changes_nothing():
    layer = nn.Linear(2, 3)
    before = layer.weight.numpy()
    with pytest.raises(fluid.ArgumentError, match=r"bias: expected f32\[3\]"):
        layer.load_state_dict({"weight": np.ones((2, 3)), "bias": np.ones(2)})
    partial = {"weight": np.ones((2, 3)), "other": 0}
    with pytest.raises(fluid.ArgumentError, match=r"missing \['bias'\], unexpected \['other'\]"):
        layer.load_state_dict(partial)
    assert np.array_equal(layer.weight, before)
    layer.load_state_dict(partial, strict=False)
    assert (layer.weight == 1).all()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_parameters_of_its_own(jit, duplicate):
    model, x = Block(), X[0, :, :2]
    other = duplicate(model)
    other.scale.assign(2)
    once, twice = jit(lambda x: (model(x), other(x)))(x)
    np.testing.assert_allclose(twice, 2 * once, atol=1e-6)
    assert other.heads["tied"][0] is other.body[0]


def test_modes_and_apply_reach_every_module():
    model, visited = Block(), []
    assert not any(module.training for module in model.eval().modules())
    assert all(module.training for module in model.train().modules())
    model.body.apply(visited.append)
    assert visited == [model.body[0], model.body[2], model.body]


def test_a_module_may_refer_to_its_parent():
    model = Block()
    model.body.owner = model
    assert (len(model.parameters()), len(model.state_dict())) == (4, 6)
    assert repr(model).count("Block") == 1


def test_sequences_index_like_lists():
    first, second, third = nn.ReLU(), nn.Tanh(), nn.Identity()
    model = nn.Sequential(first).extend([second]).append(third)
    assert (len(model), model[-1], list(model[:2])) == (3, third, [first, second])
    model[0] = fluid.negative
    np.testing.assert_allclose(model[:2](X), np.tanh(-X), atol=1e-6)


def test_a_model_prints_its_layers():
    assert repr(nn.Sequential(nn.Linear(2, 3), nn.Sequential(nn.LeakyReLU()))).splitlines() == [
        "Sequential(",
        "  (0): Linear(in_features=2, out_features=3)",
        "  (1): Sequential(",
        "    (0): LeakyReLU(negative_slope=0.01)",
        "  )",
        ")",
    ]


def test_an_update_by_hand_changes_the_parameter(jit):
    parameters = [nn.Parameter(np.float32([4, 8]))]

    def step():
        for p in parameters:
            p -= 0.25 * fluid.grad((p * p).sum(), p)

    step()
    jit(step)()
    assert parameters[0].tolist() == [1, 2]


@pytest.mark.parametrize(("name", "hint"), [("grad", "minimize"), ("data", "assign")])
def test_pytorch_s_attributes_do_not_pass_without_effect(name, hint):
    with pytest.raises(AttributeError, match=hint):
        setattr(nn.Parameter(np.ones(2)), name, False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Linear(4, 2)(X), "5 is not 4"),
        (lambda: nn.Linear(4 / 2, 2), "whole numbers"),
        (lambda: nn.Linear(2, 2, dtype=int), "float32 or float64"),
        (lambda: setattr(nn.Linear(2, 2), "weight", np.eye(2)), "no longer be trained"),
        (lambda: nn.Linear(2, 2).weight.assign(np.ones(2)), r"cannot assign shape \[2\]"),
        (lambda: nn.Sequential([nn.ReLU()]), "one per argument"),
        (lambda: nn.Flatten(2, 1)(X), "start_dim comes after"),
        (lambda: nn.mse_loss(np.ones((4, 1)), np.ones(4)), "not shaped like"),
        (lambda: nn.mse_loss(X, X, reduction="avg"), "reduction is"),
        (lambda: nn.cross_entropy(X[0], CLASSES), "do not match logits"),
        (lambda: nn.cross_entropy(X[:, 0], CLASSES * 1.0), "soft labels"),
        (lambda: nn.cross_entropy(X[:, :2, 0], CLASSES), r"must lie in \[0, 2\)"),
        (lambda: nn.nll_loss(X[:, :2, 0], CLASSES, [1, 2]), r"must lie in \[0, 2\)"),
        (lambda: nn.cross_entropy(X[:, :, 0], CLASSES, [1]), "one weight for each of 3"),
        (lambda: nn.cross_entropy(X, X, label_smoothing=2), "label_smoothing lies in"),
        (lambda: nn.binary_cross_entropy_with_logits(X[0], X[0], X), "cannot broadcast"),
        (lambda: nn.huber_loss(X, X, delta=0), "delta must be"),
        (lambda: nn.PReLU(5)(X), "one per channel"),
        (lambda: nn.hardtanh(X, 1, -1), "above max_val"),
        (lambda: nn.Parameter(X, False), "pass requires_grad by keyword"),
        (lambda: nn.Buffer(X).requires_grad_(), "cannot have a gradient"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(fluid.ArgumentError, match=message):
        call()
