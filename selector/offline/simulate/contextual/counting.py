"""Counting simulated events with the arithmetic of the fold."""

from dataclasses import replace

import numpy as np

from selector.bandit.arrays import Encoded, Floats, Ints, Seeds
from selector.bandit.counts import bootstrap
from selector.bandit.counts.tally import Tally

_VALUE_SCALE = 1_000_000


class Counter:
    """Everything falls in one period, since these worlds do not change."""

    def __init__(self, arms: int, width: int, replicates: int) -> None:
        self._replicates = replicates
        self._clicks = np.zeros(arms, np.int64)
        self._xx, self._xy = (
            np.zeros((arms, 1 + replicates, count), np.int64)
            for count in bootstrap.moment_count(width)
        )

    def add(self, arms: Ints, encoded: Encoded, rewards: Floats, seeds: Seeds) -> None:
        """One impression a row. A reward other than zero is a click."""
        self._add(self._xx, arms, bootstrap.impression_moments(encoded), seeds)
        clicked = np.flatnonzero(rewards)
        if len(clicked):
            values = np.rint(rewards[clicked] * _VALUE_SCALE).astype(np.int64)
            moments = bootstrap.reward_moments(encoded[clicked], values)
            self._add(self._xy, arms[clicked], moments, seeds[clicked])
            np.add.at(self._clicks, arms[clicked], 1)

    def _add(self, totals: Ints, arms: Ints, moments: Ints, seeds: Seeds) -> None:
        order = np.argsort(arms)
        present, firsts = np.unique(arms[order], return_index=True)
        bits = bootstrap.weights(seeds[order], self._replicates)
        totals[present] += bootstrap.weighted_sums(bits, moments[order], firsts)

    def tally(self) -> Tally:
        xy = self._xy / _VALUE_SCALE
        counts, sums, none = self._xx[..., 0].copy(), xy[..., 0], np.zeros((1, len(xy)))
        periods = counts[None, :, 0], self._clicks[None].copy(), sums[None, :, 0], none, none
        tally = Tally(np.array([0]), np.array([1]), *periods, counts, sums)
        return tally if xy.shape[-1] == 1 else replace(tally, xx=self._xx.astype(np.float64), xy=xy)
