"""Judges policies that were never run, from a log that has each decision's probability."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from msgspec import Struct

from selector.bandit.arrays import Flags, Floats, Ints
from selector.errors import AdpickError
from selector.offline.evaluate.estimators import ValueEstimate, effective_size, ips, snips
from selector.offline.tables import clicklog
from selector.offline.tables.cells import AMOUNT, NAME, PROBABILITY
from selector.offline.tables.reader import Column, Labels, ReadOptions, Table, read_table

SMALLEST_PROBABILITY = 1e-12
FEW_CLICKS = 10


@dataclass(frozen=True)
class Headings:
    arm: str | None = None
    click: str | None = None
    probability: str | None = None
    value: str | None = None
    unit: str | None = None
    targets: tuple[str, ...] = ()


@dataclass(frozen=True)
class Log:
    arms: Labels
    probabilities: Floats
    rewards: Floats
    reward: str = "click"
    units: Ints | None = None
    targets: dict[str, Floats] = field(default_factory=dict)  # Read from the log's own columns.
    notes: list[str] = field(default_factory=list)


class PolicyValue(Struct):
    name: str
    ips: ValueEstimate
    snips: ValueEstimate
    effective_sample_size: float
    mean_weight: float


class Evaluation(Struct):
    impressions: int
    arms: int
    reward: str
    logged: ValueEstimate
    policies: list[PolicyValue]
    notes: list[str]


def read_log(path: Path, headings: Headings, experiment: str | None, reading: ReadOptions) -> Log:
    arm = clicklog.headed(clicklog.ARM, headings.arm)
    logged = clicklog.headed(clicklog.LOGGED, headings.probability)
    reward = clicklog.headed(clicklog.CLICK, headings.click)
    if headings.value:
        reward = Column(headings.value, AMOUNT, blank=True)
    columns = [arm, logged, reward, Column("experiment", NAME, optional=experiment is None)]
    columns += [Column(heading, PROBABILITY) for heading in headings.targets]
    columns += [Column(headings.unit, NAME)] if headings.unit else []
    table = read_table(path, columns, reading)
    rows = _rows_of(table, experiment)
    table.refuse(
        rows & (table[logged.name] < SMALLEST_PROBABILITY),
        f"{logged.name} is 0, yet the arm was shown. Log it with more digits",
    )
    return Log(
        arms=table.labels(arm.name).only(rows),
        probabilities=table[logged.name][rows],
        rewards=np.nan_to_num(table[reward.name][rows]),
        reward="value" if headings.value else "click",
        units=table.labels(headings.unit).codes[rows] if headings.unit else None,
        targets={heading: table[heading][rows] for heading in headings.targets},
    )


def _rows_of(table: Table, experiment: str | None) -> Flags:
    if "experiment" not in table:
        return np.ones(len(table.lines), dtype=bool)
    labels = table.labels("experiment")
    if experiment is None and len(labels.names) == 1:
        experiment = labels.names[0]
    if experiment not in labels.names:
        raise AdpickError(
            f"{table.path} holds the experiments {labels.names[:20]}. Name one with --experiment"
        )
    return np.asarray(labels.codes == labels.names.index(experiment))


def uniform(log: Log) -> dict[str, float]:
    return dict.fromkeys(log.arms.names, 1 / len(log.arms.names))


def evaluate(log: Log, shares: dict[str, dict[str, float]]) -> Evaluation:
    """Values each policy in `shares`, by its name, and each that the log has a column for."""
    targets = {name: _chances(log.arms, split) for name, split in shares.items()} | log.targets
    policies, notes = [], list(log.notes)
    for name, chances in targets.items():
        weights = chances / log.probabilities
        if not weights.any():
            raise AdpickError(f"{name!r} would have made none of the logged decisions")
        estimates = (estimator(weights, log.rewards, log.units) for estimator in (ips, snips))
        plain, normalised = (_bounded(estimate, log) for estimate in estimates)
        size, mean = effective_size(weights), float(weights.mean())
        policies.append(PolicyValue(name, plain, normalised, size, mean))
        notes += _cautions(name, weights, log.rewards)
    logged = _bounded(ips(np.ones(len(log.rewards)), log.rewards, log.units), log)
    return Evaluation(len(log.rewards), len(log.arms.names), log.reward, logged, policies, notes)


def _chances(arms: Labels, shares: dict[str, float]) -> Floats:
    """The chance that the policy would have made each logged decision."""
    if unseen := {arm for arm, share in shares.items() if share} - set(arms.names):
        raise AdpickError(
            f"the log never shows {sorted(unseen)}, so it cannot tell what that would earn. "
            f"Its arms include {arms.names[:20]}"
        )
    return np.array([shares.get(arm, 0.0) for arm in arms.names])[arms.codes]


def _bounded(estimate: ValueEstimate, log: Log) -> ValueEstimate:
    if log.reward == "value":
        return estimate
    low, high = estimate.interval
    return ValueEstimate(min(estimate.value, 1.0), (min(low, 1.0), min(high, 1.0)))


def _cautions(name: str, weights: Floats, rewards: Floats) -> list[str]:
    cautions = []
    if abs(weights.mean() - 1) > 0.02 + 4 * weights.std() / np.sqrt(len(weights)):
        cautions.append(
            f"The weights of {name!r} average {weights.mean():.2f}, not 1. Either the logged "
            "probabilities are wrong or it takes arms that the log could not: do not rely on it."
        )
    earned = np.abs(weights * rewards)
    clicks = effective_size(earned) if earned.any() else 0
    if clicks < FEW_CLICKS:
        cautions.append(f"The estimate for {name!r} rests on about {clicks:.0f} clicks.")
    return cautions
