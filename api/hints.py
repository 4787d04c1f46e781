"""What to say to someone who types a name from PyTorch or NumPy that fluid lacks."""

_STEP = "use `optimizer.minimize(loss)` for a whole step, or `fluid.grad(loss, tensors)`"

_INSTEAD = {
    **dict.fromkeys(["backward", "grad", "step", "zero_grad"], _STEP),
    **dict.fromkeys(["float", "double", "long", "to"], "a tensor converts with `astype`"),
    **dict.fromkeys(["data", "copy_"], "read with `numpy()`, and set a Parameter with `assign`"),
    **dict.fromkeys(
        ["requires_grad", "requires_grad_", "no_grad"],
        "to freeze a parameter, leave it out of the optimizer; to stop a gradient, use `detach()`",
    ),
    **dict.fromkeys(["ModuleDict", "ParameterDict"], "a module looks inside a plain dict"),
    "ParameterList": "a module looks inside a plain list",
    "array": "use `fluid.tensor`",
    "cat": "use `fluid.concatenate`",
    "clamp": "use `clip`",
    **dict.fromkeys(
        ["copy", "clone"], "a tensor never changes; `fluid.tensor(p)` keeps a Parameter's value"
    ),
    "dot": "use `@`",
    "dim": "use `ndim`",
    "numel": "use `size`",
    "permute": "use `transpose`",
    "unsqueeze": "use `fluid.expand_dims`, or index with None",
    "view": "use `reshape`",
    **dict.fromkeys(
        ["argmax", "argmin", "Conv1d", "Conv2d", "conv2d", "Dropout", "dropout", "Embedding"],
        "it is not supported yet",
    ),
}


def missing(owner: str, name: str) -> AttributeError:
    hint = f": {_INSTEAD[name]}" if name in _INSTEAD else ""
    return AttributeError(f"{owner} has no attribute {name!r}{hint}")
