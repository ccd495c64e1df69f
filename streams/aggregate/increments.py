"""Turns the events that counted into increments to each experiment's aggregate rows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from selector.bandit.arrays import Encoded, Ints
from selector.bandit.counts.periods import COARSE_BUCKETS
from selector.experiments.experiment import Experiment
from selector.store.counts import rows as table
from selector.store.counts.replicates import fold, fold_all
from selector.store.counts.rows import VALUE_SCALE, WEIGHT_SCALE, Kind, Rows, Stored, Stream
from streams.blocks import RATIOS

# A heavier importance weight counts as unknown, which leaves room to sum its square in 64 bits.
_HEAVIEST = 4096

# These tables go by the 16 bits in which a row holds its importance weight.
_LOGGED = (RATIOS > 0) & (RATIOS <= _HEAVIEST)
_GAINS = (1 - RATIOS) * _LOGGED
_WEIGHTS = np.ceil(WEIGHT_SCALE * _LOGGED * np.array([_GAINS**2, RATIOS, RATIOS**2]))
_IMPRESSION_SUMS = np.column_stack([0 * _LOGGED, _LOGGED, *_WEIGHTS]).astype(np.int64)


class Increments:
    """An outcome is counted with its impression's arm, time, seed, stratum and features."""

    def __init__(self, experiments: Mapping[int, Experiment]) -> None:
        self._experiments = experiments
        self._singles: dict[int, list[tuple[Rows, Encoded]]] = defaultdict(list)  # By width.
        self._others: list[Rows] = []

    def add_impressions(self, impressions: Rows) -> None:
        rows = np.empty(len(impressions), table.ROW)
        rows["sums"] = _IMPRESSION_SUMS.take(impressions["importance"], axis=0)
        self._add_singles(rows, impressions, table.label(Kind.IMPRESSIONS))
        if "bid" in (impressions.dtype.names or ()):
            bids = impressions.compress(impressions["bid"] != 0)
            self._others.append(
                table.new_rows(bids["arm"], bids["second"], table.label(Kind.BIDS), 1)
            )

    def add_outcomes(
        self, impressions: Rows, outcomes: Ints, values: Ints, delays_ms: Ints
    ) -> None:
        """`outcomes` are positions in `outcome_names`, and `values` are in micros."""
        rows = np.empty(len(impressions), table.ROW)
        rows["sums"][:, table.TOTAL], rows["sums"][:, table.DELAYS_MS] = values, delays_ms
        rows["sums"][:, table.GAINS] = np.rint(values * _GAINS[impressions["importance"]])
        rows["sums"][:, table.ROOTS] = np.rint(np.sqrt(np.maximum(values, 0) * float(VALUE_SCALE)))
        self._add_singles(rows, impressions, table.label(Kind.OUTCOME, outcomes))
        if "group" in (impressions.dtype.names or ()):
            weights = RATIOS[impressions["rival_weight"]]
            labels = table.label(Kind.PAIR, outcomes, impressions["group"])
            sums = 1, np.rint(weights * values), np.rint(weights**2 * values)
            pairs = table.new_rows(impressions["arm"], impressions["second"], labels, *sums)
            self._others.append(pairs.compress(weights > 0))

    def add_late(self, arms: Ints, seconds: Ints, stream: Stream) -> None:
        if len(arms):
            self._others.append(table.new_rows(arms, seconds, table.label(Kind.LOST, 0, stream), 1))

    def rows(self) -> dict[int, Stored]:
        """By experiment number. Counts stay by the second until a merge chooses the periods."""
        few: list[Rows] = []
        sums: dict[int, bytes] = {}
        for parts in self._singles.values():
            rows, features = zip(*parts, strict=True)
            for like, events, x in self._alike(table.concatenate(rows), np.concatenate(features)):
                single, folded, replicates = _fold(like, events, x)
                few.append(single)
                self._others.append(table.without_seeds(folded))
                sums |= table.encode(replicates)
        if not self._others:
            return {}
        others = table.concatenate(self._others)
        counts = table.encode(table.concatenate([*few, table.summed(others, others["start"])]))
        known = self._experiments
        return {n: Stored(string, sums.get(n, b"")) for n, string in counts.items() if n in known}

    def _add_singles(self, rows: Rows, impressions: Rows, labels: Ints) -> None:
        if not len(rows):
            return
        if "group" in (impressions.dtype.names or ()):
            rivalled = impressions["rival_weight"] > 0
            labels = labels | np.where(rivalled, table.UNCOMPARED, impressions["group"])
        rows["start"], rows["end"] = impressions["second"], impressions["second"] + 1
        rows["label"], rows["arm"] = labels | table.SINGLE, impressions["arm"]
        rows["sums"][:, table.COUNT] = impressions["seed"].view(np.int64)
        self._singles[impressions["features"].shape[1]].append((rows, impressions["features"]))

    def _alike(self, events: Rows, features: Encoded) -> Iterator[tuple[Experiment, Rows, Encoded]]:
        """Groups experiments whose options count alike. Yields one of each, and their events."""
        numbers = table.members(events)
        present = np.flatnonzero(np.bincount(numbers)).tolist()
        kinds: dict[object, list[int]] = defaultdict(list)
        for number in present:
            if experiment := self._experiments.get(number):
                options = experiment.options
                reward = options.features and options.outcome_names.index(options.reward)
                kinds[options.replicates, reward, experiment.exclusions].append(number)
        for members in kinds.values():
            like = self._experiments[members[0]]
            if len(members) == len(present):
                yield like, events, features
            else:
                chosen = np.isin(numbers, members)
                yield like, events.compress(chosen), features[chosen]


def _fold(like: Experiment, events: Rows, features: Encoded) -> tuple[Rows, Rows, Rows]:
    """The events that stay single, the others, and those others' replicates."""
    options, seconds = like.options, events["start"].astype(np.int64)
    buckets, _ = COARSE_BUCKETS.bounds(seconds, int(seconds.max()), like.cuts)
    if not options.features:
        return fold(events, buckets, options.replicates)
    reward = options.outcome_names.index(options.reward)
    fitted = (table.kinds(events) == Kind.IMPRESSIONS) | (table.outcomes(events) == reward)
    replicates = [
        fold_all(events.compress(chosen), buckets[chosen], options.replicates, x[chosen])
        for chosen, x in ((fitted, features), (~fitted, features[:, :0]))
    ]
    return events[:0], events, table.concatenate(replicates)
