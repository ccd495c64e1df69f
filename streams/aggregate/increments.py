"""Turns the events that counted into increments to each experiment's aggregate rows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from selector.bandit.arrays import Encoded, Ints, Seeds
from selector.bandit.counts import bootstrap
from selector.bandit.counts.periods import COARSE_BUCKETS, PERIODS, Resolution
from selector.experiments.experiment import Experiment
from selector.store import aggregates
from selector.store.aggregates import ARM, ARM_BITS, START, SUMS, AggregateRows, sorted_groups
from streams.blocks import Rows

_MOMENTS_PER_STEP = 4_000_000  # Keeps each temporary array to 32 MB.


class _Events(NamedTuple):
    """Impressions and clicks alike. A click has its impression's arm, time, seed and features."""

    arms: Ints
    seconds: Ints
    seeds: Seeds
    features: Encoded
    clicked: Ints
    amounts: Ints  # An impression's inverse probability, or a click's value.

    def take(self, indexes: Ints | slice) -> _Events:
        return _Events(*(column[indexes] for column in self))  # type: ignore[arg-type]


class Increments:
    def __init__(self, experiments: Mapping[int, Experiment]) -> None:
        self._experiments = experiments
        self._events: dict[int, list[_Events]] = defaultdict(list)  # By the width of features.

    def add(self, impressions: Rows, amounts: Ints, clicked: bool) -> None:
        if len(impressions):
            features = impressions["features"]
            self._events[features.shape[1]].append(
                _Events(
                    impressions["arm"].astype(np.int64),
                    impressions["ts"] // 1000,
                    impressions["seed"],
                    features,
                    np.full(len(impressions), clicked, np.int64),
                    amounts.astype(np.int64),
                )
            )

    def rows(self, now: float) -> dict[int, AggregateRows]:
        """By experiment number."""
        found: dict[int, AggregateRows] = {}
        for parts in self._events.values():
            events = _Events(*map(np.concatenate, zip(*parts, strict=True)))
            for experiment, alike in self._alike(events):
                found |= _aggregate(alike, experiment, now)
        return found

    def _alike(self, events: _Events) -> Iterator[tuple[Experiment, _Events]]:
        """Groups experiments whose options count alike. Yields one of each, and their events."""
        numbers = events.arms >> ARM_BITS
        kinds: dict[object, list[int]] = defaultdict(list)
        for number in np.flatnonzero(np.bincount(numbers)).tolist():
            experiment = self._experiments[number]
            options = experiment.options
            kinds[options.replicates, options.reward, experiment.exclusions].append(number)
        for members in kinds.values():
            chosen = slice(None) if len(kinds) == 1 else np.flatnonzero(np.isin(numbers, members))
            yield self._experiments[members[0]], events.take(chosen)


def _aggregate(events: _Events, like: Experiment, now: float) -> dict[int, AggregateRows]:
    rewards = events.clicked * (events.amounts if like.options.reward == "value" else 1)
    periods = _by_experiment(_period_rows(events, rewards, like, now))
    replicates = _by_experiment(_replicate_rows(events, rewards, like, now))
    return {number: AggregateRows(periods[number], replicates[number]) for number in periods}


def _group(
    events: _Events, resolution: Resolution, like: Experiment, now: float, sums: int
) -> tuple[Ints, Ints, Ints]:
    """The events' order by arm and period, where each such group begins, and a row for each."""
    starts, _ = resolution.bounds(events.seconds, int(now), like.cuts)
    earliest = starts.min()
    order, firsts = sorted_groups(events.arms * (starts.max() - earliest + 1) + (starts - earliest))
    rows = np.zeros((len(firsts), SUMS + sums), np.int64)
    rows[:, START], rows[:, ARM] = starts[order[firsts]], events.arms[order[firsts]]
    return order, firsts, rows


def _period_rows(events: _Events, rewards: Ints, like: Experiment, now: float) -> Ints:
    order, firsts, rows = _group(events, PERIODS, like, now, aggregates.PERIOD_SUMS)
    inverse_p = events.amounts * (1 - events.clicked)
    rescale = aggregates.INVERSE_P_SCALE**2 // aggregates.INVERSE_P_SQUARED_SCALE
    columns = {
        aggregates.IMPRESSIONS: 1 - events.clicked,
        aggregates.CLICKS: events.clicked,
        aggregates.REWARDS: rewards,
        aggregates.INVERSE_P: inverse_p,
        aggregates.INVERSE_P_SQUARED: inverse_p**2 // rescale,
    }
    for column, values in columns.items():
        rows[:, SUMS + column] = np.add.reduceat(values[order], firsts)
    return rows


def _replicate_rows(events: _Events, rewards: Ints, like: Experiment, now: float) -> Ints:
    replicates = like.options.replicates
    split, rest = bootstrap.moment_count(events.features.shape[1])
    width = (1 + replicates) * (split + rest)
    order, firsts, rows = _group(events, COARSE_BUCKETS, like, now, width)
    sums = rows[:, SUMS:].reshape(len(rows), 1 + replicates, split + rest)
    groups = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(order)))
    step = _MOMENTS_PER_STEP // (split + replicates)
    for clicked, part in enumerate([sums[:, :, :split], sums[:, :, split:]]):
        places = np.flatnonzero(events.clicked[order] == clicked)
        for start in range(0, len(places), step):
            piece = places[start : start + step]
            chosen, group = order[piece], groups[piece]
            features = events.features[chosen]
            moments = (
                bootstrap.reward_moments(features, rewards[chosen])
                if clicked
                else bootstrap.impression_moments(features)
            )
            begins = np.flatnonzero(np.diff(group, prepend=-1))
            bits = bootstrap.weights(events.seeds[chosen], replicates)
            part[group[begins]] += bootstrap.weighted_sums(bits, moments, begins)
    return rows


def _by_experiment(rows: Ints) -> dict[int, Ints]:
    numbers = rows[:, ARM] >> ARM_BITS
    rows[:, ARM] &= 2**ARM_BITS - 1
    begins = np.flatnonzero(np.diff(numbers, prepend=-1)).tolist()
    spans = zip(numbers[begins].tolist(), begins, [*begins[1:], len(rows)], strict=True)
    return {number: rows[begin:end] for number, begin, end in spans}
