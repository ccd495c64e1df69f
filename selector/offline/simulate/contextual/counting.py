"""Counting simulated events with the arithmetic of the aggregator."""

from dataclasses import replace

import numpy as np

from selector.bandit.arrays import Encoded, Floats, Ints, Seeds
from selector.bandit.counts import bootstrap
from selector.bandit.counts.tally import CLICK, OutcomeCounts, Tally

_VALUE_SCALE = 1_000_000


class Counter:
    """Everything falls in one period, since these worlds do not change."""

    def __init__(self, arms: int, width: int, replicates: int) -> None:
        self._replicates = replicates
        self._clicks = np.zeros(arms, np.int64)
        self._roots = np.zeros(arms)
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
            np.add.at(self._roots, arms[clicked], np.sqrt(rewards[clicked].clip(0)))

    def _add(self, totals: Ints, arms: Ints, moments: Ints, seeds: Seeds) -> None:
        order = np.argsort(arms)
        present, firsts = np.unique(arms[order], return_index=True)
        bits = bootstrap.weights(seeds[order], self._replicates)
        totals[present] += bootstrap.weighted_sums(bits, moments[order], firsts)

    def tally(self, reward: str = CLICK) -> Tally:
        xx, xy = self._xx[None].astype(np.float64), self._xy[None] / _VALUE_SCALE
        clicks, totals = self._clicks[None, None].astype(np.float64), xy[None, ..., 0, 0]
        shown, zero, none = xx[None, ..., 0, 0], 0 * clicks[0], np.zeros(1)
        outcomes = {
            CLICK: OutcomeCounts(clicks, clicks, clicks[None], zero, zero, zero, 0 * xy[..., 0]),
            reward: OutcomeCounts(
                clicks, totals, totals[None], zero, zero, self._roots[None], xy[..., 0]
            ),
        }
        times, weights = (np.array([[0]]), np.array([[1]])), (zero, zero, zero[None], zero[None])
        tally = Tally(*times, shown, shown[None], *weights, xx[..., 0], outcomes, none, none, none)
        return tally if xy.shape[-1] == 1 else replace(tally, xx=xx, xy=xy)
