"""Learn to balance Gymnasium's CartPole with proximal policy optimization (PPO).

Acting takes one tiny call for each move, so it is where a low cost per call pays.
"""

import gymnasium
import numpy as np

import fluid
from fluid import Tensor, nn, optim

ROUNDS, MOVES, EPOCHS, BATCH = 60, 2048, 10, 64
DISCOUNT, SMOOTHING, CLIP = 0.99, 0.95, 0.2
LEARNING_RATE = 5e-4


def network(outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    )


fluid.seed(0)
actor, critic = network(2), network(1)
optimizer = optim.Adam([*actor.parameters(), *critic.parameters()], lr=LEARNING_RATE)


@fluid.jit
def act(state: Tensor) -> tuple[Tensor, Tensor]:
    """An action, and the logarithm of the chance that it had."""
    log_chances = nn.log_softmax(actor(state), -1)
    action = fluid.random.categorical(log_chances)
    return action, log_chances[action]


@fluid.jit
def value(states: Tensor) -> Tensor:
    return critic(states)[:, 0]


@fluid.jit
def learn(states: Tensor, actions: Tensor, old: Tensor, gains: Tensor, returns: Tensor) -> None:
    ratios = fluid.exp(-nn.cross_entropy(actor(states), actions, reduction="none") - old)
    gains = (gains - gains.mean()) / (gains.std() + 1e-8)
    clipped = fluid.minimum(ratios * gains, ratios.clip(1 - CLIP, 1 + CLIP) * gains)
    optimizer.minimize(nn.mse_loss(value(states), returns) - clipped.mean())


def advantages(surprises: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Each move's surprise, plus the fading ones that follow it in its episode."""
    gains, later = np.empty_like(surprises), 0.0
    for move in reversed(range(len(gains))):
        gains[move] = later = surprises[move] + (0 if ends[move] else DISCOUNT * SMOOTHING * later)
    return gains


world = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1"), buffer_length=20)
state, _ = world.reset(seed=0)
rng = np.random.default_rng(0)
for count in range(1, ROUNDS + 1):
    moves = []
    for _ in range(MOVES):
        action, log_chance = act(state)
        after, reward, fell, timed_out, _ = world.step(int(action))
        moves.append(
            (state, action, log_chance, np.float32(reward), after, fell, fell or timed_out)
        )
        state = world.reset()[0] if fell or timed_out else after
    states, actions, old, rewards, afters, falls, ends = map(np.array, zip(*moves, strict=True))

    expected = value(states)
    gains = advantages(rewards + DISCOUNT * value(afters) * ~falls - expected, ends)
    returns = expected + gains
    for _ in range(EPOCHS):
        for rows in rng.permutation(MOVES).reshape(-1, BATCH):
            learn(states[rows], actions[rows], old[rows], gains[rows], returns[rows])

    score = np.mean(world.return_queue)
    print(f"After {count * MOVES:,} moves the pole stays up for {score:.0f} of 500")
    if score >= world.spec.reward_threshold:
        print("Solved.")
        break
