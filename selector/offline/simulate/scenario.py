"""What the simulated world is like. Times are in impressions unless their name says seconds."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from msgspec.structs import replace

from selector.bandit.arrays import Flags, Floats
from selector.bandit.counts.tally import CLICK, VALUE
from selector.bandit.rules import Rules

TESTBED_ARMS = 10
WINDOW_IN_DELAYS = 5  # All but 0.7% of exponential delays are then within it.
_INSTANT_S = 1e-9


@dataclass(frozen=True)
class Placement:
    share: float  # Of the requests.
    level: float = 1  # It multiplies every arm's rate.
    eligible: tuple[int, ...] | None = None
    split: tuple[float, ...] | None = None  # The caller's own, sent with the placement as stratum.


@dataclass(frozen=True)
class Scenario:
    tests: tuple[tuple[float, ...], ...] = ((0.005, 0.007, 0.009, 0.011),)  # True rates of each.
    testbed: Literal["bernoulli", "gaussian"] | None = None  # Draws new arms for each run instead.
    spread: float = 0  # Each run multiplies each rate by a log-normal draw with this σ.
    impressions: int = 100_000
    batch: int = 500
    longest_batch: int = 0  # Batches grow with the run, to a twentieth of it so far, up to this.
    stop: bool = True
    requests_per_s: float = 100
    idle_s: float = 0  # Time that passes after the last impression.
    # What moves all rates alike.
    cycle: tuple[float, float] | None = None  # amplitude, period
    shift: tuple[float, float] | None = None  # From some point on, all rates × factor.
    burst: tuple[float, float, float] | None = None  # All rates × factor, from, to.
    # What moves one arm's.
    fade: tuple[float, float, float] | None = None  # The best arm's rate × factor, from, to.
    swing: tuple[float, float] | None = None  # The last arm's amplitude and period, at any phase.
    novelty: tuple[float, float] | None = None  # The last arm's first factor, and time constant.
    bots: tuple[float, float, float] | None = None  # The worst arm's clicks × factor, from, to.
    # Who may be shown.
    placements: tuple[Placement, ...] = (Placement(1),)
    listed: int = 0  # Each request lists so many arms, and the list goes with its click rate.
    splits: tuple[
        tuple[float, float, tuple[float, ...]], ...
    ] = ()  # From, to, an operator's shares.
    late: int = 0  # When the last arm joins.
    retrain: int = 0  # Every arm but the first is one model's version, and is live for this long.
    inherit: float = 0  # The weight with which each version inherits from the one before.
    # What an event is like.
    delays_s: tuple[float, ...] = ()  # The mean delay of the reward, for all arms or for each.
    click_window_s: float | None = None
    sigmas: tuple[float, ...] = ()  # Clicks have log-normal values of mean one, with this shape.
    visits: int = 1  # Impressions of each visitor, all on one arm.
    habit: float = 0.1  # The Beta shape of repeat visitors' own rates: the less, the more unequal.
    guarded: tuple[tuple[float, ...], ...] = ()  # The arms' rates of each guardrail's outcome.
    epsilon: float | None = None  # Of textbook epsilon-greedy; without it, it decays.
    prior_mean: float = 0.0  # Of the textbook Gaussian policy.
    rules: Rules = field(default_factory=lambda: Rules(min_duration_s=0))

    @property
    def window_s(self) -> float:
        return self.click_window_s or WINDOW_IN_DELAYS * max(self.delays_s, default=0) or _INSTANT_S

    @property
    def service_rules(self) -> Rules:
        threshold = self.rules.stop_threshold if self.stop else None
        return replace(self.rules, click_window_s=self.window_s, stop_threshold=threshold)

    @property
    def counted(self) -> str:
        """The outcome that has the scenario's rates. A value comes with a click."""
        return CLICK if self.rules.reward == VALUE else self.rules.reward

    @property
    def steady(self) -> bool:
        moving = (self.cycle, self.shift, self.burst, self.fade, self.swing, self.novelty)
        return not (any(moving) or self.listed or len(self.placements) > 1)

    @property
    def fixes_arms(self) -> bool:
        """Whether some part of it gives a figure for each arm, or names one."""
        targeted = self.listed or len(self.placements) > 1
        return bool(targeted or self.splits or self.sigmas[1:] or self.guarded or self.retrain)

    def batches(self) -> Iterator[tuple[int, int]]:
        """Each one's start and size. None spans a sudden change."""
        spans = [each[1:] for each in (self.burst, self.bots) if each]
        edges = {int(edge) for span in (*spans, *(s[:2] for s in self.splits)) for edge in span}
        edges |= set(range(0, self.impressions, self.retrain or self.impressions))
        start = 0
        for end in sorted(edge for edge in edges | {self.impressions} if edge <= self.impressions):
            while start < end:
                age = start % (self.retrain or self.impressions)
                size = min(max(self.batch, min(age // 20, self.longest_batch)), end - start)
                yield start, size
                start += size

    def live(self, arms: int, shown: int) -> Flags:
        rows = np.arange(arms)
        if self.retrain:
            return np.asarray((rows == 0) | (rows == min(1 + shown // self.retrain, arms - 1)))
        return np.asarray(rows < arms - (shown < self.late))

    def split(self, shown: int) -> tuple[float, ...] | None:
        return next((shares for start, end, shares in self.splits if start <= shown < end), None)

    def merits(self, base: Floats, shown: float) -> Floats:
        """[runs, K]: what the arms are worth, apart from what recurs or moves them all."""
        rates = base.copy()
        if self.fade:
            factor, begin, end = self.fade
            rates[base == base.max(axis=-1, keepdims=True)] *= np.interp(
                shown, [begin, end], [1, factor]
            )
        if self.novelty:
            rates[:, -1] *= 1 + (self.novelty[0] - 1) * math.exp(-shown / self.novelty[1])
        return rates

    def rates_at(self, base: Floats, phases: Floats, start: int, size: int) -> Floats:
        """[runs, K]: the true reward per impression during a batch."""
        middle = start + size / 2
        rates = self.merits(base, middle) * _during(self.burst, middle)
        if self.shift and middle >= self.shift[1]:
            rates *= self.shift[0]
        if self.cycle:
            rates *= wave(*self.cycle, middle, size)
        if self.swing:
            rates[:, -1] *= wave(*self.swing, middle, size, phases)
        return rates

    def inflation(self, base: Floats, shown: int) -> Floats:
        """[runs, K]: how many clicks are counted for each real one."""
        return np.where(base == base.min(axis=-1, keepdims=True), _during(self.bots, shown), 1)


def _during(span: tuple[float, float, float] | None, shown: float) -> float:
    return span[0] if span and span[1] <= shown < span[2] else 1


def wave(
    amplitude: float, period: float, middle: float, size: int, phase: Floats | float = 0.0
) -> Floats:
    """The sinc makes this the average over the batch, however long that is."""
    cosine = np.cos(2 * np.pi * (middle / period + phase))
    return np.asarray(1 - amplitude * cosine * np.sinc(size / period))
