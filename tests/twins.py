"""A fluid layer beside PyTorch's, with the same weights."""

import numpy as np
import torch

import fluid


def _turned(name, array):
    """fluid's projections are `[in, out]`."""
    return array.T if array.ndim == 2 and name.endswith(("proj.weight", "proj_weight")) else array


def share_weights(layer, twin):
    state = {name: _turned(name, array) for name, array in layer.state_dict().items()}
    twin.load_state_dict({name: torch.tensor(array) for name, array in state.items()})


def assert_same_state(layer, twin, tolerance=1e-5):
    assert list(layer.state_dict()) == list(twin.state_dict())
    for (name, ours), theirs in zip(
        layer.state_dict().items(), twin.state_dict().values(), strict=True
    ):
        np.testing.assert_allclose(_turned(name, ours), theirs, tolerance, tolerance, err_msg=name)


def assert_same_results(jit, cases):
    """Compares each `(function, twin, arrays)` in its value and in every float's gradient."""

    def uneven(y):
        return np.cos(np.arange(np.prod(y.shape)), dtype=np.float32).reshape(y.shape)

    def evaluate(inputs):
        results = []
        for (function, _, _), arrays in zip(cases, inputs, strict=True):
            tensors = list(map(fluid.tensor, arrays))
            y, floats = function(*tensors), [x for x in tensors if x.dtype.kind == "f"]
            results.append([y, *fluid.grad((y * uneven(y).tolist()).sum(), floats)])
        return results

    for run in (evaluate, jit(evaluate)):
        for number, found in enumerate(run([arrays for _, _, arrays in cases])):
            _, twin, arrays = cases[number]
            tensors = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
            y, floats = twin(*tensors), [x for x in tensors if x.requires_grad]
            grads = torch.autograd.grad((y * torch.tensor(uneven(y))).sum(), floats)
            for ours, theirs in zip(found, [y.detach(), *grads], strict=True):
                np.testing.assert_allclose(
                    np.asarray(ours), theirs.numpy(), 1e-4, 1e-5, err_msg=f"{number}", strict=True
                )
