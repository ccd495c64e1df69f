"""Playing a world with context."""

from collections.abc import Callable

import numpy as np

from selector.bandit.arrays import Floats
from selector.offline.contextual.players import Player
from selector.offline.contextual.worlds import World


def play(
    world: World,
    player: Player,
    rng: np.random.Generator,
    advance: Callable[[int], object] = lambda _: None,
) -> Floats:
    """[4, batches]: impressions, expected reward lost and earned, and impressions on the best."""
    best = world.rates.max(axis=1, keepdims=True)
    scores = np.array(
        [np.ones_like(world.rates), best - world.rates, world.rates, world.rates == best]
    )
    totals = []
    for batch in world.stream(rng):
        edges = player.chances().cumsum(axis=1)[batch.kinds, :-1]
        arms = (batch.arm_luck[:, None] >= edges).sum(axis=1)
        player.learn(batch, arms, world.rewards(batch, arms))
        totals.append(scores[:, batch.kinds, arms].sum(axis=1))
        advance(len(arms))
    return np.transpose(totals)
