"""Train a small GPT on the characters of a text file, and let it write more of the same."""

import argparse
import sys
import unicodedata
from pathlib import Path

import numpy as np
from rich.progress import track

import fluid
from fluid import Tensor, nn, optim

BLOCKS, WIDTH, HEADS, CONTEXT = 4, 128, 4, 64
BATCH = 12
LEARNING_RATE = 2e-3
WARM_UP = 50
TEMPERATURE = 0.8


class Block(nn.Module):
    def __init__(self) -> None:
        self.qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.projection = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).reshape(*x.shape[:2], 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
        attended = nn.attention(q, k, v, causal=True)
        x = x + self.projection(attended.transpose(0, 2, 1, 3).reshape(x.shape))
        return x + self.mlp(x)


class Gpt(nn.Module):
    def __init__(self, vocabulary: int) -> None:
        self.characters = nn.Embedding(vocabulary, WIDTH)
        self.positions = nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(BLOCKS)))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, vocabulary))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.blocks(self.characters(tokens) + self.positions.weight))


def read(path: Path, encoding: str) -> str:
    try:
        text = unicodedata.normalize("NFC", path.read_text(encoding))
    except UnicodeError as error:
        sys.exit(f"{path}: {error}. Give its encoding, as in --encoding utf-16 or cp1252.")
    except (OSError, LookupError) as error:
        sys.exit(f"{path}: {error}")
    if "\0" in text:
        sys.exit(f"{path} has NUL characters. If it is UTF-16 text, pass --encoding utf-16-le.")
    if len(text) <= CONTEXT:
        sys.exit(f"{path} has {len(text)} characters, and needs more than {CONTEXT}.")
    return text


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", type=Path, help="plain text, such as a book")
parser.add_argument("--encoding", default="utf-8-sig", help="of the file (default: UTF-8)")
parser.add_argument("--steps", type=int, default=1500, help="to train for (default: 1500)")
arguments = parser.parse_args()
if (steps := arguments.steps) < 1:
    parser.error("--steps must be positive")

text = read(arguments.file, arguments.encoding)
alphabet = sorted(set(text))
numbers = {character: number for number, character in enumerate(alphabet)}
tokens = np.fromiter(map(numbers.get, text), np.int32, len(text))
windows = np.lib.stride_tricks.sliding_window_view(tokens, CONTEXT + 1)
print(f"{len(text):,} characters, {len(alphabet)} of them different")

fluid.seed(0)
model = Gpt(len(alphabet))
optimizer = optim.AdamW(model.parameters(), lr=LEARNING_RATE)


@fluid.jit
def step(batch: Tensor) -> Tensor:
    logits = model(batch[:, :-1])
    loss = nn.cross_entropy(logits.reshape(-1, len(alphabet)), batch[:, 1:].flatten())
    optimizer.minimize(loss)
    return loss


@fluid.jit
def next_token(context: Tensor) -> Tensor:
    return fluid.random.categorical(model(context[None])[0, -1] / TEMPERATURE)


rng = np.random.default_rng(0)
losses = []
for count in track(range(steps), description="Training"):
    optimizer.lr = LEARNING_RATE * min((count + 1) / WARM_UP, 1 - count / steps)
    losses.append(step(windows[rng.integers(len(windows), size=BATCH)]))
print(
    f"The loss went from {losses[0]:.2f} to {np.mean(losses[-50:]):.2f}. It continues the text:\n"
)

written = list(tokens[-CONTEXT:])
for _ in range(500):
    written.append(next_token(np.array(written[-CONTEXT:], np.int32)))
# The terminal may lack some of the file's characters.
sys.stdout.reconfigure(errors="replace")
print("".join(alphabet[token] for token in written))
