"""Playing a world with context many times with one policy, and summing up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from selector.bandit.arrays import Floats
from selector.bandit.contextual.features import check_features
from selector.errors import AdpickError
from selector.offline.simulate.choices import with_settings
from selector.offline.simulate.contextual.players import PLAYERS, Player
from selector.offline.simulate.contextual.worlds import WORLDS, World
from selector.offline.simulate.runs import Result, Summary

MAX_BATCH = 100_000  # Every impression is drawn, with a bit for each replicate.

Advance = Callable[[int], object]


@dataclass(frozen=True)
class Study:
    """A named world, with a user's changes. Each run draws the world anew."""

    name: str
    changes: dict[str, Any]
    settings: Sequence[str] = ()

    def world(self, rng: np.random.Generator) -> World:
        world = replace(WORLDS[self.name](rng), **self.changes)
        return replace(world, rules=with_settings(world.rules, self.settings))

    def check(self, policies: Sequence[str]) -> World:
        """Gives a sample of its worlds, or refuses what cannot be played."""
        if not self.changes.keys() <= {"impressions", "batch"}:
            raise AdpickError(f"only --impressions, --batch and --set can change {self.name}")
        if not set(policies) <= PLAYERS.keys():
            raise AdpickError(f"the policies of {self.name} are {', '.join(PLAYERS)}")
        world = self.world(np.random.default_rng(0))
        if world.batch > MAX_BATCH:
            raise AdpickError(f"with context, a batch holds at most {MAX_BATCH:,} impressions")
        usual = WORLDS[self.name](np.random.default_rng(0)).rules
        for fixed in ("policy", "reward", "half_life_s"):
            if getattr(world.rules, fixed) != getattr(usual, fixed):
                raise AdpickError(f"--set cannot change the {fixed} of {self.name}")
        check_features(world.features, world.rates.shape[1], world.rules.replicates)
        return world

    def simulate(
        self, policy: str, runs: int, seed: int, advance: Advance = lambda _: None
    ) -> Result:
        played = []
        for run in range(runs):
            rng = np.random.default_rng([seed, run])
            world = self.world(rng)
            played.append(play(world, PLAYERS[policy](world), rng, advance))
        return _result(policy, np.array(played))


def play(
    world: World, player: Player, rng: np.random.Generator, advance: Advance = lambda _: None
) -> Floats:
    """[4, batches]: impressions, expected reward lost and earned, and impressions on the best."""
    lost = world.rates.max(axis=1, keepdims=True) - world.rates
    scores = np.array([np.ones_like(lost), lost, world.rates, lost == 0])
    totals = []
    for batch in world.stream(rng):
        edges = player.chances().cumsum(axis=1)[batch.kinds, :-1]
        arms = (batch.arm_luck[:, None] >= edges).sum(axis=1)
        player.learn(batch, arms, world.rewards(batch, arms))
        totals.append(scores[:, batch.kinds, arms].sum(axis=1))
        advance(len(arms))
    return np.transpose(totals)


def _result(policy: str, played: Floats) -> Result:
    sizes, lost, earned, on_best = played.mean(axis=0)
    regrets, shown = played[:, 1].sum(axis=1), sizes.cumsum()
    final = played[:, :, shown > 0.9 * shown[-1]].sum(axis=(0, 2))
    summary = Summary(
        name=policy,
        regret=float(regrets.mean()),
        regret_p95=float(np.quantile(regrets, 0.95)),
        stopped=0.0,
        wrong_winner=0.0,
        median_stop=None,
        reward=float(earned.sum() / shown[-1]),
        final_reward=float(final[2] / final[0]),
        final_best_share=float(final[3] / final[0]),
        lift_established=None,
        coverage=None,
    )
    return Result(summary, shown, lost.cumsum(), earned / sizes, on_best / sizes)
