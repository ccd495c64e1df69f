"""Playing a world with context with one policy."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from selector.bandit.arrays import Floats, Ints
from selector.bandit.contextual.features import check_features
from selector.bandit.contextual.segments import segments
from selector.errors import AdpickError
from selector.offline.simulate.choices import with_settings
from selector.offline.simulate.contextual.players import PLAYERS, ContextualService, Player
from selector.offline.simulate.contextual.worlds import WORLDS, Batch, World
from selector.offline.simulate.runs import Advance, Result, Served, run_trials

MAX_BATCH = 100_000  # Every impression is drawn, with a bit for each replicate.
_SURE = 0.95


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
        if not self.changes.keys() <= {
            "impressions",
            "batch",
            "cycle",
            "delays_s",
            "requests_per_s",
        }:
            flags = "--impressions, --batch, --cycle, --delay, --rate and --set"
            raise AdpickError(f"only {flags} can change {self.name}")
        if not set(policies) <= PLAYERS.keys():
            raise AdpickError(f"the policies of {self.name} are {', '.join(PLAYERS)}")
        world = self.world(np.random.default_rng(0))
        if len(world.delays_s) > 1:
            raise AdpickError("with context, --delay takes one delay for all arms")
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
        generators = [np.random.default_rng([seed, run]) for run in range(runs)]
        worlds = zip(map(self.world, generators), generators, strict=True)
        trials = (WorldTrial(world, PLAYERS[policy](world), rng) for world, rng in worlds)
        return run_trials(policy, trials, self.world(np.random.default_rng(0)).impressions, advance)


@dataclass
class WorldTrial:
    """One run. Every impression is drawn, since the models are fitted to each one's context."""

    world: World
    player: Player
    rng: np.random.Generator
    figures: dict[str, Floats] = field(default_factory=dict)

    def play(self) -> Iterator[list[Served]]:
        world, waiting = self.world, deque[tuple[Batch, Ints]]()
        batches_behind = round(world.delays_s[0] * world.requests_per_s / world.batch)
        for batch in world.stream(self.rng):
            chances = self.player.chances()
            edges = chances.cumsum(axis=1)[batch.kinds, :-1]
            waiting.append((batch, (batch.arm_draws[:, None] >= edges).sum(axis=1)))
            self.player.show(*waiting[-1])
            if len(waiting) > batches_behind:
                self.player.reward(*waiting[0], world.rewards(*waiting.popleft()))
            requests = np.bincount(batch.kinds, minlength=len(chances))
            yield [Served((requests[:, None] * chances)[None], world.rates[None] * batch.level)]
        if isinstance(self.player, ContextualService):
            self._check_segments(self.player)

    def _check_segments(self, player: ContextualService) -> None:
        """For each segment that the report is sure of, whether it names the wrong arm."""
        world, xx, models = self.world, player.counter.tally().xx, player.belief().models
        if xx is None or models is None:
            return
        rows, wrong = range(world.rates.shape[1]), []
        for each in segments(world.features, xx[0], models, [*map(str, rows)], rows):
            within = [str(context[each.feature]) == each.category for context in world.contexts]
            rates = world.rates[within].mean(axis=0)
            if each.best and (each.pbest or 0) >= _SURE:
                wrong.append(not np.isclose(rates[int(each.best)], rates.max()))
        self.figures["wrong_segments"] = np.array(wrong, np.float64)
