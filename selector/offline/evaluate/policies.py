"""Judges policies that were never run, from a log that has each decision's probability."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from selector.bandit.arrays import Floats
from selector.bandit.counts.tally import CLICK, VALUE
from selector.errors import AdpickError
from selector.offline.evaluate.estimators import Sums, ValueEstimate
from selector.offline.evaluate.log import Batch

FEW_EVENTS = 10
UNIFORM = "uniform"


@dataclass(frozen=True)
class Policies:
    """Those to value, besides any that the log has a column for."""

    uniform: bool
    shares: dict[str, dict[str, float]]  # Of each arm, by the policy's name.


class OutcomeValue(Struct):
    ips: ValueEstimate
    snips: ValueEstimate


class PolicyValue(Struct):
    name: str
    ips: ValueEstimate  # Of the reward, as is `snips`.
    snips: ValueEstimate
    effective_sample_size: float
    mean_weight: float
    outcomes: dict[str, OutcomeValue]


class Evaluation(Struct):
    impressions: int
    arms: int
    reward: str
    logged: ValueEstimate
    outcomes: dict[str, ValueEstimate]  # As logged.
    policies: list[PolicyValue]
    notes: list[str]


def evaluate(log: Iterable[Batch], asked: Policies, reward: str) -> Evaluation:
    sums: dict[str | None, dict[str, Sums]] = defaultdict(lambda: defaultdict(Sums))
    arms: dict[str, None] = {}
    remarks: Counter[str] = Counter()
    impressions = 0
    for batch in log:
        for policy, weights in _weights(batch, asked).items():
            for outcome, rewards in batch.outcomes.items():
                sums[policy][outcome].add(weights, rewards, batch.groups)
        arms |= dict.fromkeys(batch.arms.names)
        remarks.update(batch.remarks)
        impressions += len(batch.groups)
    logged = sums.pop(None)
    _check(asked, impressions, list(arms), reward, list(logged))
    shown = [n for n in logged if n in (CLICK, reward) or n != VALUE or logged[n].effective_events]
    policies, notes = [], [f"{n:,} impressions {remark}." for remark, n in remarks.items() if n]
    for name, own in sums.items():
        scale = 1 / len(arms) if name == UNIFORM and asked.uniform else 1
        policies.append(_value(str(name), {n: own[n] for n in shown}, reward, scale))
        notes += _cautions(str(name), own[reward], reward, scale)
    outcomes = {name: _bounded(logged[name].ips(), name) for name in shown}
    return Evaluation(impressions, len(arms), reward, outcomes[reward], outcomes, policies, notes)


def _weights(batch: Batch, asked: Policies) -> dict[str | None, Floats]:
    """None is the logged policy. The even split's lack a factor until the arms are counted."""
    chances: dict[str, Floats | float] = {UNIFORM: 1} if asked.uniform else {}
    for name, shares in asked.shares.items():
        chances[name] = np.array([shares.get(arm, 0) for arm in batch.arms.names])[batch.arms.codes]
    return {None: np.ones(len(batch.groups))} | {
        name: chance / batch.probabilities for name, chance in (chances | batch.targets).items()
    }


def _check(asked: Policies, rows: int, arms: list[str], reward: str, outcomes: list[str]) -> None:
    if not rows:
        raise AdpickError(
            "no impression can be used. Log each with the `probability` that select returned"
        )
    if reward not in outcomes:
        raise AdpickError(f"the log has no outcome {reward!r}, only {outcomes}")
    taken = {arm for shares in asked.shares.values() for arm, share in shares.items() if share}
    if unseen := taken - set(arms):
        raise AdpickError(
            f"the log never shows {sorted(unseen)}, so it cannot tell what that would earn. "
            f"Its arms include {arms[:20]}"
        )


def _value(name: str, sums: dict[str, Sums], reward: str, scale: float) -> PolicyValue:
    mean_weight, _ = sums[reward].mean_weight
    if not mean_weight:
        raise AdpickError(f"{name!r} would have made none of the logged decisions")
    outcomes = {
        n: OutcomeValue(_bounded(each.ips().scaled(scale), n), _bounded(each.snips(), n))
        for n, each in sums.items()
    }
    main, size = outcomes[reward], sums[reward].effective_size
    return PolicyValue(name, main.ips, main.snips, size, mean_weight * scale, outcomes)


def _bounded(estimate: ValueEstimate, outcome: str) -> ValueEstimate:
    if outcome != CLICK:
        return estimate
    low, high = estimate.interval
    return ValueEstimate(min(estimate.value, 1.0), (min(low, 1.0), min(high, 1.0)))


def _cautions(name: str, sums: Sums, reward: str, scale: float) -> list[str]:
    cautions = []
    mean, error = (scale * figure for figure in sums.mean_weight)
    if abs(mean - 1) > 0.02 + 4 * error:
        cautions.append(
            f"The weights of {name!r} average {mean:.2f}, not 1. Either the logged "
            "probabilities are wrong or it takes arms that the log could not: do not rely on it."
        )
    if sums.effective_events < FEW_EVENTS:
        events = "clicks" if reward == CLICK else "events"
        cautions.append(
            f"The estimate for {name!r} rests on about {sums.effective_events:.0f} {events}."
        )
    return cautions
