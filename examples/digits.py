"""Train a classifier on the UCI handwritten digits, with the whole step compiled to one C call."""

import time

import numpy as np
from rich.progress import track
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fluid
from fluid import nn, optim

EPOCHS = 100
BATCH = 32
LEARNING_RATE = 0.05

images, labels = load_digits(return_X_y=True)
train_images, test_images, train_labels, test_labels = train_test_split(
    (images / 16).astype(np.float32), labels, test_size=0.25, stratify=labels, random_state=0
)

fluid.seed(0)
model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
optimizer = optim.Momentum(model.parameters(), lr=LEARNING_RATE, momentum=0.9)


@fluid.jit
def step(images: fluid.Tensor, labels: fluid.Tensor) -> fluid.Tensor:
    loss = nn.cross_entropy(model(images), labels)
    optimizer.minimize(loss)
    return loss


@fluid.jit
def predict(images: fluid.Tensor) -> fluid.Tensor:
    return model(images)


start = time.perf_counter()
loss = step(train_images[:BATCH], train_labels[:BATCH])
print(f"First step, which compiles: {time.perf_counter() - start:.2f} s, loss {loss:.3f}")

rng = np.random.default_rng(0)
batches = len(train_images) // BATCH
start = time.perf_counter()
for epoch in track(range(EPOCHS), description="Training"):
    optimizer.lr = LEARNING_RATE * (1 - epoch / EPOCHS)  # a run-time value: nothing recompiles
    for rows in rng.choice(len(train_images), (batches, BATCH), replace=False):
        loss = step(train_images[rows], train_labels[rows])
steps_per_second = EPOCHS * batches / (time.perf_counter() - start)

accuracy = np.mean(predict(test_images).argmax(axis=1) == test_labels)
print(f"{steps_per_second:,.0f} steps per second, last loss {loss:.3f}")
print(f"Held-out accuracy: {accuracy:.1%} of {len(test_labels)} images")
