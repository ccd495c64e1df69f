"""The ready-made scenarios. docs/simulate.md describes each."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from selector.bandit.counts.periods import DAY_S
from selector.bandit.rules import Guardrail, Outcome, Rules
from selector.offline.simulate.scenario import Placement, Scenario

_CLOSE = Scenario(((0.005, 0.0055, 0.006, 0.0065),), impressions=600_000, batch=2000)
_PAIR = (0.01, 0.009)


def _short(**rules: Any) -> Rules:
    return Rules(min_duration_s=0, **rules)


def _testbed(kind: Literal["bernoulli", "gaussian"], reward: str) -> Scenario:
    rules = _short(practical_difference=1, reward=reward)
    return Scenario(testbed=kind, impressions=1000, batch=1, stop=False, epsilon=0.1, rules=rules)


def _days(days: float, per_s: int, rates: tuple[float, ...] = _PAIR, **changes: Any) -> Scenario:
    """With every option at its default, and updates at least every half hour."""
    scenario = Scenario(
        (rates,),
        impressions=round(days * DAY_S * per_s),
        batch=2000,
        longest_batch=1800 * per_s,
        requests_per_s=per_s,
        click_window_s=Rules().click_window_s,
        rules=Rules(),
    )
    return replace(scenario, **changes)


def _targeted(level: float, eligible: int) -> Scenario:
    """One arm is eligible only on 30% of the requests, which click `level` times as much."""
    return _days(3, 10, placements=(Placement(0.7, 1, (eligible,)), Placement(0.3, level)))


def _purchases(**changes: Any) -> Scenario:
    window_s = 14 * DAY_S
    rules = Rules(reward="purchase", outcomes=(Outcome(name="purchase"),))
    delays_s = tuple(days * DAY_S for days in (1, 1.5, 2, 3.5))
    changes |= {"delays_s": delays_s, "click_window_s": window_s, "rules": rules}
    return _days(42, 2, (0.0010, 0.0012, 0.0014, 0.0017), longest_batch=8 * 3600, **changes)


def _guarded(*rates: tuple[float, ...]) -> Scenario:
    outcomes = tuple(Outcome(name=f"hide-{number + 1}") for number in range(len(rates)))
    guardrails = tuple(Guardrail(outcome=each.name, max_lift=0.2) for each in outcomes)
    rules = Rules(outcomes=outcomes, guardrails=guardrails)
    return _days(3, 100, (0.009, 0.01), guarded=rates, rules=rules)


def _retrained() -> tuple[float, ...]:
    """A control, and sixty versions of a model that is 10% better, but for one that is broken."""
    versions = 0.011 * (1 + 0.02 * np.sin(np.arange(60)))
    versions[29] = 0.007
    return (0.01, *versions.tolist())


_HOUR = 3600 * 1000  # At 1,000 requests a second.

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
    "fading": replace(
        _CLOSE,
        tests=Scenario.tests,
        stop=False,
        fade=(0.4, 200_000, 300_000),
        rules=_short(half_life_s=500),
    ),
    "targeting": _targeted(2, eligible=0),
    "targeting-mirror": _targeted(0.5, eligible=1),
    "lists": _days(3, 10, tuple(np.linspace(0.007, 0.013, 20).tolist()), listed=5),
    "pins": _days(
        5,
        10,
        splits=((0, 10 * DAY_S, (1, 0)), (10 * DAY_S, 20 * DAY_S, (0, 1))),
        burst=(1.2, 10 * DAY_S, 20 * DAY_S),
    ),
    "observed": _days(
        3, 10, placements=(Placement(0.7, split=(0.7, 0.3)), Placement(0.3, 2, split=(0.3, 0.7)))
    ),
    "swing": _days(3, 1000, (0.01, 0.0095), swing=(0.15 / 0.95, 24 * _HOUR)),
    "novelty": _days(7, 1000, novelty=(1.2 / 0.9, 12 * _HOUR)),
    "collapse": _days(3, 1000, fade=(0.1, 48 * _HOUR, 48 * _HOUR + 1)),
    "steady-week": _days(7, 1000),
    "bots": _days(3, 1000, bots=(3, 0, _HOUR)),
    "burst": Scenario(
        ((0.01, 0.01),),
        impressions=200_000,
        batch=2000,
        stop=False,
        idle_s=30 * DAY_S,
        burst=(3, 100_000, 120_000),
        splits=(
            (0, 100_000, (0.5, 0.5)),
            (100_000, 120_000, (0.1, 0.9)),
            (120_000, 200_000, (0.5, 0.5)),
        ),
    ),
    "revenue": _days(30, 10, sigmas=(2,), longest_batch=10**6, rules=Rules(reward="value")),
    "identical-revenue": _days(
        3, 10, (0.01, 0.01), sigmas=(2,), stop=False, rules=Rules(reward="value")
    ),
    "five-ads": Scenario((_PAIR,), impressions=1_000_000, batch=10_000, visits=5),
    "many-arms": Scenario(((0.01,) * 100,), spread=0.25, impressions=1_000_000, batch=20_000),
    "heavy-tail": _days(3, 10, sigmas=(2, 0.5), rules=Rules(reward="value")),
    "purchases": _purchases(),
    "late-purchases": _purchases(late=7 * 2 * DAY_S),
    "harmless": _guarded(*[(0.002, 0.002)] * 10),
    "doubled-hides": _guarded((0.002, 0.004)),
    "retrains": _days(
        60, 10, _retrained(), retrain=10 * DAY_S, inherit=0.2, longest_batch=7200 * 10, stop=False
    ),
    "bernoulli": _testbed("bernoulli", "click"),
    "gaussian": _testbed("gaussian", "value"),
}
