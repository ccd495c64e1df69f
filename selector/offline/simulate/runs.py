"""Playing a scenario many times with one policy, and summing up."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
from msgspec import Struct

from selector.bandit.arrays import Flags, Floats, Ints
from selector.offline.simulate.players import PLAYERS, Look, Move
from selector.offline.simulate.scenario import TESTBED_ARMS, Scenario
from selector.offline.simulate.traffic import Traffic

_CELLS = 80_000  # Runs go in groups whose replicates fit the processor's cache.
_CURVE_POINTS = 1000


class Summary(Struct):
    name: str
    regret: float  # Expected reward lost against always showing the best arm.
    regret_p95: float
    stopped: float  # A share of all runs, as are the next, `lift_established` and `coverage`.
    wrong_winner: float
    median_stop: float | None  # Impressions, among the runs that stopped.
    reward: float  # Expected, per impression.
    final_reward: float  # The same over the last tenth.
    final_best_share: float  # The best arm's share of that tenth.
    lift_established: float | None  # At any time before the run stopped.
    coverage: float | None  # Of the arms' 95% intervals at the end; for steady rates and no stop.


@dataclass(frozen=True)
class Result:
    summary: Summary
    impressions: Floats  # The points of the curves below, which are means over the runs.
    regret: Floats
    reward: Floats
    best_share: Floats


def simulate(
    scenario: Scenario,
    policy: str,
    runs: int,
    seed: int,
    advance: Callable[[int], object] = lambda _: None,
) -> Result:
    """Makes `runs` runs of each test. `advance` is told how many impressions have been played."""
    groups = [
        _Group(scenario, policy, base, np.random.default_rng([seed, number])).play(advance)
        for number, base in enumerate(_true_rates(scenario, runs, seed))
    ]
    regrets, stops, wrong, established, covered = (
        np.concatenate([getattr(group, name) for group in groups])
        for name in ("regrets", "stops", "wrong", "established", "covered")
    )
    widths, lost, earned, on_best = np.sum([group.curves for group in groups], axis=0)
    impressions = widths.cumsum() / len(regrets)
    last = impressions > 0.9 * scenario.impressions
    summary = Summary(
        name=policy,
        regret=float(regrets.mean()),
        regret_p95=float(np.quantile(regrets, 0.95)),
        stopped=float(np.mean(stops > 0)),
        wrong_winner=float(wrong.mean()),
        median_stop=float(np.median(stops[stops > 0])) if stops.any() else None,
        reward=float(earned.sum() / widths.sum()),
        final_reward=float(earned[last].sum() / widths[last].sum()),
        final_best_share=float(on_best[last].sum() / widths[last].sum()),
        lift_established=float(established.mean()) if policy == "adpick" else None,
        coverage=float(covered.mean()) if scenario.steady and not scenario.stop else None,
    )
    return Result(
        summary, impressions, lost.cumsum() / len(regrets), earned / widths, on_best / widths
    )


def _true_rates(scenario: Scenario, runs: int, seed: int) -> Iterator[Floats]:
    """[runs, K] for each group of runs. They do not depend on the policy."""
    rng, shape = np.random.default_rng(seed), (runs, TESTBED_ARMS)
    if scenario.testbed:
        tables = [rng.normal(size=shape) if scenario.testbed == "gaussian" else rng.random(shape)]
    else:
        alike = groupby(sorted(scenario.tests, key=len), key=len)
        tables = [np.repeat(list(tests), runs, axis=0) for _, tests in alike]
    visitors = scenario.batch // scenario.visits if scenario.one_by_one else 0
    for table in tables:
        size = max(_CELLS // (table.shape[1] * max(scenario.rules.replicates, visitors)), 1)
        yield from np.split(table, range(size, len(table), size))


@dataclass
class _Group:
    """Runs that are played together. One that has stopped leaves `going`, and costs no more."""

    scenario: Scenario
    policy: str
    base: Floats
    rng: np.random.Generator
    going: Ints = field(init=False)

    def __post_init__(self) -> None:
        runs, arms = self.base.shape
        scenario = self.scenario
        self.traffic = Traffic(
            self.scenario,
            (runs, arms),
            self.rng,
            periods=self.policy == "adpick",
            replicates=self.policy in ("adpick", "bootstrap"),
        )
        self.going = np.arange(runs)
        self.served = np.zeros((runs, arms))  # The shares of the batch at hand.
        self.regrets, self.stops = np.zeros(runs), np.zeros(runs)
        self.established = np.zeros(runs, np.bool_)
        self.wrong = np.zeros(runs, np.bool_)
        self.covered: Flags = np.zeros(0, np.bool_)
        self.batches = -(-scenario.impressions // scenario.batch)
        self.curves = np.zeros((4, min(self.batches, _CURVE_POINTS)))

    def play(self, advance: Callable[[int], object]) -> "_Group":
        scenario = self.scenario
        for start in range(0, scenario.impressions, scenario.batch):
            size = min(scenario.batch, scenario.impressions - start)
            rates = scenario.rates_at(self.base, start, size)
            self._serve(rates, start, size)
            self._score(rates[:, : self._arms(start)], start, size)
            advance(size * len(self.base))
        if len(self.going):
            self._cover(self._update(scenario.impressions))
        rates = scenario.rates_at(self.base, scenario.impressions, 0)
        self.wrong = (self.stops > 0) & (np.vecdot(self.served, rates) < rates.max(axis=-1))
        return self

    def _arms(self, shown: int) -> int:
        return int(self.base.shape[1] - (shown < self.scenario.late))

    def _serve(self, rates: Floats, start: int, size: int) -> None:
        if len(self.going):
            self._update(start)
        if len(self.going):
            self.traffic.show(self.served[self.going], rates[self.going], start, size)

    def _update(self, shown: int) -> Move:
        arms = self._arms(shown)
        move = PLAYERS[self.policy](Look(self.scenario, self.traffic, arms, shown, self.rng))
        self.served[self.going, :arms] = move.shares
        if move.established is not None:
            self.established[self.going] |= move.established
        # A verdict before the late arm joins would only be reopened by it.
        if move.winners is not None and shown >= self.scenario.late:
            self._stop(move.winners, shown)
        return move

    def _stop(self, winners: Ints, shown: int) -> None:
        done = winners >= 0
        if done.any():
            self.served[self.going[done]] = np.arange(self.base.shape[1]) == winners[done, None]
            self.stops[self.going[done]] = shown
            self.going = self.going[~done]
            self.traffic.keep(~done)

    def _score(self, rates: Floats, start: int, size: int) -> None:
        served, best = self.served[:, : rates.shape[1]], rates.max(axis=-1, keepdims=True)
        lost = size * np.vecdot(served, best - rates)
        self.regrets += lost
        point = start // self.scenario.batch * self.curves.shape[1] // self.batches
        earned, on_best = (size * np.sum(served * part) for part in (rates, rates == best))
        self.curves[:, point] += size * len(served), lost.sum(), earned, on_best

    def _cover(self, move: Move) -> None:
        if not self.scenario.stop:
            low, high = np.moveaxis(move.posterior.interval(), -1, 0)
            truth = self.base[:, : low.shape[1]]
            self.covered = ((low <= truth) & (truth <= high)).ravel()
