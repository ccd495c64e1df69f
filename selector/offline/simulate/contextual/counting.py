"""Counting simulated events with the arithmetic of the aggregator."""

from dataclasses import replace

import numpy as np

from selector.bandit.arrays import Encoded, Floats, Ints, Seeds
from selector.bandit.contextual.maturity import maturity_weights
from selector.bandit.counts import bootstrap
from selector.bandit.counts.periods import COARSE_BUCKETS
from selector.bandit.counts.tally import CLICK, OutcomeCounts, Tally

_VALUE_SCALE = 1_000_000
_SHOWN, _CLICKS, _TOTALS = range(3)


class Counter:
    """Each batch is a period, and lasts `period_s`. XᵀX is kept by coarse bucket."""

    def __init__(self, arms: int, width: int, replicates: int, period_s: float = 1) -> None:
        self._replicates, self._period_s = replicates, period_s
        self._periods = np.zeros((3, 1, arms))
        self._roots = np.zeros(arms)
        squares, products = bootstrap.moment_count(width)
        self._xx = np.zeros((1, arms, 1 + replicates, squares), np.int64)
        self._xy = np.zeros((arms, 1 + replicates, products), np.int64)
        self._firsts = np.zeros(1, np.int64)  # The first period of each bucket.

    def show(self, arms: Ints, encoded: Encoded, seeds: Seeds, period: int = 0) -> None:
        """One impression a row."""
        missing = period + 1 - self._periods.shape[1]
        self._periods = np.pad(self._periods, [(0, 0), (0, missing), (0, 0)])
        np.add.at(self._periods[_SHOWN, period], arms, 1)
        if missing:
            self._open_bucket(period)
        self._add(self._xx[-1], arms, bootstrap.impression_moments(encoded), seeds)

    def _open_bucket(self, period: int) -> None:
        times_s = (np.append(self._firsts, period) * self._period_s).astype(np.int64)
        starts_s, _ = COARSE_BUCKETS.bounds(times_s, int((period + 1) * self._period_s))
        _, kept = np.unique(starts_s, return_index=True)
        self._firsts = np.append(self._firsts, period)[kept]
        self._xx = np.add.reduceat(np.concatenate([self._xx, 0 * self._xx[:1]]), kept)

    def reward(
        self, arms: Ints, encoded: Encoded, rewards: Floats, seeds: Seeds, period: int = 0
    ) -> None:
        """Of impressions that have been shown. A reward other than zero is a click."""
        clicked = np.flatnonzero(rewards)
        if len(clicked):
            arms, rewards = arms[clicked], rewards[clicked]
            values = np.rint(rewards * _VALUE_SCALE).astype(np.int64)
            moments = bootstrap.reward_moments(encoded[clicked], values)
            self._add(self._xy, arms, moments, seeds[clicked])
            np.add.at(self._periods[_CLICKS, period], arms, 1)
            np.add.at(self._periods[_TOTALS, period], arms, rewards)
            np.add.at(self._roots, arms, np.sqrt(rewards.clip(0)))

    def _add(self, totals: Ints, arms: Ints, moments: Ints, seeds: Seeds) -> None:
        order = np.argsort(arms)
        present, firsts = np.unique(arms[order], return_index=True)
        bits = bootstrap.weights(seeds[order], self._replicates)
        totals[present] += bootstrap.weighted_sums(bits, moments[order], firsts)

    def tally(self, reward: str = CLICK) -> Tally:
        shown, clicks, totals = self._periods[:, None]
        counts, xy = self._xx[..., 0].astype(np.float64), self._xy[None] / _VALUE_SCALE
        events = np.add.reduceat(clicks[0].sum(axis=-1), self._firsts)
        xx = self._xx.sum(axis=0, dtype=np.float64)[None]
        matured = np.einsum("tk,tkrm->krm", maturity_weights(counts[..., 0], events), self._xx)
        zero, none, sums = 0 * shown[:, 0], np.zeros(1), xy[..., 0]
        outcomes = {
            CLICK: OutcomeCounts(clicks, clicks, clicks[:, :, None], zero, zero, zero, 0 * sums),
            reward: OutcomeCounts(
                clicks, totals, totals[:, :, None], zero, zero, self._roots[None], sums
            ),
        }
        starts = np.arange(shown.shape[1])[None]
        tally = Tally(
            starts, starts + 1, shown, shown[:, :, None], zero, zero, 0 * shown, 0 * shown,
            xx[..., 0], outcomes, none, none, none,
        )  # fmt: skip
        if xy.shape[-1] == 1:
            return tally
        return replace(tally, xx=xx, xy=xy, matured_xx=matured[None])
