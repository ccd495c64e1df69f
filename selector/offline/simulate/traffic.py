"""Showing a batch of impressions in many runs at once, and counting it as the store would."""

from dataclasses import dataclass

import numpy as np

from selector.bandit.arrays import Flags, Floats, Ints
from selector.bandit.counts.bootstrap import weights
from selector.bandit.counts.periods import PERIODS
from selector.bandit.counts.tally import Tally
from selector.offline.simulate.scenario import Scenario

_WORD = 64


@dataclass
class Totals:
    """[runs, K], as far as the clicks have arrived."""

    impressions: Floats
    rewards: Floats


class Traffic:
    """The counts of [runs] experiments with K arms each.

    A batch is stamped with the second in which it begins. Periods and replicates are kept only for
    a policy that reads them, since they take most of the time.
    """

    def __init__(
        self,
        scenario: Scenario,
        shape: tuple[int, int],
        rng: np.random.Generator,
        *,
        periods: bool,
        replicates: bool,
    ) -> None:
        self._scenario, self._rng = scenario, rng
        self._by_period, self._replicated = periods or bool(scenario.delays_s), replicates
        self._starts = self._ends = np.zeros(0, np.int64)
        # Impressions, clicks that have arrived, their rewards, and clicks on their way.
        self._table = np.zeros((4, shape[0], 0, shape[1]))
        # Impressions with no click on its way, and rewards; in column 0 and in each replicate.
        self._bootstrap = np.zeros((2, *shape, 1 + scenario.rules.replicates * replicates))
        self._totals = np.zeros((2, *shape))

    @property
    def totals(self) -> Totals:
        return Totals(*self._totals)

    def tally(self, arms: int) -> Tally:
        impressions, clicks, rewards, pending = self._table[..., :arms]
        counts, sums = self._bootstrap[:, :, :arms]
        if self._scenario.delays_s:
            share = np.where(np.arange(counts.shape[-1]), 0.5, 1)
            counts = counts + pending.sum(axis=1)[..., None] * share
        none = np.zeros_like(rewards, shape=(0, 0, 0))
        return Tally(
            self._starts, self._ends, impressions, clicks, rewards, none, none, counts, sums
        )

    def keep(self, runs: Flags) -> None:
        self._table, self._bootstrap = self._table[:, runs], self._bootstrap[:, runs]
        self._totals = self._totals[:, runs]

    def show(self, shares: Floats, rates: Floats, start: int, size: int) -> None:
        scenario = self._scenario
        counted = (self._visitors if scenario.one_by_one else self._crowd)(shares, rates, size)
        self._totals += counted[[0, 2]]
        now = (start + size) / scenario.requests_per_s
        if self._by_period:
            self._append(counted, int(start / scenario.requests_per_s), now)
        if scenario.delays_s:
            self._deliver(size / scenario.requests_per_s, now)

    def _crowd(self, shares: Floats, rates: Floats, size: int) -> Floats:
        """Every impression is a new visitor, so only totals need to be drawn."""
        shown = self._rng.multinomial(size, shares)
        clicks = self._rng.binomial(shown, rates)
        pending = clicks * bool(self._scenario.delays_s)
        self._replicate(shown - clicks, clicks - pending)
        return np.array([shown, clicks - pending, clicks - pending, pending], np.float64)

    def _visitors(self, shares: Floats, rates: Floats, size: int) -> Floats:
        scenario, rng = self._scenario, self._rng
        visits = np.diff(np.arange(0, size, scenario.visits), append=size)
        draws = rng.random((len(shares), len(visits), 1))
        arms = (draws >= shares.cumsum(axis=-1)[:, None, :-1]).sum(axis=-1)
        means, shown = np.take_along_axis(rates, arms, axis=1), np.broadcast_to(visits, arms.shape)
        if scenario.testbed == "gaussian":
            clicks, rewards = shown, rng.normal(means)
        else:
            means = means.clip(1e-12, 1 - 1e-12)
            clicks = rng.binomial(shown, rng.beta(scenario.habit, scenario.habit * (1 / means - 1)))
            rewards = clicks.astype(np.float64)
        on_arm = arms[:, None, :] == np.arange(shares.shape[-1])[:, None]
        parts = np.array([shown, clicks, rewards, 0 * shown])[:, :, None, :] * on_arm
        if self._replicated:
            units = rng.integers(2**64, size=arms.size, dtype=np.uint64)
            bits = weights(units, scenario.rules.replicates).reshape(*arms.shape, -1)
            self._bootstrap += parts[[0, 2]] @ bits.astype(np.float64)
        return np.asarray(parts.sum(axis=-1))

    def _replicate(self, misses: Ints, clicks: Ints) -> None:
        if self._replicated:
            hits = self._joined(clicks)
            self._bootstrap[0] += hits + self._joined(misses)
            self._bootstrap[1] += hits

    def _joined(self, events: Ints) -> Floats:
        """How many of so many events join each replicate: exact for few, and normal for many."""
        columns = self._bootstrap.shape[-1]
        joined = np.zeros((*events.shape, columns))
        few, many = (events > 0) & (events <= _WORD), events > _WORD
        words = self._rng.integers(2**_WORD, size=(few.sum(), columns), dtype=np.uint64)
        joined[few] = np.bitwise_count(words >> (_WORD - events[few, None]).astype(np.uint64))
        noise = self._rng.standard_normal((many.sum(), columns))
        joined[many] = np.rint((events[many, None] + np.sqrt(events[many, None]) * noise) / 2)
        joined[..., 0] = events
        return joined

    def _append(self, counted: Floats, second: int, now: float) -> None:
        starts, ends = PERIODS.bounds(np.append(self._starts, second), now)
        table = np.concatenate([self._table, counted[:, :, None]], axis=2)
        opens = np.diff(starts, prepend=-1) != 0
        for row in np.flatnonzero(~opens)[::-1]:
            table[:, :, row - 1] += table[:, :, row]
        self._starts, self._ends = starts[opens], ends[opens]
        self._table = table if opens.all() else table.compress(opens, axis=2)

    def _deliver(self, elapsed_s: float, now: float) -> None:
        """Delays are exponential, except that what is left arrives as its window closes."""
        scenario, pending = self._scenario, self._table[3]
        chances = -np.expm1(-elapsed_s / np.maximum(scenario.delays_s, 1e-9))
        chances = np.where((self._ends + scenario.window_s <= now)[:, None], 1, chances)
        arrived = self._rng.binomial(pending.astype(np.int64), chances)
        self._table[1:3] += arrived
        pending -= arrived
        clicks = arrived.sum(axis=1)
        self._totals[1] += clicks
        self._replicate(0 * clicks, clicks)
