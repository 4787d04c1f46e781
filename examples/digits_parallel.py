"""Train the digit classifier on several ranks: `mpiexec -n 2 python examples/digits_parallel.py`.

With `--checkpoint FILE` it can be stopped, and resumed on any number of ranks.
"""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fluid
from fluid import distributed, nn, optim

# Of all ranks together.
BATCH = 64
STEPS_PER_REPORT = 200

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=40)
parser.add_argument("--checkpoint", metavar="FILE")
options = parser.parse_args()

images, labels = load_digits(return_X_y=True)
train_images, test_images, train_labels, test_labels = train_test_split(
    (images / 16).astype(np.float32), labels, test_size=0.25, stratify=labels, random_state=0
)

fluid.seed(0)
model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
optimizer = distributed.DataParallel(optim.Momentum(model.parameters(), lr=0.05))


@fluid.jit
def step(images: fluid.Tensor, labels: fluid.Tensor) -> fluid.Tensor:
    """Gives the loss of the whole batch."""
    losses = nn.cross_entropy(model(images), labels, reduction="none")
    optimizer.minimize(losses.mean())
    return distributed.all_reduce(losses.sum()) / BATCH


def say(message: str) -> None:
    if distributed.rank() == 0:
        print(message)


start = 0
if options.checkpoint:
    saved = distributed.load_checkpoint(options.checkpoint, model, optimizer, missing_ok=True)
    start = saved.get("steps", 0)
say(f"Ranks: {distributed.size()}, starting at step {start}")

batches = distributed.batches(
    len(train_images), BATCH, epochs=options.epochs, start=start, drop_last=True
)
for steps, rows in enumerate(batches, start + 1):
    loss = step(train_images[rows], train_labels[rows])
    if steps % STEPS_PER_REPORT == 0:
        say(f"Step {steps}: loss {loss:.4f}")
        if options.checkpoint:
            distributed.save_checkpoint(options.checkpoint, model, optimizer, {"steps": steps})

own_images, own_labels = distributed.shard(test_images, test_labels)
correct = distributed.all_reduce((model(own_images).argmax(axis=1) == own_labels).sum())
say(f"Held-out accuracy: {int(correct) / len(test_labels):.1%} of {len(test_labels)} images")
