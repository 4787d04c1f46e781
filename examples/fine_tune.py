"""Fine-tune an imported model, with PyTorch doing the same beside it.

A network learns the UCI handwritten digits in PyTorch and is exported to ONNX. Both frameworks
then teach it mirrored digits, with its first layer frozen.
"""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

import fluid
from fluid import nn, optim

BATCH = 64
SETTINGS = {"lr": 0.02, "momentum": 0.9}
FROZEN = "0.weight"

Step = Callable[[np.ndarray, np.ndarray], float]


def network() -> torch.nn.Module:
    layers = []
    for inputs, outputs in (1, 16), (16, 32):
        layers += [
            torch.nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
            torch.nn.BatchNorm2d(outputs),
            torch.nn.ReLU(),
            torch.nn.AvgPool2d(2),
        ]
    return torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(32 * 2 * 2, 10))


def imported(model: torch.nn.Module) -> nn.Module:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder) / "digits.onnx"
        torch.onnx.export(
            model,
            (torch.zeros(1, 1, 8, 8),),
            path,
            input_names=["images"],
            dynamic_axes={"images": {0: "batch"}},
            # Folding would merge each batch norm into its convolution.
            do_constant_folding=False,
            dynamo=False,
        )
        return fluid.load(path)


def fluid_step(model: nn.Module, frozen: str) -> Step:
    model.train()
    model.persistables[frozen].requires_grad = False
    optimizer = optim.Momentum(model.parameters(), **SETTINGS)

    @fluid.jit
    def step(images, labels):
        loss = nn.cross_entropy(model(images), labels)
        optimizer.minimize(loss)
        return loss

    return step


def torch_step(model: torch.nn.Module, frozen: str | None = None) -> Step:
    model.train()
    learned = [weight for name, weight in model.named_parameters() if name != frozen]
    optimizer = torch.optim.SGD(learned, **SETTINGS)

    def step(images, labels):
        loss = torch.nn.functional.cross_entropy(model(torch.tensor(images)), torch.tensor(labels))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def losses(images: np.ndarray, labels: np.ndarray, steps: int) -> Iterator[tuple[float, float]]:
    """Each fine-tuning step's loss, in fluid and in PyTorch."""
    torch.manual_seed(0)
    original, batches = network(), np.random.default_rng(0).choice(len(images), (steps, BATCH))
    pretrain = torch_step(original)
    for rows in batches:
        pretrain(images[rows], labels[rows])
    ours, theirs = fluid_step(imported(original), FROZEN), torch_step(original, FROZEN)
    for rows in batches:
        batch = images[rows, ..., ::-1].copy(), labels[rows]
        yield float(ours(*batch)), theirs(*batch)


def main() -> None:
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32).reshape(-1, 1, 8, 8)
    print("step    fluid  PyTorch")
    for step, (ours, theirs) in enumerate(losses(images, labels, 101)):
        if step % 10 == 0:
            print(f"{step:4} {ours:8.4f} {theirs:8.4f}")


if __name__ == "__main__":
    main()
