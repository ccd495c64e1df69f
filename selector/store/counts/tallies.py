"""Adds a batch's rows up into the arrays of a `Tally`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

from selector.bandit.arrays import Floats, Ints
from selector.bandit.contextual import features
from selector.bandit.contextual.maturity import maturity_weights
from selector.bandit.counts.bootstrap import moment_count, weights
from selector.bandit.counts.periods import COARSE_BUCKETS, PAIR_BUCKETS
from selector.bandit.counts.tally import CLICK, VALUE, OutcomeCounts, Pairs, Tally
from selector.experiments.experiment import Experiment
from selector.store.counts import rows as table
from selector.store.counts.losses import worst_loss
from selector.store.counts.rows import COUNT, VALUE_SCALE, WEIGHT_SCALE, Kind, Rows
from selector.store.counts.spans import Spans, strata

_EVENTS_PER_STEP = 4000  # Their bits then fit the cache, and their counts 16-bit integers.


@dataclass(frozen=True)
class Tables:
    """The rows of some arms of a batch, whose positions run from 0 to `arms`."""

    experiments: Sequence[Experiment]
    arms: int
    rows: Rows  # Those that are kept by period.
    periods: Spans  # `of_rows` goes with `rows`.
    others: Rows  # Pairs and losses.
    dense: Rows  # Replicates.
    orphans: Rows

    def tally(self) -> Tally:
        options, shown = self.experiments[0].options, self._cells(table.label(Kind.IMPRESSIONS))
        names = options.outcome_names
        present = np.flatnonzero(np.bincount(table.outcomes(self.rows))).tolist()
        wanted = {0, names.index(options.reward), *present} & set(range(len(names)))
        compared = shown.by_stratum(COUNT)
        outcomes = {names[n]: self._outcome(n, compared) for n in sorted(wanted)}
        impressions, (starts, ends) = shown.by_period(COUNT), self._times
        lost, lost_share = self._losses(impressions, outcomes)
        xx, matured_xx, xy = self._moments() if options.features else (None, None, None)
        return Tally(
            starts_s=starts,
            ends_s=ends,
            impressions=impressions,
            compared=compared,
            logged=shown.by_arm(table.LOGGED),
            gain_squares=shown.by_arm(table.GAIN_SQUARES) / WEIGHT_SCALE,
            weights=shown.by_stratum(table.WEIGHTS).sum(axis=2) / WEIGHT_SCALE,
            squared_weights=shown.by_stratum(table.SQUARED_WEIGHTS).sum(axis=2) / WEIGHT_SCALE,
            counts=self._replicates(table.label(Kind.IMPRESSIONS), shown),
            outcomes=outcomes,
            bids=self._cells(table.label(Kind.BIDS)).by_arm(COUNT).sum(axis=1),
            lost=lost,
            lost_share=lost_share,
            xx=xx,
            xy=xy,
            matured_xx=matured_xx,
        )

    def _outcome(self, number: int, compared: Floats) -> OutcomeCounts:
        label = table.label(Kind.OUTCOME, number)
        cells = self._cells(label)
        return OutcomeCounts(
            events=cells.by_period(COUNT),
            totals=cells.by_period(table.TOTAL) / VALUE_SCALE,
            # A stratum once past the limit can have clicks whose impressions are not in it.
            compared=cells.by_stratum(table.TOTAL) / VALUE_SCALE * (compared > 0),
            gains=cells.by_arm(table.GAINS) / VALUE_SCALE,
            delays_s=cells.by_arm(table.DELAYS_MS) / 1000,
            roots=cells.by_arm(table.ROOTS) / VALUE_SCALE,
            sums=self._replicates(label, cells) / VALUE_SCALE,
            pairs=self._pairs(number),
        )

    @cached_property
    def _times(self) -> tuple[Ints, Ints]:
        return self.periods.padded(len(self.experiments))

    @cached_property
    def _strata(self) -> Ints:
        return strata(self.rows)

    @cached_property
    def _series(self) -> Ints:
        return np.asarray(self.rows["label"] & table.SERIES)

    def _cells(self, label: Ints) -> _Cells:
        places = np.flatnonzero(self._series == label)
        rows = self.rows.take(places)
        shape = (*self._times[0].shape, int(self._strata.max(initial=0)) + 1, self.arms)
        periods = self.periods.places[self.periods.of_rows[places]]
        where = table.members(rows), periods, self._strata[places], table.positions(rows)
        return _Cells(rows, shape, *where)

    def _replicates(self, label: Ints, cells: _Cells) -> Floats:
        """[B, K, 1 + R]: the first moment, of the rows of replicates and of the single events."""
        size, replicates = len(self.experiments) * self.arms, self.dense["sums"].shape[1] - 1
        dense = self.dense.compress(self.dense["label"] == label)
        sums = _grouped(self._arm_of(dense), size, np.ones(len(dense), np.int64), dense["sums"])
        singles, events = np.flatnonzero(table.singles(cells.rows)), cells.rows["sums"]
        for start in range(0, len(singles), _EVENTS_PER_STEP):
            places = singles[start : start + _EVENTS_PER_STEP]
            bits = weights(events[places, COUNT].view(np.uint64), replicates)
            values = events[places, table.TOTAL] if label else np.ones(len(places), np.int16)
            sums += _grouped(cells.of_arms[places], size, values, bits)
        return sums.reshape(len(self.experiments), self.arms, -1).astype(np.float64)

    def _moments(self) -> tuple[Floats, Floats, Floats]:
        """XᵀX, the same as it has matured, and Xᵀy."""
        options, shown = self.experiments[0].options, table.label(Kind.IMPRESSIONS)
        reward = table.label(Kind.OUTCOME, options.outcome_names.index(options.reward))
        squares, products = moment_count(features.width(options.features))
        kept = self._remembered()
        return (
            self._weighed(shown, squares, kept),
            self._weighed(shown, squares, self._matured(kept)),
            self._weighed(reward, products, kept) / VALUE_SCALE,
        )

    def _weighed(self, label: Ints, size: int, factors: Floats | Ints) -> Floats:
        places, shape = _labelled(self.dense, label), (len(self.experiments), self.arms, size)
        rows = self.dense.take(places)
        cells = self._arm_of(rows) * size + table.groups(rows)
        sums = _grouped(cells, math.prod(shape), factors[places], rows["sums"])
        return np.ascontiguousarray(sums.reshape(*shape, rows["sums"].shape[1]).mT, np.float64)

    @cached_property
    def _buckets(self) -> Spans:
        return Spans.covering(self.dense).buckets(COARSE_BUCKETS, self.experiments[0].cuts)

    def _remembered(self) -> Floats | Ints:
        """Each dense row's weight under exponential forgetting, by age from the newest bucket."""
        half_life_s = self.experiments[0].options.half_life_s
        if not half_life_s or not len(self.dense):
            return np.ones(len(self.dense), np.int64)
        buckets = self._buckets
        middles = (buckets.starts + buckets.ends) / 2
        newest = middles[np.searchsorted(buckets.members, buckets.members, side="right") - 1]
        return np.asarray(np.exp2((middles - newest) / half_life_s)[buckets.of_rows])

    def _matured(self, kept: Floats | Ints) -> Floats | Ints:
        """The same, times `maturity_weights`. A row of group 0 begins with the plain total."""
        if not len(self.dense):
            return kept
        buckets, dense = self._buckets, self.dense
        at = table.members(dense), buckets.places[buckets.of_rows], table.positions(dense)
        totals = np.zeros((2, len(self.experiments), int(buckets.places.max()) + 1, self.arms))
        labels = table.label(Kind.IMPRESSIONS), table.label(Kind.OUTCOME)
        for total, label, scale in zip(totals, labels, (1, VALUE_SCALE), strict=True):
            np.add.at(total, at, kept * dense["sums"][:, 0] * (dense["label"] == label) / scale)
        return np.asarray(kept * maturity_weights(totals[0], totals[1].sum(axis=-1))[at])

    def _pairs(self, number: int) -> Pairs | None:
        rows = self.others.compress(table.kinds(self.others) == Kind.PAIR)
        places = _labelled(rows, table.label(Kind.PAIR, number))
        places = places[table.groups(rows)[places] < self.arms]
        if not len(places) or not len(self.rows):
            return None
        buckets = Spans.covering(rows).buckets(PAIR_BUCKETS, self.experiments[0].cuts)
        rows, of_rows, periods = rows.take(places), buckets.of_rows[places], self.periods
        begins = periods.members << 32 | periods.starts
        after = np.searchsorted(begins, buckets.members << 32 | buckets.starts, side="right")
        numbers = (after - 1 - np.searchsorted(periods.members, buckets.members)).clip(0)
        return Pairs(
            members=table.members(rows),
            periods=numbers[of_rows],
            ends_s=buckets.ends[of_rows],
            arms=table.positions(rows),
            rivals=table.groups(rows).astype(np.int64),
            weighted=rows["sums"][:, table.WEIGHTED] / VALUE_SCALE,
            squared=rows["sums"][:, table.SQUARED] / VALUE_SCALE,
        )

    def _losses(self, shown: Floats, outcomes: dict[str, OutcomeCounts]) -> tuple[Floats, Floats]:
        named = [each.events for name, each in outcomes.items() if name not in (CLICK, VALUE)]
        streams = np.array([shown, outcomes[CLICK].events, sum(named, 0 * shown)])
        (starts, ends), since_s = self._times, self.experiments[0].evidence_from
        counted = np.vecdot(streams.sum(axis=-1), ends > since_s).T
        late = self.others.compress(
            (table.kinds(self.others) == Kind.LOST) & (self.others["end"] > since_s)
        )
        ran_s = np.array([starts[:, 0], ends[:, -1]])
        return worst_loss(self.experiments, late, counted, self.orphans, ran_s)

    def _arm_of(self, rows: Rows) -> Ints:
        return table.members(rows) * self.arms + table.positions(rows)


@dataclass(frozen=True)
class _Cells:
    """The rows of one label, and where each lies in [B, P, S, K]. They are summed as integers."""

    rows: Rows
    shape: tuple[int, ...]
    members: Ints
    periods: Ints
    strata: Ints
    arms: Ints

    def by_arm(self, column: int) -> Floats:
        return self._add(self.shape[:1], self.of_arms, column)

    def by_period(self, column: int) -> Floats:
        return self._add(self.shape[:2], self._of_periods, column)

    def by_stratum(self, column: int) -> Floats:
        return self._add(self.shape[:3], self._of_strata, column)

    @cached_property
    def of_arms(self) -> Ints:
        return self.members * self.shape[3] + self.arms

    @cached_property
    def _of_periods(self) -> Ints:
        return (self.members * self.shape[1] + self.periods) * self.shape[3] + self.arms

    @cached_property
    def _of_strata(self) -> Ints:
        strata = (self.members * self.shape[1] + self.periods) * self.shape[2] + self.strata
        return np.where(self.strata < 0, -1, strata * self.shape[3] + self.arms)

    @cached_property
    def _counts(self) -> Ints:
        return table.counts(self.rows)

    def _add(self, shape: tuple[int, ...], cells: Ints, column: int) -> Floats:
        """Cell -1 takes what is left out."""
        totals = np.zeros(math.prod(shape) * self.shape[3] + 1, np.int64)
        np.add.at(totals, cells, self._counts if column == COUNT else self.rows["sums"][:, column])
        return totals[:-1].reshape(*shape, -1).astype(np.float64)


def _labelled(rows: Rows, label: Ints) -> Ints:
    """The places of the rows with this kind and outcome."""
    return np.flatnonzero(rows["label"] & table.SERIES == label)


def _grouped(groups: Ints, size: int, factors: NDArray[Any], values: NDArray[Any]) -> Ints:
    """[size, M]: the sums by group of the rows of `values`, each times its factor."""
    matrix = csc_array((factors, groups, np.arange(len(groups) + 1)), (size, len(groups)))
    return np.asarray(matrix @ values)
