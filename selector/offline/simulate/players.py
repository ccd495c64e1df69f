"""The policies that can be simulated. Each plays many runs at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from selector.bandit.arrays import TINY, Flags, Floats, Ints
from selector.bandit.decision import Decision, Hold, State
from selector.bandit.inference.borrowing import Borrowed
from selector.bandit.inference.comparison import standing
from selector.bandit.inference.posterior import Posterior
from selector.bandit.matching import floor_for, shares, spread, win_chances, with_watch
from selector.bandit.policies import policy_epsilon, ucb1_bonus
from selector.offline.simulate.requests import Requests
from selector.offline.simulate.scenario import Scenario
from selector.offline.simulate.traffic import Traffic

_THOMPSON_DRAWS = 50  # Matching on fresh draws gives each arm its exact chance on average.
_EM_CYCLES = 10  # In each update, from where the last one ended.


class Player(Protocol):
    winners: Ints  # -1 where a run has no verdict.

    def update(self, live: Flags, now_s: float, may_stop: bool) -> None: ...

    def chances(self, requests: Requests) -> Floats:
        """[runs, C, L]: of each arm that the requests list."""

    @property
    def posterior(self) -> Posterior: ...


class Service:
    """The service's own decisions, and what its evaluator then records."""

    decision: Decision

    def __init__(self, scenario: Scenario, traffic: Traffic, _: np.random.Generator) -> None:
        self._rules, self._traffic = scenario.service_rules, traffic
        runs, arms = traffic.exposure.shape
        self.winners, self.reopenings = np.full(runs, -1), np.zeros(runs)
        self._evidence_from_s, rows = np.zeros(runs), np.tile(np.arange(arms), (runs, 1))
        heirs, none = np.where(rows > 1, scenario.inherit, 0), np.zeros(rows.shape)
        self._borrowed = Borrowed(rows - 1, heirs, none, none) if scenario.inherit else None

    def update(self, live: Flags, now_s: float, may_stop: bool) -> None:
        decision, runs = self._decide(live, now_s), np.arange(len(self.winners))
        if (reopened := decision.changed | decision.overturned).any():
            since_s = decision.tally.starts_s[runs, decision.change.period]
            self._evidence_from_s = np.where(decision.changed, since_s, self._evidence_from_s)
            self.winners = np.where(reopened, -1, self.winners)
            self.reopenings += reopened
            decision = self._decide(live, now_s)
        if may_stop and (undecided := self.winners < 0).any():
            stops = undecided & (decision.hold == Hold.NONE)
            self.winners = np.where(stops, decision.race.leader, self.winners)
        self.decision = decision

    def _decide(self, live: Flags, now_s: float) -> Decision:
        runs, flags = len(self.winners), np.tile(live, (len(self.winners), 1))
        control = np.full(runs, 0 if self._rules.guardrails else -1)
        state = State(
            flags, flags | True, control, self.winners, self._evidence_from_s,
            np.full(runs, -np.inf), self._borrowed,
        )  # fmt: skip
        return Decision(self._rules, self._traffic.tally(), state, now_s)

    def chances(self, requests: Requests) -> Floats:
        decision, rules, stopped = self.decision, self._rules, self.winners[:, None, None] >= 0
        floor = floor_for(rules.floor, int(decision.state.live[0].sum()))
        caps = requests.of(np.where(decision.breached, floor, 1.0))
        order = np.where(decision.breached, -np.inf, decision.known.posterior.mean)
        order[np.arange(len(order)), self.winners] = np.inf
        watched = with_watch(requests.of(order).argmax(axis=-1), caps, rules.watch)
        if stopped.all():
            return watched
        rates = requests.of(np.where(decision.breached[..., None], -np.inf, decision.rates))
        measuring = requests.of(decision.measuring & ~decision.breached)
        epsilon = decision.epsilon[:, None, None]
        matched = shares(rates, measuring, floor=rules.floor, epsilon=epsilon, caps=caps)
        return np.where(stopped, watched, matched)

    @property
    def posterior(self) -> Posterior:
        return self.decision.known.posterior


@dataclass
class Textbook:
    """Even until all are measured, no floor, and a stop for good once pbest is at the threshold."""

    rule: Callable[[Textbook], Floats]  # [runs, K, n]: rates to draw from
    scenario: Scenario
    traffic: Traffic
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.winners = np.full(len(self.traffic.exposure), -1)
        self.mean_delays_s = np.full(self.traffic.exposure.shape, self.scenario.window_s / 10)

    def update(self, live: Flags, now_s: float, may_stop: bool) -> None:
        self.now_s, self.epsilon, self.live = now_s, 0.0, live
        self.shown = self.exposure = self.traffic.impressions
        self._rates = self.rule(self)
        self._waiting = self.shown[:, live].min(axis=-1) < self.scenario.rules.forced_impressions
        if may_stop and (open_ := (self.winners < 0) & ~self._waiting).any():
            pbest = standing(self.posterior, live).pbest
            if self.rule is _bootstrap:
                pbest = win_chances(np.where(live[:, None], self._rates, -np.inf))
            stops = open_ & (pbest.max(axis=-1) >= (self.scenario.rules.stop_threshold or 1))
            self.winners = np.where(stops, pbest.argmax(axis=-1), self.winners)

    def chances(self, requests: Requests) -> Floats:
        wins, won = (
            win_chances(requests.of(self._rates)),
            requests.arms == self.winners[:, None, None],
        )
        waiting = np.broadcast_to(self._waiting[:, None, None], wins.shape)
        matched = spread(wins, waiting, floor=0, epsilon=self.epsilon)
        return np.where(won.any(axis=-1, keepdims=True), won, matched)

    @property
    def averages(self) -> Floats:
        return self.traffic.rewards / np.maximum(self.shown, 1)

    @property
    def posterior(self) -> Posterior:
        """From a uniform prior for events; from a unit normal, with unit noise, for values."""
        shown, rewards = self.exposure, self.traffic.rewards
        if self.scenario.rules.reward != "value":
            return Posterior.beta(rewards + 1, np.maximum(shown, rewards) + 2)
        mean = (rewards + self.scenario.prior_mean) / (shown + 1)
        return Posterior(mean, (shown + 1) ** -0.5, 0 * mean)


def _bootstrap(player: Textbook) -> Floats:
    tally = player.traffic.tally()
    sums = tally.outcomes[player.scenario.rules.reward].sums
    return np.asarray(sums[..., 1:] / np.maximum(tally.counts[..., 1:], 1))


def _thompson(player: Textbook) -> Floats:
    posterior, rewards = player.posterior, player.traffic.rewards[..., None]
    shape = (*posterior.mean.shape, _THOMPSON_DRAWS)
    if player.scenario.rules.reward == "value":
        return player.rng.normal(posterior.mean[..., None], posterior.sd[..., None], shape)
    return player.rng.beta(rewards + 1, (player.exposure[..., None] - rewards).clip(0) + 1, shape)


def _told_the_level(player: Textbook) -> Floats:
    player.exposure = player.traffic.exposure
    return _thompson(player)


def _delay_corrected(player: Textbook) -> Floats:
    """Wang et al. (2022): each arm's rate and exponential delay by expectation-maximisation."""
    tally = player.traffic.tally()
    counts = tally.outcomes[player.scenario.rules.reward]
    ages_s = (player.now_s - (tally.starts_s + tally.ends_s) / 2).clip(0)[..., None]
    events, unconverted = counts.events.sum(axis=1), tally.impressions - counts.events
    for _ in range(_EM_CYCLES):
        late = np.exp(-ages_s / player.mean_delays_s[:, None]) * (ages_s < player.scenario.window_s)
        player.exposure = (tally.impressions * (1 - late)).sum(axis=1)
        rates = (events / (player.exposure + TINY)).clip(0, 0.999)[:, None]
        to_come = unconverted * rates * late / (1 - rates + rates * late)
        means_s = (counts.delays_s + (to_come * ages_s).sum(axis=1)) / (events + TINY)
        player.mean_delays_s = np.where(events > 0, means_s.clip(1e-9), player.mean_delays_s)
    return _thompson(player)


def _epsilon_greedy(player: Textbook) -> Floats:
    decaying = policy_epsilon("epsilon-greedy", int(player.live.sum()), player.shown[0].sum())
    player.epsilon = float(decaying) if player.scenario.epsilon is None else player.scenario.epsilon
    return player.averages[..., None]


def _ucb1(player: Textbook) -> Floats:
    return (player.averages + ucb1_bonus(player.shown))[..., None]


def _even(player: Textbook) -> Floats:
    player.epsilon = 1.0
    return player.averages[..., None]


PLAYERS: dict[str, Callable[[Scenario, Traffic, np.random.Generator], Player]] = {
    "adpick": Service,
    "bootstrap": partial(Textbook, _bootstrap),
    "beta": partial(Textbook, _thompson),
    "gaussian": partial(Textbook, _thompson),
    "epsilon-greedy": partial(Textbook, _epsilon_greedy),
    "ucb1": partial(Textbook, _ucb1),
    "even": partial(Textbook, _even),
    "told-level": partial(Textbook, _told_the_level),
    "delay-corrected": partial(Textbook, _delay_corrected),
}
