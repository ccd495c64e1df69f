"""Showing a batch of impressions in many runs at once, and counting it as the store would."""

import numpy as np

from selector.bandit.arrays import TINY, Floats, Ints
from selector.bandit.counts.bootstrap import weights
from selector.bandit.counts.periods import PAIR_BUCKETS, period_openings
from selector.bandit.counts.tally import CLICK, VALUE, OutcomeCounts, Pairs, Tally
from selector.offline.simulate.requests import Requests
from selector.offline.simulate.scenario import Scenario

_WORD = 64
_SHOWN, _PENDING, _EVENTS = range(3)  # Of the table. Each outcome's totals follow the events.


class Traffic:
    """The counts of [runs] experiments with K arms each. A batch is one period when it is new.

    The last stratum holds restricted impressions. Replicates take most of the time, so they are
    kept only for a policy that reads them.
    """

    def __init__(
        self, scenario: Scenario, shape: tuple[int, int], rng: np.random.Generator, replicates: bool
    ) -> None:
        self._scenario, self._rng, (runs, arms) = scenario, rng, shape
        self._valued = scenario.rules.reward == VALUE
        guarded = [guardrail.outcome for guardrail in scenario.rules.guardrails]
        self._names = [scenario.counted, *[VALUE] * self._valued, *guarded]
        strata = 1 + max(n * bool(each.split) for n, each in enumerate(scenario.placements))
        self._restricted = bool(scenario.listed or any(p.eligible for p in scenario.placements))
        self._starts, self._ends = np.zeros((2, 1), np.int64)
        self._table = np.zeros(
            (_EVENTS + len(self._names), runs, 1, strata + self._restricted, arms)
        )
        columns = 1 + scenario.rules.replicates * replicates
        # Impressions with no event on its way, then each outcome.
        self._bootstrap = np.zeros((1 + len(self._names), runs, arms, columns))
        self._pairs: dict[tuple[int, int], Floats] = {}  # [2, runs, K, K], by bucket
        self._gains, self._gain_squares, self._delays_s, self._roots = np.zeros((4, runs, arms))
        self.exposure = np.zeros(shape)  # Impressions by their true level, which a service lacks.

    @property
    def impressions(self) -> Floats:
        return np.asarray(self._table[_SHOWN].sum(axis=(1, 2)))

    @property
    def rewards(self) -> Floats:
        """As far as they have arrived."""
        return np.asarray(self._bootstrap[1 + self._valued, ..., 0])

    def tally(self) -> Tally:
        table, runs = self._table, len(self.exposure)
        totals = table.sum(axis=3) if table.shape[3] > 1 else table[:, :, :, 0]
        compared = table[:, :, :, : table.shape[3] - self._restricted]
        counts, none, zero = self._bootstrap[0], np.zeros_like(totals[0]), 0 * self._gains
        if self._scenario.delays_s:
            share = np.where(np.arange(counts.shape[-1]), 0.5, 1)
            counts = counts + totals[_PENDING].sum(axis=1)[..., None] * share
        outcomes = {CLICK: OutcomeCounts(none, none, 0 * compared[0], zero, zero, zero, 0 * counts)}
        for number, name in enumerate(self._names):
            at, reward = _EVENTS + number, name == self._scenario.rules.reward
            events = totals[_EVENTS if name == VALUE else at]
            outcomes[name] = OutcomeCounts(
                events,
                totals[at],
                compared[at],
                self._gains * reward,
                self._delays_s * reward,
                self._roots if name == VALUE else events.sum(axis=1),
                self._bootstrap[1 + number],
                self._sparse_pairs() if reward and self._pairs else None,
            )
        starts, ends = (np.tile(each, (runs, 1)) for each in (self._starts, self._ends))
        shown, nothing = totals[_SHOWN], np.zeros(runs)
        return Tally(
            starts, ends, shown, compared[_SHOWN], shown.sum(axis=1), self._gain_squares,
            none, none, counts, outcomes, nothing, nothing, nothing,
        )  # fmt: skip

    def begin(self, start_s: float, end_s: float) -> None:
        """Opens the batch's period, and merges the older ones as the store does."""
        if self._ends[-1]:
            self._merge()
        if int(start_s) >= self._ends[-1] > 0:
            self._starts, self._ends = (
                np.append(t, int(start_s)) for t in (self._starts, self._ends)
            )
            self._table = np.concatenate([self._table, 0 * self._table[:, :, :1]], axis=2)
        self._ends[-1] = max(int(end_s), int(self._starts[-1]) + 1)

    def show(self, requests: Requests, chances: Floats, rates: Floats, size: int) -> None:
        """`chances` and `rates` are [runs, C, L]."""
        scenario, rng, runs = self._scenario, self._rng, len(chances)
        cell = self._table[:, :, -1, -1 if requests.stratum is None else requests.stratum]
        places = (np.arange(runs)[:, None, None] * cell.shape[-1] + requests.arms).ravel()

        def by_arm(values: Floats | Ints) -> Floats:
            return (
                np.bincount(places, values.ravel(), cell[0].size)
                .reshape(runs, -1)
                .astype(np.float64, copy=False)
            )

        mix = requests.shares / requests.shares.sum()
        if scenario.visits > 1:
            shown, events = self._visitors(requests.arms[:, 0], chances[:, 0], rates[:, 0], size)
        else:
            shown = rng.multinomial(rng.multinomial(size, mix, runs), chances)
            events = (
                shown if scenario.testbed == "gaussian" else rng.binomial(shown, rates.clip(0, 1))
            )
        values = self._values(requests, events, rates)
        owners = np.repeat(np.arange(events.size), events.ravel()) if values is not None else None
        rewards = events if owners is None else np.bincount(owners, values, events.size)
        importance = 1 / ((chances > 0).sum(axis=-1, keepdims=True) * np.maximum(chances, 1e-12))
        self._gains += by_arm(rewards.reshape(events.shape) * (1 - importance))
        self._gain_squares += by_arm(shown * (1 - importance) ** 2)
        self.exposure += by_arm(shown * requests.levels[..., None])
        cell[_SHOWN] += by_arm(shown)
        cell[_PENDING if scenario.delays_s else _EVENTS] += by_arm(events)
        if scenario.visits == 1:
            hits = self._replicate(by_arm(shown - events), by_arm(events) * (not scenario.delays_s))
        if owners is not None and values is not None:
            if self._valued:
                self._add_values(cell, places[owners], values, hits)
            if requests.stratum is None and chances.shape[-1] > 1:
                self._add_pairs(requests.arms, chances, owners, values)
        for number, guarded in enumerate(scenario.guarded, 1 + self._valued):
            seen = rng.binomial(by_arm(shown).astype(np.int64), guarded)
            cell[_EVENTS + number] += seen
            self._bootstrap[1 + number] += self._joined(seen)

    def deliver(self, elapsed_s: float, now_s: float) -> None:
        """Delays are exponential, except that what is left arrives as its window closes."""
        scenario, pending = self._scenario, self._table[_PENDING]
        waited_s = now_s - (self._starts + self._ends) / 2
        passing_s = np.minimum(elapsed_s, waited_s.clip(0))[:, None, None]
        chances = -np.expm1(-passing_s / np.maximum(scenario.delays_s, 1e-9))
        chances = np.where((self._ends + scenario.window_s <= now_s)[:, None, None], 1, chances)
        arrived = self._rng.binomial(pending.astype(np.int64), chances)
        self._table[_EVENTS] += arrived
        pending -= arrived
        within_s = np.minimum(passing_s / 2, scenario.delays_s)
        self._delays_s += (arrived * (waited_s[:, None, None] - passing_s + within_s)).sum(
            axis=(1, 2)
        )
        self._replicate(0 * self._gains, arrived.sum(axis=(1, 2)))

    def _visitors(self, arms: Ints, chances: Floats, rates: Floats, size: int) -> tuple[Ints, Ints]:
        scenario, rng = self._scenario, self._rng
        visits = np.diff(np.arange(0, size, scenario.visits), append=size)
        draws = rng.random((len(chances), len(visits), 1))
        picks = (draws >= chances.cumsum(axis=-1)[:, None, :-1]).sum(axis=-1)
        means = np.take_along_axis(rates, picks, axis=1).clip(1e-12, 1 - 1e-12)
        clicks = rng.binomial(visits, rng.beta(scenario.habit, scenario.habit * (1 / means - 1)))
        on_arm = picks[:, None, :] == np.arange(chances.shape[-1])[:, None]
        parts = np.array([0 * clicks + visits, clicks])[:, :, None, :] * on_arm
        units = rng.integers(2**64, size=picks.size, dtype=np.uint64)
        bits = weights(units, self._bootstrap.shape[-1] - 1).reshape(*picks.shape, -1)
        self._bootstrap[:2, :, arms[0]] += parts @ bits.astype(np.float64)
        shown, events = parts.sum(axis=-1)[:, :, None]
        return shown, events

    def _values(self, requests: Requests, events: Ints, rates: Floats) -> Floats | None:
        """One for each event, where events must be told apart."""
        scenario, counts = self._scenario, events.ravel()
        if scenario.testbed == "gaussian":
            return self._rng.normal(np.repeat(rates.ravel(), counts))
        if scenario.sigmas:
            sigmas = np.broadcast_to(scenario.sigmas, self._gains.shape[1])[requests.arms]
            sigmas = np.repeat(sigmas.ravel(), counts)
            return self._rng.lognormal(-(sigmas**2) / 2, sigmas)
        return np.ones(counts.sum()) if self._valued or requests.stratum is None else None

    def _add_values(self, cell: Floats, places: Ints, values: Floats, hits: Floats) -> None:
        """A replicate gets the mean value for each of its events, and normal noise for the rest."""
        totals, squares, roots = (
            np.bincount(places, column, self._roots.size).reshape(self._roots.shape)
            for column in (values, values**2, np.sqrt(values.clip(0)))
        )
        mean = totals / np.maximum(hits[..., 0], 1)
        noise = self._rng.standard_normal(hits.shape) * (np.arange(hits.shape[-1]) > 0)
        spread = np.sqrt((squares - mean * totals).clip(0)) / 2
        self._bootstrap[2] += hits * mean[..., None] + noise * spread[..., None]
        cell[_EVENTS + 1] += totals
        self._roots += roots

    def _add_pairs(self, arms: Ints, chances: Floats, owners: Ints, values: Floats) -> None:
        listed, count = chances.shape[-1], self._gains.shape[1]
        kinds, own = np.divmod(owners, listed)
        others, events = chances.reshape(-1, listed)[kinds], np.arange(len(owners))
        chance, others[events, own] = others[events, own], 0
        edges = others.cumsum(axis=-1)
        rival = (self._rng.random((len(own), 1)) * edges[:, -1:] > edges).sum(axis=-1)
        weight = (1 - chance) / (2 - chance - others[events, rival] + TINY) * (edges[:, -1] > 0)
        names = arms.reshape(-1, listed)
        places = (kinds // chances.shape[1] * count + names[kinds, own]) * count + names[
            kinds, rival
        ]
        sums = [np.bincount(places, w * values, len(arms) * count**2) for w in (weight, weight**2)]
        bucket = int(self._starts[-1]), int(self._ends[-1])
        added = np.array(sums, np.float64).reshape(2, -1, count, count)
        self._pairs[bucket] = added + self._pairs.get(bucket, 0.0)

    def _sparse_pairs(self) -> Pairs:
        sums, (starts, ends) = (
            np.stack(list(self._pairs.values()), axis=1),
            np.array(list(self._pairs)).T,
        )
        buckets, runs, arms, rivals = found = np.nonzero(sums[0])
        periods = np.asarray(np.searchsorted(self._starts, starts, side="right")) - 1
        return Pairs(
            runs, periods[buckets], ends[buckets], arms, rivals, sums[0][found], sums[1][found]
        )

    def _replicate(self, misses: Floats, events: Floats) -> Floats:
        hits = self._joined(events)
        self._bootstrap[0] += hits + self._joined(misses)
        self._bootstrap[1] += hits
        return hits

    def _joined(self, counts: Floats | Ints) -> Floats:
        """How many of so many events join each replicate: exact for few, and normal for many."""
        columns, events = self._bootstrap.shape[-1], counts.astype(np.int64)
        joined = np.zeros((*events.shape, columns))
        few, many = (events > 0) & (events <= _WORD), events > _WORD
        words = self._rng.integers(2**_WORD, size=(few.sum(), columns), dtype=np.uint64)
        joined[few] = np.bitwise_count(words >> (_WORD - events[few, None]).astype(np.uint64))
        noise = self._rng.standard_normal((many.sum(), columns))
        joined[many] = np.rint((events[many, None] + np.sqrt(events[many, None]) * noise) / 2)
        joined[..., 0] = events
        return joined

    def _merge(self) -> None:
        """The runs share their periods, so only the first one's changes of split are kept."""
        shown = self._table[_SHOWN, :1].sum(axis=2)
        opens = period_openings(self._starts[None], self._ends[None], shown)[0]
        if not opens.all():
            for row in np.flatnonzero(~opens)[::-1]:
                self._table[:, :, row - 1] += self._table[:, :, row]
            self._starts, self._ends = self._starts[opens], self._ends[np.append(opens[1:], True)]
            self._table = self._table.compress(opens, axis=2)
        merged: dict[int, tuple[int, int, Floats]] = {}
        for (start, end), sums in self._pairs.items():
            key = int(PAIR_BUCKETS.bounds(np.array([start]), int(self._ends[-1]))[0][0])
            merged[key] = (
                (merged[key][0], end, merged[key][2] + sums)
                if key in merged
                else (start, end, sums)
            )
        self._pairs = {(start, end): sums for start, end, sums in merged.values()}
