"""The policies that can be simulated. Each looks at the counts of many runs at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from selector.bandit.arrays import Flags, Floats, Ints
from selector.bandit.inference import stopping
from selector.bandit.inference.comparison import lift_established, standing
from selector.bandit.inference.estimate import closed_part, estimate
from selector.bandit.inference.posterior import Posterior
from selector.bandit.matching import shares, spread, win_chances
from selector.bandit.policies import policy_epsilon, policy_rates, ucb1_bonus
from selector.offline.simulate.scenario import Scenario
from selector.offline.simulate.traffic import Traffic

_THOMPSON_DRAWS = 50


@dataclass(frozen=True)
class Look:
    """One update: the first `arms` arms have joined, and `shown` impressions have been served."""

    scenario: Scenario
    traffic: Traffic
    arms: int
    shown: int
    rng: np.random.Generator

    @property
    def impressions(self) -> Floats:
        return self.traffic.totals.impressions[:, : self.arms]

    @property
    def rewards(self) -> Floats:
        return self.traffic.totals.rewards[:, : self.arms]

    @property
    def measuring(self) -> Flags:
        return self.impressions < self.scenario.rules.forced_impressions


@dataclass(frozen=True)
class Move:
    shares: Floats
    posterior: Posterior
    winners: Ints | None = None  # -1 where a run goes on
    established: Flags | None = None


def service(look: Look) -> Move:
    """The steps of `selector.analysis`, for all runs together."""
    scenario, rules, live = look.scenario, look.scenario.rules, np.ones(look.arms, np.bool_)
    known = estimate(look.traffic.tally(look.arms), rules, live)
    epsilon = policy_epsilon(rules.policy, look.arms, look.shown)
    traffic = shares(policy_rates(known), look.measuring, floor=rules.floor, epsilon=epsilon)
    tally = closed_part(known.tally, look.shown / scenario.requests_per_s - scenario.window_s)
    closed = (known if tally is known.tally else estimate(tally, rules, live)).posterior
    established = lift_established(closed, np.asarray(closed.mean.argmax(axis=-1)))
    if not scenario.stop or rules.stop_threshold is None:
        return Move(traffic, known.posterior, None, established)
    pbest = standing(known.posterior).pbest
    ruling = stopping.rule(closed, pbest, rules.stop_threshold)
    measured = tally.impressions.sum(axis=-2).min(axis=-1) >= rules.forced_impressions
    winners = np.where(measured & (ruling.best | ruling.alike), ruling.leader, -1)
    return Move(traffic, known.posterior, winners, established)


def bootstrap(look: Look) -> Move:
    tally = look.traffic.tally(look.arms)
    rates = tally.sums[..., 1:] / np.maximum(tally.counts[..., 1:], 1)
    return _textbook(look, rates, own_pbest=True)


def thompson(look: Look) -> Move:
    """Matching on fresh posterior draws gives each arm its exact chance on average."""
    posterior = _conjugate(look)
    mean, shape = posterior.mean[..., None], (*posterior.mean.shape, _THOMPSON_DRAWS)
    if posterior.size is None:
        return _textbook(look, look.rng.normal(mean, posterior.sd[..., None], shape))
    size = posterior.size[..., None]
    return _textbook(look, look.rng.beta(mean * size, (1 - mean) * size, shape))


def epsilon_greedy(look: Look) -> Move:
    epsilon = look.scenario.epsilon
    if epsilon is None:
        epsilon = policy_epsilon("epsilon-greedy", look.arms, look.shown)
    return _textbook(look, _averages(look)[..., None], epsilon)


def ucb1(look: Look) -> Move:
    return _textbook(look, (_averages(look) + ucb1_bonus(look.impressions))[..., None])


def even(look: Look) -> Move:
    return _textbook(look, _averages(look)[..., None], epsilon=1)


def _textbook(look: Look, rates: Floats, epsilon: float = 0, *, own_pbest: bool = False) -> Move:
    """Even until all are measured, no floor, and a stop once pbest is at the threshold."""
    measuring, posterior = look.measuring, _conjugate(look)
    wins = win_chances(rates)
    waiting = np.broadcast_to(measuring.any(axis=-1, keepdims=True), measuring.shape)
    traffic = spread(wins, waiting, floor=0, epsilon=epsilon)
    threshold = look.scenario.rules.stop_threshold
    if not look.scenario.stop or threshold is None:
        return Move(traffic, posterior)
    chances = wins if own_pbest else standing(posterior).pbest
    done = ~waiting[:, 0] & (chances.max(axis=-1) >= threshold)
    return Move(traffic, posterior, np.where(done, chances.argmax(axis=-1), -1))


def _averages(look: Look) -> Floats:
    return look.rewards / np.maximum(look.impressions, 1)


def _conjugate(look: Look) -> Posterior:
    """From a uniform prior for clicks; from a unit normal, with unit noise, for values."""
    shown, rewards = look.impressions, look.rewards
    if look.scenario.rules.reward == "click":
        return Posterior.beta(rewards + 1, shown + 2, rewards)
    return Posterior((rewards + look.scenario.prior_mean) / (shown + 1), (shown + 1) ** -0.5, shown)


PLAYERS: dict[str, Callable[[Look], Move]] = {
    "adpick": service,
    "bootstrap": bootstrap,
    "beta": thompson,
    "gaussian": thompson,
    "epsilon-greedy": epsilon_greedy,
    "ucb1": ucb1,
    "even": even,
}
