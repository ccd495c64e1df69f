"""Reads the rows that format 1 stored: a start, an arm, and sums of clicks and of the reward."""

import numpy as np

from selector.bandit.arrays import Ints
from selector.bandit.contextual import features
from selector.bandit.counts.bootstrap import moment_count
from selector.bandit.counts.periods import Resolution
from selector.experiments.experiment import Experiment
from selector.store.counts import rows as table
from selector.store.counts.rows import VALUE_SCALE, WEIGHT_SCALE, Kind, Rows, Stored

_PERIODS, _BUCKETS = Resolution(finest_s=1, keep=16), Resolution(finest_s=16, keep=1)
_INVERSE_P_SCALE, _INVERSE_P_SQUARED_SCALE = 10_000, 100


def upgraded(experiment: Experiment, stored: Stored, watermark_s: int) -> Stored:
    """Its rows had no end. They were as wide as their age allowed when they were last written."""
    counts = _counts(experiment, stored.counts, watermark_s)
    return Stored(counts, _replicates(experiment, stored.replicates, watermark_s))


def _counts(experiment: Experiment, stored: bytes, watermark_s: int) -> bytes:
    starts, arms, shown, clicks, rewards, inverse_p, squares = (
        np.frombuffer(stored, "<i8").reshape(-1, 7).T
    )
    even, starts = 1 / len(experiment.arms), starts.clip(0)
    weights = np.rint(inverse_p * (even * WEIGHT_SCALE / _INVERSE_P_SCALE))
    squared = np.rint(squares * (even**2 * WEIGHT_SCALE / _INVERSE_P_SQUARED_SCALE))
    tables = [
        table.new_rows(arms, starts, table.label(Kind.IMPRESSIONS), shown, 0, 0, weights, squared)
    ]
    for number, totals in enumerate([clicks * VALUE_SCALE, rewards][: 1 + _valued(experiment)]):
        roots = np.sqrt(totals.clip(0) * (clicks * float(VALUE_SCALE))).astype(
            np.int64
        )  # Of equal values.
        label = table.label(Kind.OUTCOME, number)
        tables.append(table.new_rows(arms, starts, label, clicks, totals, 0, 0, roots))
    rows = table.concatenate(tables)
    return _with_ends(rows, _PERIODS, experiment.cuts, watermark_s)


def _replicates(experiment: Experiment, stored: bytes, watermark_s: int) -> bytes:
    columns = 1 + experiment.options.replicates
    split, rest = moment_count(features.width(experiment.options.features))
    old = np.frombuffer(stored, "<i8").reshape(-1, 2 + columns * (split + rest))
    rows = np.zeros((len(old), split + rest), table.row_type(columns))
    rows["start"], rows["arm"] = old[:, :1].clip(0), old[:, 1:2]
    rows["label"][:, :split] = table.label(Kind.IMPRESSIONS, 0, np.arange(split))
    rows["label"][:, split:] = table.label(Kind.OUTCOME, _valued(experiment), np.arange(rest))
    rows["sums"] = old[:, 2:].reshape(len(old), columns, split + rest).mT
    rows["sums"][:, split:] *= 1 if _valued(experiment) else VALUE_SCALE
    return _with_ends(rows.ravel(), _BUCKETS, [], watermark_s)  # It may be older than a cut.


def _valued(experiment: Experiment) -> int:
    return int(experiment.options.reward == "value")


def _with_ends(rows: Rows, resolution: Resolution, cuts: list[int], now_s: int) -> bytes:
    rows = rows.compress(rows["sums"].any(axis=1))
    starts: Ints = rows["start"].astype(np.int64)
    rows["end"] = resolution.bounds(starts, now_s + 1, cuts)[1]
    return rows.tobytes()
