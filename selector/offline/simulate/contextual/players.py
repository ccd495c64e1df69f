"""The policies that can be simulated in a world with context."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np
from msgspec.structs import asdict

from selector.analysis.learning import beliefs, decide
from selector.bandit.arrays import Floats, Ints
from selector.bandit.belief import Belief
from selector.bandit.contextual.features import STEPS, width
from selector.bandit.contextual.linear import Ensemble
from selector.bandit.matching import shares, spread
from selector.experiments.experiment import Arm, Experiment, Options
from selector.offline.simulate.contextual.counting import Counter
from selector.offline.simulate.contextual.worlds import Batch, World

EPSILON = 0.1


class Player(Protocol):
    def chances(self) -> Floats:
        """[C, K]: each arm's chance in each of the world's contexts."""

    def show(self, batch: Batch, arms: Ints) -> None: ...

    def reward(self, batch: Batch, arms: Ints, rewards: Floats) -> None: ...


class ContextualService:
    """The service's own learning and matching, with the world's features declared or not."""

    def __init__(self, world: World, *, context: bool = True) -> None:
        features = world.features if context else ()
        options = Options(features=features, **asdict(world.rules))
        arms = tuple(Arm(name=str(row), added_at=0) for row in range(world.rates.shape[1]))
        self.experiment = Experiment(name="simulated", options=options, arms=arms, created_at=0)
        period_s = world.batch / world.requests_per_s
        self.counter = Counter(len(arms), width(features), options.replicates, period_s)
        self._encoded = world.encoded[:, : width(features)]

    def belief(self) -> Belief:
        batch, tally = [self.experiment], self.counter.tally(self.experiment.options.reward)
        return beliefs(batch, decide(batch, tally, watermark=np.inf))[0]

    def chances(self) -> Floats:
        belief, floor = self.belief(), self.experiment.options.floor
        if belief.models is None:
            plain = shares(belief.rates, belief.measuring, floor=floor, epsilon=belief.epsilon)
            return np.tile(plain, (len(self._encoded), 1))
        wins = np.zeros((len(self._encoded), len(belief.measuring)))
        ensemble, rows = Ensemble(belief.models), np.flatnonzero(~belief.measuring)
        if len(rows):
            wins[:, rows] = [ensemble.wins(context.tobytes(), rows) for context in self._encoded]
        return spread(wins, belief.measuring, floor=floor, epsilon=belief.epsilon)

    def show(self, batch: Batch, arms: Ints) -> None:
        self.counter.show(arms, self._encoded[batch.kinds], batch.seeds, batch.number)

    def reward(self, batch: Batch, arms: Ints, rewards: Floats) -> None:
        self.counter.reward(arms, self._encoded[batch.kinds], rewards, batch.seeds, batch.number)


class ToldTheDelay(ContextualService):
    """Counts an impression only once its click is in: what a delay costs with no bias at all."""

    def show(self, batch: Batch, arms: Ints) -> None:
        pass

    def reward(self, batch: Batch, arms: Ints, rewards: Floats) -> None:
        super().show(batch, arms)
        super().reward(batch, arms, rewards)


class Greedy:
    """One ridge regression for each arm, after an even split until all have been measured."""

    def __init__(self, world: World, epsilon: float) -> None:
        numeric = np.abs(world.encoded).max(axis=0) > 1
        self._x = np.insert(world.encoded / np.where(numeric, STEPS, 1), 0, 1, axis=1)
        self._shown, self._earned = np.zeros((2, *world.rates.shape))
        self._epsilon = epsilon
        self._forced = world.rules.forced_impressions

    def chances(self) -> Floats:
        x, arms = self._x, self._shown.shape[1]
        if self._shown.sum(axis=0).min() < self._forced:
            return np.full(self._shown.shape, 1 / arms)
        gram = x.T * self._shown.T[:, None] @ x + np.eye(x.shape[1])
        weights = np.linalg.solve(gram, (self._earned.T @ x)[..., None])[..., 0]
        best = np.argmax(x @ weights.T, axis=1)[:, None] == np.arange(arms)
        return np.asarray(np.where(best, 1.0 - self._epsilon, 0.0) + float(self._epsilon / arms))

    def show(self, batch: Batch, arms: Ints) -> None:
        np.add.at(self._shown, (batch.kinds, arms), 1)

    def reward(self, batch: Batch, arms: Ints, rewards: Floats) -> None:
        np.add.at(self._earned, (batch.kinds, arms), rewards)


PLAYERS: dict[str, Callable[[World], Player]] = {
    "adpick": ContextualService,
    "no-context": partial(ContextualService, context=False),
    "told-delay": ToldTheDelay,
    "greedy": partial(Greedy, epsilon=0),
    "epsilon-greedy": partial(Greedy, epsilon=EPSILON),
    "even": partial(Greedy, epsilon=1),
}
