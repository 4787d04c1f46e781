"""Train a convolutional network, with batch norm and dropout, on the UCI handwritten digits."""

import numpy as np
from rich.progress import track
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fluid
from fluid import Tensor, nn, optim

EPOCHS = 40
BATCH = 32
LEARNING_RATE = 3e-3

images, labels = load_digits(return_X_y=True)
images = (images / 16).astype(np.float32).reshape(-1, 1, 8, 8)
train_images, test_images, train_labels, test_labels = train_test_split(
    images, labels, test_size=0.25, stratify=labels, random_state=0
)


def stage(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


fluid.seed(0)
model = nn.Sequential(
    stage(1, 32), stage(32, 64), nn.Flatten(), nn.Dropout(0.25), nn.Linear(64 * 2 * 2, 10)
)
optimizer = optim.AdamW(model.parameters(), lr=LEARNING_RATE)


@fluid.jit
def step(images: Tensor, labels: Tensor) -> Tensor:
    loss = nn.cross_entropy(model(images), labels)
    optimizer.minimize(loss)
    return loss


@fluid.jit
def predict(images: Tensor) -> Tensor:
    return model(images).argmax(axis=1)


rng = np.random.default_rng(0)
batches = len(train_images) // BATCH
for epoch in track(range(EPOCHS), description="Training"):
    optimizer.lr = LEARNING_RATE * (1 - epoch / EPOCHS)
    for rows in rng.choice(len(train_images), (batches, BATCH), replace=False):
        loss = step(train_images[rows], train_labels[rows])

model.eval()
accuracy = np.mean(predict(test_images) == test_labels)
print(f"Last loss {loss:.3f}. Held-out accuracy: {accuracy:.1%} of {len(test_labels)} images")
