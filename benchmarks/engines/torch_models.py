"""The workloads' models in PyTorch, as functions of their parameters."""

from collections.abc import Iterator, Sequence

from torch import Tensor, addmm
from torch.nn import functional

from benchmarks import layers
from benchmarks.workloads import Cnn, Gpt, Mlp, Training


def loss(
    workload: Training,
    parameters: Sequence[Tensor],
    statistics: Sequence[Tensor],
    x: Tensor,
    labels: Tensor,
) -> Tensor:
    """Batch norms update `statistics` in place."""
    if isinstance(workload, Mlp):
        logits = _mlp(parameters, x)
    elif isinstance(workload, Cnn):
        logits = _cnn(workload.layers, iter(parameters), iter(statistics), x)
    else:
        logits = _gpt(workload, iter(parameters), x)
    return functional.cross_entropy(logits, labels)


def _mlp(parameters: Sequence[Tensor], x: Tensor) -> Tensor:
    *hidden, last = zip(parameters[::2], parameters[1::2], strict=True)
    for weight, bias in hidden:
        x = addmm(bias, x, weight).relu_()
    return addmm(last[1], x, last[0])


def _linear(parameters: Iterator[Tensor], x: Tensor) -> Tensor:
    weight, bias = next(parameters), next(parameters)
    return addmm(bias, x, weight)


def _cnn(
    listed: layers.Layers, parameters: Iterator[Tensor], statistics: Iterator[Tensor], x: Tensor
) -> Tensor:
    for layer in listed:
        match layer:
            case layers.Conv():
                weight, bias = next(parameters), next(parameters) if layer.bias else None
                x = functional.conv2d(x, weight, bias, layer.stride, layer.padding)
            case layers.BatchNorm():
                operands = next(statistics), next(statistics), next(parameters), next(parameters)
                x = functional.batch_norm(x, *operands, training=True)
            case layers.Relu():
                x = x.relu_()
            case layers.MaxPool():
                x = functional.max_pool2d(x, layer.size)
            case layers.GlobalAverage():
                x = functional.adaptive_avg_pool2d(x, 1)
            case layers.Dense():
                x = _linear(parameters, x.flatten(1))
            case layers.Residual():
                body = _cnn(layer.body, parameters, statistics, x)
                x = body + _cnn(layer.shortcut, parameters, statistics, x)
    return x


def _gpt(gpt: Gpt, parameters: Iterator[Tensor], tokens: Tensor) -> Tensor:
    def after_norm(x: Tensor) -> Tensor:
        x = functional.layer_norm(x, [gpt.width], next(parameters), next(parameters))
        return _linear(parameters, x)

    x = (functional.embedding(tokens, next(parameters)) + next(parameters)).flatten(0, 1)
    for _ in range(gpt.blocks):
        parts = after_norm(x).view(*tokens.shape, 3, gpt.heads, -1).unbind(2)
        q, k, v = (part.transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + _linear(parameters, attended.transpose(1, 2).reshape(x.shape))
        x = x + _linear(parameters, functional.gelu(after_norm(x)))
    return after_norm(x)
