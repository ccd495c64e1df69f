"""What the simulated world is like. Times are in impressions unless their name says seconds."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from selector.bandit.arrays import Floats
from selector.bandit.rules import Rules

TESTBED_ARMS = 10
WINDOW_IN_DELAYS = 5


@dataclass(frozen=True)
class Scenario:
    tests: tuple[tuple[float, ...], ...] = ((0.005, 0.007, 0.009, 0.011),)  # True rates of each.
    testbed: Literal["bernoulli", "gaussian"] | None = None  # Draws new arms for each run instead.
    impressions: int = 100_000
    batch: int = 500
    stop: bool = True
    requests_per_s: float = 100
    cycle: tuple[float, float] | None = None  # amplitude, period
    shift: tuple[float, float] | None = None  # From some point on, all rates × factor.
    fade: tuple[float, float, float] | None = None  # The best arm's rate × factor, from, to.
    late: int = 0  # When the last arm joins.
    delays_s: tuple[float, ...] = ()  # The mean delay of all clicks, or of each arm's.
    click_window_s: float | None = None
    visits: int = 1  # Impressions of each visitor, all on one arm.
    habit: float = 0.1  # The Beta shape of repeat visitors' own rates: the less, the more unequal.
    epsilon: float | None = None  # Of textbook epsilon-greedy; without it, it decays.
    prior_mean: float = 0.0  # Of the textbook Gaussian policy.
    rules: Rules = field(default_factory=Rules)

    @property
    def window_s(self) -> float:
        return self.click_window_s or WINDOW_IN_DELAYS * max(self.delays_s, default=0)

    @property
    def steady(self) -> bool:
        return not (self.cycle or self.shift or self.fade)

    @property
    def one_by_one(self) -> bool:
        """Whether each visitor must be drawn, since totals would not say what they earned."""
        return self.visits > 1 or self.testbed == "gaussian"

    def rates_at(self, base: Floats, start: int, size: int) -> Floats:
        """[runs, K]: the true reward per impression during a batch."""
        middle = start + size / 2
        rates = base * self._level(start, size)
        if self.fade:
            factor, begin, end = self.fade
            best = base == base.max(axis=-1, keepdims=True)
            rates = np.where(best, rates * np.interp(middle, [begin, end], [1, factor]), rates)
        return rates if self.testbed == "gaussian" else rates.clip(0, 1)

    def _level(self, start: int, size: int) -> float:
        level, middle = 1.0, start + size / 2
        if self.cycle:
            amplitude, period = self.cycle
            # The sinc makes this the average over the batch, however long that is.
            level -= amplitude * math.cos(2 * math.pi * middle / period) * np.sinc(size / period)
        if self.shift and middle >= self.shift[1]:
            level *= self.shift[0]
        return level


_CLOSE = Scenario(((0.005, 0.0055, 0.006, 0.0065),), impressions=600_000, batch=2000)


def _testbed(kind: Literal["bernoulli", "gaussian"], rules: Rules) -> Scenario:
    return Scenario(testbed=kind, impressions=1000, batch=1, stop=False, epsilon=0.1, rules=rules)


SCENARIOS = {
    "click-models": Scenario(impressions=300_000),
    "close": _CLOSE,
    "cycle": replace(_CLOSE, cycle=(0.5, 96_000)),
    "cycle-from-peak": replace(_CLOSE, cycle=(-0.5, 96_000)),
    "halving": replace(_CLOSE, shift=(0.5, 100_000)),
    "slow-clicks": replace(_CLOSE, delays_s=(2, 2, 2, 120)),
    "late-arm": Scenario(
        impressions=6_000_000, batch=15_000, requests_per_s=30_000, late=900_000, delays_s=(20,)
    ),
    "banner": Scenario(((0.0005, 0.0007, 0.0009, 0.0011),), impressions=2_000_000, batch=5000),
    "repeat-visitors": Scenario(impressions=200_000, batch=2000, visits=50, stop=False),
    "two-identical": Scenario(((0.005,) * 2,), impressions=3_000_000, batch=10_000),
    "four-identical": Scenario(((0.005,) * 4,), impressions=3_000_000, batch=10_000),
    "fading": Scenario(
        impressions=600_000,
        batch=2000,
        stop=False,
        fade=(0.4, 200_000, 300_000),
        rules=Rules(half_life_s=500),
    ),
    "bernoulli": _testbed("bernoulli", Rules(practical_difference=1)),
    "gaussian": _testbed("gaussian", Rules(practical_difference=1, reward="value")),
}
