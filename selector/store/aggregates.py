"""An experiment's counts as rows of integers: a start time, an arm, and sums that add up.

A shard keeps two strings of such rows per experiment. The aggregator appends to them, and now and
then rewrites them with the rows of each period merged. Readers add up whatever rows they find.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from selector.bandit.arrays import Floats, Ints
from selector.bandit.contextual import features
from selector.bandit.counts.bootstrap import moment_count
from selector.bandit.counts.periods import COARSE_BUCKETS, PERIODS, Resolution
from selector.bandit.counts.tally import OutcomeCounts, Tally
from selector.errors import TooLarge
from selector.experiments.experiment import Experiment
from selector.limits import MAX_TOTAL_VALUE

ARM_BITS = 12  # Holds MAX_ARMS, and leaves 20 of a row's 32 bits for MAX_EXPERIMENTS.
HOLDOUT = 2**ARM_BITS - 1  # Held-out units count here, apart from the control arm that they see.

# Fixed-point scales. They are part of the stored format.
VALUE_SCALE = 1_000_000  # Micros, the usual unit of ad prices.
INVERSE_P_SCALE = 10_000  # 1 / propensity, to four decimals.
INVERSE_P_SQUARED_SCALE = 100  # Its square, to two, which leaves room to sum it in 64 bits.

START, ARM, SUMS = 0, 1, 2
IMPRESSIONS, CLICKS, REWARDS, INVERSE_P, INVERSE_P_SQUARED = range(5)
PERIOD_SUMS = 5


class Tallies(NamedTuple):
    tally: Tally
    holdout: Tally | None  # None while no held-out unit has been counted.


@dataclass(frozen=True)
class AggregateRows:
    periods: Ints  # [rows, 2 + PERIOD_SUMS]
    replicates: Ints  # [rows, 2 + (1 + R) × moments], by coarse bucket

    @classmethod
    def decode(cls, experiment: Experiment, periods: bytes, replicates: bytes) -> AggregateRows:
        moments = sum(moment_count(features.width(experiment.options.features)))
        sums = (1 + experiment.options.replicates) * moments
        return cls(
            np.frombuffer(periods, "<i8").reshape(-1, SUMS + PERIOD_SUMS),
            np.frombuffer(replicates, "<i8").reshape(-1, SUMS + sums),
        )

    @property
    def size(self) -> int:
        return self.periods.nbytes + self.replicates.nbytes

    def merged(self, now: float, cuts: Sequence[int]) -> AggregateRows:
        return AggregateRows(
            _merge(self.periods, PERIODS, now, cuts),
            _merge(self.replicates, COARSE_BUCKETS, now, cuts),
        )

    def tallies(self, experiment: Experiment, now: float) -> Tallies:
        periods, replicates = self.periods, self.replicates
        if experiment.options.reward == "value":
            _check_overflow(experiment, periods)
        if experiment.exclusions:
            periods = _outside(experiment, periods, periods[:, START] + 1)
            # No period crosses the edge of a span, but a bucket merged before the exclusion may.
            replicates = _outside(
                experiment, replicates, COARSE_BUCKETS.bounds(replicates[:, START], int(now))[1]
            )
        held = (periods[:, ARM] == HOLDOUT).any()
        return Tallies(
            _tally(experiment, periods, replicates, 0, len(experiment.arms), int(now)),
            _tally(experiment, periods, replicates, HOLDOUT, 1, int(now)) if held else None,
        )


def tallies(experiments: Sequence[Experiment], rows: Sequence[AggregateRows]) -> Tallies:
    """One padded batch, for experiments that share a `batch_key`."""
    found = [r.tallies(e, time.time()) for e, r in zip(experiments, rows, strict=True)]
    held = [each.holdout for each in found if each.holdout]
    holdout = _stack(held) if len(held) == len(found) else None
    return Tallies(_stack([each.tally for each in found]), holdout)


def _stack(parts: Sequence[Any]) -> Any:
    first = parts[0]
    if isinstance(first, dict):
        return {name: _stack([part[name] for part in parts]) for name in first}
    if not isinstance(first, np.ndarray):
        return first and type(first)(**_stack([vars(part) for part in parts]))
    shape = np.max([part.shape for part in parts], axis=0)
    widths = [[(0, n) for n in shape - part.shape] for part in parts]
    mode: Any = "edge" if first.dtype == np.int64 else "constant"
    return np.concatenate([np.pad(p, w, mode) for p, w in zip(parts, widths, strict=True)])


def encode(rows: Ints) -> bytes:
    return rows.astype("<i8", copy=False).tobytes()


def sorted_groups(keys: Ints) -> tuple[Ints, Ints]:
    """The order that sorts the keys, and where each group of equal keys then begins."""
    order = np.argsort(keys)
    ordered = keys[order]
    return order, np.flatnonzero(np.concatenate([[len(keys) > 0], ordered[1:] != ordered[:-1]]))


def _merge(rows: Ints, resolution: Resolution, now: float, cuts: Sequence[int]) -> Ints:
    starts, _ = resolution.bounds(rows[:, START], int(now), cuts)
    order, firsts = sorted_groups(starts << ARM_BITS | rows[:, ARM])
    merged = np.add.reduceat(rows[order], firsts, axis=0)
    merged[:, START], merged[:, ARM] = starts[order[firsts]], rows[order[firsts], ARM]
    return merged


def _check_overflow(experiment: Experiment, periods: Ints) -> None:
    """Refuses to read sums that may have wrapped around."""
    numeric = any(not feature.categories for feature in experiment.options.features)
    limit = MAX_TOTAL_VALUE * (1 if numeric else features.STEPS)
    totals = np.bincount(periods[:, ARM], np.abs(periods[:, SUMS + REWARDS] / VALUE_SCALE))
    if totals.max(initial=0) > limit:
        raise TooLarge(
            f"an arm of {experiment.name} has earned over {limit:.2g}, which is more than can be "
            "added up exactly. Start a new experiment, with values in a larger unit."
        )


def _outside(experiment: Experiment, rows: Ints, ends: Ints) -> Ints:
    apart = [(ends <= span.start) | (rows[:, START] >= span.end) for span in experiment.exclusions]
    return rows.compress(np.all(apart, axis=0), axis=0)


def _tally(
    experiment: Experiment, periods: Ints, replicates: Ints, first: int, arms: int, now: int
) -> Tally:
    options = experiment.options
    scale = VALUE_SCALE if options.reward == "value" else 1
    starts, ends = PERIODS.bounds(periods[:, START], now, experiment.cuts)
    starts, sample, period = np.unique(starts, return_index=True, return_inverse=True)
    ours = (periods[:, ARM] >= first) & (periods[:, ARM] < first + arms)
    table = np.zeros((PERIOD_SUMS, 1, max(len(starts), 1), arms))
    places = (period * arms + periods[:, ARM] - first)[ours]
    for column, total in enumerate(table):
        np.add.at(total.reshape(-1), places, periods[ours, SUMS + column])

    totals = np.zeros((arms, replicates.shape[1] - SUMS))
    for arm, row in zip((replicates[:, ARM] - first).tolist(), replicates[:, SUMS:], strict=True):
        if 0 <= arm < arms:
            totals[arm] += row
    kept = moments = totals.reshape(1, arms, 1 + options.replicates, -1)
    split, _ = moment_count(features.width(options.features))
    if options.features and options.half_life_s:
        kept = _discounted(replicates, options.half_life_s, first, arms, now).reshape(moments.shape)
    shown, clicks, rewards = table[IMPRESSIONS], table[CLICKS], table[REWARDS] / scale
    zero, none, sums = 0 * shown[:, 0], np.zeros(1), moments[..., split] / scale
    roots = np.sqrt(clicks * rewards.clip(0)).sum(axis=1)
    outcomes = {
        "click": OutcomeCounts(clicks, clicks, clicks[:, :, None], zero, zero, zero, 0 * sums),
        options.reward: OutcomeCounts(
            clicks, rewards, rewards[:, :, None], zero, zero, roots, sums
        ),
    }
    return Tally(
        starts_s=starts[None] if len(starts) else np.zeros((1, 1), np.int64),
        ends_s=ends[sample][None] if len(starts) else np.zeros((1, 1), np.int64),
        impressions=shown,
        compared=shown[:, :, None],
        logged=zero,
        gain_squares=zero,
        weights=table[INVERSE_P] / INVERSE_P_SCALE / arms,
        squared_weights=table[INVERSE_P_SQUARED] / INVERSE_P_SQUARED_SCALE / arms**2,
        counts=moments[..., 0],
        outcomes=outcomes,
        bids=none,
        lost=none,
        lost_share=none,
        xx=kept[..., :split] if options.features else None,
        xy=kept[..., split:] / scale if options.features else None,
    )


def _discounted(replicates: Ints, half_life_s: float, first: int, arms: int, now: int) -> Floats:
    """Each arm's sums under exponential forgetting, with age taken from the newest bucket."""
    middles = np.mean(COARSE_BUCKETS.bounds(replicates[:, START], now), axis=0)
    weights = np.exp2((middles - middles.max(initial=0)) / half_life_s)
    owned = replicates[:, ARM] == np.arange(first, first + arms)[:, None]
    discounted: Floats = (owned * weights) @ replicates[:, SUMS:]
    return discounted
