"""Playing a scenario with one policy, in groups of runs side by side."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from selector.analysis.report.arms import outcome_figures
from selector.bandit.arrays import Flags, Floats
from selector.bandit.inference.comparison import of_arm, selected_lift
from selector.offline.simulate.players import PLAYERS, Service
from selector.offline.simulate.requests import draw_requests
from selector.offline.simulate.runs import Advance, Result, Served, run_trials
from selector.offline.simulate.scenario import TESTBED_ARMS, Scenario
from selector.offline.simulate.traffic import Traffic

_NUMBERS_IN_A_GROUP = 40_000  # So that a group's replicates fit the processor's cache.


def simulate(
    scenario: Scenario, policy: str, runs: int, seed: int, advance: Advance = lambda _: None
) -> Result:
    """Makes `runs` runs of each test."""
    trials = (
        ScenarioTrial(scenario, policy, base, [seed, number])
        for number, base in enumerate(_true_rates(scenario, runs, seed))
    )
    return run_trials(policy, trials, scenario.impressions, advance)


def _true_rates(scenario: Scenario, runs: int, seed: int) -> Iterator[Floats]:
    """[runs, K] for each group of runs. They do not depend on the policy."""
    rng, shape = np.random.default_rng(seed), (runs, TESTBED_ARMS)
    if scenario.testbed:
        tables = [rng.normal(size=shape) if scenario.testbed == "gaussian" else rng.random(shape)]
    else:
        alike = groupby(sorted(scenario.tests, key=len), key=len)
        tables = [np.repeat(list(tests), runs, axis=0) for _, tests in alike]
    visitors = (
        max(scenario.batch, scenario.longest_batch) // scenario.visits * (scenario.visits > 1)
    )
    for table in tables:
        table = table * rng.lognormal(0, scenario.spread, table.shape)
        numbers = table.shape[1] * max(scenario.rules.replicates, visitors)
        size = max(_NUMBERS_IN_A_GROUP // numbers, 1)
        yield from np.split(table, range(size, len(table), size))


class ScenarioTrial:
    def __init__(self, scenario: Scenario, policy: str, base: Floats, seed: list[int]) -> None:
        self._scenario, self._base = scenario, base
        self._world, rng = (np.random.default_rng([*seed, part]) for part in range(2))
        self._traffic = Traffic(
            scenario, (len(base), base.shape[1]), rng, policy in ("adpick", "bootstrap")
        )
        self.player = PLAYERS[policy](scenario, self._traffic, rng)
        self.figures: dict[str, Floats] = {}

    def play(self) -> Iterator[list[Served]]:
        scenario, base, traffic = self._scenario, self._base, self._traffic
        phases, affinities = self._world.random(len(base)), self._world.standard_normal(base.shape)
        for start, size in scenario.batches():
            self._update(start, start / scenario.requests_per_s)
            live, end_s = (
                scenario.live(base.shape[1], start),
                (start + size) / scenario.requests_per_s,
            )
            rates, served = scenario.rates_at(base, phases, start, size), []
            traffic.begin(start / scenario.requests_per_s, end_s)
            kinds = draw_requests(scenario, live, affinities, start, self._world)
            sizes = self._world.multinomial(size, [each.shares.sum() for each in kinds])
            for requests, count in zip(kinds, sizes.tolist(), strict=True):
                true = requests.of(rates) * requests.levels[..., None]
                split = requests.split and np.broadcast_to(requests.split, true.shape) * 1.0
                chances = self.player.chances(requests) if split is None else np.asarray(split)
                seen = true * requests.of(scenario.inflation(base, start))
                traffic.show(requests, chances, seen, count)
                served.append(Served(size * requests.shares[:, None] * chances, true))
                self._add("true_gain", size * (_gain(chances, true) @ requests.shares))
            if scenario.delays_s:
                traffic.deliver(size / scenario.requests_per_s, end_s)
            yield served
        self._update(scenario.impressions, end_s + scenario.idle_s)
        self._finish()

    def _update(self, shown: int, now_s: float) -> None:
        scenario, player, before = self._scenario, self.player, self.player.winners
        # A verdict before the late arm joins would only be reopened by it.
        may_stop = scenario.stop and shown >= scenario.late and scenario.split(shown) is None
        may_stop &= scenario.rules.stop_threshold is not None
        player.update(scenario.live(self._base.shape[1], shown), now_s + 1e-6, may_stop)
        new = (player.winners >= 0) & (player.winners != before)
        merits = scenario.merits(self._base, shown)
        best = merits.max(axis=-1, where=self._may_win(shown), initial=-np.inf)
        self._first("stop", new, shown)
        self._first("stop_days", new, now_s / 86_400)
        self._ever("wrong", new & (of_arm(merits, player.winners) < best))
        gap = best - of_arm(merits, player.winners)
        self._ever(
            "beyond_tolerance", new & (gap > scenario.rules.tolerance * np.abs(best) + 1e-15)
        )
        if isinstance(player, Service):
            decision = player.decision
            self._ever(
                "established", decision.established(decision.closed.posterior.mean.argmax(-1))
            )
            self._first("breach", decision.breached.sum(axis=-1) > 0, shown)
            if new.any():
                self._record_lift(player, new, merits)

    def _may_win(self, shown: int) -> Flags:
        """Live arms, but for those that are truly beyond a guardrail."""
        scenario = self._scenario
        allowed = scenario.live(self._base.shape[1], shown)
        for rates, guardrail in zip(scenario.guarded, scenario.rules.guardrails, strict=True):
            allowed &= np.less_equal(rates, rates[0] * (1 + (guardrail.max_lift or 0)))
        return allowed

    def _record_lift(self, player: Service, new: Flags, merits: Floats) -> None:
        posterior, winners = player.decision.closed.posterior, player.winners[new]
        over = player.decision.baseline(player.winners, posterior)[new]
        lifts = np.zeros((4, len(new)))
        lifts[:3, new] = selected_lift(
            posterior.pick(new).of(winners), posterior.pick(new).of(over)
        )[:, 0].T
        lifts[3, new] = (
            of_arm(merits[new], winners) / np.abs(of_arm(merits[new], over) + 1e-100) - 1
        )
        self._first("lift", new, lifts[0])
        self._first("true_lift", new, lifts[3])
        self._first("lift_covered", new, (lifts[1] <= lifts[3]) & (lifts[3] <= lifts[2]))

    def _finish(self) -> None:
        scenario, player, figures = self._scenario, self.player, self.figures
        if scenario.steady and not scenario.stop:
            low, high = np.moveaxis(player.posterior.interval(), -1, 0)
            figures["covered"] = ((low <= self._base) & (self._base <= high)).mean(axis=-1)
        if isinstance(player, Service):
            decision, truth = player.decision, figures["true_gain"]
            figures["reopenings"], (figures["gain"], low, high) = player.reopenings, decision.gain.T
            figures["gain_covered"] = 1.0 * ((low <= truth) & (truth <= high))
            for outcome in scenario.rules.outcomes:
                figures[f"outcome:{outcome.name}"] = outcome_figures(decision, outcome.name)

    def _first(self, name: str, now: Flags, value: object) -> None:
        """Keeps each run's value from the first time that it applied, and NaN until then."""
        kept = self.figures.get(name, np.full(len(now), np.nan))
        self.figures[name] = np.where(now & np.isnan(kept), np.asarray(value), kept)

    def _ever(self, name: str, now: Flags) -> None:
        self.figures[name] = np.maximum(self.figures.get(name, 0.0), now)

    def _add(self, name: str, amounts: Floats) -> None:
        self.figures[name] = self.figures.get(name, 0.0) + amounts


def _gain(chances: Floats, rates: Floats) -> Floats:
    """[runs, C]: over an even split among the arms that had a chance."""
    possible = chances > 0
    return np.asarray(np.vecdot(chances - possible / possible.sum(axis=-1, keepdims=True), rates))
