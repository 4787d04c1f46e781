"""What to say to someone who types a name from PyTorch or NumPy that fluid lacks."""

_STEP = "use `optimizer.minimize(loss)` for a whole step, or `fluid.grad(loss, tensors)`"

_INSTEAD = {
    **dict.fromkeys(["backward", "grad", "step", "zero_grad"], _STEP),
    **dict.fromkeys(["float", "double", "long", "to"], "a tensor converts with `astype`"),
    **dict.fromkeys(["data", "copy_"], "read with `numpy()`, and set a Parameter with `assign`"),
    **dict.fromkeys(
        ["requires_grad", "requires_grad_"],
        "any float tensor has a gradient; only a Parameter can be frozen",
    ),
    "no_grad": "a gradient is computed only when asked for; to stop one, use `detach()`",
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
    "gather": "use `fluid.take_along_axis`",
    "index_select": "use `take`",
    "repeat_interleave": "use `repeat`",
    "masked_fill": "use `fluid.where`",
    **dict.fromkeys(["rand", "rand_like"], "use `fluid.random.uniform`"),
    **dict.fromkeys(["randn", "randn_like"], "use `fluid.random.normal`"),
    "randint": "use `fluid.random.integers`",
    "multinomial": "use `fluid.random.categorical`",
    "manual_seed": "use `fluid.seed`",
    **dict.fromkeys(["Conv3d", "conv3d", "sort", "argsort", "topk"], "it is not supported yet"),
}


def missing(owner: str, name: str) -> AttributeError:
    hint = f": {_INSTEAD[name]}" if name in _INSTEAD else ""
    return AttributeError(f"{owner} has no attribute {name!r}{hint}")
