"""What the shards have counted for an experiment, and the tallies that are read from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from selector.bandit.arrays import Ints
from selector.bandit.contextual import features
from selector.bandit.counts.periods import DAY_S
from selector.bandit.counts.tally import Tally
from selector.errors import TooLarge
from selector.experiments.experiment import Experiment
from selector.limits import MAX_TOTAL_VALUE
from selector.store.counts import rows as table
from selector.store.counts.exclusions import counted, current
from selector.store.counts.rows import HOLDOUT, VALUE_SCALE, Kind, Rows, Stored
from selector.store.counts.spans import Spans, in_periods
from selector.store.counts.tallies import Tables


class Tallies(NamedTuple):
    tally: Tally
    holdout: Tally | None  # None while no held-out unit has been counted.


@dataclass(frozen=True, slots=True)
class AggregateRows:
    shards: Sequence[Stored]
    orphans: bytes = b""  # Of the whole installation.

    @property
    def size(self) -> int:
        return sum(each.size for each in self.shards)

    def tallies(self, experiment: Experiment, now: float = 0) -> Tallies:
        """No tally depends on the time."""
        return tallies([experiment], [self])

    def last_shown(self, experiment: Experiment) -> list[float]:
        """When each arm's newest impression was, or 0."""
        rows = table.decode([[each.counts for each in current(experiment, self.shards)]])
        rows = rows.compress(table.kinds(rows) == Kind.IMPRESSIONS)
        ends = np.zeros(HOLDOUT + 1, np.uint32)
        np.maximum.at(ends, rows["arm"], rows["end"])
        control = experiment.row_of(experiment.options.control)
        ends[control] = max(ends[control], ends[HOLDOUT])
        return [float(end) for end in ends[: len(experiment.arms)].tolist()]


def tallies(experiments: Sequence[Experiment], rows: Sequence[AggregateRows]) -> Tallies:
    """One padded batch, for experiments that share a `batch_key`."""
    cuts = experiments[0].cuts
    return _read(experiments, rows, lambda spans, covered: spans.periods(covered, cuts))


def by_day(experiment: Experiment, rows: AggregateRows) -> Tally:
    """Its periods are the UTC days that have an impression."""
    return _read([experiment], [rows], lambda s, _: s.joined(s.changes(s.starts // DAY_S))).tally


def _read(
    experiments: Sequence[Experiment],
    stored: Sequence[AggregateRows],
    join: Callable[[Spans, Rows], Spans],
) -> Tallies:
    parts = [counted(e, each.shards) for e, each in zip(experiments, stored, strict=True)]
    every = table.decode([[each.counts for each in part] for part in parts])
    kind = table.row_type(1 + experiments[0].options.replicates)
    dense = table.decode([[each.replicates for each in part] for part in parts], kind)
    rows, others = _split(every)
    _check_overflow(experiments, rows)
    periods, orphans = join(Spans.covering(rows), rows), table.decode([[stored[0].orphans]])

    def tally(first: int, arms: int) -> Tally:
        (ours, places), (extra, _), (sums, _) = (
            _of_arms(t, first, arms) for t in (rows, others, dense)
        )
        spans = replace(periods, of_rows=periods.of_rows[places])
        return Tables(experiments, arms, ours, spans, extra, sums, orphans).tally()

    held = (table.positions(rows) == HOLDOUT).any()
    return Tallies(tally(0, len(experiments[0].arms)), tally(HOLDOUT, 1) if held else None)


def _split(rows: Rows) -> tuple[Rows, Rows]:
    timed = in_periods(rows)
    return (rows, rows[:0]) if timed.all() else (rows.compress(timed), rows.compress(~timed))


def _of_arms(rows: Rows, first: int, arms: int) -> tuple[Rows, Ints | slice]:
    """The rows of some arms, renumbered from 0, and their places."""
    positions = table.positions(rows)
    chosen = (positions >= first) & (positions < first + arms)
    if chosen.all() and not first:
        return rows, slice(None)
    rows = rows.compress(chosen)
    rows["arm"] -= first
    return rows, np.flatnonzero(chosen)


def _check_overflow(experiments: Sequence[Experiment], rows: Rows) -> None:
    """Refuses to read sums that may have wrapped around."""
    numeric = any(not feature.categories for feature in experiments[0].options.features)
    limit = MAX_TOTAL_VALUE * (1 if numeric else features.STEPS) * VALUE_SCALE
    rows = rows.compress(table.kinds(rows) == Kind.OUTCOME)
    sizes = np.abs(rows["sums"][:, table.TOTAL].astype(np.float64))
    if sizes.sum() <= limit:
        return
    keys = rows["arm"].astype(np.int64) << 5 | table.outcomes(rows)
    _, samples, series = np.unique(keys, return_index=True, return_inverse=True)
    for member in table.members(rows)[samples[np.bincount(series, sizes) > limit]].tolist():
        raise TooLarge(
            f"an arm of {experiments[member].name} has earned over {limit / VALUE_SCALE:.2g}, "
            "which is more than can be added up exactly. Start a new experiment, with values in a "
            "larger unit."
        )
