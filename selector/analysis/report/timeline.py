"""An experiment's counts over time: by UTC day, and in spans for a chart. Both omit exclusions."""

from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
from msgspec import Struct

from selector.bandit.arrays import Floats
from selector.bandit.counts.periods import DAY_S
from selector.bandit.counts.tally import CLICK, Tally
from selector.experiments.experiment import Experiment

MAX_CHARTED_ARMS = 12


class OutcomeDay(Struct):
    events: int
    total: float
    rate: float  # Per impression.


class ArmDay(Struct):
    """Clicks and outcomes count on the day of their impression."""

    day: str
    arm: str
    impressions: int
    clicks: int
    ctr: float
    outcomes: dict[str, OutcomeDay]


class Days(Struct):
    name: str
    days: list[ArmDay]  # Oldest first. An arm has no row for a day on which it was not shown.


class ArmRates(Struct):
    name: str
    impressions: list[int]
    totals: list[float]
    rates: list[float | None]


class Rates(Struct):
    """Each list has an entry for each span. Spans with no impression are left out."""

    outcome: str
    starts: list[int]
    ends: list[int]
    arms: list[ArmRates]


def days_of(experiment: Experiment, tally: Tally) -> Days:
    """No period of the tally may span midnight."""
    days, firsts = np.unique(tally.starts_s[0] // DAY_S, return_index=True)
    shown = np.add.reduceat(tally.impressions[0], firsts)
    outcomes = {
        name: (np.add.reduceat(counts.events[0], firsts), np.add.reduceat(counts.totals[0], firsts))
        for name, counts in tally.outcomes.items()
    }
    rows = []
    for at in map(tuple, np.argwhere(shown).tolist()):
        impressions = round(shown[at])
        found = {
            name: OutcomeDay(
                round(events[at]), (total := round(float(totals[at]), 6)), total / impressions
            )
            for name, (events, totals) in outcomes.items()
        }
        day = datetime.fromtimestamp(int(days[at[0]]) * DAY_S, UTC).date().isoformat()
        clicks, arm = found.pop(CLICK), experiment.arms[at[1]].name
        rows.append(ArmDay(day, arm, impressions, clicks.events, clicks.rate, found))
    return Days(experiment.name, rows)


def rates_of(
    experiment: Experiment, tally: Tally, outcome: str, rows: Sequence[int], points: int
) -> Rates:
    """Of the arms in `rows`, or else the busiest. An old period can be wider than the rest."""
    kept = tally.impressions[0].any(axis=-1)
    starts, ends, shown = tally.starts_s[0, kept], tally.ends_s[0, kept], tally.impressions[0, kept]
    totals = tally.outcomes[outcome].totals[0, kept] if outcome in tally.outcomes else 0 * shown
    rows = rows or sorted(np.argsort(-shown.sum(axis=0), stable=True)[:MAX_CHARTED_ARMS].tolist())
    # A power of two, so that the spans stay where they are from one reading to the next.
    width_s = 1 << (int(np.ptp(starts) if len(starts) else 0) // (points - 1)).bit_length()
    _, firsts = np.unique(starts // width_s, return_index=True)
    shown, totals = np.add.reduceat(shown, firsts), np.add.reduceat(totals, firsts)
    arms = [_arm_rates(experiment.arms[row].name, shown[:, row], totals[:, row]) for row in rows]
    return Rates(outcome, starts[firsts].tolist(), np.maximum.reduceat(ends, firsts).tolist(), arms)


def _arm_rates(name: str, shown: Floats, totals: Floats) -> ArmRates:
    impressions, sums = shown.round().astype(np.int64).tolist(), totals.round(6).tolist()
    rates = [
        total / count if count else None for total, count in zip(sums, impressions, strict=True)
    ]
    return ArmRates(name, impressions, sums, rates)
