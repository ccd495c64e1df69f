"""All that is decided from the counts, for a batch of experiments that share their rules.

The evaluator, the server and the simulator all decide here. Each part is computed when first read.
"""

from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cached_property

import numpy as np

from selector.bandit.arrays import Flags, Floats, Ints
from selector.bandit.counts.tally import CLICK, VALUE, Tally
from selector.bandit.inference import stopping
from selector.bandit.inference.borrowing import Borrowed, with_borrowed
from selector.bandit.inference.change_points import LOG_ODDS, Change, clearest_change
from selector.bandit.inference.comparison import (
    Standing,
    but_for,
    clearly_above,
    clearly_beaten,
    of_arm,
    standing,
    value_remaining,
)
from selector.bandit.inference.delays import settling_s
from selector.bandit.inference.estimate import Estimate
from selector.bandit.inference.evidence import Measure, Span
from selector.bandit.inference.guardrails import ERROR, Check, check_guardrails
from selector.bandit.inference.posterior import Z_95, Posterior
from selector.bandit.policies import policy_epsilon, policy_rates
from selector.bandit.rules import Rules
from selector.bandit.troubles import Troubles

# A bandit starves the arms that a guardrail is measured against. While one is open for the leader,
# this much of the traffic is split evenly.
_OPEN_GUARDRAIL_EPSILON = 0.1


@dataclass(frozen=True)
class State:
    """What the decisions need to know of each experiment besides its counts."""

    live: Flags  # [B, K]
    trusted: Flags  # [B, K] The arms whose data may set the time effects: all but disabled ones.
    control: Ints  # [B], or -1
    winner: Ints  # [B] of a verdict that the service reached itself, or -1
    evidence_from_s: Floats  # [B] What is older has been set aside.
    resumed_at_s: Floats  # [B] when an operator last set a verdict aside, or -inf
    borrowed: Borrowed | None = None


class Hold(IntEnum):
    """Why there is no verdict. The first that applies is given."""

    WARNING = auto()
    UNMEASURED = auto()
    TOO_SHORT = auto()
    RESUMED = auto()
    FEW_EVENTS = auto()
    UNSURE = auto()
    DISPUTED = auto()  # By impressions whose window is still open.
    UNSTEADY = auto()
    GUARDRAIL = auto()
    REVENUE = auto()
    NONE = auto()


class Decision:
    """`watermark` is the time up to which the input has been counted. Arrays are [B] or [B, K]."""

    def __init__(self, rules: Rules, tally: Tally, state: State, watermark: float) -> None:
        self.rules, self.tally, self.state, self.watermark = rules, tally, state, watermark
        self._measures: dict[str, Measure] = {}
        self._never = np.full(len(state.live), np.inf)
        self.reward = self.measure(rules.reward)

    def measure(self, name: str) -> Measure:
        if name not in self._measures:
            flags = self.state.trusted, self.state.live
            self._measures[name] = Measure(self.tally, name, self.rules, *flags, self.watermark)
        return self._measures[name]

    def estimate(self, name: str, since_s: Floats, until_s: Floats) -> Estimate:
        return Estimate(self.measure(name), self.measure(name).evidence(Span(since_s, until_s)))

    # Serving learns from every event at once.

    @cached_property
    def own(self) -> Estimate:
        return self.estimate(self.rules.reward, self.state.evidence_from_s, self._never)

    @cached_property
    def known(self) -> Estimate:
        """With what arms have borrowed, which moves traffic but is no ground for a verdict."""
        if self.state.borrowed is None:
            return self.own
        evidence = with_borrowed(self.own.evidence, self.state.borrowed, self.reward.dispersion)
        return Estimate(self.reward, evidence)

    @cached_property
    def rates(self) -> Floats:
        return policy_rates(self.known)

    @cached_property
    def measuring(self) -> Flags:
        borrowed = self.known.evidence.size - self.own.evidence.size
        return np.asarray(self.reward.shown + borrowed < self.rules.forced_impressions)

    @cached_property
    def epsilon(self) -> Floats:
        live = self.state.live
        shown = np.vecdot(self.reward.shown, live)
        epsilon = policy_epsilon(self.rules.policy, 1.0 * live.sum(axis=-1), shown)
        if self.rules.guardrails or self.tally.bids.any():
            waits = ~of_arm(self.passed, self.standing.leader) | self._revenue[0]
            epsilon = np.maximum(epsilon, _OPEN_GUARDRAIL_EPSILON * waits)
        return epsilon

    @cached_property
    def standing(self) -> Standing:
        return standing(self.known.posterior, self.contenders)

    # Guardrails, and changes, are judged on impressions that have had nearly all their events.

    def settled_s(self, name: str) -> Floats:
        measure = self.measure(name)
        return self.watermark - settling_s(measure.counts, measure.window_s)

    @cached_property
    def checks(self) -> list[Check]:
        names = {guardrail.outcome for guardrail in self.rules.guardrails}
        posteriors = {n: self.estimate(n, -self._never, self.settled_s(n)).posterior for n in names}
        control, live = self.state.control, self.state.live
        return check_guardrails(self.rules.guardrails, posteriors, control, live)

    @cached_property
    def breached(self) -> Flags:
        return np.asarray(
            np.any([np.zeros_like(self.state.live), *(c.breached for c in self.checks)], axis=0)
        )

    @cached_property
    def passed(self) -> Flags:
        return np.asarray(
            np.all([np.ones_like(self.state.live), *(c.passed for c in self.checks)], axis=0)
        )

    @cached_property
    def contenders(self) -> Flags:
        """If every live arm has breached a guardrail, they are still ranked, but none can win."""
        sound = self.state.live & ~self.breached
        return np.where(sound.any(axis=-1, keepdims=True), sound, self.state.live)

    @cached_property
    def favourite(self) -> Ints:
        """The winner, or else the arm that the evidence puts first."""
        ahead = np.where(self.contenders, self.own.posterior.mean, -np.inf).argmax(axis=-1)
        return np.where(self.state.winner >= 0, self.state.winner, ahead)

    @cached_property
    def change(self) -> Change:
        span = Span(self.state.evidence_from_s, self.settled_s(self.rules.reward))
        sample = self.reward.sample(
            span, (span.holds(self.tally) & ~self.reward.signed).astype(np.float64)
        )
        dispersion = (self.reward.dispersion * self.state.live).max(axis=-1) / self.reward.unit[
            :, 0
        ]
        rivals = but_for(self.contenders, self.favourite)
        return clearest_change(sample, np.maximum(dispersion, 1), self.favourite, rivals)

    @cached_property
    def changed(self) -> Flags:
        """The evidence from before `change` is to be set aside, unless a bot may have caused it."""
        changed = self.change.margin > 0
        if changed.any():
            surge = self.troubles.surge
            one_arm = surge.found & (surge.arm < self.state.live.shape[-1])
            changed &= ~(one_arm & (surge.last >= self.change.period))
        return changed

    @cached_property
    def overturned(self) -> Flags:
        """With no change, the winner has proved clearly worse than a rival, or harmful."""
        winner = self.state.winner
        if (winner < 0).all():
            return winner >= 0
        posterior, rivals = self.closed.posterior, but_for(self.contenders, winner)
        error = ERROR / self.state.live.sum(axis=-1, keepdims=True)
        beaten = (rivals & clearly_above(posterior, posterior.of(winner), error)).any(axis=-1)
        return (winner >= 0) & (
            (beaten & ~self.troubles.surge.found) | of_arm(self.breached, winner)
        )

    @cached_property
    def troubles(self) -> Troubles:
        clicks, since_s = self.measure(CLICK), self.state.evidence_from_s
        return Troubles(clicks, since_s, self.settled_s(CLICK), self.watermark)

    # A verdict uses only impressions whose window has closed.

    @cached_property
    def closed_span(self) -> Span:
        until_s = np.full_like(self._never, self.watermark - self.reward.window_s)
        return Span(self.state.evidence_from_s, until_s)

    @cached_property
    def closed(self) -> Estimate:
        if (self.tally.ends_s[:, -1] <= self.closed_span.until_s).all():
            return self.own
        return Estimate(self.reward, self.reward.evidence(self.closed_span))

    @cached_property
    def race(self) -> stopping.Race:
        ranks = self.standing if self.closed is self.known else self._standing_of(self.closed)
        return stopping.race(self.closed, ranks, self.contenders, self.threshold)

    def baseline(self, arm: Ints, posterior: Posterior) -> Ints:
        """What its lift is given over: the control, or else the best rival, if any."""
        rivals, others = but_for(self.contenders, arm), but_for(self.state.live, arm)
        others = np.where(rivals.any(axis=-1, keepdims=True), rivals, others)
        best = np.where(others, posterior.mean, -np.inf).argmax(axis=-1)
        best = np.where(others.any(axis=-1), best, arm)
        return np.where(self._has_control(arm), self.state.control, best)

    def established(self, arm: Ints) -> Flags:
        """Whether it clearly beats the control, or else every other live arm."""
        beaten = clearly_beaten(self.closed.posterior, arm, self.state.live)
        all_beaten = (beaten == but_for(self.state.live, arm)).all(axis=-1) & beaten.any(axis=-1)
        return np.where(self._has_control(arm), of_arm(beaten, self.state.control), all_beaten)

    def _has_control(self, arm: Ints) -> Flags:
        control = self.state.control
        return (control >= 0) & of_arm(but_for(self.state.live, arm), control)

    @cached_property
    def gain(self) -> Floats:
        """[B, 3]: the reward beyond an even split's, by inverse propensity scoring, and its 95%.

        Its variance is taken from the impressions, since an arm at the floor has few events.
        """
        reward = self.reward
        # An arm that meets only the best traffic earns more there than on the average impression.
        mean = np.maximum(self.own.posterior.mean, reward.totals / (reward.shown + 1))
        squares = reward.dispersion * mean
        if reward.name != CLICK:
            squares = np.where(reward.signed, reward.noise.variance, squares) + mean**2
        margin = Z_95 * np.sqrt(np.vecdot(squares, self.tally.gain_squares))
        return np.asarray(reward.counts.gains.sum(axis=-1)[:, None] + margin[:, None] * [0, -1, 1])

    @cached_property
    def time_to_verdict_s(self) -> Floats:
        """If evidence goes on growing as it has, which is hopeful. It may be infinite."""
        rules, race, tally = self.rules, self.race, self.tally
        elapsed_s = tally.ends_s[:, -1] - np.maximum(
            tally.starts_s[:, 0], self.state.evidence_from_s
        )
        growth = stopping.growth_needed(self.own, self.standing, self.contenders, self.threshold)
        least = np.where(self.contenders, self.reward.shown, np.inf).min(axis=-1)
        growth = np.maximum(growth, rules.forced_impressions / np.maximum(least, 1))
        closes_s = self.reward.window_s * ~(race.best | race.alike)
        wait_s = np.maximum(
            elapsed_s * np.maximum(growth - 1, 0) + closes_s, rules.min_duration_s - self.duration_s
        )
        return np.asarray(
            np.where(self.reward.counts.events.any(axis=(1, 2)) & (wait_s > 0), wait_s, np.inf)
        )

    @cached_property
    def closed_impressions(self) -> Floats:
        closed = self.tally.ends_s <= self.closed_span.until_s[:, None]
        return np.asarray((closed[:, None] @ self.tally.impressions)[:, 0])

    @cached_property
    def fresh_impressions(self) -> Floats:
        """Closed ones, since an operator last set a verdict aside."""
        fresh = Span(self.state.resumed_at_s, self.closed_span.until_s).holds(self.tally)
        return np.asarray(np.vecdot(fresh, self.tally.impressions.sum(axis=-1)))

    @cached_property
    def duration_s(self) -> Floats:
        """The time that the evidence spans, for the contender that joined last."""
        tally, since_s = self.tally, self.state.evidence_from_s
        shown = (tally.impressions > 0) & (tally.starts_s >= since_s[:, None])[..., None]
        # An arm at the floor may miss the first periods, but has been there since before them.
        shown[:, 0] |= (tally.impressions * (tally.starts_s < since_s[:, None])[..., None]).any(1)
        firsts = np.take_along_axis(tally.starts_s, shown.argmax(axis=1), axis=1)
        latest = np.maximum((firsts * self.contenders).max(axis=-1), since_s)
        return np.asarray(tally.ends_s[:, -1] - latest)

    @cached_property
    def hold(self) -> Ints:
        rules, race, forced = self.rules, self.race, self.rules.forced_impressions
        ranks = self.standing if self.own is self.known else self._standing_of(self.own)
        reasons = {
            Hold.WARNING: self.troubles.hold,
            Hold.UNMEASURED: (self.contenders & (self.closed_impressions < forced)).any(axis=-1),
            Hold.TOO_SHORT: self.duration_s < rules.min_duration_s,
            Hold.RESUMED: (self.state.resumed_at_s > -np.inf)
            & (self.fresh_impressions < forced * self.contenders.sum(axis=-1)),
            Hold.FEW_EVENTS: race.events < stopping.MIN_EVENTS,
            Hold.UNSURE: ~(race.best | race.alike),
            Hold.DISPUTED: race.best & (of_arm(ranks.pbest, race.leader) < self.threshold),
        }
        if not np.any(list(reasons.values()), axis=0).all():
            reasons[Hold.UNSTEADY] = self.change.log_ratio > LOG_ODDS
            reasons[Hold.GUARDRAIL] = ~of_arm(self.passed, race.leader)
            reasons[Hold.REVENUE] = self._revenue[0]
        return np.select(list(reasons.values()), list(reasons), Hold.NONE)

    @property
    def loses_revenue(self) -> Flags:
        """Another arm very probably earns more than the leader, so it is not promoted unasked."""
        return self._revenue[1]

    @cached_property
    def _revenue(self) -> tuple[Flags, Flags]:
        """Where ads have bids: whether it is open what the leader earns, and whether it is less."""
        bids = (self.tally.bids > 0) & (self.rules.reward == CLICK)
        if not bids.any():
            return bids, bids
        revenue = self.estimate(VALUE, self.state.evidence_from_s, self.closed_span.until_s)
        leader, among = self.race.leader, self.contenders
        loses = of_arm(self._standing_of(revenue).pbest, leader) < 1 - self.threshold
        unsure = value_remaining(revenue.posterior, leader, among) >= self.rules.tolerance
        return bids & unsure & ~loses, bids & unsure & loses

    @property
    def threshold(self) -> float:
        return self.rules.stop_threshold or 1 - ERROR

    def _standing_of(self, estimate: Estimate) -> Standing:
        return standing(estimate.posterior, self.contenders)
