"""What some of a tally says of one outcome, once the arms are compared fairly."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from selector.bandit.arrays import TINY, Flags, Floats
from selector.bandit.counts.tally import CLICK, VALUE, OutcomeCounts, Pairs, Tally
from selector.bandit.inference.delays import Arrival, arrival
from selector.bandit.inference.noise import ValueNoise, click_dispersion, value_noise
from selector.bandit.inference.time_effects import Duels, fit_rates
from selector.bandit.rules import Rules

# The prior spread of the correction for time, where the periods show no drift of their own.
_USUAL_CORRECTION = 0.05


@dataclass(frozen=True)
class Evidence:
    """[B, K]: as if each arm had been shown `size` times on average traffic, and earned `rate`."""

    rate: Floats
    size: Floats
    # Serving can afford a little bias for less noise, and a verdict cannot. So for serving the
    # correction for time is shrunk by its own uncertainty, which multiplies the rate by a factor.
    serving_factor: Floats
    serving_size: Floats
    time_effect: Floats  # The average over the impressions that it really had.


@dataclass(frozen=True)
class Span:
    """The periods that lie wholly between two times, for each of B experiments."""

    since_s: Floats
    until_s: Floats

    def holds(self, tally: Tally) -> Flags:
        return (tally.starts_s >= self.since_s[:, None]) & (tally.ends_s <= self.until_s[:, None])


@dataclass(frozen=True)
class Sample:
    """[B, P, S, K] counts within a span, with the outcome in units that vary as events do."""

    impressions: Floats
    events: Floats
    pairs: Pairs | None


class Measure:
    """One outcome of a batch of experiments. Only `trusted` arms set the time effects."""

    def __init__(
        self, tally: Tally, name: str, rules: Rules, trusted: Flags, live: Flags, watermark: float
    ) -> None:
        self.tally, self.name, self.rules, self.live = tally, name, rules, live
        self.counts = tally.outcomes.get(name) or _nothing_like(tally.outcomes[CLICK])
        self.window_s = rules.closes_after_s(name)
        self.shown, self.totals = tally.impressions.sum(axis=1), self.counts.totals.sum(axis=1)
        self._trusted, self._watermark = trusted, watermark

    @cached_property
    def noise(self) -> ValueNoise:
        return value_noise(self.tally.counts, self.counts, self.shown)

    @cached_property
    def dispersion(self) -> Floats:
        """[B, K]: the variance of an arm's total over its mean."""
        if self.name == CLICK:
            return click_dispersion(self.tally.counts, self.counts.sums, self.live)
        return self.noise.dispersion

    @cached_property
    def unit(self) -> Floats:
        """[B, 1]: how much of the outcome makes one event in a `Sample`."""
        return np.ones((len(self.live), 1)) if self.name == CLICK else self.noise.pooled

    @cached_property
    def signed(self) -> Flags:
        """[B, 1]. Time effects multiply, so those of signed values are read from the clicks."""
        return np.zeros((len(self.live), 1), np.bool_) if self.name == CLICK else self.noise.signed

    @cached_property
    def arrival(self) -> Arrival | None:
        """None if all has come. Clicks come fast enough for the time effects to cover them."""
        waiting = self.tally.ends_s[:, -1].max() + self.window_s > self._watermark
        if self.name in (CLICK, VALUE) or not (waiting and self.counts.delays_s.any()):
            return None
        return arrival(self.tally, self.counts, self.window_s, self._watermark)

    @cached_property
    def matured(self) -> Floats:
        """[B, P, K] impressions, each counted by the share of its events that has arrived."""
        return self.tally.impressions * (self.arrival.shares if self.arrival else 1)

    def sample(self, span: Span, weights: Floats) -> Sample:
        """`weights` is [B, P], and zero outside the span."""
        clicks, signed = self.tally.outcomes[CLICK], self.signed[..., None, None]
        events = np.maximum(self.counts.compared, 0) / self.unit[..., None, None]
        impressions = self.tally.compared * weights[..., None, None]
        tables = [(self.counts.pairs, ~self.signed / self.unit)]
        if signed.any():
            events = np.where(signed, clicks.compared, events)
            tables.append((clicks.pairs, self.signed.astype(np.float64)))
        if self.arrival:
            impressions *= np.where(signed, 1, self.arrival.shares[:, :, None])
        parts = [self._weighed(pairs, span, weights * by) for pairs, by in tables if pairs]
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        pairs = Pairs(*map(np.concatenate, columns)) if parts else None
        return Sample(impressions, events * weights[..., None, None], pairs)

    def evidence(self, span: Span) -> Evidence:
        weights = np.where(span.holds(self.tally), self._remembered, 0.0)
        sample, (batch, arms) = self.sample(span, weights), self.live.shape
        fit = fit_rates(
            sample.impressions.reshape(batch, -1, arms),
            sample.events.reshape(batch, -1, arms),
            _duels(sample.pairs, batch, arms) if sample.pairs else None,
            self._trusted,
            self.live,
        )
        shown, earned = ((weights[:, None] @ by)[:, 0] for by in (self.matured, self.counts.totals))
        events = earned.clip(0) / self.unit
        if self.signed.any():
            clicks = (weights[:, None] @ self.tally.outcomes[CLICK].totals)[:, 0]
            events = np.where(self.signed, clicks, events)
        # Rates are given for the average impression. The restricted ones are one more period.
        compared, trusted = sample.impressions.sum(axis=(1, 2)), self._trusted
        rest, rest_events = (shown - compared).clip(0), events - sample.events.sum(axis=(1, 2))
        rest_effect = np.vecdot(trusted, rest_events).clip(0) / (
            np.vecdot(trusted * rest, fit.rates) + TINY
        )
        effects = (fit.effects + rest_effect * np.vecdot(trusted, rest))[:, None]
        exposure = fit.exposure * np.vecdot(trusted, shown)[:, None] / (effects + TINY)
        exposure = np.where(effects > 0, exposure, compared)
        signed_total = earned * (fit.events + 1) / (events + 1)
        rate = np.where(self.signed, signed_total, fit.events * self.unit) / (exposure + TINY)
        late = self.arrival.variance * (span.until_s[:, None] == np.inf) if self.arrival else 0
        effect = (exposure + TINY) / (self.tally.compared.sum(axis=(1, 2)) + TINY)
        spread = _USUAL_CORRECTION**2 + 4 * fit.unsteadiness
        kept = spread / (spread + fit.added_variance)
        if sample.pairs:
            paired = np.bincount(sample.pairs.members, minlength=batch)[:, None] > 0
            effect, kept = np.where(paired, 1, effect), np.where(paired, 1, kept)
        size, serving_size = (
            exposure / (1 + (fit.events + 1) * added)
            for added in (fit.added_variance + late, fit.added_variance_nearby * kept)
        )
        average = (exposure.sum(axis=-1) + TINY) / (compared.sum(axis=-1) + TINY)
        correction = (exposure + TINY) / (compared * average[:, None] + TINY)
        return Evidence(rate, size, correction ** (1 - kept), serving_size, effect)

    @cached_property
    def _remembered(self) -> Floats | float:
        """Age counts from the newest period, so that a quiet night forgets nothing by itself."""
        if self.rules.half_life_s is None or self.name != self.rules.reward:
            return 1.0
        middles = (self.tally.starts_s + self.tally.ends_s) / 2
        newest = (middles * self.tally.impressions.any(axis=-1)).max(axis=1, keepdims=True)
        return np.asarray(np.exp2(np.minimum(middles - newest, 0) / self.rules.half_life_s))

    def _weighed(self, pairs: Pairs, span: Span, weights: Floats) -> Pairs:
        members, periods = pairs.members, pairs.periods
        factors = weights[members, periods] * self._trusted[members, pairs.arms]
        factors *= self._trusted[members, pairs.rivals] & (pairs.ends_s <= span.until_s[members])
        if self.arrival:  # The faster arm of a pair is thinned to the pace of the slower.
            own, other = (
                self.arrival.shares[members, periods, k] for k in (pairs.arms, pairs.rivals)
            )
            factors *= np.minimum(other / own, 1)
        return replace(pairs, weighted=pairs.weighted * factors, squared=pairs.squared * factors)


def _duels(pairs: Pairs, batch: int, arms: int) -> Duels:
    places = (pairs.members * arms + pairs.arms) * arms + pairs.rivals
    weighted, squared = (
        np.bincount(places, column, batch * arms**2).reshape(batch, arms, arms).clip(0)
        for column in (pairs.weighted, pairs.squared)
    )
    return Duels(weighted, np.minimum(squared, weighted))


def _nothing_like(counts: OutcomeCounts) -> OutcomeCounts:
    return OutcomeCounts(**{n: 0 * part for n, part in vars(counts).items() if n != "pairs"})
